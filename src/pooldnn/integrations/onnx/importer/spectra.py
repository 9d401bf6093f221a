"""Fourier transforms. A short one is a product by a constant matrix, and NumPy does the others."""

from __future__ import annotations

from functools import partial

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.symbols import is_open
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.moves import Unfold
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import rearranging, views
from pooldnn.graph.operators.elementwise import applied, cast
from pooldnn.graph.operators.linear import matmul
from pooldnn.integrations.onnx import in_numpy
from pooldnn.integrations.onnx.importer.call import Call, Importer, InNumPy

_LONGEST_PRODUCT = 256


def _transform(
    call: Call, x: Value, axis: int, length: int, *, inverse: bool, half: bool
) -> Value | InNumPy:
    graph, parts, is_real = call.graph, int(x.shape[-1]), inverse and half
    if parts not in (1, 2) or axis == len(x.shape) - 1 or (half and parts != 1 + inverse):
        raise InvalidArguments(f"it takes no signal of the shape {x.shape} along axis {axis}")
    checks.integer("length", length)
    count = length // 2 + 1 if half and not inverse else length
    if is_open(length) or length > _LONGEST_PRODUCT:
        compute = partial(in_numpy.transformed, axis=axis, inverse=inverse, half=half)
        shape = (*resized(x.shape, axis, count)[:-1], 2 - is_real)
        inputs = [x, recipes.listed(length, DType.s64)]
        return InNumPy("its length is open or long", compute, inputs, [(shape, x.dtype)])
    basis = _basis(length, inverse=inverse, half=half)[:, :parts, :count]
    wide, read = cast(graph, views.move_axis(graph, x, axis, -2), DType.f64), len(basis)
    wide = rearranging.pad(graph, wide, [*[(0, 0)] * (len(x.shape) - 2), (0, read - x.shape[axis])])
    rows = views.reshape(graph, wide, (*wide.shape[:-2], read * parts))
    y = cast(graph, matmul(graph, rows, Value.of(basis.reshape(read * parts, -1))), x.dtype)
    y = views.reshape(graph, y, (*y.shape[:-1], *basis.shape[2:]))
    return views.move_axis(graph, y, -2, axis)


def _basis(length: int, *, inverse: bool, half: bool) -> Array:
    """The matrix of a transform, as (inputs, their parts, outputs, their parts) in f64.

    Exported models find a phase from `imaginary / real`, and from whether `imaginary > 0`. So in
    f64 no bin cancels to 0 + 0i, and those that are real lean by a rounding towards a phase of +π.
    """
    steps = np.arange(length)
    turns = np.exp((2j if inverse else -2j) * np.pi * (np.outer(steps, steps) % length) / length)
    lean = -np.finfo(float).eps * (1 + 1e-9 * steps[:, None])  # uneven, so that it never cancels
    turns.imag = np.where(2 * steps % length, turns.imag, lean * turns.real)
    basis = np.stack([turns, 1j * turns], 1) / (length if inverse else 1)
    if inverse and half:  # each input stands for its mirror image too
        basis[1 : (length + 1) // 2] *= 2
        return np.asarray(basis[: length // 2 + 1, ..., None].real)
    return np.stack([basis.real, basis.imag], -1)


def _dft(call: Call) -> Value | InNumPy:
    x, (axis,) = call.x, call.integers(2, [-2])
    axis = views.axis_of(x, axis)
    inverse, half = bool(call.get("inverse", 0)), bool(call.get("onesided", 0))
    (length,) = call.sizes(1, [2 * (x.shape[axis] - 1) if inverse and half else x.shape[axis]])
    return _transform(call, x, axis, length, inverse=inverse, half=half)


def _stft(call: Call) -> Value | InNumPy:
    graph, x, (step,) = call.graph, call.x, call.integers(1)
    x = views.reshape(graph, x, (*x.shape, 1)) if len(x.shape) == 2 else x
    if len(x.shape) != 3 or not (call.has(2) or call.has(3)):
        raise InvalidArguments("it needs a batch of signals, and a window or a frame's length")
    (length,) = call.sizes(3) or call.value(2).shape
    if not 0 < length <= x.shape[1]:
        raise invalid("frame_length", length, f"the signal has {x.shape[1]} samples")
    count = (x.shape[1] - length) // checks.integer("frame_step", step) + 1
    frames = graph.add(Unfold(1, count, length, step), x)
    if call.has(2):
        frames = applied(graph, "mul", frames, views.reshape(graph, call.floats(2), (length, 1)))
    return _transform(call, frames, 2, length, inverse=False, half=bool(call.get("onesided", 1)))


IMPORTERS: dict[str, Importer] = {"DFT": _dft, "STFT": _stft}
