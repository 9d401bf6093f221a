"""Searching for sizes that pass a trace's guards, or that just fail one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from pooldnn.core.trace import Trace

_REACH = 4096  # of a search, from the size that it starts at
_MOST_ROUNDS, _MOST_MOVES = 512, 64  # the latter for one symbol in one round


def sizes_within_guards(trace: Trace, usual: Sequence[int]) -> list[int] | None:
    """Sizes near the usual ones that pass all guards. They follow from the guards alone.

    Each round mends the first guard that fails, by changing one size. So with `mask == past + new`
    and 128 for each, the mask becomes 256. It prefers a change that breaks no earlier guard.
    """
    guards = [(trace.expressions[n], low, high) for n, (low, high) in trace.guards.items()]
    evaluate = trace.function([guard[0] for guard in guards], guarded=False)
    ranges = list(map(trace.bounds, trace.symbols))

    def passed(sizes: Sequence[int]) -> int:
        """How many guards hold before one fails."""
        pairs = enumerate(zip(evaluate(*sizes), guards, strict=True))
        return next((n for n, (x, (_, low, high)) in pairs if not low <= x <= high), len(guards))

    def mending(sizes: list[int], guard: int) -> Iterator[list[int]]:
        size, low, high = guards[guard]
        value = trace.function([size], guarded=False)
        for index in sorted(trace.symbols_in(size), key=lambda n: sizes[n] == 1):  # a batch last
            least, most = ranges[index]
            nearby = (n for n in _outward(sizes[index]) if max(least, 1) <= n <= most)
            moves = ([*sizes[:index], n, *sizes[index + 1 :]] for n in nearby)
            yield from islice((m for m in moves if low <= value(*m)[0] <= high), _MOST_MOVES)

    sizes = [int(min(max(n, low), high)) for n, (low, high) in zip(usual, ranges, strict=True)]
    seen = []
    for _ in range(_MOST_ROUNDS):
        if (failed := passed(sizes)) == len(guards):
            return sizes
        seen.append(sizes)
        new = (each for each in mending(sizes, failed) if each not in seen)
        if not (first := next(new, None)):
            break
        is_better = passed(first) > failed
        sizes = first if is_better else next((each for each in new if passed(each) > failed), first)
    return None


def _outward(start: int) -> Iterator[int]:
    for distance in range(1, _REACH):
        yield from (start + distance, start - distance)


def sizes_past_last_guard(trace: Trace) -> list[int] | None:
    """Sizes at which the trace's latest comparison just tips over."""
    if not trace.last_guard:
        return None
    size, low, high = trace.last_guard
    own, value = trace.symbols_in(size), trace.function([size], guarded=False)
    for common in range(1, _REACH + 1):
        sizes = [common if n in own else each.value for n, each in enumerate(trace.symbols)]
        if value(*sizes)[0] in (low - 1, high + 1):
            return sizes
    return None
