"""Packed weights of a matrix product: the bias, and then each panel from top to bottom."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.values import Int
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.memory import ALIGNMENT, copy_transposing
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.block_panels import BlockPanel

_ROOM = 64  # columns: the bias may be read to the end of any panel
_WEIGHTS_AT_ONCE = 1 << 17  # so that NumPy's passes over them stay in the cache


class PackedLayout(NamedTuple):
    """Where packed weights hold what. It depends on no number of rows, nor on how work is cut."""

    real: DType  # of the bias
    form: DType | BlockPanel  # of the panels
    columns: int
    depth: int
    width: int  # of a panel
    step: int  # the inputs that lie side by side for each output, or those of a block

    @property
    def step_bytes(self) -> int:
        if isinstance(self.form, BlockPanel):
            return self.form.block_bytes
        return self.width * self.step * self.form.size

    @property
    def nbytes(self) -> int:
        return int(self.offset(round_up(self.columns, self.width), 0)) + ALIGNMENT  # type: ignore[arg-type]

    def offset(self, column: Int, depth: Int) -> Int:
        """The byte offset of a step in the panel that begins at that column."""
        bias = (self.columns // _ROOM + 2) * _ROOM * self.real.size
        steps = column // self.width * ceil_div(self.depth, self.step) + depth // self.step
        return bias + steps * self.step_bytes


class Packing(NamedTuple):
    """Weights that are ready to be written, wherever the caller has room for them."""

    layout: PackedLayout
    matrix: Array  # (depth, columns), or (columns, blocks, bytes) of those that came in blocks
    bias: Array
    numbers: Array | None = None  # of those blocks

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    def write(self, out: Array) -> None:
        """Write the bias and the panels into zeroed bytes."""
        real, form, columns, depth, width, step = layout = self.layout
        out[: columns * real.size].view(real.numpy)[...] = self.bias
        panels = out[layout.offset(0, 0) : self.nbytes - ALIGNMENT]
        panels = panels.reshape(-1, ceil_div(depth, step), layout.step_bytes)
        if isinstance(form, DType):
            self._write_floats(panels.view(form.numpy).reshape(*panels.shape[:2], width, step))
        elif self.numbers is None:
            for part, (reals,) in self._in_parts(panels, self.matrix.T):
                form.write_reals(reals, part)
        else:
            for part, (stored, numbers) in self._in_parts(panels, self.matrix, self.numbers):
                form.write(stored, numbers, part)

    def _write_floats(self, panels: Array) -> None:
        _, _, columns, depth, width, step = self.layout
        full, rest = divmod(columns, width)
        steps = self.matrix.reshape(depth // step, step, columns)
        whole = steps[..., : full * width].reshape(depth // step, step, full, width)
        copy_transposing(whole.transpose(2, 0, 3, 1), panels[:full])
        if rest:
            panels[full, :, :rest] = np.swapaxes(steps[..., full * width :], 1, 2)

    def _in_parts(self, panels: Array, *by_output: Array) -> Iterator[tuple[Array, list[Array]]]:
        """A few panels, with each array's share of them as (panels, blocks, outputs, a block)."""
        _, _, _, depth, width, step = self.layout
        count, blocks = max(_WEIGHTS_AT_ONCE // (width * depth), 1), panels.shape[1]
        for first in range(0, len(panels), count):
            part, shares = panels[first : first + count], []
            for whole in by_output:
                own = whole[first * width : (first + count) * width]
                rest = own.shape[1:] if own.ndim > 2 else (blocks * step,)
                padded = np.zeros((len(part) * width, *rest), own.dtype)
                padded[: len(own), : own.shape[1]] = own
                shares.append(padded.reshape(len(part), width, blocks, -1).swapaxes(1, 2))
            yield part, shares
