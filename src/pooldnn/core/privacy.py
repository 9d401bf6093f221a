"""Whether anybody but this user and the system's administrators can write to a folder."""

from __future__ import annotations

import os
import stat
import sys
from pathlib import Path

if sys.platform == "win32":
    import pywintypes
    import win32security as security

    # The system, the administrators, and two names for the owner.
    _TRUSTED = frozenset({"S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4"})
    _READING_RIGHTS, _THIS_PROCESS = 0xA01200A9, -1
    _PARTS = security.OWNER_SECURITY_INFORMATION | security.DACL_SECURITY_INFORMATION

    def others_can_write(folder: Path) -> bool:
        try:
            return _lets_others_write(security.GetFileSecurity(str(folder), _PARTS))
        except (pywintypes.error, NotImplementedError):  # unreadable, or a rare kind of entry
            return True

    def _lets_others_write(descriptor: security.PySECURITY_DESCRIPTOR) -> bool:
        token = security.OpenProcessToken(_THIS_PROCESS, security.TOKEN_QUERY)
        user, _ = security.GetTokenInformation(token, security.TokenUser)

        def is_other(who: object) -> bool:
            return who != user and security.ConvertSidToStringSid(who) not in _TRUSTED

        rules = descriptor.GetSecurityDescriptorDacl()
        if rules is None or is_other(descriptor.GetSecurityDescriptorOwner()):
            return True
        entries = map(rules.GetAce, range(rules.GetAceCount()))
        return any(
            kind != security.ACCESS_DENIED_ACE_TYPE and rights & ~_READING_RIGHTS & 0xFFFFFFFF
            for (kind, _), rights, *_, who in entries
            if is_other(who)
        )

else:

    def others_can_write(folder: Path) -> bool:
        status = folder.stat()
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return bool(is_shared) or status.st_uid != os.geteuid()
