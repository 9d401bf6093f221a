"""The matrix tile: a few rows of inputs times one panel of packed weights, summed in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I32, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder, ceil_power_of_two
from pooldnn.core.window import ceil_div

FAR_BYTES_A_CYCLE = 8  # from beyond the second-level cache
_NEAR_BYTES = 512 << 10  # a larger panel has left that cache when the next tile wants it
_LATENCY = 4.5  # cycles from one sum to the next, on a CPU with two FMA and two load ports
_UNROLL, _UNROLL_WHOLE = 4, 12
_PREFETCH_BYTES = 2048
_MOST_ROWS, _MOST_VECTORS = 14, 4
_NARROWEST_BYTES = 16

Sums = list[list[Var]]  # for each row, its vectors


def narrowest_vector(isa: Isa, nbytes: int) -> int:
    """The bytes of the narrowest vector that holds so many. Empty lanes split cache lines."""
    return min(isa.vector_bytes, max(_NARROWEST_BYTES, ceil_power_of_two(nbytes)))


def most_rows(isa: Isa, element: Type, vectors: int) -> int:
    """The other side of a tile that fits the registers, beside the vectors and a broadcast."""
    spare = 1 if element.is_float and isa.has_fma else 2
    spare += 2 * (isa.registers > 16)  # where it has plenty, LLVM loads early and then spills
    return min(_MOST_ROWS, (isa.registers - vectors - spare) // vectors)


def step_cycles(rows: int, vectors: int) -> float:
    """An estimate for one outer product. Loads cost a little even when they are hidden."""
    loads = rows + vectors * 1.5
    return max(_LATENCY, rows * vectors / 2, loads * 0.6) + loads / 20


@dataclass(frozen=True)
class MatrixTile:
    """Up to `rows` by `vectors` sums. Each step broadcasts `depth` inputs of each row.

    Integers are 16 bits wide and go two a step, so that nothing saturates. Floats with too few
    outputs to fill a vector go several a step too, into lanes that are added up at the end.
    """

    input: Type
    lanes: int  # the outputs of a vector
    depth: int
    vectors: int
    rows: int

    @classmethod
    def choices(cls, isa: Isa, element: Type, inputs: int, outputs: int) -> Iterator[MatrixTile]:
        size = max(element.size, I32.size)
        widest = isa.vector_bytes // size
        shapes = [(narrowest_vector(isa, outputs * size) // size, size // element.size)]
        if element.is_float and outputs % widest:
            # A step that ran past the inputs would bring in a neighbour's NaN.
            shapes += [(widest // n, n) for n in (2, 4) if n < widest and inputs % n == 0]
        for lanes, depth in shapes:
            for vectors in range(1, min(_MOST_VECTORS, ceil_div(outputs, lanes)) + 1):
                most = most_rows(isa, element, vectors)
                for rows in range(most, most // 2, -1):
                    yield cls(element, lanes, depth, vectors, rows)

    @property
    def sum(self) -> Type:
        return self.input if self.input.is_float else I32

    @property
    def width(self) -> int:
        """The outputs of a panel."""
        return self.vectors * self.lanes

    @property
    def step_bytes(self) -> int:
        """Of the panel."""
        return self.width * self.depth * self.input.size

    @property
    def _partial_sums(self) -> int:
        """The lanes of one output."""
        return self.depth if self.input.is_float else 1

    def steps(self, inputs: int) -> int:
        return ceil_div(inputs, self.depth)

    def cycles(self, rows: int, steps: float) -> float:
        step = step_cycles(rows, self.vectors)
        if steps * self.step_bytes > _NEAR_BYTES:
            step = max(step, self.step_bytes / FAR_BYTES_A_CYCLE)
        return steps * step + rows * self.vectors * (self._partial_sums.bit_length() - 1) * 2

    def zeros(self, b: VectorBuilder, rows: int) -> Sums:
        kind = self.sum.vector(self.lanes * self._partial_sums)
        return [[b.var(0, kind) for _ in range(self.vectors)] for _ in range(rows)]

    def accumulate(
        self, sums: Sums, inputs: Value, offsets: Sequence[int], panel: Value, steps: int
    ) -> None:
        """Add `steps` steps. Each row's inputs are adjacent, and start at its offset."""
        b = inputs.builder
        assert isinstance(b, VectorBuilder)

        def run(first: Int, count: int) -> None:
            x, w = inputs.at(first * self.depth, self.input), panel.at(first * self.step_bytes)
            for step in range(count):
                weights = self._load_weights(b, w, step * self.step_bytes)
                for row, offset in zip(sums, offsets, strict=True):
                    scalars = self._broadcast(b, x.at(step * self.depth + offset, self.input))
                    for total, vector in zip(row, weights, strict=True):
                        total.value = _multiply_add(b, scalars, vector, total.value)

        looped = 0 if steps <= _UNROLL_WHOLE else steps // _UNROLL * _UNROLL
        if looped:
            with b.loop(0, looped, _UNROLL) as first:
                run(first, _UNROLL)
        run(looped, steps - looped)

    def _load_weights(self, b: VectorBuilder, panel: Value, at: int) -> list[Value]:
        kind, weights = self.input.vector(self.lanes * self.depth), []
        for offset in range(at, at + self.step_bytes, self.step_bytes // self.vectors):
            weights.append(b.load(panel.at(offset), kind))
            if offset % CACHE_LINE == 0:
                b.prefetch(panel.at(offset + _PREFETCH_BYTES))
        return weights

    def _broadcast(self, b: VectorBuilder, address: Value) -> Value:
        """The inputs of one step, once for each output of a vector."""
        kind, bits = self.input.vector(self.lanes * self.depth), self.depth * self.input.bits
        inputs = b.load(address, self.input.vector(self.depth))
        if bits > 64:
            return b.shuffle(inputs, None, [*range(self.depth)] * self.lanes)
        word = Type(self.input.kind, bits)
        return b.bitcast(b.value(b.bitcast(inputs, word), word.vector(self.lanes)), kind)

    def total(self, b: VectorBuilder, sums: Var) -> Value:
        """One lane for each output."""
        x, lanes = sums.value, range(sums.value.type.lanes)
        for bit in range(self._partial_sums.bit_length() - 1):
            # LLVM would make this a `haddps`, which reaches only half of AVX-512's registers.
            x = x + b.opaque(b.shuffle(x, None, [lane ^ 1 << bit for lane in lanes]))
        return b.shuffle(x, None, lanes[:: self._partial_sums])

    def store(self, b: VectorBuilder, sums: Sums, to: Value, offsets: Sequence[int]) -> None:
        for row, offset in zip(sums, offsets, strict=True):
            for vector, total in enumerate(row):
                b.store(to.at(offset + vector * self.lanes, self.sum), self.total(b, total))


def _multiply_add(b: VectorBuilder, x: Value, w: Value, total: Value) -> Value:
    if x.type.is_float:
        return b.fma(x, w, total)
    # In the form that LLVM turns into x86's pmaddwd.
    products, lanes = x.to(I32) * w.to(I32), x.type.lanes
    even, odd = (b.shuffle(products, None, range(first, lanes, 2)) for first in (0, 1))
    return b.pinned(total + (even + odd))
