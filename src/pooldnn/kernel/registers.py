"""What an ISA allows a tile of multiply-adds: how many fit its registers, and what they cost."""

from __future__ import annotations

from pooldnn.codegen.dot import ByteDot
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import GROUPED_REGISTERS
from pooldnn.codegen.values import Type
from pooldnn.codegen.vectors import ceil_power_of_two

UNROLL = 4  # steps of one pass of a tile's loop
TALLEST = 14  # rows of a tile
_NARROWEST_BYTES = 16
# Cycles, on a CPU with two FMA and two load ports.
_LATENCY = 4.5  # from one sum to the next
_FMA_CYCLES, _LOAD_CYCLES = 0.5, 0.6
_VECTOR_LOADS = 1.5  # the broadcasts that the load of a vector is worth
_HIDDEN_LOADS_A_CYCLE = 20


def narrowest_vector(isa: Isa, nbytes: int) -> int:
    """The bytes of the narrowest vector that holds so many. Empty lanes split cache lines."""
    needed = max(_NARROWEST_BYTES, min(nbytes, isa.vector_bytes))
    return min(isa.vector_bytes, ceil_power_of_two(needed))


def instructions_of(isa: Isa, element: Type) -> int:
    """How many make one multiply-add. Each one more needs a register more."""
    if element.is_float:
        return 1 if isa.has_fma else 2
    if ByteDot.of(isa) == ByteDot.EXACT or isa.scalable or isa.tuning.multiplies_by_lane:
        return 1
    return 3 if element.size == 1 else 2


def most_rows(isa: Isa, element: Type, vectors: int) -> int:
    """The most rows of a tile so many vectors wide, with room for those and a broadcast."""
    if isa.scalable:  # one group holds the weights, and one is left for the output stage
        return isa.registers // GROUPED_REGISTERS // vectors - 2
    if isa.tuning.multiplies_by_lane:  # each row's inputs have a register
        return min(TALLEST, (isa.registers - vectors - 2) // (vectors + 1))
    spare = instructions_of(isa, element)
    spare += isa.arch == "riscv64" and not element.is_float  # addresses share its registers
    spare += 2 * (isa.registers > 16)  # where it has plenty, LLVM loads early and then spills
    return min(TALLEST, max(0, isa.registers - vectors - spare) // vectors)


def steps_a_pass(isa: Isa, element: Type) -> int:
    """How far a tile's loop is unrolled. RISC-V loads all of a pass's scalars first."""
    if isa.arch == "x86_64" and (instructions_of(isa, element) > 1 or element.size == 2):
        return 1  # a separate add moves its sum to another register, and over a pass some spill
    if isa.arch != "riscv64":
        return UNROLL
    return (UNROLL if element.is_float else 2) // (1 if isa.scalable else 2)


def step_cycles(rows: float, vectors: int) -> float:
    """An estimate for one outer product. Loads cost a little even when they are hidden."""
    loads = rows + vectors * _VECTOR_LOADS
    slowest = max(_LATENCY, rows * vectors * _FMA_CYCLES, loads * _LOAD_CYCLES)
    return slowest + loads / _HIDDEN_LOADS_A_CYCLE
