"""Shuffles whose picks are only known at run time: of lanes that lie close, and from tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import F32, I32, U8, Type, Value
from pooldnn.codegen.vectors import VectorBuilder

_ROW = 16  # the bytes that a shuffle of bytes chooses from
# By the feature that has it and the bytes of a vector.
_OF_LANES = {
    ("avx512f", 64): "llvm.x86.avx512.permvar.sf.512",
    ("avx2", 32): "llvm.x86.avx2.permps",
}
_OF_BYTES = {
    ("avx512bw", 64): "llvm.x86.avx512.pshuf.b.512",
    ("avx2", 32): "llvm.x86.avx2.pshuf.b",
    ("ssse3", 16): "llvm.x86.ssse3.pshuf.b.128",
    ("neon", 16): "llvm.aarch64.neon.tbl1.v16i8",
}


def _instruction(names: Mapping[tuple[str, int], str], isa: Isa, nbytes: int) -> str:
    """Or an empty name."""
    return next((names[each, nbytes] for each in isa.features if (each, nbytes) in names), "")


def can_look_up(isa: Isa) -> bool:
    return bool(_instruction(_OF_BYTES, isa, isa.vector_bytes))


def can_permute(isa: Isa, element: Type) -> bool:
    return element.bits == 32 and can_look_up(isa)


def permute(b: VectorBuilder, x: Value, picks: Value) -> Value:
    """Each pick counts modulo the lanes."""
    if name := _instruction(_OF_LANES, b.isa, b.isa.vector_bytes):
        return b.call(name, F32.like(x.type), x.view(F32), picks).view(x.type)
    name, kind = _instruction(_OF_BYTES, b.isa, _ROW), U8.vector(_ROW)
    byte_picks = (picks & 3) * 0x04040404 + 0x03020100
    return b.bitcast(b.call(name, kind, b.bitcast(x, kind), b.bitcast(byte_picks, kind)), x.type)


def load_near(b: VectorBuilder, base: Value, element: Type, offsets: Value, vectors: int) -> Value:
    """Like a gather, but several times faster. It reads so many whole vectors from `base`."""
    kind = element.like(offsets.type)
    assert offsets.type.element == I32
    x = permute(b, b.load(base, kind), offsets)
    for first in range(kind.lanes, vectors * kind.lanes, kind.lanes):
        later = permute(b, b.load(base.at(first, element), kind), offsets)
        x = b.select(offsets >= first, later, x)
    return x


def look_up(b: VectorBuilder, table: Sequence[int], x: Value) -> Value:
    """Any function of a byte, from 256 entries that stay in the code.

    The low half of each byte picks from every row, and the high half picks among the rows.
    """
    lanes = x.type.lanes
    if lanes < _ROW:
        widened = b.shuffle(x, None, [lane % lanes for lane in range(_ROW)])
        return b.shuffle(look_up(b, table, widened), None, range(lanes))
    name, kind, index = _instruction(_OF_BYTES, b.isa, lanes), U8.vector(lanes), x.view(U8)
    rows = [
        b.call(name, kind, b.constant(kind, [*table[at : at + _ROW]] * (lanes // _ROW)), index & 15)
        for at in range(0, len(table), _ROW)
    ]
    for bit in 16, 32, 64, 128:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [b.select((index & bit).ne(0), high, low) for low, high in pairs]
    return rows[0]
