"""Morphology of masks. Any element that is not zero is true."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.filtering.desc import Reduction
from pooldnn.ndimage import arguments
from pooldnn.ndimage.arguments import axes_of, input_and_output, real_array, whole_number
from pooldnn.ndimage.repeats import repeatable


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """A cube of side 3, true where at most `connectivity` coordinates are off its centre."""
    offsets = np.indices([3] * max(whole_number("rank", rank), 0)) != 1
    return np.asarray(offsets.sum(0) <= max(connectivity, 1))


@repeatable
def binary_erosion(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """True where all under the `structure` is. With `iterations` below 1, until nothing changes."""
    element = _Element(structure, iterations, mask, border_value, origin, axes)
    return element.apply(input, output, Reduction.min)


@repeatable
def binary_dilation(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """True where any under the mirrored `structure` is. Only elements within `mask` change."""
    element = _Element(structure, iterations, mask, border_value, origin, axes)
    return element.apply(input, output, Reduction.max)


def binary_opening(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """An erosion and then a dilation, which removes what is smaller than the `structure`."""
    eroded = binary_erosion(
        input, structure, iterations, mask, None, border_value, origin, axes=axes
    )
    return binary_dilation(
        eroded, structure, iterations, mask, output, border_value, origin, axes=axes
    )


def binary_closing(
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    """A dilation and then an erosion, which fills holes that are smaller than the `structure`."""
    dilated = binary_dilation(
        input, structure, iterations, mask, None, border_value, origin, axes=axes
    )
    return binary_erosion(
        dilated, structure, iterations, mask, output, border_value, origin, axes=axes
    )


class _Element(NamedTuple):
    """A window and how to apply it, as the caller gave them."""

    structure: Any
    iterations: Any
    mask: Any
    border_value: Any
    origin: Any
    axes: Any

    def apply(self, input: Any, output: Any, reduction: Reduction) -> Array:
        iterations, y = whole_number("iterations", self.iterations), _flags("input", input)
        _, out = input_and_output(y, output if isinstance(output, np.ndarray) else None)
        axes, mask = axes_of(y, self.axes), None if self.mask is None else _flags("mask", self.mask)
        if mask is not None and mask.shape != y.shape:
            raise arguments.refused("mask.shape", mask.shape, f"must be the input's, {y.shape}")
        usual = generate_binary_structure(len(axes), 1)
        structure = usual if self.structure is None else _flags("structure", self.structure)
        used = arguments.over_all_axes("structure", structure, y, axes)
        step = self._step(reduction, used, axes)
        if iterations == 1 and mask is None:
            return step(y, out)
        for _ in range(iterations) if iterations > 0 else count():
            before, y = y, step(y, np.empty_like(y))
            if mask is not None:
                y = before ^ ((before ^ y) & mask)
            if np.array_equal(before, y):
                break
        out[...] = y
        return out

    def _step(
        self, reduction: Reduction, used: Array, axes: list[int]
    ) -> Callable[[Array, Array], Array]:
        flipped, border = reduction == Reduction.max, bool(arguments.fill_of(self.border_value))
        spans = arguments.window_spans(used.shape, axes, self.origin, "constant", flipped=flipped)
        if not used.any():
            return lambda _, out: np.equal(flipped, False, out=out, casting="unsafe")
        if not used.all():
            spans = arguments.with_terms(spans, np.flip(used) if flipped else used)
        spans = tuple(span for span in spans if span.taps > 1)
        return lambda x, out: arguments.run(reduction, (x, out), spans, border)


def _flags(field: str, given: Any) -> Array:
    return real_array(field, given).astype(bool, copy=False)
