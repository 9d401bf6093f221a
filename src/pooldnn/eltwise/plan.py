"""The strategies: each walks the boxes of a problem, one after another, in its own way."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pooldnn.eltwise.pixels import PixelWalk
from pooldnn.eltwise.problem import Problem
from pooldnn.eltwise.rows import RowWalk
from pooldnn.eltwise.squares import SquareWalk
from pooldnn.eltwise.walk import Walk
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal


@dataclass(frozen=True)
class EltwisePlan(Plan):
    walk: ClassVar[type[Walk]]

    problem: Problem  # less its boxes, whose sizes must not tell one kernel from another
    walks: tuple[Walk, ...]

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        """A walk for each box. The first is the bulk, and the others may fall back to rows."""
        walks: list[Walk] = []
        for box in problem.boxes:
            walk = (RowWalk if box.is_padding else cls.walk).of(problem, box)
            if isinstance(walk, Refusal) and not walks:
                return walk
            walks.append(RowWalk.of(problem, box) if isinstance(walk, Refusal) else walk)
        return cls(replace(problem, boxes=()), tuple(walks))

    @property
    def cycles(self) -> float:
        return sum(walk.cycles for walk in self.walks)

    @property
    def grid(self) -> tuple[int]:
        return (sum(walk.items for walk in self.walks),)

    @property
    def writes_once(self) -> bool:
        return all(walk.writes_once for walk in self.walks)

    def emit(self, b: KernelBuilder) -> None:
        begin, end = b.begin, b.end
        for walk in self.walks:
            walk.emit(b, self.problem, b.max(begin, 0), b.min(end, walk.items))
            begin, end = begin - walk.items, end - walk.items


class ByRows(EltwisePlan):
    name, walk = "along_rows", RowWalk


class BySquares(EltwisePlan):
    name, walk = "squares", SquareWalk


class ByPixels(EltwisePlan):
    name, walk = "pixels", PixelWalk
