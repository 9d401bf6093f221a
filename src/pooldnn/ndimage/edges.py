"""Derivatives: of a few neighbours, or of a Gaussian."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.filtering import pieces
from pooldnn.filtering.desc import Reduction
from pooldnn.ndimage import arguments
from pooldnn.ndimage.arguments import axes_of, each, input_and_output, run
from pooldnn.ndimage.linear import gaussian_filter
from pooldnn.ndimage.repeats import repeatable


@repeatable
def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Array:
    """A central difference along `axis`, weighted by 1, 2, 1 along each other axis."""
    return _smoothed_difference(input_and_output(input, output), axis, (mode, cval), (1, 2, 1))


@repeatable
def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Array:
    """A central difference along `axis`, summed over three elements along each other axis."""
    return _smoothed_difference(input_and_output(input, output), axis, (mode, cval), (1, 1, 1))


def _smoothed_difference(
    tensors: tuple[Array, Array], axis: Any, border: tuple[Any, Any], across: tuple[float, ...]
) -> Array:
    (axis,), axes = axes_of(tensors[0], [axis], "axis"), range(tensors[0].ndim)
    modes = each("mode", border[0], axes)
    spans = [
        arguments.span(own, 3, 0, modes[own])._replace(
            weights=(-1, 0, 1) if own == axis else across
        )
        for own in sorted(axes, key=lambda own: own != axis)
    ]
    return run(Reduction.weighted, tensors, spans, border[1])


@repeatable
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *, axes: Any = None
) -> Array:
    """The sum of the second differences along each axis."""
    x, out = input_and_output(input, output)
    named = axes_of(x, axes)
    # The centre, and then each axis's two neighbours.
    steps = [(None, 0), *((axis, step) for axis in named for step in (-1, 1))]
    spans = [
        arguments.span(axis, 3, 0, border)._replace(
            places=tuple(1 + step * (own == axis) for own, step in steps)
        )
        for axis, border in zip(named, each("mode", mode, named), strict=True)
    ]
    return run(Reduction.weighted, (x, out), spans, cval, [-2 * len(named)] + [1] * 2 * len(named))


def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The sum of a Gaussian's second derivatives along each axis. It takes `kwargs` too."""
    x, out = input_and_output(input, output)
    options = {"sigma": sigma, "mode": mode, "cval": cval, **kwargs}
    _sum_of_derivatives((x, out), axes_of(x, axes), 2, options, lambda term: None)
    return out


def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The length of a Gaussian's gradient. As in SciPy, it is worked out in the result's dtype."""
    x, out = input_and_output(input, output)
    options = {"sigma": sigma, "mode": mode, "cval": cval, **kwargs}
    named = axes_of(x, axes)
    _sum_of_derivatives((x, out), named, 1, options, lambda y: np.multiply(y, y, out=y))
    return np.sqrt(out, out=out, casting="unsafe") if named else out


def _sum_of_derivatives(
    tensors: tuple[Array, Array],
    axes: list[int],
    order: int,
    options: dict[str, Any],
    change: Callable[[Array], object],
) -> None:
    """`change` is applied to each term, in place."""
    x, out = tensors
    if not axes:
        pieces.store(out, x, rounds=False)
    x = x.copy("K") if len(axes) > 1 and np.may_share_memory(x, out) else x
    spare = np.empty_like(out) if len(axes) > 1 else out
    # As in SciPy, an axis's mode is that of its whole term.
    for axis, mode in zip(axes, each("mode", options["mode"], axes), strict=True):
        orders, term = [order * (own == axis) for own in axes], out if axis == axes[0] else spare
        change(gaussian_filter(x, order=orders, output=term, axes=axes, **options | {"mode": mode}))
        if term is not out:
            out += term
