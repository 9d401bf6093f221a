"""Ctrl-C, held back from code that it would leave in a state to crash."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def held_interrupts() -> Iterator[Callable[[], None]]:
    """A block in which Ctrl-C waits for the end, or for a call of the function that it gives."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None  # Python raises nothing here
        return
    held: dict[int, FrameType | None] = {}

    def admit() -> None:
        if held:
            handler(*held.popitem())

    signal.signal(signal.SIGINT, held.__setitem__)
    try:
        yield admit
    finally:
        signal.signal(signal.SIGINT, handler)
        admit()
