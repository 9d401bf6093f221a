"""Finding the pixels of a tile that its rounding errors may have drowned.

The transforms mix a whole tile, so each output's error follows the tile's largest values, and not
its own window's. Beside a fill value, a row of outputs that should be all 1 may read

    1.1   0.9   -9998   -9998   -9998   1.1

and beside a NaN it is all NaN. The products' sum of squares, their energy, bounds that error. A
pixel is drowned if none of its channels stands well above the bound of the loudest channel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pooldnn.codegen.strips import Strip, across_lanes, least_lanes, shape_for, strips
from pooldnn.codegen.values import BOOL, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.convolution.winograd.cook_toom import Matrix
from pooldnn.core.checks import LIMIT
from pooldnn.core.dtypes import Array

# Of an error, over the largest output of its pixel. It keeps typical outputs within 1e-3.
_TOLERANCE = 1.5e-4
# Sums start here, since a subnormal result takes some CPUs a hundred cycles.
_SEED = float(np.finfo(np.float32).tiny)
_SILENCE = 2.0**-48  # above the root of any energy that is all seeds


def largest_factors(matrices: tuple[Matrix, Matrix]) -> Array:
    """The largest factor of each point's product, in any output of a tile."""
    down, right = ([max(map(abs, point)) for point in zip(*m, strict=True)] for m in matrices)
    return np.array([[float(row * column) for column in right] for row in down])


def floor_at(b: VectorBuilder, floor: Value, outputs: Matrix, index: Int) -> Value:
    """A tile's floor, for one place along an axis. Those between its ends may have less noise."""
    points, inner = (np.abs(np.array(rows, float)) for rows in (outputs, outputs[1:-1] or outputs))
    if (share := (inner / points.max(0)).max()) == 1:
        return floor
    is_end = b.compare("eq", index % (len(outputs) - 1), 0)
    return floor * b.select(is_end, 1, b.constant(floor.type.element, share))


class Energy:
    """The squares of a tile's products, each weighted by its largest factor in any output."""

    def __init__(self, b: VectorBuilder, matrices: tuple[Matrix, Matrix]) -> None:
        self._b, self._factors = b, largest_factors(matrices)
        self._sums: dict[float, Value] = {}  # by weight, of which there are few

    def add(self, row: int, column: int, product: Value) -> None:
        weight = float(self._factors[row, column]) ** 2
        total = self._sums.get(weight, self._b.constant(product.type, _SEED))
        self._sums[weight] = self._b.fma(product, product, total)

    @property
    def total(self) -> Value:
        total = self._sums[1]
        for weight, x in self._sums.items():
            if weight != 1:
                total = self._b.fma(x, self._b.constant(x.type, weight), total)
        return total


@dataclass(frozen=True)
class GroupOfChannels:
    """Output channels that sum the same inputs, so that one fill value disturbs them all."""

    b: VectorBuilder
    element: Type
    count: Int
    terms: int  # of one product's sum

    def noise_floor(self, energies: Value) -> Value:
        """What a pixel of their tile must exceed. It is NaN or infinite if a product is."""
        b = self.b
        loudest = b.var(0, self._vector)
        for c, strip in strips(b, self._vector, 0, self.count):
            energy = strip.padded.load(energies.at(c, self.element), self.element)
            louder = b.extreme_or_nan("max", energy, loudest.value)
            loudest.value = strip.over(louder, loudest.value)
        root = b.intrinsic("sqrt", across_lanes(b, "max", loudest.value))
        roundings = 2.5 + 0.7 * math.sqrt(self.terms)  # fitted to the largest errors of all tiles
        return (root - _SILENCE) * (roundings * 2.0**-24 / _TOLERANCE)

    @contextmanager
    def when_below(self, floor: Value, pixel: Value) -> Iterator[None]:
        """Run the body if no channel of the pixel exceeds the floor."""
        b, floor = self.b, self.b.value(floor, self._vector)

        def exceeds(c: Int, strip: Strip) -> Value:
            x = strip.padded.load(pixel.at(c, self.element), self.element)
            above = b.intrinsic("fabs", x) > floor
            return b.any(strip.over(above, b.constant(above.type, False)))

        first_few = Strip(b, self._vector, b.min(self.count, least_lanes(b.isa, self._vector)))
        with b.when(~exceeds(0, first_few), rarely=True):
            is_heard = b.var(False, BOOL)
            for c, strip in strips(b, self._vector, 0, self.count):
                is_heard.value = is_heard.value | exceeds(c, strip)
            with b.when(~is_heard.value):
                yield

    @property
    def _vector(self) -> Type:
        most = self.count if isinstance(self.count, int) else LIMIT
        return self.element.like(shape_for(self.b.isa, self.element.size, max(most, 2), 1))
