"""Emitting a tile's transform: one matrix down its columns, then another along its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial

from pooldnn.codegen.values import Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.convolution.winograd.cook_toom import Matrix

_Terms = Sequence[tuple[Fraction, Value]]
_Dot = Callable[[VectorBuilder, Sequence[Fraction], Sequence[Value]], Value]


def _transform(
    dot: _Dot,
    b: VectorBuilder,
    matrices: tuple[Matrix, Matrix],
    load: Callable[[int, int], Value],
) -> Iterator[tuple[int, int, Value]]:
    """Emit each transformed point as it is asked for. `load` takes a row and a column."""
    down, right = matrices
    halfway = []
    for j in range(len(right[0])):
        column = [load(i, j) for i in range(len(down[0]))]
        halfway.append([dot(b, factors, column) for factors in down])
    for i, row in enumerate(zip(*halfway, strict=True)):
        for j, factors in enumerate(right):
            yield i, j, dot(b, factors, row)


def _sum(b: VectorBuilder, terms: _Terms) -> Value:
    """The sum of the terms. Starting from one with the factor 1 saves a multiplication."""
    (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    total = total * float(factor)
    for factor, x in rest:
        if abs(factor) == 1:
            total = total + x if factor > 0 else total - x
        else:
            total = b.fma(x, b.constant(x.type, float(factor)), total)
    return total


def _by_parity(b: VectorBuilder, factors: Sequence[Fraction], values: Sequence[Value]) -> Value:
    """A dot product in even and odd halves, which the rows of points p and −p share."""
    terms, halves = list(zip(factors, values, strict=True)), []
    for half in terms[::2], terms[1::2]:
        if scale := next((factor for factor, _ in reversed(half) if factor), None):
            halves.append((scale, _sum(b, [(factor / scale, x) for factor, x in half])))
    return _sum(b, halves)


def _by_pairs(b: VectorBuilder, factors: Sequence[Fraction], values: Sequence[Value]) -> Value:
    """A dot product over the sum or the difference of the products at p and −p."""
    terms = [(factors[i], values[i]) for i in {0, len(values) - 1}]
    for i in range(1, len(values) - 1, 2):
        x, y = values[i : i + 2]
        terms.append((factors[i], x + y if factors[i] == factors[i + 1] else x - y))
    return _sum(b, terms)


transform_inputs = partial(_transform, _by_parity)
transform_products = partial(_transform, _by_pairs)
