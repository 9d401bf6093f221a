"""Sums of adjacent integer products, into 32-bit lanes."""

from __future__ import annotations

from enum import Enum, auto

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I8, I16, I32, U8, Type, Value
from pooldnn.codegen.vectors import VectorBuilder

MOST_PAIR = 128  # two weights of one sign that sum to no more cannot saturate `pmaddubsw`

# By the bits of a vector: the feature that has the instruction, and its intrinsic.
_PMADDUBSW = {
    128: ("ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128"),
    256: ("avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    512: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
}


class ByteDot(Enum):
    """How an ISA multiplies bytes by signed weights, four to a lane."""

    EXACT = auto()
    BY_PAIRS = auto()  # through 16-bit sums of two products, which saturate

    @classmethod
    def of(cls, isa: Isa) -> ByteDot | None:
        if isa.is_extension:
            return cls.EXACT
        return cls.BY_PAIRS if isa.arch == "x86_64" else None


def byte_input(isa: Isa) -> Type:
    return U8 if isa.arch == "x86_64" else I8


def add_products(b: VectorBuilder, x: Value, w: Value, total: Value) -> Value:
    """Each lane of `total` gains the products of the bytes, or the 16-bit words, that lie in it."""
    bits, features = total.type.lanes * I32.bits, b.isa.features
    if x.type.lanes == total.type.lanes:
        return b.pinned(total + x.to(I32) * w.to(I32))
    has_vnni = "avx512vnni" in features or ("avxvnni" in features and bits < 512)
    if x.type.bits == 16 and has_vnni:
        return b.call(f"llvm.x86.avx512.vpdpwssd.{bits}", total.type, total, x, w)
    if x.type.bits == 16:
        return b.pinned(total + _in_pairs(b, x.to(I32) * w.to(I32)))
    if "dotprod" in features:
        return b.call(
            f"llvm.aarch64.neon.sdot.{total.type.suffix}.{x.type.suffix}", total.type, total, w, x
        )
    if x.type.kind == "s":  # x86 takes the factor with no sign first
        x, w = w, x
    if has_vnni:
        return b.call(f"llvm.x86.avx512.vpdpbusd.{bits}", total.type, total, x, w)
    if sums_pairs(b.isa, total.type):
        return total_of_pairs(b, _pairs(b, x, w), total)
    # This is reached only to test an ISA that the host lacks.
    x, w = (b.bitcast(each, I16.vector(bits // I16.bits)) for each in (x, w))
    total = add_products(b, x & 0xFF, w << 8 >> 8, total)
    return add_products(b, x >> 8 & 0xFF, w >> 8, total)


def sums_pairs(isa: Isa, sums: Type) -> bool:
    """Whether bytes are multiplied through 16-bit sums, on the way to these 32-bit ones."""
    is_by_pairs = ByteDot.of(isa) == ByteDot.BY_PAIRS
    return is_by_pairs and _PMADDUBSW[sums.lanes * I32.bits][0] in isa.features


def add_pairs(b: VectorBuilder, x: Value, w: Value, halves: Value) -> Value:
    """A quicker `add_products` where `sums_pairs`. Each lane holds two sums, of 16 bits."""
    pairs = _pairs(b, x, w)
    return b.bitcast(b.pinned(b.bitcast(halves, pairs.type) + pairs), halves.type)


def total_of_pairs(b: VectorBuilder, halves: Value, total: Value) -> Value:
    """Each lane of `total` gains its two 16-bit sums."""
    pairs = b.bitcast(halves, I16.vector(2 * total.type.lanes))
    return add_products(b, pairs, b.opaque(b.constant(pairs.type, 1)), total)


def _pairs(b: VectorBuilder, x: Value, w: Value) -> Value:
    unsigned, signed = (w, x) if x.type.kind == "s" else (x, w)
    _, pmaddubsw = _PMADDUBSW[x.type.lanes * U8.bits]
    return b.call(pmaddubsw, I16.vector(x.type.lanes // 2), unsigned, signed)


def _in_pairs(b: VectorBuilder, products: Value) -> Value:
    """Their sums, in the form that LLVM turns into x86's `pmaddwd`."""
    even, odd = (b.shuffle(products, None, range(i, products.type.lanes, 2)) for i in (0, 1))
    return even + odd
