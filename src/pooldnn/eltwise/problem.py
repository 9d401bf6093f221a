"""An eltwise descriptor as boxes: nests of strided axes, merged as far as they go."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.permute import can_look_up, look_up
from pooldnn.codegen.values import I32, I64, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.core.real_desc import src_quant_of
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.eltwise.table import has_table, is_costly, table_of
from pooldnn.kernel.formula import emit
from pooldnn.kernel.output import Result, finish
from pooldnn.kernel.view import Dim, View, moving_strides, nested

SRC, DST, FIRST_OPERAND = range(3)  # the order of the tensors


@dataclass(frozen=True)
class Box:
    """Elements that one loop nest reaches. A tensor is one box, unless a block is part full."""

    dims: tuple[Dim, ...]  # at least two, with dst's longest stride first
    starts: tuple[int, ...]  # the offset of the first element in each tensor
    is_padding: bool = False  # dst's lanes past its last channel, which get zeros

    @property
    def elements(self) -> int:
        return math.prod(dim.extent for dim in self.dims)


def channel_units(desc: EltwiseDesc) -> list[int]:
    """The tensors' channel blocks, largest first, and 1. Each must divide the one before."""
    blocks = {md.block or 1 for md in tensors_of(desc).values() if md.dims[1] > 1}
    return sorted(blocks | {1}, reverse=True)


def _channel_offset(md: MemoryDesc, channel: int) -> int:
    block, lane = divmod(channel, md.block or 1)
    return (block * md.strides[1] + lane) * (md.dims[1] > 1)


def _boxes(desc: EltwiseDesc) -> Iterator[Box]:
    """The boxes: whole channel blocks of the largest unit, then of the next in the rest."""
    tensors, dst, units = list(tensors_of(desc).values()), desc.dst_desc, channel_units(desc)
    strides = zip(*map(moving_strides, tensors), strict=True)
    batch, channels, *spatial = map(Dim, dst.dims, strides)

    def offsets(channel: int) -> tuple[int, ...]:
        return tuple(_channel_offset(md, channel) for md in tensors)

    within = [Dim(outer // inner, offsets(inner)) for outer, inner in itertools.pairwise(units)]
    done = 0
    for level, unit in enumerate(units):
        if count := (channels.extent - done) // unit:
            dims = [batch, Dim(count, offsets(unit)), *within[level:], *spatial]
            yield Box(tuple(nested(dims, DST, 2)), offsets(done))
            done += count * unit

    def in_dst(number: int) -> tuple[int, ...]:
        return tuple(number * (tensor == DST) for tensor in range(len(tensors)))

    if dst.block and done % dst.block:
        blocks, used = divmod(done, dst.block)
        dims = [Dim(dim.extent, in_dst(dim.strides[DST])) for dim in (batch, *spatial)]
        start = in_dst(blocks * dst.strides[1] + used)
        dims.append(Dim(dst.block - used, in_dst(1)))
        yield Box(tuple(nested(dims, DST, 2)), start, is_padding=True)


@dataclass(frozen=True)
class Problem:
    isa: Isa
    stage: OutputStage
    zero_point: int  # src's
    views: tuple[View, ...]  # their strides are in the boxes
    boxes: tuple[Box, ...]
    planes: tuple[int, ...] = ()
    table: tuple[int, ...] = ()  # of all results, by the bits of src

    @classmethod
    def of(cls, desc: EltwiseDesc, isa: Isa) -> Problem:
        views = tuple(View(name, md.dtype) for name, md in tensors_of(desc).items())
        boxes = () if 0 in desc.src.dims else tuple(_boxes(desc))
        table: tuple[int, ...] = ()
        if boxes and can_look_up(isa) and has_table(desc):
            row = boxes[0].dims[-1]
            is_wide = row.strides == (1, 1) and row.extent >= isa.vector_bytes
            if is_wide or is_costly(stage_of(desc).formula):
                table = tuple(table_of(desc).tobytes())
        return cls(isa, stage_of(desc), src_quant_of(desc)[1], views, boxes, table=table)

    @property
    def label(self) -> str:
        return f"eltwise_{self.views[SRC].dtype}_{self.stage.dtype}"

    @property
    def is_copy(self) -> bool:
        stage = self.stage
        is_alike = (self.views[SRC].dtype, self.zero_point) == (stage.dtype, stage.zero_point)
        return is_alike and stage.changes_nothing

    @property
    def lane_bytes(self) -> int:
        """The widest form that an element takes on its way."""
        stored = max(view.dtype.size for view in self.views)
        if self.is_copy or self.table:
            return stored
        return max(stored, *(term.dtype.size for term in self.stage.formula.terms))

    def compute(self, b: VectorBuilder, load: Callable[[int], Value]) -> Value:
        """A vector as dst stores it. `load` gives its lanes in the tensor of that number."""
        x, dtype, stage = load(SRC), self.views[SRC].dtype, self.stage
        if self.is_copy:
            return x
        if self.table:
            return look_up(b, self.table, x).view(self.views[DST].element)
        if stage.arithmetic == Arithmetic.typed:
            with nullcontext() if stage.dtype.is_float else b.unfused():
                return emit(b, stage.formula, lambda a: load(a.index + 1) if a.index else x)
        is_exact = stage.arithmetic == Arithmetic.exact
        if self.zero_point or (is_exact and stage.zero_point):
            is_long = dtype.size >= 4 or (is_exact and stage.dtype.size >= 4)
            x = x.to(I64 if is_long else I32) - self.zero_point
        elif not is_exact:
            x = to_float(b, x, dtype, storage(stage.real))
        return finish(b, stage, Result(x, lambda i: load(FIRST_OPERAND + i)))
