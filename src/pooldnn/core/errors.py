"""The only exceptions that reach a caller."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple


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


def printable(name: str) -> str:
    """A model's names may hold line breaks and a terminal's escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)


def message_of(error: BaseException) -> str:
    """Another library's error as one line of plain text: it may repeat a model's names."""
    return printable(" ".join(str(error).split()))


def out_of_range(index: int, entries: int) -> InvalidArguments:
    return InvalidArguments(f"the index {index} is out of range for an axis of {entries} entries")


@contextmanager
def blaming(names: Sequence[str]) -> Iterator[None]:
    """Say which nodes an error is about."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{', '.join(map(quoted, names[:3]))}: {error}") from None


def require_room(nbytes: int, limit: int) -> None:
    """Refuse a result that is about to be allocated between networks."""
    if nbytes > limit:
        raise OutOfMemory(f"its result needs {nbytes} bytes, but memory_limit is {limit}")


class Fault(NamedTuple):
    """What it means if a kernel reports an index."""

    complaint: str | None  # if the indices are none of the model's
    entries: int  # how many an index can name

    def error(self, index: int) -> InvalidArguments:
        """The error for that index."""
        if self.complaint:
            return InvalidArguments(self.complaint)
        return out_of_range(index, self.entries)
