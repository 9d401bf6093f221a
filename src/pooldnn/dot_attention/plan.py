"""What the strategies share: a softmax that meets its scores a block of keys at a time.

For each query it holds the greatest score so far, the sum of the weights `exp(score - greatest)`,
and the sum of the weighted values. When a block raises the greatest, both sums fade to match.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.values import Int, Value
from pooldnn.core.formula import Argument
from pooldnn.dot_attention.desc import Zeroed
from pooldnn.dot_attention.problem import KEY, VALUE, Problem
from pooldnn.kernel import transcendental
from pooldnn.kernel.formula import emit
from pooldnn.kernel.output import Destination
from pooldnn.kernel.plan import Item, KernelBuilder, Plan
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Tensor


@dataclass(frozen=True)
class AttentionPlan(Plan):
    """An item is some queries of one plane."""

    problem: Problem
    queries: Split
    block: int  # of keys

    @property
    def grid(self) -> tuple[int]:
        return (self.queries.count,)

    @property
    def writes_once(self) -> bool:
        return True


class Raised(NamedTuple):
    """A query's state once a block's greatest score is known."""

    peak: Value
    base: Value  # what the weights are measured from: the peak, unless that is -inf
    fading: Value  # of the sums so far


class Queries:
    """One work item, in a running kernel. Its tensors start at its first query."""

    def __init__(self, b: KernelBuilder, plan: AttentionPlan, item: Item) -> None:
        self.b, self.problem, self._block = b, plan.problem, plan.block
        self.real = plan.problem.real
        (part,), problem = item.coordinates, plan.problem
        if problem.past is not None:  # long and short items alternate, so that shares are even
            is_even = b.compare("eq", part % 2, 0)
            part = b.select(is_even, part // 2, plan.queries.count - 1 - part // 2)
        self.first, self.count = part * plan.queries.size, plan.queries.length(b, part)
        own = [each.shifted(self.first, 0) for each in item.tensors[:KEY]]
        self.src, self.inputs = own[0], own[problem.score_inputs.start :]
        self.dst = Destination(problem.stage, own[1], own[2 : problem.score_inputs.start], along=1)
        self.key, self.value = item.tensors[KEY], item.tensors[VALUE]

    def matrix(self, address: Value, pitch: int) -> Tensor:
        return Tensor.in_scratch(address, self.problem.stage.real, pitch, 1)

    def keys_seen(self, end: Int) -> Int:
        """How many keys the item's queries before `end` see."""
        keys, past = self.problem.keys, self.problem.past
        return keys if past is None else self.b.min(keys, past + self.first + end)

    def each_block(self) -> Iterator[tuple[Int, Int]]:
        """Emit the body for each block's first key and length."""
        end = self.keys_seen(self.count)
        with self.b.loop(0, end, self._block) as first:
            yield first, self.b.min(end - first, self._block)

    def score(self, product: Value, load: Callable[[int], Value]) -> Value:
        """The scores of scaled products. `load` gives one of `inputs`, as it is stored."""
        b, formula = self.b, self.problem.score

        def argument(each: Argument) -> Value:
            return load(each.index - 1) if each.index else product.to(storage(each.dtype))

        return to_float(b, emit(b, formula, argument), formula.dtype, self.real)

    def raised(self, old: Value, greatest: Value) -> Raised:
        peak = self.b.max(greatest, old)
        base = self.b.select(peak.eq(-math.inf), 0, peak)
        return Raised(peak, base, self.weight(old, base))

    def weight(self, score: Value, base: Value) -> Value:
        return transcendental.exp_below_zero(self.b, score - base)

    def factor(self, weight: Value) -> Value:
        """A weight as it multiplies values. Their total remembers a NaN that this drops."""
        return self.b.max(weight, 0) if self.problem.zeroed == Zeroed.all else weight

    def share(self, total: Value) -> Value:
        """What multiplies the weighted values at last."""
        if self.problem.zeroed == Zeroed.none:
            return 1 / total
        is_zeroed = total.eq(0) if self.problem.zeroed == Zeroed.masked else ~(total > 0)
        return self.b.select(is_zeroed, 0, 1 / total)
