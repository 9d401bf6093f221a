"""Einstein's summation, as views, sums and matrix products. Operands are taken from the left."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from pooldnn.core.errors import invalid
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import applied, cast, computed_in
from pooldnn.graph.operators.linear import matmul
from pooldnn.graph.operators.reduction import reduce

Labels = list[str]  # the axes under an ellipsis are numbers, counted from its end

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def extent(self, label: str) -> int:
        return self.value.shape[self.labels.index(label)] if label in self.labels else 1


def einsum(graph: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """As `np.einsum`."""
    given, wanted = _parsed(equation, operands)
    dtype = operands[0].dtype
    if dtype.is_float and len(operands) > 2:  # so that the result is rounded once
        operands = [cast(graph, x, computed_in(x)) for x in operands]
    first, *rest = (_diagonal(graph, _Term(*each)) for each in zip(operands, given, strict=True))
    while rest:
        second, *rest = rest
        later = {*wanted, *(label for each in rest for label in each.labels)}
        first = _summed(graph, first, later | {*second.labels})
        first = _product(graph, first, _summed(graph, second, later | {*first.labels}), later)
    return cast(graph, _arranged(graph, _summed(graph, first, {*wanted}), _apart(wanted)), dtype)


def _parsed(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    def labels(term: str, rank: int | None, most: int = 0) -> Labels:
        if not (match := _TERM.fullmatch(term)):
            raise invalid("equation", equation, f"{term!r} is no list of letters")
        head, dots, tail = match.groups()
        spare = most * bool(dots) if rank is None else rank - len(head + tail)
        if spare < 0 or (spare and not dots):
            raise invalid("equation", equation, f"{term!r} does not name {rank} axes")
        return [*head, *map(str, range(spare, 0, -1)), *tail]

    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(operands):
        raise invalid("equation", equation, f"must have {len(operands)} operands")
    given = [labels(term, len(x.shape)) for term, x in zip(terms, operands, strict=True)]
    counts = Counter(label for each in given for label in each)
    once = "".join(sorted(label for label, n in counts.items() if n == 1 and label.isalpha()))
    wanted = labels(right if arrow else f"...{once}", None, sum(map(str.isdigit, counts)))
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise invalid("equation", equation, "its result must name axes of the operands, each once")
    return given, wanted


def _apart(labels: Labels) -> list[Labels]:
    return [[label] for label in labels]


def _arranged(graph: Builder, term: _Term, runs: Sequence[Sequence[str]]) -> Value:
    """The tensor with one axis for each run of labels. A label that it lacks has the extent 1."""
    order = [term.labels.index(label) for run in runs for label in run if label in term.labels]
    moved = views.transpose(graph, term.value, order)
    return views.reshape(graph, moved, [prod(map(term.extent, run)) for run in runs])


def _diagonal(graph: Builder, term: _Term) -> _Term:
    """The term with each label once: a repeated one takes the diagonal."""
    x, labels = term
    for label in (label for label, count in Counter(labels).items() for _ in range(count - 1)):
        pair = [axis for axis, each in enumerate(labels) if each == label][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        if (side := x.shape[pair[0]]) != x.shape[pair[1]]:
            raise invalid("shape", x.shape, f"the axes named {label} must be equally long")
        moved = views.transpose(graph, x, others + pair)
        flat = views.reshape(graph, moved, (*moved.shape[:-2], side * side))
        x = views.select(graph, flat, -1, 0, side, int(side) + 1)
        labels = [*(labels[axis] for axis in others), label]
    return _Term(x, labels)


def _summed(graph: Builder, term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    x = reduce(graph, "sum", term.value, axes, keep=False) if axes else term.value
    return _Term(x, [label for label in term.labels if label in kept])


def _product(graph: Builder, left: _Term, right: _Term, kept: set[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = ([each for each in shared if (each in kept) == stays] for stays in (True, False))
    rows, columns = ([each for each in side.labels if each not in shared] for side in (left, right))
    labels = batch + rows + columns
    repeats = any(left.extent(each) != right.extent(each) for each in inner)
    if not inner or repeats or not left.value.dtype.is_float:
        factors = (_arranged(graph, side, _apart(labels + inner)) for side in (left, right))
        return _summed(graph, _Term(applied(graph, "mul", *factors), labels + inner), kept)
    a = _arranged(graph, left, [*_apart(batch), rows, inner])
    y = matmul(graph, a, _arranged(graph, right, [*_apart(batch), inner, columns]))
    shape = (*y.shape[:-2], *map(left.extent, rows), *map(right.extent, columns))
    return _Term(views.reshape(graph, y, shape), labels)
