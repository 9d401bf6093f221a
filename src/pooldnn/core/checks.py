"""Checks of single values, shared by descriptors and by calls that take plain arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

import numpy as np

from pooldnn.core.errors import invalid
from pooldnn.core.symbols import Expression

LIMIT = 2**31 - 1  # of a kernel, stride, dilation, padding or output size
_LONGEST_RANGE = 2**16
_NO_NUMBERS = bool, np.timedelta64  # though both are subclasses of an integer type

Choice = TypeVar("Choice", bound=StrEnum)
Kind = TypeVar("Kind")


def integer(field: str, value: object, low: int = 1, high: int = LIMIT) -> int:
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, Expression) and low <= value <= high:
        return +value  # type: ignore[no-any-return]
    if isinstance(value, _NO_NUMBERS) or not isinstance(value, int | np.integer | Expression):
        raise invalid(field, value, "must be an integer")
    if isinstance(value, Expression) or not low <= int(value) <= high:
        raise invalid(field, value, f"must be between {low} and {high}")
    return int(value)


def axis(field: str, value: object, rank: int) -> int:
    """Counted from the front. A negative one counts from the end."""
    return integer(field, value, -rank, rank - 1) % rank


def axes(field: str, value: Any, rank: int) -> tuple[int, ...]:
    """One axis, or several distinct ones, from the front and in order."""
    given = [axis(field, each, rank) for each in (value if is_sequence(value) else [value])]
    if not given or len(set(given)) < len(given):
        raise invalid(field, value, "must name at least one axis, and none twice")
    return tuple(sorted(given))


def real(field: str, value: Any) -> float:
    """Any number but NaN. JSON spells the infinities as text."""
    if type(value) is float and not math.isnan(value):
        return value
    if isinstance(value, str) and value in ("Infinity", "-Infinity"):
        return float(value)
    if isinstance(value, _NO_NUMBERS) or not isinstance(value, numbers.Real):
        raise invalid(field, value, "must be a number")
    try:
        number = float(value)
    except OverflowError:
        raise invalid(field, value, "is too large") from None
    if math.isnan(number):
        raise invalid(field, value, "must not be NaN")
    return number


def flag(field: str, value: object) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise invalid(field, value, "must be True or False")
    return bool(value)


@cache
def _members(kind: type[Choice]) -> frozenset[Choice]:
    return frozenset(kind)


def choice(field: str, value: object, kind: type[Choice]) -> Choice:
    if type(value) is kind:
        return value
    if not isinstance(value, str) or value not in _members(kind):
        raise invalid(field, value, f"must be one of {', '.join(kind)}")
    return kind(value)


def instance(field: str, value: object, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind):
        raise invalid(field, value, f"must be of type {kind.__name__}")
    return value


def is_sequence(value: object) -> bool:
    if (kind := type(value)) in (tuple, int, list):  # asking `Sequence` takes ten times as long
        return kind is not int
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    if isinstance(value, range):  # it can be too long to walk, or even to count
        return not value[_LONGEST_RANGE:]
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def each_axis(field: str, value: Any, rank: int) -> tuple[Any, ...]:
    """One item an axis, from a sequence of them or from one that stands for all."""
    if not is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        raise invalid(field, value, f"needs one value for each of the {rank} spatial axes")
    return tuple(value)


def integers(field: str, value: object, rank: int, low: int = 1) -> tuple[int, ...]:
    return tuple(integer(field, item, low) for item in each_axis(field, value, rank))
