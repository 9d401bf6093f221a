"""Maxima and minima, and the grey morphology that is made of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid
from pooldnn.filtering.desc import Reduction
from pooldnn.ndimage import arguments
from pooldnn.ndimage.arguments import axes_of, input_and_output, real_array, run
from pooldnn.ndimage.repeats import repeatable

Steps = tuple[Callable[..., Array], Callable[..., Array]]


class _Element(NamedTuple):
    """A window and its border, as the caller gave them."""

    size: Any
    footprint: Any
    structure: Any
    mode: Any
    cval: Any
    origin: Any
    axes: Any

    def apply(
        self, reduction: Reduction, input: Any, output: Any, *, flipped: bool = False
    ) -> Array:
        x, out = input_and_output(input, output)
        axes, size, footprint = axes_of(x, self.axes), self.size, self.footprint
        arguments.warn_of_unused_size(size, footprint)
        heights = None if self.structure is None else real_array("structure", self.structure)
        if footprint is not None:
            footprint = real_array("footprint", footprint).astype(bool)
            if not footprint.any():
                raise invalid("footprint", self.footprint, "needs an element that is not zero")
            size = footprint.shape
        elif heights is not None:
            footprint = np.ones(heights.shape, bool)
        elif size is None:
            raise arguments.refused("size", size, "give a size, a footprint or a structure")
        if heights is None and (footprint is None or footprint.all()):
            box = arguments.sized_spans(axes, size, self.origin, self.mode, flipped=flipped)
            return run(reduction, (x, out), box, self.cval)
        if heights is not None and heights.shape != footprint.shape:
            complaint = f"must be the footprint's, {footprint.shape}"
            raise arguments.refused("structure.shape", heights.shape, complaint)
        raised = np.zeros(0) if heights is None else heights[footprint].astype(np.float64)
        used = arguments.over_all_axes("footprint", footprint, x, axes)
        spans = arguments.window_spans(used.shape, axes, self.origin, self.mode, flipped=flipped)
        used, raised = (np.flip(used), raised[::-1]) if flipped else (used, -raised)
        spans = arguments.with_terms(spans, used)
        return run(reduction, (x, out), spans, self.cval, raised.tolist())

    def in_turn(self, steps: Steps, input: Any, output: Any) -> Array:
        """Each step is a public call, so that a repeat of it is quick."""
        x, (first, second), window = real_array("input", input), steps, self[:3]
        options = {"mode": self.mode, "cval": self.cval, "origin": self.origin, "axes": self.axes}
        between = np.uint8 if x.dtype.kind == "b" else None  # heights can take a bool past 1
        output = x.dtype.newbyteorder("=") if output is None else output
        return second(first(x, *window, between, **options), *window, output, **options)

    def beside(self, steps: Steps, input: Any, output: Any) -> tuple[Array, Array, Array]:
        """The input, the result of the steps, and the output, which holds that if it can."""
        x, out = input_and_output(input, output)
        if arguments.names_a_dtype(output):
            return x, (y := self.in_turn(steps, x, output)), y
        return x, self.in_turn(steps, x, out.dtype if np.may_share_memory(x, out) else out), out


@repeatable
def maximum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The greatest element of a box of `size`, or of a `footprint`, around each one."""
    element = _Element(size, footprint, None, mode, cval, origin, axes)
    return element.apply(Reduction.max, input, output)


@repeatable
def maximum_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The greatest of `size` elements along one axis."""
    return _along_axis(
        Reduction.max, input_and_output(input, output), (axis, size, origin, mode), cval
    )


@repeatable
def minimum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The least element of a box of `size`, or of a `footprint`, around each one."""
    element = _Element(size, footprint, None, mode, cval, origin, axes)
    return element.apply(Reduction.min, input, output)


@repeatable
def minimum_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """The least of `size` elements along one axis."""
    return _along_axis(
        Reduction.min, input_and_output(input, output), (axis, size, origin, mode), cval
    )


def _along_axis(
    reduction: Reduction, tensors: tuple[Array, Array], window: tuple[Any, ...], cval: Any
) -> Array:
    axis, size, origin, mode = window
    (axis,) = axes_of(tensors[0], [axis], "axis")
    span = arguments.span(axis, arguments.size_of(size), origin, mode)
    return run(reduction, tensors, [span], cval)


@repeatable
def grey_dilation(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The greatest element under the mirrored window, each plus its height in `structure`."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.apply(Reduction.max, input, output, flipped=True)


@repeatable
def grey_erosion(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The least element under the window, each less its height in `structure`."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.apply(Reduction.min, input, output)


def grey_opening(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """An erosion and then a dilation, which removes bright details."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.in_turn((grey_erosion, grey_dilation), input, output)


def grey_closing(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """A dilation and then an erosion, which removes dark details."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.in_turn((grey_dilation, grey_erosion), input, output)


def morphological_gradient(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """A dilation less an erosion, which outlines shapes."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    x, out = input_and_output(input, output)
    dilated = element.apply(Reduction.max, x, None, flipped=True)
    return _difference(dilated, element.apply(Reduction.min, x, out), out)


def white_tophat(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The input less its opening: the bright details that are smaller than the window."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(*element.beside((grey_erosion, grey_dilation), input, output))


def black_tophat(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The closing less the input: the dark details that are smaller than the window."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    x, closed, out = element.beside((grey_dilation, grey_erosion), input, output)
    return _difference(closed, x, out)


def _difference(x: Array, y: Array, out: Array) -> Array:
    subtract = np.not_equal if x.dtype == y.dtype == bool else np.subtract
    subtract(x, y, out=out, casting="unsafe")
    return out
