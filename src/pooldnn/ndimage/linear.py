"""Weighted sums and means."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import hermite_e

from pooldnn.core import checks
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid
from pooldnn.filtering.desc import Reduction, Span
from pooldnn.functional.arrays import plain
from pooldnn.ndimage import arguments
from pooldnn.ndimage.arguments import axes_of, each, input_and_output, run
from pooldnn.ndimage.repeats import repeatable

_NO_BLUR = 1e-15  # SciPy leaves an axis alone up to this sigma
_MOST_RADIUS, _MOST_ORDER = 1 << 24, 128


@repeatable
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The mean of a box around each element."""
    x, out = input_and_output(input, output)
    spans = arguments.sized_spans(axes_of(x, axes), size, origin, mode)
    return run(Reduction.mean, (x, out), spans, cval)


@repeatable
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The mean of `size` elements along one axis."""
    x, out = input_and_output(input, output)
    span = arguments.span(axes_of(x, [axis], "axis")[0], arguments.size_of(size), origin, mode)
    return run(Reduction.mean, (x, out), [span], cval)


@repeatable
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """A Gaussian blur, or its derivative of some `order`, cut at `truncate` sigmas or `radius`."""
    x, out = input_and_output(input, output)
    named = axes_of(x, axes)
    options = {"sigma": sigma, "order": order, "radius": radius, "mode": mode}
    each_axis = zip(named, *(each(*option, named) for option in options.items()), strict=True)
    spans = [
        _gaussian_span(axis, (width, *shape, truncate), border)
        for axis, width, *shape, border in each_axis
        if not 0 <= checks.real("sigma", width) <= _NO_BLUR
    ]
    return run(Reduction.weighted, (x, out), spans, cval)


@repeatable
def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """`gaussian_filter` along one axis."""
    x, out = input_and_output(input, output)
    span = _gaussian_span(axes_of(x, [axis], "axis")[0], (sigma, order, radius, truncate), mode)
    return run(Reduction.weighted, (x, out), [span], cval)


def _gaussian_span(axis: int, bell: tuple[Any, ...], mode: Any) -> Span:
    sigma, order, radius, truncate = map(plain, bell)
    if (sigma := checks.real("sigma", sigma)) <= 0:
        raise invalid("sigma", sigma, "must be above 0")
    if radius is None:
        reach = checks.real("truncate", truncate) * sigma + 0.5
        if not -1 < reach <= _MOST_RADIUS:
            complaint = f"with sigma={sigma} it must give a radius of 0 to {_MOST_RADIUS}"
            raise invalid("truncate", truncate, complaint)
        radius = int(reach)
    radius = checks.integer("radius", radius, 0, _MOST_RADIUS)
    weights = _gaussian_weights(sigma, checks.integer("order", order, 0, _MOST_ORDER), radius)
    return arguments.span(axis, len(weights), 0, mode)._replace(weights=weights)


@memoized(16)
@np.errstate(all="ignore")
def _gaussian_weights(sigma: float, order: int, radius: int) -> tuple[float, ...]:
    """A bell's derivative is the bell times a Hermite polynomial. Correlation undoes its sign."""
    distances = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * distances**2)
    polynomial = hermite_e.hermeval(distances, [0] * order + [1]) / np.float64(sigma) ** order
    return tuple((bell / bell.sum() * polynomial).tolist())


@repeatable
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The sum of the elements around each one along an axis, times `weights`."""
    return _along_axis(input_and_output(input, output), weights, (axis, origin, mode), cval, 1)


@repeatable
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate1d` with the weights reversed."""
    return _along_axis(input_and_output(input, output), weights, (axis, origin, mode), cval, -1)


def _along_axis(
    tensors: tuple[Array, Array], given: Any, window: tuple[Any, ...], cval: Any, direction: int
) -> Array:
    weights, (axis, origin, mode) = _weights(given), window
    if weights.ndim != 1 or not weights.size:
        raise arguments.refused("weights.shape", weights.shape, "must be one axis, and not empty")
    (axis,) = axes_of(tensors[0], [axis], "axis")
    span = arguments.span(axis, len(weights), origin, mode, flipped=direction < 0)
    span = span._replace(weights=tuple(weights[::direction].tolist()))
    return run(Reduction.weighted, tensors, [span], cval)


@repeatable
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The sum of the elements around each one, times `weights`."""
    return _over_axes(input_and_output(input, output), weights, (axes, origin, mode), cval, 1)


@repeatable
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """`correlate` with the weights reversed on every axis."""
    return _over_axes(input_and_output(input, output), weights, (axes, origin, mode), cval, -1)


def _over_axes(
    tensors: tuple[Array, Array], given: Any, window: tuple[Any, ...], cval: Any, direction: int
) -> Array:
    (x, out), (axes, origin, mode) = tensors, window
    axes = axes_of(x, axes)
    weights = arguments.over_all_axes("weights", _weights(given), x, axes)
    spans = arguments.window_spans(weights.shape, axes, origin, mode, flipped=direction < 0)
    weights = np.flip(weights) if direction < 0 else weights
    # SciPy leaves out the weights that are all but zero, and any NaN among them.
    if (used := np.abs(weights) > np.finfo(np.float64).eps).any():
        spans = arguments.with_terms(spans, used)
        return run(Reduction.weighted, tensors, spans, cval, weights[used].tolist())
    arguments.real_number("cval", cval)
    out[...] = 0
    return out


def _weights(given: Any) -> Array:
    return arguments.real_array("weights", given).astype(np.float64)
