"""Any function of a byte, from a table of 256 entries that stays in the code."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import U8, Value
from pooldnn.codegen.vectors import VectorBuilder

_ROW = 16  # the entries that one shuffle chooses from
# By the feature that has it and the bytes of a vector.
_SHUFFLES = {
    ("avx512bw", 64): "llvm.x86.avx512.pshuf.b.512",
    ("avx2", 32): "llvm.x86.avx2.pshuf.b",
    ("ssse3", 16): "llvm.x86.ssse3.pshuf.b.128",
    ("neon", 16): "llvm.aarch64.neon.tbl1.v16i8",
}


def can_look_up(isa: Isa) -> bool:
    return any(feature in isa.features and size == isa.vector_bytes for feature, size in _SHUFFLES)


def look_up(b: VectorBuilder, table: Sequence[int], x: Value) -> Value:
    """The low half of each byte picks from every row, and the high half picks among the rows."""
    lanes = x.type.lanes
    if lanes < _ROW:
        widened = b.shuffle(x, None, [lane % lanes for lane in range(_ROW)])
        return b.shuffle(look_up(b, table, widened), None, range(lanes))
    name = next(
        name
        for (feature, size), name in _SHUFFLES.items()
        if feature in b.isa.features and size == lanes
    )
    kind, index = U8.vector(lanes), x.view(U8)
    rows = [
        b.call(name, kind, b.constant(kind, [*table[at : at + _ROW]] * (lanes // _ROW)), index & 15)
        for at in range(0, len(table), _ROW)
    ]
    for bit in 16, 32, 64, 128:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [b.select((index & bit).ne(0), high, low) for low, high in pairs]
    return rows[0]
