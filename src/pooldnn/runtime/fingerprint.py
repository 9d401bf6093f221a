"""The key of an object file on disk: a digest of all that its code depends on."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.codegen import llvm
from pooldnn.core.model import Model

_PACKAGE = Path(__file__).parents[1]
_GENERATES_NOTHING = frozenset({"cli", "compat", "integrations"})
_PLAIN = frozenset({bool, bytes, float, int, range, str, type(None)})
_NUMPY_NUMBERS = np.number, np.bool_


class _UnknownPart(Exception):
    """Its text might not tell it from another, or its source is not ours."""


def source_digest(package: Path) -> str | None:
    """None where there is no source to read, as in a frozen application."""
    digest, names = hashlib.sha256(), sorted(p.relative_to(package) for p in package.rglob("*.py"))
    try:
        for name in names:
            if name.parts[0] not in _GENERATES_NOTHING:
                digest.update(f"\0{name.as_posix()}\0".encode() + (package / name).read_bytes())
    except OSError:
        return None
    return digest.hexdigest() if names else None


# Read now: an upgrade may replace the files while this process runs the old code.
_SOURCE = source_digest(_PACKAGE)


@cache
def _toolchain() -> str:
    host = llvm.host_triple(), llvm.host_cpu(), [isa.name for isa in llvm.host_isas()]
    return repr((llvm.version(), np.__version__, sys.version_info[:2], host))


def _class_name(kind: type) -> str:
    if not kind.__module__.startswith("pooldnn."):
        raise _UnknownPart
    return f"{kind.__module__}.{kind.__qualname__}"


@cache
def _compared_fields(kind: type) -> tuple[str, ...]:
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind) if field.compare)
    if issubclass(kind, Model):
        return tuple(kind.model_fields)
    raise _UnknownPart


def _spelling(node: Any) -> str:
    """Unlike `repr`, it leaves out no part that equality sees, and holds no address."""
    kind: Any = type(node)
    if kind in _PLAIN or isinstance(node, _NUMPY_NUMBERS):
        return repr(node)
    if isinstance(node, type):
        return _class_name(node)
    if isinstance(node, Enum):
        return f"{_class_name(kind)}.{node.name}"
    if kind is frozenset:
        return f"{{{','.join(sorted(map(_spelling, node)))}}}"
    parts = node if isinstance(node, tuple) else [getattr(node, n) for n in _compared_fields(kind)]
    return f"{'' if kind is tuple else _class_name(kind)}({','.join(map(_spelling, parts))})"


def fingerprint(subject: object) -> str | None:
    """For a tree of pooldnn's own frozen values. Anything else has none, and stays off the disk."""
    try:
        text = f"{_SOURCE} {_toolchain()} {_spelling(subject)}"
    except _UnknownPart:
        return None
    return hashlib.sha256(text.encode()).hexdigest() if _SOURCE else None
