"""The table of instruction sets, best first within each architecture."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pooldnn.core.errors import invalid


@dataclass(frozen=True)
class Isa:
    name: str
    arch: str
    cpu: str  # LLVM's model to schedule for
    features: tuple[str, ...]  # LLVM's names; a host must have them all
    vector_bytes: int  # of a scalable ISA, the least that it guarantees
    registers: int
    abi: str = ""
    reserved: tuple[str, ...] = ()  # registers that the code leaves alone
    scalable: bool = False
    masked_load_bits: int | None = None  # the narrowest element with a quick masked load
    masked_store_bits: int | None = None
    has_fma: bool = True
    converts_f16: bool = True
    max_keeps_nan: bool = False
    shuffles_in_halves: bool = False  # and crosses between a vector's halves only slowly


_SSE41 = ("sse3", "ssse3", "sse4.1")
_AVX2 = (*_SSE41, "avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

AVX512 = Isa("avx512", "x86_64", "x86-64-v4", _AVX512, 64, 32, masked_load_bits=8,
             masked_store_bits=8)  # fmt: skip
# AVX2's masked store is microcoded on AMD; two overlapping plain stores beat it.
AVX2 = Isa(
    "avx2", "x86_64", "x86-64-v3", _AVX2, 32, 16, masked_load_bits=32, shuffles_in_halves=True
)
SSE41 = Isa("sse41", "x86_64", "x86-64", _SSE41, 16, 16, has_fma=False, converts_f16=False)
# Android, Apple and Windows keep x18 for themselves.
NEON = Isa("neon", "aarch64", "generic", ("neon",), 16, 32, reserved=("x18",), max_keeps_nan=True)
RV64GCV = Isa("rv64gcv", "riscv64", "generic-rv64", tuple("mafdcv"), 16, 32, abi="lp64d",
              scalable=True, converts_f16=False)  # fmt: skip

ISAS = {isa.name: isa for isa in (AVX512, AVX2, SSE41, NEON, RV64GCV)}
ANY = "any"  # the reference's ISA, below all others

# What every host of an architecture runs, for the code around kernels. LLVM's own default for
# RISC-V has no atomics and no floats.
BASELINES = {
    "x86_64": replace(SSE41, name="sse2", features=()),
    "aarch64": NEON,
    "riscv64": replace(RV64GCV, name="rv64gc", features=tuple("mafdc"), scalable=False),
}


def at_or_below(name: object, field: str = "isa") -> tuple[Isa, ...]:
    """The named ISA and those below it on its architecture, best first."""
    if not isinstance(name, str) or name not in (*ISAS, ANY):
        raise invalid(field, name, f"must be one of {', '.join((*ISAS, ANY))}")
    if name == ANY:
        return ()
    family = [isa for isa in ISAS.values() if isa.arch == ISAS[name].arch]
    return tuple(family[family.index(ISAS[name]) :])
