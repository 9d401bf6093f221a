"""Errors that keep the original system's number."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from pooldnn.core.errors import InvalidArguments


class NativeError(InvalidArguments):
    """A refusal that the original system has a number for. `code` is that number."""

    def __init__(self, code: IntEnum, cause: str) -> None:
        super().__init__(code, cause)
        self.code = code

    def __str__(self) -> str:
        return f"{self.args[1]} ({self.code.name}, code {self.code.value})"


@contextmanager
def reported_as(code: IntEnum) -> Iterator[None]:
    """Give this code to any refusal that has none yet."""
    try:
        yield
    except NativeError:
        raise
    except InvalidArguments as error:
        raise NativeError(code, str(error)) from None
