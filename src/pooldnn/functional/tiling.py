"""Cutting a one-line pooling call into tiles that are pooled apart, each with its halo."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.descriptor import axes_of
from pooldnn.core.dtypes import Array
from pooldnn.core.layouts import dense_strides
from pooldnn.core.window import Axis, PaddingMode, ceil_div, round_up
from pooldnn.functional import arrays
from pooldnn.functional.axes import Keywords
from pooldnn.functional.masked import WITH_A_MASK
from pooldnn.functional.pooling_call import pool_whole
from pooldnn.functional.pooling_plan import PoolingPlan
from pooldnn.runtime.engine import Engine

_EXTENTS_A_TILE = 4  # at least, where windows overlap, so that halos cost little


@dataclass(frozen=True)
class Span:
    """Along one axis, a tile's outputs, the inputs that they read and the padding around those.

    Where the padding holds values, `inputs` may reach into it: `sources` says what is there.
    """

    outputs: range
    inputs: range
    padding: tuple[int, int] = (0, 0)


def kernels_lack_border(options: Keywords) -> bool:
    """Whether a call needs its padding read for it, as when `ceil_mode` overhangs that."""
    mode, stride = options.get("padding_mode", "constant"), options.get("stride")
    if not isinstance(mode, str) or mode == "constant" or (type(stride) is int and stride == 1):
        return False
    return checks.flag("ceil_mode", arrays.plain(options["ceil_mode"]))


class TiledCall:
    """A checked one-line call on an array of `shape`, to run tile by tile. It holds no data."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], options: Keywords, masked: bool = False
    ) -> None:
        """`options` are `alg` and the call's arguments, but for `x`, `out` and `engine`."""
        dtype = arrays.as_array("x", np.empty(0, dtype)).dtype
        strides = tuple(step * dtype.itemsize for step in dense_strides(shape))
        options = arrays.plain_options(options)
        checked = options | WITH_A_MASK if masked else options
        plan = PoolingPlan(checked, arrays.default_engine(), shape, strides, dtype, None)
        self.shape, self.dtype, self.pooled = plan.shape, plan.dtype.numpy, plan.spatial
        self._sizes, self._mode = tuple(shape[a] for a in self.pooled), plan.plane.padding_mode
        self._itemsize = max(dtype.itemsize, self.dtype.itemsize)
        windows = dict(zip(self.pooled, axes_of(plan.plane), strict=True))
        self.axes = tuple(windows.get(axis, Axis(size, size)) for axis, size in enumerate(shape))
        names = ("kernel", "stride", "dilation") if "kernel" in options else ()
        window = {name: getattr(plan.plane, name) for name in names}
        self._reads_borders = kernels_lack_border(options)
        self._options: Keywords = options | window | {"axes": self.pooled, "out": None}

    def spans(self, dimension: int, cuts: Iterable[int]) -> list[Span]:
        """The tiles along an axis: the input's `cuts` over the stride, so even ones stay even."""
        axis = self.axes[dimension]
        firsts = {ceil_div(cut, axis.stride) for cut in cuts if cut > 0}
        if axis.adaptive and firsts:  # only alone does an uneven bin keep its ends
            bins = ((o, axis.start(o), axis.real_taps(o)) for o in range(axis.out))
            return [Span(range(o, o + 1), range(start, start + taps)) for o, start, taps in bins]
        # A window that starts past the input stays with the one before: a tile needs an element.
        inner = sorted(o for o in firsts if o < axis.out and axis.start(o) < axis.size)
        if axis.adaptive or (self._mode != "constant" and not (inner or self._reads_borders)):
            return [Span(range(axis.out), range(axis.size), (axis.before, axis.after))]
        return [_span(axis, range(*ends), self._mode) for ends in pairwise([0, *inner, axis.out])]

    def joined(self, spans: Sequence[Sequence[Span]], nbytes: int) -> list[list[Span]]:
        """The same tiles, with those that are short beside a window joined, up to about `nbytes`.

        Each would read a whole halo for a few outputs, and near an end need a kernel of its own.
        """
        tiles = list(map(list, spans))
        for dimension, axis in enumerate(self.axes):
            sides = [max(len(span.outputs) for span in along) for along in tiles]
            others = math.prod(sides[:dimension] + sides[dimension + 1 :]) * self._itemsize
            wanted = min(_EXTENTS_A_TILE * axis.extent // axis.stride, nbytes // max(others, 1))
            if not axis.adaptive and sides[dimension] * axis.stride < axis.extent > axis.stride:
                every = max(1, wanted // sides[dimension])
                firsts = (span.outputs.start for span in tiles[dimension][every::every])
                tiles[dimension] = self.spans(dimension, (n * axis.stride for n in firsts))
        return tiles

    def blocks(self, nbytes: int, order: Iterable[int], grain: Sequence[int]) -> list[list[Span]]:
        """Tiles of about `nbytes`, cut along the axes in this order, in multiples of `grain`."""
        lengths = [axis.size for axis in self.axes]
        for dimension in order:
            axis, others = self.axes[dimension], lengths[:dimension] + lengths[dimension + 1 :]
            fitting = nbytes // max(1, self._itemsize * math.prod(others))
            least = axis.extent * (_EXTENTS_A_TILE if axis.extent > axis.stride else 1)
            length = round_up(round_up(max(fitting, least), grain[dimension]), axis.stride)
            lengths[dimension] = min(length, axis.size)
        cuts = (range(n, a.size, max(n, 1)) for a, n in zip(self.axes, lengths, strict=True))
        return [self.spans(dimension, along) for dimension, along in enumerate(cuts)]

    def sources(self, dimension: int, span: Span) -> range | Array:
        """The elements of the array that a span reads."""
        size, inputs = self.axes[dimension].size, span.inputs
        if inputs.start >= 0 and inputs.stop <= size:
            return inputs
        return np.asarray(self._mode.source(np.arange(inputs.start, inputs.stop), size))

    def read(self, x: Any, tile: Sequence[Span]) -> Array:
        """A tile's inputs, from anything that takes slices. Only what the tile needs is read."""
        sources = [self.sources(dimension, span) for dimension, span in enumerate(tile)]

        def joined(where: tuple[slice, ...]) -> Array:
            if len(where) == len(sources):
                return np.asarray(x[where])
            if isinstance(along := sources[len(where)], range):
                return joined((*where, slice(along.start, along.stop)))
            needed, places = np.unique(along, return_inverse=True)
            runs = np.split(needed, np.flatnonzero(np.diff(needed) > 1) + 1)
            parts = [joined((*where, slice(int(run[0]), int(run[-1]) + 1))) for run in runs]
            held = np.concatenate(parts, len(where)) if parts[1:] else parts[0]
            return _taken(held, places, len(where))

        return joined(())

    def pool(self, inputs: Array, tile: Sequence[Span], engine: Engine) -> Any:
        """The outputs of a tile, which has one span an axis, and their indices if asked for."""
        arguments = self._options | {"x": inputs, "engine": engine}
        if "kernel" in arguments:
            arguments["padding"] = tuple(tile[axis].padding for axis in self.pooled)
        else:
            arguments["output_size"] = tuple(len(tile[axis].outputs) for axis in self.pooled)
        if self._reads_borders:
            arguments["padding_mode"] = "constant"
        result = pool_whole(self._options["alg"], arguments)
        wanted = tuple(slice(len(span.outputs)) for span in tile)
        if not isinstance(result, tuple):
            return result[wanted]
        values, indices = (each[wanted] for each in result)
        places = np.ix_(*(np.asarray(self.sources(axis, tile[axis])) for axis in self.pooled))
        in_whole = sum(map(operator.mul, places, dense_strides(self._sizes)))
        return values, np.append(in_whole, -1).take(indices)  # the last is for a gap


def _taken(x: Array, places: Array, axis: int) -> Array:
    """`x.take(places, axis)`, with the longest run as a slice, which is many times as fast."""
    ends = np.concatenate([[0], np.flatnonzero(np.diff(places) != 1) + 1, [len(places)]])
    first, stop = ends[np.diff(ends).argmax() :][:2]
    before, lead = (slice(None),) * axis, places[first]
    parts = places[:first], slice(lead, lead + stop - first), places[stop:]
    return np.concatenate([x[(*before, part)] for part in parts], axis)


def place_of(tile: Sequence[Span]) -> tuple[slice, ...]:
    """Where a tile's outputs lie in the result."""
    return tuple(slice(span.outputs.start, span.outputs.stop) for span in tile)


def _span(axis: Axis, outputs: range, mode: PaddingMode) -> Span:
    start = axis.start(outputs.start)
    # What `ceil_mode` hangs over the padding is no padding: it must stay out of a divisor.
    end = min(axis.start(outputs.stop - 1) + axis.extent, axis.size + axis.after)
    if mode != "constant":
        return Span(outputs, range(start, end))
    inputs = range(max(start, 0), min(max(end, 1), axis.size))
    return Span(outputs, inputs, (inputs.start - start, max(end - inputs.stop, 0)))
