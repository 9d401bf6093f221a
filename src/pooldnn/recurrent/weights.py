"""Recurrent weights: checking them, and their packed form."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.window import round_up
from pooldnn.matrix_product.weights import PackedLayout, Packing
from pooldnn.recurrent.cells import CELLS, PEEPHOLES
from pooldnn.recurrent.desc import RnnDesc, backward_sides, size_of
from pooldnn.runtime.weights import PlainWeights, checked, with_bias

_FLOATS = [dtype for dtype in DType if dtype.is_float]


def plain_weights(desc: RnnDesc, weights: object, bias: object) -> PlainWeights:
    """Checked weights of (directions, gates · size, size). Any peepholes follow the bias."""
    sides, size, gates = len(backward_sides(desc)), size_of(desc), CELLS[desc.cell].gates
    matrices = checked("weights", weights, (sides, gates * size, size), _FLOATS)
    shape = sides, (gates + PEEPHOLES * desc.peepholes) * size
    bias = np.zeros(shape, matrices.dtype) if bias is None else bias
    return with_bias(matrices, checked("bias", bias, shape, _FLOATS))


class PackedPhases(NamedTuple):
    """For each direction: each phase's weights as a matrix product packs them, then peepholes."""

    sides: int
    phases: tuple[PackedLayout, ...]

    @property
    def starts(self) -> list[int]:
        """The byte offsets in a direction of each phase, the peepholes and the next direction."""
        sizes = [each.nbytes for each in self.phases]
        sizes.append(PEEPHOLES * self.phases[0].depth * self.phases[0].real.size)
        return list(accumulate((round_up(size, ALIGNMENT) for size in sizes), initial=0))


class RecurrentPacking(NamedTuple):
    layout: PackedPhases
    weights: PlainWeights

    @property
    def nbytes(self) -> int:
        return self.layout.sides * self.layout.starts[-1]

    def write(self, out: Array) -> None:
        """Write each direction into zeroed bytes."""
        (*starts, last, _), phases = self.layout.starts, self.layout.phases
        ends = list(accumulate(each.columns for each in phases))
        for side, own in enumerate(out.reshape(self.layout.sides, -1)):
            matrices = np.split(np.asarray(self.weights[side], phases[0].real.numpy), ends[:-1])
            *biases, peepholes = np.split(self.weights.bias[side], ends)
            for phase, start, matrix, bias in zip(phases, starts, matrices, biases, strict=True):
                Packing(phase, matrix.T, bias).write(own[start:])
            own[last:].view(phases[0].real.numpy)[: peepholes.size] = peepholes
