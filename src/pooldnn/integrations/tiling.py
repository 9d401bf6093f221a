"""Cutting a one-line pooling call into tiles that are pooled apart, each with its halo."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pooldnn.core.descriptor import axes_of
from pooldnn.core.dtypes import Array
from pooldnn.core.memory_desc import MemoryDesc, dense_strides, format_tag
from pooldnn.core.window import Axis, ceil_div
from pooldnn.functional import arrays
from pooldnn.functional.axes import Options
from pooldnn.functional.pooling_call import pool
from pooldnn.functional.pooling_plan import PoolingPlan
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.engine import Engine


@dataclass(frozen=True)
class Span:
    """Along one axis, a tile's outputs, the inputs that they read and the padding around those."""

    outputs: range
    inputs: range
    padding: tuple[int, int]


class Tiling:
    """A call on an array of `shape`, checked as the one-line call would. It holds no data."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], options: Options) -> None:
        """`options` are `alg` and the call's arguments, but for `x`, `out` and `engine`."""
        dtype = arrays.as_array("x", np.empty(0, dtype)).dtype
        strides = tuple(step * dtype.itemsize for step in dense_strides(shape))
        tensors = shape, strides, dtype, None
        plan = PoolingPlan(options, arrays.default_engine(), *tensors)
        self.shape, self.dtype, self.pooled = plan.shape, plan.dtype.numpy, plan.spatial
        self._sizes = tuple(shape[axis] for axis in self.pooled)
        plane = MemoryDesc((1, 1, *self._sizes), plan.src_dtype, format_tag(len(self.pooled)))
        dst = MemoryDesc((1, 1, *(self.shape[axis] for axis in self.pooled)), self.dtype, "any")
        desc = PoolingDesc.model_validate(plan.options | {"src": plane, "dst": dst})
        windows = dict(zip(self.pooled, axes_of(desc), strict=True))
        self.axes = tuple(windows.get(axis, Axis(size, size)) for axis, size in enumerate(shape))
        window = {name: getattr(desc, name) for name in ("kernel", "stride", "dilation")}
        self._options: Options = options | window | {"axes": self.pooled, "out": None}

    def spans(self, dimension: int, cuts: Iterable[int]) -> list[Span]:
        """The tiles along an axis: the input's `cuts` over the stride, so even ones stay even."""
        axis = self.axes[dimension]
        firsts = {ceil_div(cut, axis.stride) for cut in cuts if cut > 0}
        # A window that starts past the input stays with the one before: a tile needs an element.
        inner = sorted(o for o in firsts if o < axis.out and axis.start(o) < axis.size)
        return [_span(axis, range(*ends)) for ends in pairwise([0, *inner, axis.out])]

    def pool(self, inputs: Array, tile: Sequence[Span], engine: Engine) -> Any:
        """The outputs of a tile, which has one span an axis, and their indices if asked for."""
        padding = tuple(tile[axis].padding for axis in self.pooled)
        arguments = self._options | {"x": inputs, "padding": padding, "engine": engine}
        result = pool(self._options["alg"], arguments)
        wanted = tuple(slice(len(span.outputs)) for span in tile)
        if not isinstance(result, tuple):
            return result[wanted]
        values, indices = result
        local = np.unravel_index(indices[wanted], [inputs.shape[axis] for axis in self.pooled])
        moved = [at + tile[axis].inputs.start for at, axis in zip(local, self.pooled, strict=True)]
        return values[wanted], np.ravel_multi_index(moved, self._sizes)


def _span(axis: Axis, outputs: range) -> Span:
    start = axis.start(outputs.start)
    # What `ceil_mode` hangs over the padding is no padding: it must stay out of a divisor.
    end = min(axis.start(outputs.stop - 1) + axis.extent, axis.size + axis.after)
    inputs = range(max(start, 0), min(max(end, 1), axis.size))
    return Span(outputs, inputs, (inputs.start - start, max(end - inputs.stop, 0)))
