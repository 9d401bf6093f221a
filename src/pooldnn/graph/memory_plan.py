"""Sharing one arena among a network's buffers: lifetimes, largest first, into the best gap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.window import round_up
from pooldnn.graph.locations import Buffer
from pooldnn.graph.lowering import Step
from pooldnn.runtime.in_place import may_be_dst, writes_once


@dataclass(eq=False)
class _Block:
    """Bytes that are in use from one step to another, both included."""

    first: int
    last: int
    nbytes: int


def plan_memory(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is neither the caller's nor constant, and the arena's size."""
    blocks = _lifetimes(steps)
    for index, step in enumerate(steps):
        _take_over(index, step, blocks)
    offsets = _arrange(list(dict.fromkeys(blocks.values())))
    size = max((offset + block.nbytes for block, offset in offsets.items()), default=0)
    return {buffer: offsets[block] for buffer, block in blocks.items()}, size


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, _Block]:
    blocks: dict[Buffer, _Block] = {}
    for index, step in enumerate(steps):
        for buffer in (location.buffer for location in step.tensors.values()):
            if buffer.port is None and buffer.constant is None:
                new = _Block(index, index, round_up(buffer.nbytes, ALIGNMENT))
                blocks.setdefault(buffer, new).last = index
    return blocks


def _take_over(index: int, step: Step, blocks: dict[Buffer, _Block]) -> None:
    """Write dst over an input that dies here, if the step reads that only element for element."""
    dst = step.tensors["dst"]
    born = blocks.get(dst.buffer)
    if not (born and born.first == index and writes_once(step.pd)):
        return
    alike = [n for n in may_be_dst(step.pd) if replace(step.tensors[n], buffer=dst.buffer) == dst]
    read_otherwise = {at.buffer for name, at in step.tensors.items() if name not in alike}
    for buffer in (step.tensors[name].buffer for name in alike):
        dying = blocks.get(buffer)
        if buffer not in read_otherwise and dying and dying.first < dying.last == index:
            dying.last, dying.nbytes = born.last, max(dying.nbytes, born.nbytes)
            blocks[dst.buffer] = dying
            return


def _arrange(blocks: list[_Block]) -> dict[_Block, int]:
    blocks = sorted(blocks, key=lambda block: -block.nbytes)
    # Python's integers are for a network so large that it is about to be refused.
    dtype = np.int64 if sum(block.nbytes for block in blocks) < 2**63 else object
    firsts, lasts = np.array([b.first for b in blocks]), np.array([b.last for b in blocks])
    starts, ends = np.zeros((2, len(blocks)), dtype)
    for count, block in enumerate(blocks):
        rivals = np.flatnonzero((firsts[:count] <= block.last) & (lasts[:count] >= block.first))
        starts[count] = _best_gap(starts[rivals], ends[rivals], block.nbytes)
        ends[count] = starts[count] + block.nbytes
    return dict(zip(blocks, starts.tolist(), strict=True))


def _best_gap(starts: Array, ends: Array, nbytes: int) -> int:
    """The start of the smallest gap that is large enough, or else the end of all."""
    order = np.argsort(starts, kind="stable")
    free_from = np.maximum.accumulate(np.concatenate([[0], ends[order]]))
    gaps = starts[order] - free_from[:-1]
    fitting = np.flatnonzero(gaps >= nbytes)
    return int(free_from[fitting[gaps[fitting].argmin()] if fitting.size else -1])
