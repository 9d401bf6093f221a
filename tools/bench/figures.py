"""A measured figure beside its target, for the suites that are no race."""

from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        target = ""
        if self.at_most is not None:
            target = f"target at most {self.at_most:g}" + "  MISSED" * (self.value > self.at_most)
        if self.at_least is not None:
            target = f"target {self.at_least:g} or more" + "  MISSED" * (self.value < self.at_least)
        return f"{self.name:62}{self.value:10.2f} {self.unit:4}{target}".rstrip()
