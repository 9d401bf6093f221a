"""C's structs and enums in Python's manner."""

from __future__ import annotations

from contextlib import suppress
from enum import Enum, IntEnum
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid

Int8 = Annotated[int, -(2**7), 2**7 - 1]
Int32 = Annotated[int, -(2**31), 2**31 - 1]
UInt8 = Annotated[int, 0, 2**8 - 1]
UInt16 = Annotated[int, 0, 2**16 - 1]
UInt32 = Annotated[int, 0, 2**32 - 1]

Member = TypeVar("Member", bound=IntEnum)

# What the other systems, NumPy and pooldnn call a member.
_SYNONYMS = {"average": "avg", "float64": "f64", "float32": "f32", "bfloat16": "bf16"} | {
    f"{prefix}{bits}": f"i{bits}" for prefix in ("s", "int") for bits in (8, 16, 32)
}


@cache
def _field_bounds(struct: type) -> dict[str, tuple[int, ...]]:
    hints = get_type_hints(struct, include_extras=True)
    return {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}


class Struct:
    """The base of mutable dataclasses. A value that C would truncate is refused as it is set."""

    def __setattr__(self, name: str, value: Any) -> None:
        struct: type = type(self)
        bounds = _field_bounds(struct).get(name)
        if bounds is None:
            raise invalid(name, value, f"{struct.__name__} has no such field")
        if bounds:
            number = int(value) if isinstance(value, bool | np.bool_) else value
            value = checks.integer(name, number, *bounds)
        super().__setattr__(name, value)


def member(field: str, value: object, kind: type[Member]) -> Member:
    """An enum's member, from itself, its number or its name in any case.

    Another enum's member counts by its name: the systems number the same things differently.
    """
    given = value.name if isinstance(value, Enum) else value
    if isinstance(given, type | np.dtype):
        with suppress(InvalidArguments):
            given = parse_dtype(given).name
    is_number = isinstance(given, int | np.integer) and not isinstance(given, bool)
    for candidate in kind:
        if isinstance(given, str) and _canonical(given) == _canonical(candidate.name):
            return candidate
        if is_number and given == candidate:
            return candidate
    raise invalid(field, value, f"must be one of {', '.join(kind.__members__)}")


def _canonical(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())
