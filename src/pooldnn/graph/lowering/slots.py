"""Numbers of which some are open, so that a new size need work out only those."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from pooldnn.core.symbols import is_open


class Slot(int):
    """Stands for an open number, by its place in a list of values."""

    __slots__ = ()


class Slots:
    """Gives each distinct open number a slot. `numbers` are those, in the order of their slots."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self._slots: dict[Hashable, Slot] = {}

    def of(self, number: int, owner: Hashable = None) -> int:
        """A number's slot, or itself if it is fixed. With an `owner`, the slot is not shared."""
        if not (is_open(number) or owner):
            return number
        if (number, owner) not in self._slots:
            self._slots[number, owner] = Slot(len(self.numbers))
            self.numbers.append(number)
        return self._slots[number, owner]


def filled(row: Iterable[int], values: Sequence[int]) -> list[int]:
    """The row with values in the places of its slots."""
    return [values[each] if type(each) is Slot else each for each in row]
