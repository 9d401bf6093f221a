"""A panel of weights in blocks: each is its steps of integers, and then its numbers by output.

With 2 outputs, and a block of 8 inputs that go 2 a step, outputs a and b lie so:

    16 bits    a0 a1 b0 b1 │ a2 a3 b2 b3 │ a4 a5 b4 b5 │ a6 a7 b6 b7 │ a's scale, b's scale
    4 bits     a0 a1 b0 b1 │               a4 a5 b4 b5 │               a's scale, b's scale
               a2 a3 b2 b3 │ in the high   a6 a7 b6 b7 │ halves of the same bytes
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import F32, I8, I16, U8, Int, Type, Value
from pooldnn.core.blocks import Blocks, as_words, unpacked
from pooldnn.core.dtypes import Array

SCALE, ZERO_POINT = range(2)
_HALF_RANGE = 128


@dataclass(frozen=True)
class BlockPanel:
    blocks: Blocks
    width: int  # outputs
    depth: int  # inputs a step
    is_centred: bool = False  # its bytes and their zero points are 128 less, and have a sign

    @property
    def element(self) -> Type:
        """The type that a kernel loads the integers in."""
        return I16 if self.blocks.bits == 16 else I8 if self.is_centred else U8

    @property
    def shared_steps(self) -> int:
        """How many steps share one run of elements: two of 4 bits, and else one."""
        return self.element.bits // self.blocks.bits

    @property
    def step_bytes(self) -> int:
        return self.width * self.depth * self.blocks.bits // 8

    @property
    def block_bytes(self) -> int:
        return self.numbers_offset(len(self.blocks.numbers))

    def numbers_offset(self, which: int) -> int:
        integers = self.blocks.size // self.depth * self.step_bytes
        return integers + self.width * sum(dtype.size for dtype in self.blocks.numbers[:which])

    # In a kernel

    def integers(self, loaded: Value, step: int, element: Type) -> Value:
        """One step's integers out of what was loaded, as `element`."""
        x = loaded.to(element if element.size > 1 else self.element)
        return (x >> 4 if step % 2 else x & 15) if self.shared_steps > 1 else x

    def number(self, strip: Strip, block: Value, which: int, output: Int) -> Value:
        """The scales or the zero points of a strip of outputs, as floats."""
        b, blocks = strip.b, self.blocks
        if which == ZERO_POINT and blocks.zero_point is not None:
            shared = blocks.zero_point - _HALF_RANGE * self.is_centred
            return b.constant(F32.like(strip.shape), shared)
        element = storage(dtype := blocks.numbers[which])
        address = block.at(self.numbers_offset(which)).at(output, element)
        return to_float(b, strip.padded.load(address, element), dtype)

    # In NumPy. The last two axes of each array are the outputs and what one has of a block.

    def write_reals(self, reals: Array, out: Array) -> None:
        """Write floats as 16-bit blocks. `out` has their leading axes, and then a block's bytes."""
        self.write(*as_words(reals), out)

    def write(self, stored: Array, numbers: Array, out: Array) -> None:
        """Write integers and their numbers, as `Blocks` holds them, into such an `out`."""
        integers, lead = unpacked(stored, self.blocks.bits), out.shape[:-1]
        if self.is_centred:
            integers = integers ^ _HALF_RANGE
            numbers = numbers - np.array([0, _HALF_RANGE], np.float32)[: numbers.shape[-1]]
        steps = integers.view(f"u{self.depth * integers.itemsize}")  # a step moves as one word
        steps = steps[..., ::2] | steps[..., 1::2] << 4 if self.shared_steps > 1 else steps
        to = out[..., : self.numbers_offset(SCALE)].view(steps.dtype)
        to.reshape(*lead, -1, self.width)[...] = steps.swapaxes(-1, -2)
        for which, dtype in enumerate(self.blocks.numbers):
            to = out[..., self.numbers_offset(which) : self.numbers_offset(which + 1)]
            to.view(dtype.numpy)[...] = numbers[..., which]
