"""The matrices of Winograd's minimal filtering, derived in exact fractions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

Matrix = tuple[tuple[Fraction, ...], ...]

# Small, and in pairs of either sign, which keeps both the error and the arithmetic low.
_POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-2", "1/2", "-1/2")))
# For a tile of 6. They take more multiplications, and magnify an error 7 times instead of 31.
_EVEN_POINTS = tuple(map(Fraction, ("0", "2/3", "-2/3", "3/2", "-3/2")))


class Transforms(NamedTuple):
    """The correlation of a tile d with taps g is `output @ ((weights @ g) * (input @ d))`."""

    input: Matrix
    weights: Matrix
    output: Matrix


def _with_roots(roots: Iterable[Fraction], length: int) -> tuple[Fraction, ...]:
    """The coefficients of the monic polynomial with these roots, the constant first."""
    terms = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        raised = [Fraction(0), *terms[:-1]]
        terms = [lower - root * same for lower, same in zip(raised, terms, strict=True)]
    return tuple(terms)


def _evaluation(points: tuple[Fraction, ...], length: int) -> Matrix:
    """A polynomial's values at the points, and at infinity, where the top coefficient is left."""
    top = tuple(Fraction(power == length - 1) for power in range(length))
    return (*(tuple(point**power for power in range(length)) for point in points), top)


@cache
def transforms(tile: int, taps: int, *, is_careful: bool = False) -> Transforms:
    """A tile's matrices: the transpose of Cook–Toom, which evaluates and then interpolates.

    Lagrange's denominators go to the weights, which are transformed only once.
    """
    points = _EVEN_POINTS if is_careful and tile == len(_EVEN_POINTS) + 1 else _POINTS[: tile - 1]
    others = [[other for other in points if other != point] for point in points]
    basis = tuple(_with_roots(roots, tile) for roots in (*others, points))
    divisors = [math.prod(p - q for q in roots) for p, roots in zip(points, others, strict=True)]
    rows = zip(_evaluation(points, taps), [*divisors, 1], strict=True)
    weights = tuple(tuple(term / divisor for term in row) for row, divisor in rows)
    output = tuple(zip(*_evaluation(points, tile - taps + 1), strict=True))
    return Transforms(basis, weights, output)
