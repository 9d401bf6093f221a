"""The key of an entry on disk: a digest of all that its contents depend on."""

from __future__ import annotations

import os
import sys
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.codegen import llvm
from pooldnn.core.mapped import digest_of

_PACKAGE = Path(__file__).parents[1]
_GENERATES_NOTHING = frozenset({"__pycache__", "cli", "torch"})
_PLAIN = frozenset({bool, bytes, float, int, range, str, type(None)})
_NUMPY_NUMBERS = np.number, np.bool_


class _UnknownPart(Exception):
    """A value whose text might not tell it from another, or whose source is not in the digest."""


def source_digest(package: Path) -> str | None:
    """A digest of the code that kernels depend on. A frozen application has none to read."""
    parts = list[bytes]()
    try:
        for folder, inner, names in os.walk(package):
            inner[:] = sorted(set(inner) - _GENERATES_NOTHING)
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    parts += b"\0%a\0" % name, file.read()
    except OSError:
        return None
    return digest_of([b"".join(parts)]) if parts else None


# Read now: an upgrade may replace the files while this process runs the old code.
SOURCE = source_digest(_PACKAGE)


@cache
def _toolchain() -> str:
    host = llvm.host_triple(), llvm.host_cpu(), [isa.name for isa in llvm.host_isas()]
    return repr((llvm.version(), np.__version__, sys.version_info[:2], host))


def _class_name(kind: type) -> str:
    package, *folders = kind.__module__.split(".")
    if package != "pooldnn" or not _GENERATES_NOTHING.isdisjoint(folders):
        raise _UnknownPart
    return f"{kind.__module__}.{kind.__qualname__}"


@cache
def _compared_fields(kind: type) -> tuple[str, ...]:
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind) if field.compare)
    if described := getattr(kind, "model_fields", None):  # pydantic may not be imported
        return tuple(described)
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
    """The key of a tree of pooldnn's frozen values. Anything else has none, and is not stored."""
    try:
        text = f"{SOURCE} {_toolchain()} {_spelling(subject)}"
    except _UnknownPart:
        return None
    return digest_of([text.encode()]) if SOURCE else None
