"""The tensors of a `RealDesc` in a kernel: reading real values, and finishing results.

The first axis of every view here steps from one block of channels to the next.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import Type, Value
from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.real_desc import RealDesc, src_quant_of
from pooldnn.core.symbols import is_open
from pooldnn.kernel.output import Destination
from pooldnn.kernel.plan import Item, KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import Place, View, moving_cycles, moving_strides, why_not_plain

_LONGEST_FIXED_STRIDE = 4


def _blocks_of(desc: RealDesc) -> set[int]:
    """The sizes of its tensors' channel blocks, less those of operands that broadcast."""
    tensors = tensors_of(desc).values()
    return {md.block for md in tensors if md.block and md.dims[1] == desc.src.dims[1]}


def block_of(desc: RealDesc) -> int:
    """The channel block of its blocked tensors, or 0."""
    return max(_blocks_of(desc), default=0)


def generator_declines(desc: RealDesc, isa: Isa) -> Refusal | None:
    if len(blocks := _blocks_of(desc)) > 1:
        return f"It takes one size of channel block, not {sorted(blocks)}."
    return why_not_plain(tensors_of(desc).values())


def blocked_strides(md: MemoryDesc, block: int) -> list[int]:
    """The strides of N, of C within a block, of the spatial axes, and last of the blocks.

    Any that may depend on the size of a picture is a `RunTime`.
    """
    strides = moving_strides(md)
    if md.block and strides[1]:
        strides[1], across = 1, strides[1]
    else:
        across = strides[1] * block
    pixel = min((abs(stride) for stride in strides[2:] if stride), default=0)

    def is_fixed(stride: int) -> bool:
        is_short = abs(stride) <= _LONGEST_FIXED_STRIDE
        return is_short or (not is_open(stride) and abs(stride) == pixel)

    return [stride if is_fixed(stride) else RunTime(stride) for stride in (*strides, across)]


@dataclass(frozen=True)
class RealProblem:
    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # src, dst, the operands
    src_quant: tuple[float, int]
    stage: OutputStage
    block: int  # of channels, or 0
    padding: int  # the channels of zeros that end a blocked dst

    @classmethod
    def with_views(cls, desc: RealDesc, **fields: Any) -> Self:
        padding = -desc.src.dims[1] % (desc.dst_desc.block or 1)
        quant, stage = src_quant_of(desc), stage_of(desc)
        return cls(src_quant=quant, stage=stage, block=block_of(desc), padding=padding, **fields)

    @property
    def real(self) -> Type:
        return storage(self.stage.real)

    def access_cycles(self, along: int, lanes: int, reads: float = 1) -> float:
        """An estimate for moving a vector of each tensor, with its lanes along this axis."""
        src, *others = (moving_cycles(view.strides[along] in (0, 1), lanes) for view in self.views)
        return reads * src + sum(others)


class RealTensors:
    """The tensors of one work item, for strips that lie `along` one axis."""

    def __init__(self, b: KernelBuilder, problem: RealProblem, item: Item, along: int) -> None:
        self.b, self.problem, self.along = b, problem, along
        self.src, dst, *operands = item.tensors
        self.dst = Destination(problem.stage, dst, operands, along)

    def load_stored(self, strip: Strip, address: Value) -> Value:
        return strip.load(address, self.src.view.element, self.src.view.strides[self.along])

    def load(self, strip: Strip, address: Value) -> Value:
        """The real values of src."""
        scale, zero_point = self.problem.src_quant
        x = self.load_stored(strip, address)
        return (to_float(self.b, x, self.src.view.dtype, self.problem.real) - zero_point) * scale

    def zero_padding(self, place: Place, is_last_block: Value | bool = True) -> None:
        """Zero the channels that pad dst's last block, whose first channel is at `place`."""
        block, padding, dst = self.problem.block, self.problem.padding, self.dst.tensor
        if padding:
            with self.b.when(is_last_block):
                start = dst.at(*place).at(block - padding, dst.view.element)
                self.b.zero_bytes(start, padding * dst.view.dtype.size)
