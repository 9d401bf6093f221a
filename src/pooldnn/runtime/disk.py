"""Object files, kept from one process to the next. No fault here fails a call.

An entry is named by its key, and holds a checksum of that key and the code, and then the code.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pooldnn.core import files
from pooldnn.core.privacy import others_can_write

MOST_BYTES = 512 << 20
_BYTES_BETWEEN_TRIMS = 8 << 20  # a trim lists the whole folder
_LARGEST_ENTRY = 64 << 20
_CHECKSUM_BYTES = 32
_OUR_NAMES = re.compile(rf"[0-9a-f]{{64}}|{re.escape(files.STAGED_PREFIX)}[0-9a-f]+")
_FAULTS = OSError, ValueError, RuntimeError  # the last two from odd paths, and from having no home

_bytes_until_trim: dict[Path, int] = {}


class Entry(NamedTuple):
    last_used: int
    size: int
    path: Path


def configured_folder() -> Path | None:
    """None if the cache is turned off."""
    named = os.environ.get("POOLDNN_CACHE_DIR")
    if named is None:
        import platformdirs  # takes longer than a hit

        named = platformdirs.user_cache_dir("pooldnn", appauthor=False)
    return Path(os.path.expanduser(named)) if named else None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


class DiskCache:
    """Entries lie in a folder of their own, so the one that the user names may hold other files."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._home = folder, folder / "kernels"

    def complaint(self) -> str | None:
        """Why it must not be used, if so."""
        for folder in self.folder, self._home:
            if os.path.lexists(folder) and not folder.is_dir():
                return f"{folder} is no folder"
            if folder.exists() and others_can_write(folder):
                return f"others can write to {folder}"
        return None

    def make(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not others_can_write(self.folder):
            self._home.mkdir(0o700, exist_ok=True)

    def read(self, key: str) -> bytes | None:
        path = self._home / key
        try:
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_ENTRY:
                return None
            content = path.read_bytes()
        except OSError:
            return None
        code = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != _checksum(key, code):
            return None
        with suppress(OSError):
            os.utime(path)
        return code

    def write(self, key: str, code: bytes) -> None:
        with suppress(OSError):
            path = self._home / key
            path.unlink(missing_ok=True)  # a bad entry, whose permissions would carry over
            with files.replacing([path]) as (file,):
                file.write(_checksum(key, code) + code)
        allowance = _bytes_until_trim.get(self._home, 0) - len(code)
        _bytes_until_trim[self._home] = allowance if allowance > 0 else _BYTES_BETWEEN_TRIMS
        if allowance <= 0:
            with suppress(OSError):
                self._trim()

    def entries(self) -> list[Entry]:
        """The least recently used first, with what killed writers left."""
        found = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._home) as listing:
            for item in listing:
                with suppress(FileNotFoundError):  # another process trims too
                    if _OUR_NAMES.fullmatch(item.name) and not item.is_dir(follow_symlinks=False):
                        status = item.stat(follow_symlinks=False)
                        found.append(Entry(status.st_mtime_ns, status.st_size, Path(item.path)))
        return sorted(found)

    def _trim(self) -> None:
        entries = self.entries()
        excess = sum(entry.size for entry in entries) + _BYTES_BETWEEN_TRIMS - MOST_BYTES
        for entry in entries:
            if excess <= 0:
                return
            with suppress(OSError):  # Windows keeps a file that is being read
                entry.path.unlink()
            excess -= entry.size


def usable_cache() -> DiskCache | None:
    """The configured one, made if need be."""
    with suppress(*_FAULTS):
        if folder := configured_folder():
            cache = DiskCache(folder)
            cache.make()
            return None if cache.complaint() else cache
    return None
