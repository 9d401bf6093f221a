"""Weighted sums of neighbouring windows, which share their loads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

from pooldnn.codegen.loops import blocks
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.filtering.problem import Window

_MOST_UNROLLED, _TAPS_A_PASS = 49, 8

Load = Callable[[Int, int], Value]  # by a number of taps known at run time, and a further offset


def origin(b: VectorBuilder, anchored: Value) -> Value:
    """What a window is measured from. An infinity would turn its own difference into NaN."""
    return b.select(b.intrinsic("fabs", anchored) < math.inf, anchored, 0)


def weighted_sums(
    b: VectorBuilder, window: Window, weights: Value, load: Load, starts: Sequence[int], step: int
) -> list[Value]:
    """Tap k of each window lies at the offset `start + k * step`."""
    last, period = window.taps - 1, starts[1] if len(starts) > 1 else 1
    totals: list[Value] = []
    anchor, is_paired = window.anchor, bool(window.parity)
    origins = [origin(b, load(0, start + anchor.tap * step)) for start in starts] if anchor else []

    def weight(tap: Int, kind: Type) -> Value:
        return b.value(b.load(weights.at(tap, kind.element), kind.element), kind)

    def add(first: Int, taps: Sequence[int]) -> None:
        """Where it can, each tap's mirror image joins it before the multiplication."""
        mirror = last - first - max(taps)
        left = cache(lambda offset: load(first, offset))
        right = left if isinstance(first, int) else cache(lambda offset: load(mirror, offset))
        shift = last if isinstance(first, int) else max(taps)
        for tap in taps:
            factor = None
            for index, start in enumerate(starts):
                x = left(start + tap * step)
                if is_paired and not (isinstance(first, int) and 2 * tap == last):
                    image = right(start + (shift - tap) * step)
                    x = x + image if window.parity > 0 else x - image
                    x = b.fma(origins[index], b.constant(x.type, -2), x) if anchor else x
                elif anchor:
                    x = x - origins[index]
                factor = weight(first + tap, x.type) if factor is None else factor
                if index == len(totals):
                    totals.append(x * factor)
                else:
                    totals[index] = b.fma(x, factor, totals[index])

    def finished(sums: list[Value]) -> list[Value]:
        return [x + origins[i] for i, x in enumerate(sums)] if anchor and anchor.total else sums

    count = last // 2 + 1 if is_paired else window.taps
    if window.taps <= _MOST_UNROLLED:
        # Taps whose vectors coincide in neighbouring windows go one after another.
        mirrored = is_paired * last

        def phase(tap: int) -> int:
            return min(
                tap * step % period, (mirrored - tap) * step % period if mirrored else period
            )

        add(0, sorted(range(count), key=phase))
        return finished(totals)
    # The innermost tap, which may have no mirror image, begins the sums.
    add(0, [count - 1])
    sums = [b.var(total) for total in totals]
    for first, length in blocks(b, count - 1, _TAPS_A_PASS, [count - 1]):
        totals[:] = [total.value for total in sums]
        taps = range(first, first + length) if isinstance(first, int) else range(length)
        add(0 if isinstance(first, int) else first, taps)
        for total, value in zip(sums, totals, strict=True):
            total.value = value
    return finished([total.value for total in sums])
