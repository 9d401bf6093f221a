"""Implementations whose kernels are generated: a gate, and strategies that compete on cost."""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pooldnn.codegen.isa import Isa
from pooldnn.core.cache import Cache, memoized
from pooldnn.core.descriptor import Descriptor, is_fast, tensors_of
from pooldnn.kernel.plan import Plan, Problem, Refusal, cheapest, cost
from pooldnn.kernel.program import KernelProgram
from pooldnn.runtime.call import KernelCall, Launch, raise_out_of_memory
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.implementation import (
    Definition,
    Implementation,
    Kernel,
    Reference,
    Tensors,
    arguments_for,
    define,
)
from pooldnn.runtime.native import load

Strategies = tuple[type[Plan], ...]

_PLANS_KEPT = 2048


@dataclass(frozen=True)
class Family:
    name: str
    gate: Callable[[Any, Isa], Refusal | None]  # what none of its strategies covers
    problem: Callable[[Any, Isa], Problem]
    strategies: Strategies
    # The strategies of families ranked below it, to which it leaves a problem if they are cheaper.
    rivals: Callable[[Any], Strategies] | None = None
    extensions: tuple[str, ...] = ()  # the names of those ISAs whose added instructions it uses
    # Those of its strategies that read this descriptor's kind of problem, where there are several.
    eligible: Callable[[Any], Strategies] | None = None

    def strategies_for(self, desc: Any) -> Strategies:
        if self.eligible:
            return self.eligible(desc)
        return tuple(each for each in self.strategies if not each.rounds_inputs or is_fast(desc))


@memoized(_PLANS_KEPT)
@default_mode()
def _plan(strategy: type[Plan], problem: Problem) -> Plan | Refusal:
    return strategy.of(problem)


# Dispatching, packing and building each ask for the plan. An entry holds its descriptor, so that no
# other gets the same `id`.
_choices: Cache[tuple[object, Plan | Refusal]] = Cache(_PLANS_KEPT)


def adds_nothing(impl: object) -> bool:
    """Whether it would only repeat, under a new name, its family at the ISA that was extended."""
    if not isinstance(impl, Tuned):
        return False
    return impl.isa.is_extension and impl.isa.name not in impl.family.extensions


@dataclass(frozen=True)
class Tuned:
    """A family at one ISA. With `strategy`, only the strategy of that name competes."""

    family: Family
    isa: Isa
    strategy: str | None = None

    @property
    def name(self) -> str:
        return f"{self.family.name}:{self.isa.name}"

    def answers(self, desc: Any) -> dict[str, Plan | Refusal]:
        """Each strategy's answer to a problem that passed the gate."""
        problem = self.family.problem(desc, self.isa)
        return {each.name: _plan(each, problem) for each in self.family.strategies_for(desc)}

    def choice(self, desc: Any) -> Plan | Refusal:
        """The cheapest plan, or why there is none, for a problem that passed the gate."""
        key = id(desc), self
        return (_choices.get(key) or _choices.put(key, (desc, self._choose(desc))))[1]

    def _choose(self, desc: Any) -> Plan | Refusal:
        problem = self.family.problem(desc, self.isa)
        strategies = {strategy.name: strategy for strategy in self.family.strategies_for(desc)}
        if self.strategy:
            if self.strategy not in strategies:
                return f"Its strategies are {', '.join(strategies)}."
            return _plan(strategies[self.strategy], problem)
        answers = [_plan(strategy, problem) for strategy in strategies.values()]
        if (best := cheapest(answers)) is None:
            return " ".join(dict.fromkeys(map(str, answers)))
        if self.family.rivals:
            rival = cheapest(_plan(strategy, problem) for strategy in self.family.rivals(desc))
            if rival and cost(rival) < cost(best):
                return f"Its estimated time is {cost(best) / cost(rival):.2f} of {rival.name}'s."
        return best

    def declines(self, desc: Any) -> Refusal | None:
        choice = self.family.gate(desc, self.isa) or self.choice(desc)
        return None if isinstance(choice, Plan) else choice

    def plan(self, desc: Any) -> Plan:
        choice = self.choice(desc)
        assert isinstance(choice, Plan), choice
        return choice

    def program(self, desc: Any) -> KernelProgram:
        return KernelProgram.of(self.plan(desc), self.isa)

    def build(self, desc: Any) -> Kernel:
        (kernel,) = load([self.program(desc)])

        def run_share(tensors: Tensors, thread_id: int, num_threads: int) -> None:
            call = KernelCall([Launch(kernel, tensors)], 1)
            if kernel.entry.share(ct.c_void_p(call.first_job), thread_id, num_threads):
                raise_out_of_memory()

        return run_share


def ranked(
    families: Sequence[Family], reference: Reference
) -> Callable[[Sequence[Isa]], list[Implementation]]:
    """A ranking: the families in order at the best ISA, then at the next, and the reference."""
    return lambda isas: [*(Tuned(family, isa) for isa in isas for family in families), reference]


def define_plain(
    kind: type[Descriptor], family: Family, reference: Callable[[Any], Kernel]
) -> None:
    """Define a primitive of one family, whose arguments are all plain tensors."""
    ranking = ranked([family], Reference(reference))
    define(kind, Definition(ranking, lambda desc, _: arguments_for(tensors_of(desc))))
