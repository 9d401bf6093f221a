"""Small kernels of one work item, which are given addresses and read their own sizes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, Value
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.pointers import address_of
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.program import KernelProgram
from pooldnn.kernel.view import View
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.native import load


@dataclass(frozen=True)
class _Problem:
    isa: Isa
    views: tuple[View, ...]
    label: str = "filter"
    planes: tuple[int, ...] = (1,)


@dataclass(frozen=True)
class Routine(Plan):
    """A kernel of one item. Its last tensor is a table of int64, which begins with its sizes."""

    tensors: ClassVar[tuple[str, ...]]
    cycles, grid = 0, ()

    @classmethod
    def of(cls, problem: Isa) -> Self:
        return cls(_Problem(problem, tuple(View(name, DType.u8) for name in cls.tensors)))

    @classmethod
    def run(cls, isa: Isa, *tensors: Array) -> None:
        _call(cls, isa)(*map(address_of, tensors))

    def sizes(self, b: KernelBuilder, count: int) -> list[Value]:
        return [b.load(b.tensors[-1].at(i, I64), I64) for i in range(count)]


@cache
def _call(routine: type[Routine], isa: Isa) -> KernelCall:
    (kernel,) = load([KernelProgram.of(routine.of(isa), isa)])
    places = {name: Place(number) for number, name in enumerate(routine.tensors)}
    return KernelCall([Launch(kernel, places)], 1, buffers=len(places))
