"""The targets: architectures, the features that make up each ISA, and how code is tuned for it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pooldnn.core.errors import invalid


@dataclass(frozen=True)
class Architecture:
    """What all code for one kind of CPU keeps to."""

    abi: str = ""
    reserved: tuple[str, ...] = ()  # registers that the code leaves alone
    unchecked: tuple[str, ...] = ()  # features that a `Tuning.cpu` brings, and no `Isa` asks for


ARCHITECTURES = {
    "x86_64": Architecture(unchecked=("lzcnt", "movbe", "sahf", "cx16", "avx512cd")),
    "aarch64": Architecture(reserved=("x18",)),  # Android, Apple and Windows keep it
    "riscv64": Architecture(abi="lp64d"),
}


@dataclass(frozen=True)
class Tuning:
    """What is quick. It changes no result, and never whether a host can run the code."""

    cpu: str  # LLVM's model to schedule for
    masked_load_bits: int | None = None  # the narrowest element with a quick masked load
    masked_store_bits: int | None = None
    shuffles_in_halves: bool = False  # and crosses between a vector's halves only slowly
    multiplies_by_lane: bool = False  # so one load brings a matrix tile several steps' inputs


@dataclass(frozen=True)
class Isa:
    name: str
    arch: str  # among ARCHITECTURES
    features: tuple[str, ...]  # LLVM's names; a host must have them all
    tuning: Tuning
    vector_bytes: int  # of a scalable ISA, the least that it guarantees
    registers: int
    scalable: bool = False
    has_fma: bool = True
    converts_f16: bool = True
    max_keeps_nan: bool = False
    is_extension: bool = False  # only families that name it are ranked at it

    def covers(self, other: Isa) -> bool:
        """Whether a CPU with this ISA runs `other`'s code. It orders ISAs only in part."""
        return self.arch == other.arch and set(self.features) >= set(other.features)

    def extended(self, name: str, *features: str) -> Isa:
        """This ISA with a few more instructions, of which most kernels use none."""
        return replace(self, name=name, features=(*self.features, *features), is_extension=True)


_SSE41 = ("sse3", "ssse3", "sse4.1")
_AVX2 = (*_SSE41, "avx2", "popcnt", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_RV64GC = tuple("mafdc")

_WITH_MASKS = Tuning("x86-64-v4", masked_load_bits=8, masked_store_bits=8)
# AVX2's masked store is microcoded on AMD; two overlapping plain stores beat it.
_IN_HALVES = Tuning("x86-64-v3", masked_load_bits=32, shuffles_in_halves=True)
_ANY_RISCV = Tuning("generic-rv64")

AVX512 = Isa("avx512", "x86_64", _AVX512, _WITH_MASKS, 64, 32)
AVX2 = Isa("avx2", "x86_64", _AVX2, _IN_HALVES, 32, 16)
SSE41 = Isa("sse41", "x86_64", _SSE41, Tuning("x86-64"), 16, 16, has_fma=False, converts_f16=False)
NEON = Isa(
    "neon",
    "aarch64",
    ("neon",),
    Tuning("generic", multiplies_by_lane=True),
    16,
    32,
    max_keeps_nan=True,
)
RV64GCV = Isa(
    "rv64gcv", "riscv64", (*_RV64GC, "v"), _ANY_RISCV, 16, 32, scalable=True, converts_f16=False
)

# No vectors: LLVM spreads each over four scalar registers, and a shuffle only renames them.
RV64GC = Isa("rv64gc", "riscv64", _RV64GC, _ANY_RISCV, 16, 6, converts_f16=False)
AVX512_VNNI = AVX512.extended("avx512_vnni", "avx512vnni")
AVX2_VNNI = AVX2.extended("avx2_vnni", "avxvnni")
NEON_DOTPROD = NEON.extended("neon_dotprod", "dotprod")

# Best first within each architecture, so an ISA stands before all that it covers.
ISAS = {
    isa.name: isa
    for isa in (AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, SSE41, NEON_DOTPROD, NEON, RV64GCV, RV64GC)
}
EXTENSIONS = tuple(name for name, isa in ISAS.items() if isa.is_extension)  # for integer products
ANY = "any"  # the reference's ISA, below all others

# What every host of an architecture runs, for the code around kernels. LLVM's own default for
# RISC-V has no atomics and no floats.
BASELINES = {
    "x86_64": replace(SSE41, name="sse2", features=()),
    "aarch64": NEON,
    "riscv64": RV64GC,
}


def at_or_below(name: object, field: str = "isa") -> tuple[Isa, ...]:
    """The ISAs that the named one covers, best first."""
    if not isinstance(name, str) or name not in (*ISAS, ANY):
        raise invalid(field, name, f"must be one of {', '.join((*ISAS, ANY))}")
    return () if name == ANY else tuple(filter(ISAS[name].covers, ISAS.values()))
