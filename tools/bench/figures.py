"""A measured figure beside its target, for all suites but the races of layers."""

import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MEAN = "geometric mean"


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        target = ""
        if self.at_most is not None:
            target = f"target at most {self.at_most:g}" + "  MISSED" * (self.value > self.at_most)
        if self.at_least is not None:
            target = f"target {self.at_least:g} or more" + "  MISSED" * (self.value < self.at_least)
        return f"{self.name:62}{self.value:10.2f} {self.unit:4}{target}{self.detail}".rstrip()


def with_mean(ratios: Iterable[Figure], name: str = MEAN) -> Iterator[Figure]:
    values = []
    for figure in ratios:
        values.append(figure.value)
        yield figure
    if not values:
        raise SystemExit("no case matches")
    yield Figure(name, statistics.geometric_mean(values), "x")
