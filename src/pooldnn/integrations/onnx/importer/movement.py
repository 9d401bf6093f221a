"""Operators that move, repeat or count elements, and compute nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import starmap, zip_longest

import numpy as np
from onnx import numpy_helper

from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid
from pooldnn.core.symbols import greatest, same
from pooldnn.core.window import ceil_div
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.graph.operators import rearranging, views
from pooldnn.integrations.onnx.fields import flattened_shape
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.inputs import plain_dtype


def _reshape(call: Call) -> Value:
    x, sizes, copies = call.data, call.sizes(1), not call.get("allowzero", 0)
    if copies and 0 in sizes[len(x.shape) :]:
        raise invalid("shape", sizes, f"a 0 copies an axis that the shape {x.shape} lacks")
    shape = [x.shape[i] if copies and n == 0 else n for i, n in enumerate(sizes)]
    return views.reshape(call.graph, x, shape)


def _flatten(call: Call) -> Value:
    return views.reshape(call.graph, call.data, flattened_shape(call.data.shape, call.attributes))


def _distinct(axes: Sequence[int], rank: int) -> list[int]:
    """The axes, counted from the front."""
    if len({axis % rank for axis in axes if -rank <= axis < rank}) < len(axes):
        raise invalid("axes", axes, f"must be distinct, among {rank} axes")
    return [axis % rank for axis in axes]


def _squeeze(call: Call) -> Value:
    shape = call.data.shape
    if call.has(1):
        axes = _distinct(call.integers(1), len(shape))
    else:
        axes = [axis for axis, extent in enumerate(shape) if extent == 1]
    if any(shape[axis] != 1 for axis in axes):
        raise invalid("axes", sorted(axes), f"must have one element each, in the shape {shape}")
    return views.reshape(call.graph, call.data, [n for i, n in enumerate(shape) if i not in axes])


def _unsqueeze(call: Call) -> Value:
    shape, axes = list(call.data.shape), call.integers(1)
    for axis in sorted(_distinct(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return views.reshape(call.graph, call.data, shape)


def _transpose(call: Call) -> Value:
    backwards = range(len(call.data.shape))[::-1]
    return views.transpose(call.graph, call.data, call.get("perm", backwards))


def _concat(call: Call) -> Value:
    parts = [part for part in call.inputs if part]
    # Exporters join on an empty vector to tensors of any rank.
    parts = [x for x in parts if not (len(x.shape) == 1 and same(x.size, 0))] or parts
    return views.concat(call.graph, parts, call.required("axis"))


def _split(call: Call) -> list[Value]:
    x, count = call.data, call.outputs
    axis = views.axis_of(x, call.get("axis", 0))
    part = ceil_div(x.shape[axis], count)
    even = [part] * (count - 1) + [x.shape[axis] - part * (count - 1)]
    sizes = call.sizes(1) or even
    for parts in len(sizes), call.get("num_outputs", count):
        if parts != count:
            raise InvalidArguments(f"it has {count} outputs for {parts} parts")
    return views.split(call.graph, x, axis, sizes)


def _slice(call: Call) -> Value:
    x, starts, stops = call.data, call.sizes(1), call.sizes(2)
    axes, steps = call.integers(3, range(len(starts))), call.integers(4, [1] * len(starts))
    if not len(starts) == len(stops) == len(axes) == len(steps):
        raise InvalidArguments("its starts, ends, axes and steps differ in length")
    axes = _distinct(axes, len(x.shape))
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        if step < 0 and start < 0:  # from before the first element, Python takes nothing
            start = greatest(start + x.shape[axis], 0)
        x = views.sliced(call.graph, x, axis, start, stop, step)
    return x


def _pad(call: Call) -> Value:
    x, pads = call.data, call.sizes(1)
    axes = _distinct(call.integers(3, range(len(x.shape))), len(x.shape))
    if len(pads) != 2 * len(axes):
        raise invalid("pads", pads, f"needs two values for each of {len(axes)} axes")
    widths = [(0, 0)] * len(x.shape)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = before, after
    fill = np.ravel(call.constant_or(2, 0))
    mode = call.get("mode", "constant")
    return rearranging.pad(call.graph, x, widths, mode, fill.item() if fill.size else 0)


def _expand(call: Call) -> Value:
    pairs = zip_longest(call.data.shape[::-1], _shape(call, 1)[::-1], fillvalue=1)
    return views.expand(call.graph, call.data, list(starmap(_broadcast, pairs))[::-1])


def _broadcast(own: int, wanted: int) -> int:
    """The size that two broadcast to. It asks whether an open one is 1 only if they differ."""
    if same(own, 1):
        return wanted
    return own if same(wanted, 1) or own == wanted or wanted == 1 else wanted


def _shape(call: Call, index: int) -> Shape:
    if any(extent < 0 for extent in call.sizes(index)):
        raise invalid("shape", call.sizes(index), "must not be negative")
    return tuple(call.sizes(index))


def _constant_of_shape(call: Call) -> Value:
    given = call.get("value", None)
    fill = np.zeros((), np.float32) if given is None else numpy_helper.to_array(given)
    if not plain_dtype(fill.dtype):
        raise Unimplemented(f"networks hold no {fill.dtype}")
    return views.filled(call.graph, _shape(call, 0), fill)


def _range(call: Call) -> Value:
    (start,), (stop,), (step,) = map(call.numbers, range(3))
    return recipes.evenly_spaced(start, stop, step, call.data.dtype)


def _blocks(builder: Callable[..., Value]) -> Importer:
    def importer(call: Call) -> Value:
        mode, block = call.choice("mode", ("DCR", "CRD")), call.required("blocksize")
        return builder(call.graph, call.data, block, channels_first=mode == "CRD")

    return importer


def _dropout(call: Call) -> Value:
    if call.constant_or(2, False) and call.constant_or(1, 0.5):
        raise Unimplemented("it is in training mode")
    return call.x


IMPORTERS: dict[str, Importer] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Expand": _expand,
    "Tile": lambda call: rearranging.tile(call.graph, call.data, call.sizes(1)),
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "DepthToSpace": _blocks(rearranging.depth_to_space),
    "SpaceToDepth": _blocks(rearranging.space_to_depth),
    "Dropout": _dropout,
    "Identity": lambda call: call.data,
}
