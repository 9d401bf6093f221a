"""Packed weights of a matrix product: the bias, and then each panel from top to bottom."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pooldnn.codegen.values import Int
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.memory import ALIGNMENT, copy_transposing

_ROOM = 64  # columns: the bias may be read to the end of any panel


class PackedLayout(NamedTuple):
    """It depends on no number of rows, nor on how the work is cut."""

    real: DType  # of the bias
    dtype: DType  # of the panels
    columns: int
    depth: int
    width: int  # of a panel
    step: int  # the inputs that lie side by side for each output

    @property
    def step_bytes(self) -> int:
        return self.width * self.step * self.dtype.size

    def offset(self, column: Int, depth: Int) -> Int:
        """In elements, of a place in the panel that begins at that column."""
        bias = (self.columns // _ROOM + 2) * _ROOM * (self.real.size // self.dtype.size)
        return bias + column * self.depth + depth * self.width


class Packing(NamedTuple):
    """Weights that are ready to be written, wherever the caller has room for them."""

    layout: PackedLayout
    matrix: Array  # (depth, columns)
    bias: Array

    @property
    def nbytes(self) -> int:
        layout = self.layout
        end = layout.offset(-(-layout.columns // layout.width) * layout.width, 0)
        return int(end) * layout.dtype.size + ALIGNMENT  # type: ignore[arg-type]

    def write(self, out: Array) -> None:
        """Into zeroed bytes."""
        real, dtype, columns, depth, width, step = self.layout
        numbers = out[: self.nbytes].view(dtype.numpy)
        out[: columns * real.size].view(real.numpy)[...] = self.bias
        full, rest = divmod(columns, width)
        panels = numbers[self.layout.offset(0, 0) :][: (full + bool(rest)) * width * depth]
        panels = panels.reshape(-1, depth // step, width, step)
        steps = self.matrix.reshape(depth // step, step, columns)
        whole = steps[..., : full * width].reshape(depth // step, step, full, width)
        copy_transposing(whole.transpose(2, 0, 3, 1), panels[:full])
        if rest:
            panels[full, :, :rest] = np.swapaxes(steps[..., full * width :], 1, 2)
