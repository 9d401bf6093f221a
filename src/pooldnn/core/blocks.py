"""Weights as integers, with a scale for each block of the inputs of each output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.window import ceil_div, round_up

# Two vectors of integers with a shorter norm have a product that fits 32 bits (Cauchy–Schwarz).
MOST_NORM = 46_340
STEP_MULTIPLE = 8  # of the size of a block of 16-bit integers
LEAST_SCALE = float(np.finfo(np.float32).tiny)
MOST_SIZE = 256  # the error grows with a block's root, and the cost of scaling it shrinks
_BLOCK_COST = 8  # in inputs
_SHORTEST_LAST = 4


@dataclass(frozen=True)
class Blocks:
    """A weight is `scale * (integer - zero_point)`. Integers of 4 and 8 bits have no sign.

    A block's *numbers* are its scale, and then its zero point unless all blocks have one.
    """

    size: int  # inputs
    bits: int = 16
    zero_point: int | None = 0
    numbers: tuple[DType, ...] = (DType.f32,)  # the floats that hold each of them exactly

    @classmethod
    def of_words(cls, inputs: int, most: int = MOST_SIZE) -> Blocks:
        """The 16-bit blocks that cover so many inputs, which are at least 4, with few to spare."""
        counts = range(fewest := ceil_div(inputs, most), 2 * fewest + 2)
        sizes = {round_up(ceil_div(inputs, count), STEP_MULTIPLE) for count in counts}
        fitting = (size for size in sizes if (inputs - 1) % size + 1 >= _SHORTEST_LAST)
        return cls(min(fitting, key=lambda size: ceil_div(inputs, size) * (size + _BLOCK_COST)))

    @np.errstate(all="ignore")
    def reals(self, stored: Array, numbers: Array) -> Array:
        """The weights in f32, from blocks along the last axis."""
        zero_point = numbers[..., 1:] if self.zero_point is None else self.zero_point
        reals: Array = unpacked(stored, self.bits).astype(np.float32)
        reals -= zero_point
        reals *= numbers[..., :1]
        return reals


def unpacked(stored: Array, bits: int) -> Array:
    """The integers of the last axis, one to a byte. A byte has its first in its lowest bits."""
    if bits >= 8:
        return stored
    parts = [stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*stored.shape[:-1], stored.shape[-1] * len(parts))


def packed(integers: Array, bits: int) -> Array:
    """The inverse of `unpacked`, for 4 bits or more."""
    return integers[..., ::2] | integers[..., 1::2] << 4 if bits == 4 else integers


@np.errstate(all="ignore")
def as_words(reals: Array) -> tuple[Array, Array]:
    """16-bit integers and their scales, for blocks along the last axis.

    Each block is as large as `MOST_NORM` and 16 bits allow. One that is not finite has a NaN scale.
    """
    reals = np.asarray(reals, np.float32, "C")
    peak = np.maximum(np.abs(reals).max(-1, keepdims=True), LEAST_SCALE)
    shares = reals / peak  # whose squares neither overflow nor all vanish
    norm = np.sqrt(np.einsum("...i,...i", shares, shares))[..., None]
    rounded_norm = MOST_NORM - 1 - reals.shape[-1] ** 0.5 / 2
    scale = peak * np.maximum(norm / rounded_norm, np.float32(1 / DType.s16.bounds[1]))
    scale = np.maximum(scale, LEAST_SCALE)
    shares *= peak / scale
    return np.rint(shares, out=shares).astype(np.int16), scale
