"""Reading lanes at offsets that are only known at run time, but lie close together."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import F32, I32, U8, Type, Value
from pooldnn.codegen.vectors import VectorBuilder

_BY_LANES = {
    ("avx512f", 64): "llvm.x86.avx512.permvar.sf.512",
    ("avx2", 32): "llvm.x86.avx2.permps",
}
_BY_BYTES = {
    ("ssse3", 16): "llvm.x86.ssse3.pshuf.b.128",
    ("neon", 16): "llvm.aarch64.neon.tbl1.v16i8",
}


def _instruction(isa: Isa) -> str | None:
    for (feature, width), name in (_BY_LANES | _BY_BYTES).items():
        if feature in isa.features and width == isa.vector_bytes:
            return name
    return None


def can_permute(isa: Isa, element: Type) -> bool:
    return element.bits == 32 and _instruction(isa) is not None


def permute(b: VectorBuilder, x: Value, picks: Value) -> Value:
    """Each pick counts modulo the lanes."""
    name = _instruction(b.isa)
    assert name
    if name in _BY_LANES.values():
        return b.call(name, F32.like(x.type), x.view(F32), picks).view(x.type)
    kind, byte_picks = U8.vector(16), (picks & 3) * 0x04040404 + 0x03020100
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
