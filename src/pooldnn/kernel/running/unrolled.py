"""Running windows over vectors in registers, whose number is known while the kernel is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")


def sliding(
    item: Callable[[int], Item], windows: Sequence[range], combine: Callable[[Item, Item], Item]
) -> Callable[[int], Item]:
    """Reduce each of some ascending windows over items, sharing what neighbours have in common.

    Windows that all hold one pivot are each a suffix up to it and a prefix after it (van Herk).
    Items are always combined in order.
    """
    item = cache(item)

    @cache
    def suffix(start: int, pivot: int) -> Item:
        return item(start) if start == pivot else combine(item(start), suffix(start + 1, pivot))

    @cache
    def prefix(start: int, last: int) -> Item:
        return item(last) if start == last else combine(prefix(start, last - 1), item(last))

    pivots: list[int] = []
    for window in windows:
        shares = pivots and window.start < pivots[-1] < window.stop
        pivots.append(pivots[-1] if shares else window.stop - 1)

    def reduced(index: int) -> Item:
        window, pivot = windows[index], pivots[index]
        if pivot == window.stop - 1:
            return suffix(window.start, pivot)
        return combine(suffix(window.start, pivot), prefix(pivot + 1, window.stop - 1))

    return reduced
