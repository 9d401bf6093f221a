"""Morphology of masks. Any element that is not zero is true."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.filtering.calls import isa_of
from pooldnn.filtering.desc import Reduction, Span
from pooldnn.filtering.flood import flood
from pooldnn.functional import arrays
from pooldnn.ndimage import arguments
from pooldnn.ndimage.arguments import axes_of, input_and_output, real_array, whole_number
from pooldnn.ndimage.repeats import repeatable

_STEPS_BEFORE_A_FLOOD = 8  # whole passes are quicker while much changes


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """A cube of side 3, true where at most `connectivity` coordinates are off its centre."""
    offsets = np.indices([3] * max(whole_number("rank", rank), 0)) != 1
    return np.asarray(offsets.sum(0) <= max(arguments.real_number("connectivity", connectivity), 1))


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
        flipped = reduction == Reduction.max
        spans = arguments.window_spans(used.shape, axes, self.origin, "constant", flipped=flipped)
        used = np.flip(used) if flipped else used
        step = self._step(reduction, used, spans)
        if iterations == 1 and mask is None:
            return step(y, out)
        own = {span.axis: span.before for span in spans}
        moves = [own.get(axis, 0) for axis in range(y.ndim)] - np.argwhere(used)
        # An element that reads itself never changes back.
        only_spreads = iterations < 1 and not moves.any(1).all()
        isa = isa_of(arrays.default_engine())
        for number in range(iterations) if iterations > 0 else count():
            before, y = y, step(y, np.empty_like(y))
            if mask is not None:
                y = before ^ ((before ^ y) & mask)
            if np.array_equal(before, y):
                break
            if only_spreads and isa and number == _STEPS_BEFORE_A_FLOOD:
                is_open = y != flipped if mask is None else (y != flipped) & mask
                y ^= flood(before != y, is_open, moves, isa)
                break
        out[...] = y
        return out

    def _step(
        self, reduction: Reduction, used: Array, spans: tuple[Span, ...]
    ) -> Callable[[Array, Array], Array]:
        border = bool(arguments.real_number("border_value", self.border_value))
        if not used.any():
            is_erosion = reduction == Reduction.min
            return lambda _, out: np.equal(is_erosion, True, out=out, casting="unsafe")
        if not used.all():
            spans = arguments.with_terms(spans, used)
        spans = tuple(span for span in spans if span.taps > 1)
        return lambda x, out: arguments.run(reduction, (x, out), spans, border)


def _flags(field: str, given: Any) -> Array:
    return real_array(field, given).astype(bool, copy=False)
