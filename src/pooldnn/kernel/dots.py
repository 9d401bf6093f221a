"""The dot tile: a few rows times a few columns, with the lanes along the inputs that they sum.

It serves where the matrix tile would leave lanes idle or need a transposition, as for one row.
"""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import across_lanes, shape_for, strips
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.checks import LIMIT
from pooldnn.kernel.packing import load_reals
from pooldnn.kernel.view import Tensor

COLUMNS, MOST_ROWS = 4, 3


def dot_shape(isa: Isa, real: Type, depth: int) -> Type:
    """The vectors for sums of so many products. Twelve of them must fit the registers."""
    wanted = max(depth, COLUMNS) if type(depth) is int else LIMIT
    return real.like(shape_for(isa, min(real.size, isa.vector_bytes // COLUMNS), wanted, 1))


def dot_products(
    b: VectorBuilder, kind: Type, rows: Sequence[Tensor], columns: Sequence[Tensor], depth: Int
) -> list[Value]:
    """For each row, a fixed vector of its sums with `COLUMNS` columns.

    Each tensor starts at its first factor, which a row has along axis 1 and a column along axis 0.
    """
    sums = [[b.var(0, kind) for _ in columns] for _ in rows]
    for at, strip in strips(b, kind, 0, depth):
        lefts = [load_reals(strip, row, (0, at), 1, kind) for row in rows]
        for index, column in enumerate(columns):
            right = load_reals(strip, column, (at, 0), 0, kind)
            for left, totals in zip(lefts, sums, strict=True):
                total = totals[index]
                total.value = strip.over(strip.fma(left, right, total.value), total.value)
    return [_totals(b, [total.value for total in totals]) for totals in sums]


def _totals(b: VectorBuilder, vectors: list[Value]) -> Value:
    """Lane i is the sum of the lanes of vector i."""
    kind = vectors[0].type.element.vector(COLUMNS)
    if vectors[0].type.scalable:
        result = b.constant(kind, 0)
        for lane, x in enumerate(vectors):
            text = f"insertelement {result}, {across_lanes(b, 'add', x)}, i64 {lane}"
            result = b.pure(kind, text)
        return result
    lanes = vectors[0].type.lanes
    # Neighbours are added within each piece of four lanes, as x86's `haddps` does.
    even = [lane // 4 * 4 + lane % 2 * 2 + lane // 2 % 2 * lanes for lane in range(lanes)]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [b.shuffle(*two, even) + b.shuffle(*two, [i + 1 for i in even]) for two in pairs]
    (x,) = vectors
    while (half := x.type.lanes // 2) >= COLUMNS:
        x = b.shuffle(x, None, range(half)) + b.shuffle(x, None, range(half, 2 * half))
    return x
