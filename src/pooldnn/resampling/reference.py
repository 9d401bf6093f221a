"""The reference: one axis after another, in f64."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import assign, logical
from pooldnn.core.real_desc import real_values, write_result
from pooldnn.resampling.desc import Algorithm, ResamplingDesc, axis_maps, only_copies
from pooldnn.resampling.geometry import AxisMap
from pooldnn.runtime.implementation import Tensors


@dataclass(frozen=True)
class ReferenceKernel:
    desc: ResamplingDesc

    @np.errstate(all="ignore")
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        """The first share does all the work."""
        desc = self.desc
        if thread_id or 0 in desc.src.dims:
            return
        x = logical(tensors["src"], desc.src)
        if only_copies(desc):
            assign(tensors["dst"], desc.dst_desc, self._resized(x))
        else:
            write_result(desc, tensors, self._resized(real_values(desc, x)))

    def _resized(self, x: Array) -> Array:
        for index, axis in enumerate(axis_maps(self.desc), 2):
            if not axis.is_identity:
                x = np.moveaxis(self._along_last(np.moveaxis(x, index, -1), axis), -1, index)
        return x

    def _along_last(self, x: Array, axis: AxisMap) -> Array:
        positions = axis.positions().clip(0, axis.size - 1)
        if self.desc.alg == Algorithm.nearest:
            return x.take(self.desc.nearest_mode.pixels(positions, axis.precision), -1)
        below = positions.astype(np.intp)
        weights = positions - below
        return np.asarray(
            x[..., below] * (1 - weights) + x.take(below + 1, -1, mode="clip") * weights
        )
