"""The memory between a network's steps. Each run in progress has an arena of its own."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import aligned_bytes

_SPARE_BYTES = 16 << 20  # are not worth giving back
_WASTEFUL, _PATIENCE = 4, 16  # an arena goes if it is so many times too large, for so many runs


class Arenas:
    """The arenas that all networks of a template share. It takes no lock.

    It keeps one for the next run, and one more for each run in progress.
    """

    def __init__(self) -> None:
        self.idle: list[Array] = []
        self._running: list[None] = []
        self._wasteful_runs = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Arenas, ()

    def take(self, nbytes: int) -> Array:
        """An arena of at least that size, which must be given back."""
        try:
            arena = self.idle.pop()
        except IndexError:  # other threads have them all
            arena = None
        if arena is None or arena.size < nbytes:
            del arena  # it was a smaller network's
            arena = aligned_bytes(nbytes, zeroed=False)
        self._running.append(None)
        return arena

    def give_back(self, arena: Array, used: int) -> None:
        self._running.pop()
        is_wasteful = arena.size > _SPARE_BYTES and arena.size > _WASTEFUL * used
        self._wasteful_runs = self._wasteful_runs + 1 if is_wasteful else 0
        if self._wasteful_runs < _PATIENCE:
            self.idle.append(arena)
        if len(self.idle) > 1:
            with suppress(IndexError):
                while sum(x.size for x in self.idle[: -1 - len(self._running)]) > _SPARE_BYTES:
                    del self.idle[0]
