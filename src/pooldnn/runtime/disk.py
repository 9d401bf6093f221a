"""Kernels and networks, kept from one process to the next. No fault here fails a call.

An entry is named by its key, and holds a checksum of that key and its contents, and then those.
Weights lie beside the entries as they are, each file named by its own digest.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from pooldnn.core import files, system
from pooldnn.core.errors import invalid
from pooldnn.core.mapped import chunks_of, digest_of
from pooldnn.core.privacy import others_can_write

KERNELS, NETWORKS = PARTS = "kernels", "networks"
LARGEST_ENTRY = 64 << 20
_USUAL_LIMIT = 4 << 30
_BYTES_BETWEEN_TRIMS = 8 << 20  # a trim lists the whole folder
_CHECKSUM_BYTES = 64
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *([kmgt]?)(?:i?b)?")
_OUR_NAMES = re.compile(rf"[0-9a-f]{{64}}|{re.escape(files.STAGED_PREFIX)}[0-9a-f]+")
_FAULTS = OSError, ValueError, RuntimeError  # the last two from odd paths, and from having no home

_bytes_until_trim: dict[Path, int] = {}


class Entry(NamedTuple):
    last_used: int
    size: int
    path: Path


def configured_folder() -> Path | None:
    """The cache's folder, or None if it is turned off."""
    named = os.environ.get("POOLDNN_CACHE_DIR")
    if named is None:
        import platformdirs  # takes longer than a hit

        named = platformdirs.user_cache_dir("pooldnn", appauthor=False)
    return Path(os.path.expanduser(named)) if named else None


def configured_limit() -> int:
    """The most bytes that the cache may hold."""
    if not (text := os.environ.get("POOLDNN_CACHE_LIMIT", "").strip()):
        return _USUAL_LIMIT
    if not (match := _SIZE.fullmatch(text.lower())):
        raise invalid("POOLDNN_CACHE_LIMIT", text, "must be a size, such as 500MB or 10GB")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _checksum(key: str, contents: bytes) -> bytes:
    return digest_of([key.encode(), contents]).encode()


class DiskCache:
    """One part of the cache. Each has a subfolder, so the user's folder may hold other files."""

    def __init__(self, folder: Path, part: str = KERNELS) -> None:
        self.folder, self._home, self.limit = folder, folder / part, configured_limit()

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

    def opened(self, name: str, largest: int = 2**63) -> IO[bytes]:
        """One of its files, which counts as used. It raises `OSError` for a miss."""
        status = (path := self._home / name).lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > largest:
            raise FileNotFoundError(name)
        with suppress(OSError):
            os.utime(path)
        return path.open("rb")

    def read(self, key: str) -> bytes | None:
        """An entry's contents."""
        try:
            with self.opened(key, LARGEST_ENTRY + _CHECKSUM_BYTES) as file:
                checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        return contents if checksum == _checksum(key, contents) else None

    def write(self, key: str, contents: bytes) -> None:
        with suppress(OSError), files.replacing([self._home / key]) as (file,):
            file.write(_checksum(key, contents) + contents)
            self.discard(key)  # it may be a bad entry, whose permissions would carry over
        self._grown(len(contents))

    def checked(self, digest: str) -> IO[bytes]:
        """The file of that digest. One that is damaged is removed, and a miss."""
        if digest_of(chunks_of(file := self.opened(digest))) == digest:
            return file
        file.close()
        self.discard(digest)
        raise FileNotFoundError(digest)

    def new_file(self) -> IO[bytes]:
        """One that goes when it is no longer used, unless it is given to `add`."""
        return system.transient_file(self._home)

    def add(self, file: IO[bytes], digest: str) -> None:
        files.add(file, self._home / digest)
        self._grown(os.fstat(file.fileno()).st_size)

    def discard(self, name: str) -> None:
        with suppress(OSError):  # Windows keeps a file that is in use
            (self._home / name).unlink()

    def entries(self) -> list[Entry]:
        """Its files, the least recently used first, with what killed writers left."""
        found = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._home) as listing:
            for item in listing:
                with suppress(FileNotFoundError):  # another process trims too
                    if _OUR_NAMES.fullmatch(item.name) and not item.is_dir(follow_symlinks=False):
                        status = item.stat(follow_symlinks=False)
                        found.append(Entry(status.st_mtime_ns, status.st_size, Path(item.path)))
        return sorted(found)

    def _grown(self, nbytes: int) -> None:
        slack = min(_BYTES_BETWEEN_TRIMS, self.limit // 64)
        allowance = _bytes_until_trim.get(self.folder, 0) - nbytes
        _bytes_until_trim[self.folder] = allowance if allowance > 0 else slack
        if allowance <= 0:
            with suppress(OSError):
                self._trim(self.limit - slack)

    def _trim(self, room: int) -> None:
        entries = sorted(each for part in PARTS for each in DiskCache(self.folder, part).entries())
        excess = sum(entry.size for entry in entries) - room
        for entry in entries:
            if excess <= 0:
                return
            with suppress(OSError):
                entry.path.unlink()
            excess -= entry.size


def usable_cache(part: str = KERNELS) -> DiskCache | None:
    """The configured one, made if need be."""
    if configured_limit():
        with suppress(*_FAULTS):
            if folder := configured_folder():
                cache = DiskCache(folder, part)
                cache.make()
                return None if cache.complaint() else cache
    return None
