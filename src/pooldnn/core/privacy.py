"""Whether anybody but this user and the system's administrators can write to a folder."""

from __future__ import annotations

import ctypes as ct
import os
import re
import stat
import sys
from pathlib import Path

# In Windows's security descriptor language: the system, administrators, and two names of the owner.
_TRUSTED = frozenset({"SY", "BA", "LA", "CO", "OW"})
_READING_RIGHTS = frozenset({"FR", "FX", "GR", "GX", "RC", "CC", "SW", "WP", "LO"})
_READING_MASK = 0xA01200A9


def _only_reads(rights: str) -> bool:
    if rights.startswith("0x"):
        return not int(rights, 16) & ~_READING_MASK
    return _READING_RIGHTS.issuperset(re.findall("..", rights))


def lets_others_write(descriptor: str, user: str) -> bool:
    """For a Windows security descriptor as text, such as `O:BAD:(A;OICI;FA;;;SY)`."""
    trusted = _TRUSTED | {user}
    owner, has_list, access_list = descriptor.removeprefix("O:").partition("D:")
    if owner not in trusted or not has_list or "NO_ACCESS_CONTROL" in access_list:
        return True
    entries = (entry.split(";") for entry in re.findall(r"\(([^()]*)", access_list))
    granted = (entry for entry in entries if len(entry) >= 6 and entry[0] in ("A", "OA", "XA"))
    return any(entry[5] not in trusted and not _only_reads(entry[2]) for entry in granted)


if sys.platform == "win32":
    _advapi32, _kernel32 = ct.WinDLL("advapi32"), ct.WinDLL("kernel32")
    _OWNER_AND_ACCESS_LIST, _TOKEN_USER, _THIS_PROCESS_TOKEN = 5, 1, ct.c_void_p(-4)

    def _require(succeeded: int) -> None:
        if not succeeded:
            raise ct.WinError()

    def _taken(text: ct.c_wchar_p) -> str:
        copy = text.value or ""
        _kernel32.LocalFree(text)
        return copy

    def _user() -> str:
        answer, size, text = (ct.c_void_p * 32)(), ct.c_ulong(), ct.c_wchar_p()
        room = ct.sizeof(answer), ct.byref(size)
        _require(_advapi32.GetTokenInformation(_THIS_PROCESS_TOKEN, _TOKEN_USER, answer, *room))
        _require(_advapi32.ConvertSidToStringSidW(ct.c_void_p(answer[0]), ct.byref(text)))
        return _taken(text)

    def _descriptor(folder: Path) -> str:
        answer, size, text = ct.create_string_buffer(1 << 17), ct.c_ulong(), ct.c_wchar_p()
        room = len(answer), ct.byref(size)
        _require(_advapi32.GetFileSecurityW(str(folder), _OWNER_AND_ACCESS_LIST, answer, *room))
        spell = _advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW
        _require(spell(answer, 1, _OWNER_AND_ACCESS_LIST, ct.byref(text), None))
        return _taken(text)

    def others_can_write(folder: Path) -> bool:
        return lets_others_write(_descriptor(folder), _user())

else:

    def others_can_write(folder: Path) -> bool:
        status = folder.stat()
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return bool(is_shared) or status.st_uid != os.geteuid()
