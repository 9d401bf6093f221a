"""Keeping Python's collector of cycles out of work that makes many objects and few cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from pooldnn.core import system

_pauses: list[None] = []


@contextmanager
def collection_paused() -> Iterator[None]:
    """A full collection walks every imported library, which takes as long as planning a network."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


system.at_fork(after_in_child=_resume)  # the thread that paused it may not be in the child
