"""Sharing one arena among a network's buffers: lifetimes, largest first, into the best gap.

That is done at the typical sizes, and settles which buffer lies above which. Each offset is then
the highest end of those below it, which holds for any sizes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.symbols import greatest, is_open, typical
from pooldnn.core.window import round_up
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.lowering.locations import FAULT, Buffer
from pooldnn.graph.lowering.steps import Step


@dataclass(eq=False)
class _Block:
    """Bytes that are in use from one step to another, both included."""

    first: int
    last: int
    nbytes: int


class ArenaPlan(NamedTuple):
    """Where each buffer lies in the arena, and how large that is."""

    offsets: dict[Buffer, int]
    nbytes: int
    not_in_place: frozenset[int]  # the steps that it keeps from running in place


def plan_memory(steps: Sequence[Step], not_in_place: frozenset[int]) -> ArenaPlan:
    """Lay out the arena. No input is the dst of a step in `not_in_place`, which may write twice."""
    blocks = _lifetimes(steps)
    for index, step in enumerate(steps):
        if index not in not_in_place:
            _take_over(index, step, blocks)
    offsets, size = _arrange(list(dict.fromkeys(blocks.values())))
    first = FAULT.buffer.nbytes * any(step.op.can_fault for step in steps)
    places = {buffer: first + offsets[block] for buffer, block in blocks.items()}
    return ArenaPlan(places, first + size, not_in_place)


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, _Block]:
    blocks: dict[Buffer, _Block] = {}
    for index, step in enumerate(steps):
        held = (at.buffer for at in step.tensors if at is not FAULT)
        for buffer in (each for each in held if each.is_in_arena):
            if buffer not in blocks:
                blocks[buffer] = _Block(index, index, round_up(buffer.nbytes, ALIGNMENT))
            blocks[buffer].last = index
    for end, step in enumerate(steps):
        if (start := step.jump) is not None and start <= end:  # a loop, after those within it
            for block in blocks.values():
                if block.first < start <= block.last or block.first <= end < block.last:
                    block.first, block.last = min(block.first, start - 1), max(block.last, end + 1)
    return blocks


def _take_over(index: int, step: Step, blocks: dict[Buffer, _Block]) -> None:
    """Write dst over an input that dies here, if the step reads that only element for element."""
    (src, dst, *operands), born = step.tensors, blocks.get(step.dst.buffer)
    if not (born and born.first == index):
        return
    count = len(operands) - step.op.own_inputs + step.op.weight_count - step.op.can_fault
    readings = [(src, isinstance(step.op, Map))]
    readings += ((at, i < count) for i, at in enumerate(operands))
    alike = [(at.buffer, can and replace(at, buffer=dst.buffer) == dst) for at, can in readings]
    for buffer, _ in alike:
        dying = blocks.get(buffer)
        if (buffer, False) not in alike and dying and dying.first < dying.last == index:
            dying.last, dying.nbytes = born.last, greatest(dying.nbytes, born.nbytes)
            blocks[dst.buffer] = dying
            return


def _arrange(blocks: list[_Block]) -> tuple[dict[_Block, int], int]:
    """Each block's offset, and the end of all."""
    blocks = sorted(blocks, key=lambda block: -typical(block.nbytes))
    sizes = [typical(block.nbytes) + is_open(block.nbytes) * ALIGNMENT for block in blocks]
    # Python's integers are for a network so large that it is about to be refused.
    starts, ends = np.zeros((2, len(blocks)), np.int64 if sum(sizes) < 2**63 else object)
    firsts, lasts = np.array([b.first for b in blocks]), np.array([b.last for b in blocks])

    def rivals(number: int, count: int) -> Array:
        """Those of the first `count` blocks that are in use at once with this one."""
        return np.flatnonzero((firsts[:count] <= lasts[number]) & (lasts[:count] >= firsts[number]))

    for number, size in enumerate(sizes):
        placed = rivals(number, number)
        starts[number] = _best_gap(starts[placed], ends[placed], size)
        ends[number] = starts[number] + size
    if not any(is_open(block.nbytes) for block in blocks):
        return dict(zip(blocks, starts.tolist(), strict=True)), int(ends.max(initial=0))
    stack = _Stack()
    for number in np.argsort(starts, kind="stable"):
        stack.put(blocks[number], map(blocks.__getitem__, rivals(number, len(blocks))))
    return stack.offsets, stack.top_of(blocks)


class _Stack:
    """Blocks of open sizes, each of which rests on its rivals that were put there before."""

    def __init__(self) -> None:
        self.offsets: dict[_Block, int] = {}
        self._bits: dict[_Block, int] = {}
        self._beneath: dict[_Block, int] = {}  # the bits of the blocks under it, at any depth

    def put(self, block: _Block, rivals: Iterable[_Block]) -> None:
        below = [each for each in rivals if each in self.offsets]
        self.offsets[block], self._bits[block] = self.top_of(below), 1 << len(self._bits)
        self._beneath[block] = reduce(or_, (self._beneath[b] | self._bits[b] for b in below), 0)

    def top_of(self, blocks: Sequence[_Block]) -> int:
        """Their highest end. One that lies under another of them need not be looked at."""
        covered = reduce(or_, map(self._beneath.__getitem__, blocks), 0)
        ends = (self.offsets[b] + b.nbytes for b in blocks if not covered & self._bits[b])
        return reduce(greatest, sorted(dict.fromkeys(ends), key=typical, reverse=True) or [0])


def _best_gap(starts: Array, ends: Array, nbytes: int) -> int:
    """The start of the smallest gap that is large enough, or else the end of all."""
    order = np.argsort(starts, kind="stable")
    free_from = np.maximum.accumulate(np.concatenate([[0], ends[order]]))
    gaps = starts[order] - free_from[:-1]
    fitting = np.flatnonzero(gaps >= nbytes)
    return int(free_from[fitting[gaps[fitting].argmin()] if fitting.size else -1])
