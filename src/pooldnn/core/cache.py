"""The one kind of cache in memory: bounded, the least recently used first to go.

It takes no lock, so a reader never waits and a fork inherits none. Two threads that miss at once
both do the work.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import wraps
from typing import Generic, ParamSpec, TypeVar

Kept = TypeVar("Kept")
Arguments = ParamSpec("Arguments")

_clock = itertools.count()


@dataclass(slots=True)
class _Entry(Generic[Kept]):
    value: Kept
    weight: int
    last_used: int


class Cache(Generic[Kept]):
    """The weights of its values add up to at most `capacity`. No value is None."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: dict[Hashable, _Entry[Kept]] = {}
        self._weight_bound = 0  # which saves adding them up until the cache may be full

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> list[tuple[Hashable, Kept]]:
        """The oldest first. Looking does not count as a use."""
        return [(key, entry.value) for key, entry in self._entries.copy().items()]

    def get(self, key: Hashable) -> Kept | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.last_used = next(_clock)
        return entry.value

    def put(self, key: Hashable, value: Kept, weight: int = 1) -> Kept:
        if weight <= self.capacity:
            self._entries[key] = _Entry(value, weight, next(_clock))
            self._weight_bound += weight
            if self._weight_bound > self.capacity:
                self._evict()
        return value

    def discard(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries, self._weight_bound = {}, 0

    def _evict(self) -> None:
        entries = sorted(self._entries.copy().items(), key=lambda item: -item[1].last_used)
        total = sum(entry.weight for _, entry in entries)
        # A sixteenth more goes, so that a full cache does not sort on every miss.
        room = self.capacity - self.capacity // 16 if total > self.capacity else total
        while total > room and len(entries) > 1:
            key, entry = entries.pop()
            self.discard(key)
            total -= entry.weight
        self._weight_bound = total


def memoized(capacity: int) -> Callable[[Callable[Arguments, Kept]], Callable[Arguments, Kept]]:
    """Keep a function's results for this many lists of arguments."""

    def decorate(function: Callable[Arguments, Kept]) -> Callable[Arguments, Kept]:
        results: Cache[Kept] = Cache(capacity)

        @wraps(function, updated=())
        def recall(*arguments: Arguments.args, **options: Arguments.kwargs) -> Kept:
            key = (arguments, *options.items())
            found = results.get(key)
            return results.put(key, function(*arguments, **options)) if found is None else found

        return recall

    return decorate
