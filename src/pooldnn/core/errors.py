"""The only exceptions that reach a caller."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum


class Status(StrEnum):
    """The outcome of a call, or an implementation's answer to a problem."""

    success = "success"
    invalid_arguments = "invalid_arguments"
    unimplemented = "unimplemented"
    out_of_memory = "out_of_memory"


class Error(Exception):
    """The base of pooldnn's exceptions; `status` tells the kind."""

    status: Status


class InvalidArguments(Error, ValueError):
    """The problem or an argument is wrong. The message names the field and its value."""

    status = Status.invalid_arguments


class Unimplemented(Error, NotImplementedError):
    """The problem is valid but every candidate declines. The message lists their reasons."""

    status = Status.unimplemented


class OutOfMemory(Error, MemoryError):
    """An output or a scratch buffer could not be allocated."""

    status = Status.out_of_memory


_quoter = reprlib.Repr()
_quoter.maxstring = _quoter.maxother = 80


def quoted(value: object) -> str:
    """Its repr, at a readable length."""
    try:
        return _quoter.repr(value)
    except ValueError:  # Python refuses to print integers of thousands of digits
        return "<too long to print>"


def invalid(field: str, value: object, complaint: str) -> InvalidArguments:
    """The error for one wrong value."""
    return InvalidArguments(f"{field}={quoted(value)}: {complaint}")


@contextmanager
def own_memory_errors() -> Iterator[None]:
    """Give NumPy's failures to allocate a status."""
    try:
        yield
    except MemoryError as error:
        raise OutOfMemory(str(error) or "cannot allocate memory") from None
