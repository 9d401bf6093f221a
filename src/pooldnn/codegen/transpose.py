"""Transposition in registers, for moving between planar and channels-last data."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.values import Value
from pooldnn.codegen.vectors import VectorBuilder

_SHUFFLE_BYTES = 16  # x86 shuffles are cheapest within pieces of this size


def transpose(b: VectorBuilder, rows: Sequence[Value]) -> list[Value]:
    """A square of vectors: first each small square within a piece, then the pieces."""
    lanes = len(rows)
    piece = min(lanes, _SHUFFLE_BYTES // rows[0].type.size)
    result = list(rows)
    for first in range(0, lanes, piece):
        result[first : first + piece] = _interleave(b, result[first : first + piece], 1)
    for first in range(piece):
        result[first::piece] = _interleave(b, result[first::piece], piece)
    return result


def _interleave(b: VectorBuilder, rows: list[Value], unit: int) -> list[Value]:
    """Transpose each span of `len(rows)` units of `unit` lanes, by rounds of perfect shuffles."""
    lanes, half, span = rows[0].type.lanes, len(rows) // 2, len(rows) * unit
    low = [
        lane // span * span
        + lane % span // (2 * unit) * unit
        + lane % unit
        + lane // unit % 2 * lanes
        for lane in range(lanes)
    ]
    high = [pick + span // 2 for pick in low]
    for _ in range(half.bit_length()):
        rows = [b.shuffle(rows[i], rows[i + half], x) for i in range(half) for x in (low, high)]
    return rows
