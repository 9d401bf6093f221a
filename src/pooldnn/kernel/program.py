"""A plan as the runtime sees it: code, and the numbers to run it with."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import at_typical_sizes, with_sizes, without_sizes

_CYCLES_A_NANOSECOND = 3


def _items(plan: Plan) -> int:
    return math.prod(plan.problem.planes) * math.prod(plan.grid)


@dataclass(frozen=True)
class KernelProgram:
    name: str  # the kernel's symbol
    isa: Isa
    plan: Plan
    code: Plan  # the plan less its run-time sizes; equal codes share one compiled kernel
    tensors: tuple[str, ...]  # argument names, in the order that the kernel reads their addresses
    sizes: tuple[int, ...]
    items: int
    scratch_bytes: int  # for one thread
    nanoseconds: int  # a rough time on one thread, which decides whether more are worth waking

    @classmethod
    def of(cls, plan: Plan, isa: Isa) -> KernelProgram:
        problem, (code, sizes) = plan.problem, without_sizes(plan)
        usual = at_typical_sizes(plan)
        planes, items = math.prod(usual.problem.planes), _items(plan)
        nanoseconds = int(planes * usual.cycles / _CYCLES_A_NANOSECOND)
        if usual is not plan:
            nanoseconds = nanoseconds * items // max(_items(usual), 1)
        return cls(
            name=f"{problem.label}_{plan.name}_{isa.name}",
            isa=isa,
            plan=plan,
            code=code,
            tensors=tuple(view.name for view in problem.views),
            sizes=sizes,
            items=items,
            scratch_bytes=plan.scratch_bytes,
            nanoseconds=nanoseconds,
        )

    def builder(self) -> KernelBuilder:
        b, numbers = KernelBuilder(self.name, self.isa, len(self.tensors)), itertools.count()
        with_sizes(self.plan, lambda _: b.size(next(numbers))).emit(b)
        return b
