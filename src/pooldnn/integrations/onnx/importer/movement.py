"""Operators that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.core.window import ceil_div
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators import rearranging, views
from pooldnn.graph.operators.elementwise import expand
from pooldnn.integrations.onnx.importer.call import Call, Importer


def _reshaping(change: Callable[[Call, Array], Array]) -> Importer:
    """NumPy checks the arguments and finds the shape, on an array that takes no memory."""

    def importer(call: Call) -> Value:
        hollow = np.broadcast_to(False, call.data.shape)
        return views.reshape(call.graph, call.data, change(call, hollow).shape)

    return importer


def _reshape(call: Call, x: Array) -> Array:
    copies = not call.get("allowzero", 0)
    return x.reshape(
        [x.shape[i] if copies and not n else n for i, n in enumerate(call.integers(1))]
    )


def _flatten(call: Call, x: Array) -> Array:
    if not -x.ndim <= (axis := call.get("axis", 1)) <= x.ndim:
        raise invalid("axis", axis, f"the input has {x.ndim} axes")
    return x.reshape(prod(x.shape[:axis]), -1)


def _squeeze(call: Call, x: Array) -> Array:
    return x.squeeze(tuple(call.integers(1)) if call.has(1) else None)


def _unsqueeze(call: Call, x: Array) -> Array:
    return np.expand_dims(x, call.integers(1))


def _transpose(call: Call) -> Value:
    backwards = range(len(call.data.shape))[::-1]
    return views.transpose(call.graph, call.data, call.get("perm", backwards))


def _concat(call: Call) -> Value:
    parts = [part for part in call.inputs if part is not None and 0 not in part.shape]
    return views.concat(call.graph, parts, call.attributes["axis"])


def _split(call: Call) -> list[Value]:
    x, count = call.data, len(call.node.outputs)
    axis = views.axis_of(x, call.get("axis", 0))
    part = ceil_div(x.shape[axis], count)
    even = [part] * (count - 1) + [x.shape[axis] - part * (count - 1)]
    return views.split(call.graph, x, axis, call.integers(1) or even)


def _slice(call: Call) -> Value:
    x, starts, stops = call.data, call.integers(1), call.integers(2)
    axes, steps = call.integers(3, range(len(starts))), call.integers(4, [1] * len(starts))
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        size = x.shape[views.axis_of(x, axis)]
        # Going backwards from before the first element, Python takes nothing and ONNX that one.
        x = views.select(call.graph, x, axis, range(size)[max(start, -size) : stop : step])
    return x


def _gather(call: Call) -> Value:
    x, indices = call.data, call.constant(1)
    axis = views.axis_of(x, call.get("axis", 0))
    taken = rearranging.take(call.graph, x, axis, indices.ravel())
    return views.reshape(call.graph, taken, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _pad(call: Call) -> Value:
    x, pads = call.data, call.integers(1)
    axes = call.integers(3, range(len(x.shape)))
    if len(pads) != 2 * len(axes):
        raise invalid("pads", pads, f"needs two values for each of {len(axes)} axes")
    widths = [(0, 0)] * len(x.shape)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[views.axis_of(x, axis)] = before, after
    fill = np.ravel(call.constant_or(2, 0))
    mode = call.get("mode", "constant")
    return rearranging.pad(call.graph, x, widths, mode, fill.item() if fill.size else 0)


def _expand(call: Call) -> Value:
    shape = np.broadcast_shapes(call.x.shape, tuple(call.integers(1)))
    return expand(call.graph, call.x, shape)


def _blocks(builder: Callable[..., Value]) -> Importer:
    def importer(call: Call) -> Value:
        if (mode := call.get("mode", "DCR")) not in ("DCR", "CRD"):
            raise invalid("mode", mode, "must be DCR or CRD")
        block = call.attributes["blocksize"]
        return builder(call.graph, call.data, block, channels_first=mode == "CRD")

    return importer


def _dropout(call: Call) -> views.Operand:
    if call.constant_or(2, False) and call.constant_or(1, 0.5):
        raise Unimplemented("it is in training mode")
    return call.operand(0)


IMPORTERS: dict[str, Importer] = {
    "Flatten": _reshaping(_flatten),
    "Reshape": _reshaping(_reshape),
    "Squeeze": _reshaping(_squeeze),
    "Unsqueeze": _reshaping(_unsqueeze),
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    "Expand": _expand,
    "DepthToSpace": _blocks(rearranging.depth_to_space),
    "SpaceToDepth": _blocks(rearranging.space_to_depth),
    "Dropout": _dropout,
    "Identity": lambda call: call.data,
}
