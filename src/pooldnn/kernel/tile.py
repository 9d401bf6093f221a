"""The matrix tile: a few rows of inputs times one panel of packed weights, summed in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.dot import add_pairs, add_products
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.loops import blocks
from pooldnn.codegen.strips import Strip, shape_for, strips
from pooldnn.codegen.values import I32, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import DType
from pooldnn.core.window import ceil_div
from pooldnn.kernel.registers import (
    TALLEST,
    UNROLL,
    instructions_of,
    most_rows,
    narrowest_vector,
    step_cycles,
    steps_a_pass,
)
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Tensor

_PASSES_UNROLLED = 3  # so few need no loop
_TILES_KEPT = 1024
_INTEGER_COST = 2 / 3  # of one instruction on integers, beside a multiply-add of floats
_HALVING_CYCLES = 2  # a shuffle and an add, which join a vector's partial sums in pairs
_MOST_VECTORS = 4
_SCALABLE_PANEL_BYTES = 256  # a group of registers fills it from 512 bits a register on
FEWEST_TILES_PACED = 3  # with fewer over a panel, part of the next is left to the hardware

Count = TypeVar("Count", int, Value)
Steps = TypeVar("Steps", bound=Int)


class WeightsShape(NamedTuple):
    """The sizes of the weights that a tile is chosen for."""

    outputs: int
    runs: int  # of adjacent inputs
    inputs: int  # of one run


class Sums(NamedTuple):
    """A tile's running sums, for the panel's outputs from `first` on."""

    rows: list[list[Var]]  # each row's vectors
    strip: Strip
    first: Int


class Stream(NamedTuple):
    """Memory that is fetched into the second-level cache while tiles multiply.

    In a network, weights come from main memory. Asked for at an even pace, they cost no time.
    """

    address: Var
    pace: Int  # bytes a step
    most_pace: float

    @property
    def in_full(self) -> Stream:
        """The stream at full pace, for a tile that may be the only one over its panel."""
        return self._replace(most_pace=self.most_pace * FEWEST_TILES_PACED)


class Narrow(NamedTuple):
    """Weights that are widened as they are loaded."""

    element: Type
    widen: Callable[[Value, int, int], Value]  # what was loaded for a step and a vector
    shared_steps: int = 1  # so many lie in each element

    @classmethod
    def of_floats(cls, b: VectorBuilder, dtype: DType) -> Narrow:
        return cls(storage(dtype), lambda x, *_: to_float(b, x, dtype))


class Stepping(NamedTuple):
    """How a tile's steps move through its factors."""

    is_ragged: bool = False  # a run-time number of them may be no multiple of `UNROLL`
    step_bytes: Int | None = None  # in a panel that is not packed
    pitch: int = 1  # of a row's inputs
    row_bytes: Int | None = None  # from one row's weights to the next's, unless they share them
    narrow: Narrow | None = None
    in_halves: bool = False  # the products of bytes are so small that `add_pairs` sums them


PACKED = Stepping()


@dataclass(frozen=True)
class MatrixTile:
    """Up to `rows` by `vectors` sums. Each step broadcasts `depth` inputs of each row.

    Integers go as many a step as fill a 32-bit lane. Floats with too few outputs to fill a vector
    go several a step too, into lanes that are added up at the end.

    On scalable vectors a panel is `lanes` wide, and tiles cross it in strips of `shape`.
    """

    input: Type
    lanes: int  # the outputs of a vector
    depth: int
    vectors: int
    rows: int
    slowness: float  # of a multiply-add, beside a fused one of floats
    shape: Type  # of a vector of sums

    @classmethod
    @memoized(_TILES_KEPT)
    def best(cls, isa: Isa, element: Type, shape: WeightsShape, rows: int = TALLEST) -> MatrixTile:
        """The quickest tile. Channels alone decide, so that packed weights fit any picture."""
        outputs, runs, inputs = shape
        size = max(element.size, I32.size)
        if isa.scalable:
            width = Split.evenly(outputs, _SCALABLE_PANEL_BYTES // size, 16).size
            rows = min(rows, most_rows(isa, element, 1))
            return cls(element, width, 1, 1, rows, 1, shape_for(isa, size, width))
        widest = isa.vector_bytes // size
        pairs_words = isa.arch == "x86_64"  # the others widen as they multiply
        depth = size // element.size if element.size == 1 or pairs_words else 1
        shapes = [(narrowest_vector(isa, outputs * size) // size, depth)]
        if element.is_float and outputs % widest:
            # A step that ran past the inputs would bring in a neighbour's NaN.
            shapes += [(widest // n, n) for n in (2, 4, 8) if n < widest and inputs % n == 0]
        slow = 1 if element.is_float else max(1, instructions_of(isa, element) * _INTEGER_COST)
        tiles = []
        for lanes, depth in shapes:
            sums = I32.vector(lanes * depth if element.is_float else lanes)
            for vectors in range(1, min(_MOST_VECTORS, ceil_div(outputs, lanes)) + 1):
                if (height := min(rows, most_rows(isa, element, vectors))) > 0:
                    tiles.append(cls(element, lanes, depth, vectors, height, slow, sums))

        def cycles_a_row(tile: MatrixTile) -> float:
            one = tile.cycles(tile.rows, runs * tile.steps(inputs))
            return one * ceil_div(outputs, tile.width) / tile.rows

        return min(tiles, key=cycles_a_row)

    @property
    def sum(self) -> Type:
        return self.input if self.input.is_float else I32

    @property
    def width(self) -> int:
        """The outputs of a panel."""
        return self.vectors * self.lanes

    @property
    def step_bytes(self) -> int:
        """The bytes of the panel that one step reads."""
        return self.width * self.depth * self.input.size

    @property
    def unroll(self) -> int:
        """What a run-time number of steps is a multiple of, unless the stepping is ragged."""
        return UNROLL

    @property
    def _partial_sums(self) -> int:
        """The lanes of one output."""
        return self.depth if self.input.is_float else 1

    def steps(self, inputs: Steps) -> Steps:
        return ceil_div(inputs, self.depth)

    def cycles(self, count: int, steps: float) -> float:
        """An estimate for `count` rows of one panel."""
        full = ceil_div(self._in_full_tiles(count), self.rows)
        short = ceil_div(max(0, count - full * self.rows), self._short)
        adding_partials = self.vectors * (self._partial_sums.bit_length() - 1) * _HALVING_CYCLES
        vectors = ceil_div(self.lanes, 4) if self.shape.scalable else self.vectors
        return sum(
            tiles * (steps * step_cycles(rows * self.slowness, vectors) + rows * adding_partials)
            for rows, tiles in ((self.rows, full), (min(count, self._short), short))
        )

    # Any number of rows is covered by tiles of two heights, with few to spare.

    @property
    def _short(self) -> int:
        return ceil_div(2 * self.rows, 3)

    def _in_full_tiles(self, count: Count) -> Count:
        """The rows that full tiles take. Short ones take more if that leaves fewer spare rows."""
        rest = count % self.rows
        takes_two = (rest > 0) & (rest <= 2 * self._short - self.rows) & (count > self.rows)
        in_short: Count = _where(rest <= self._short, rest) + _where(takes_two, self.rows)
        return count - in_short

    def each(self, b: VectorBuilder, count: Int) -> Iterator[tuple[Int, int]]:
        """Emit the body for each tile's first row and height. The last may reach past `count`."""
        if isinstance(count, int):
            yield from blocks(b, count, self.rows, [count])
            return
        full = self._in_full_tiles(count)
        for start, stop, rows in (0, full, self.rows), (full, count, self._short):
            with b.loop(start, stop, rows) as first:
                yield first, rows

    def rows_from(self, b: VectorBuilder, first: Int, height: int, count: Int) -> list[Int]:
        """The rows of one of `each`'s tiles, counted from its first. Spare ones repeat its last."""
        sure = height if isinstance(count, int) else self._short + 1 if height > self._short else 1
        return [row if row < sure else b.min(row, count - 1 - first) for row in range(height)]

    def following(self, b: VectorBuilder, weights: Value, count: Int) -> Stream:
        """Fetches one panel from `weights` on, while `count` rows pass over another."""
        tiles = b.max((count + (self.rows - 1)) // self.rows, 1)
        pace = (self.step_bytes + (tiles - 1)) // tiles
        return Stream(b.var(weights), pace, self.step_bytes / FEWEST_TILES_PACED)

    def following_in_parts(
        self, b: VectorBuilder, weights: Value, count: Int, steps: Int, share: int, parts: int
    ) -> list[Stream]:
        """`following` in streams of `share` bytes a step. Main memory serves several faster."""
        tiles = ceil_div(count, self.rows)
        pace = (share + (tiles - 1)) // tiles
        starts = (weights.at(part * share * steps) for part in range(parts))
        return [Stream(b.var(start), pace, share / FEWEST_TILES_PACED) for start in starts]

    def zeros(self, b: VectorBuilder, rows: int, outputs: Int) -> Iterator[Sums]:
        """Emit the body for the sums of a panel that has so many real outputs."""
        for first, strip in self.across(b, outputs):
            yield self.zeros_in(strip, first, rows)

    def across(self, b: VectorBuilder, outputs: Int) -> Iterator[tuple[Int, Strip]]:
        """Emit the body for each tile's first output, and its strip. Fixed vectors have one."""
        if self.shape.scalable:
            return strips(b, self.shape, 0, outputs)
        return iter([(0, Strip(b, self.shape, self.shape.lanes))])

    def columns_from(self, first: Int) -> list[Int]:
        """The first output of each of a tile's vectors."""
        return [first + vector * self.lanes for vector in range(self.vectors)]

    def zeros_in(self, strip: Strip, first: Int, rows: int) -> Sums:
        kind = self.sum.like(self.shape)
        zeros = [[strip.b.var(0, kind) for _ in range(self.vectors)] for _ in range(rows)]
        return Sums(zeros, strip, first)

    def accumulate(
        self,
        sums: Sums,
        rows: Sequence[Value],
        panel: Value,
        steps: Int,
        *streams: Stream,
        stepping: Stepping = PACKED,
    ) -> None:
        """Add `steps` steps, which is at least one. Each row's inputs start at its address."""
        stored, widen, shared = stepping.narrow or Narrow(self.input, lambda x, *_: x)
        b, panel = sums.strip.b, panel.at(sums.first, stored)
        step_bytes = self.step_bytes if stepping.step_bytes is None else stepping.step_bytes
        of_integers = partial(add_pairs if stepping.in_halves else add_products, b)
        multiply_add = sums.strip.fma if self.input.is_float else of_integers
        factors = sums.strip
        if not self.shape.scalable:
            factors = Strip(b, self.input.vector(self.lanes * self.depth), self.lanes * self.depth)

        def run(first: Int, count: int) -> None:
            starts = (row.at(first * (self.depth * stepping.pitch), self.input) for row in rows)
            inputs = [self._broadcasts(factors, start, count, stepping.pitch) for start in starts]
            w, each = panel.at(first * step_bytes), self.lanes * self.depth * stored.size

            def load(start: Value, step: int) -> list[Value]:
                first = (step - step % shared) * step_bytes
                places = (start.at(first + vector * each) for vector in range(self.vectors))
                loaded = (factors.padded.load(place, stored) for place in places)
                return [widen(x, step, vector) for vector, x in enumerate(loaded)]

            for step in range(count):
                if step and self.shape.scalable:
                    b.keep_order()  # or LLVM loads every step's weights first, and spills
                weights = load(w, step)
                for address, _, most in streams:
                    lines = (math.ceil(n * most / CACHE_LINE) for n in (step, step + 1))
                    for line in range(*lines):
                        b.prefetch(address.value.at(line * CACHE_LINE), level=2)
                for index, (row, broadcasts) in enumerate(zip(sums.rows, inputs, strict=True)):
                    scalars = next(broadcasts)
                    if index and stepping.row_bytes is not None:
                        weights = load(w.at(index * stepping.row_bytes), step)
                    for total, vector in zip(row, weights, strict=True):
                        total.value = multiply_add(scalars, vector, total.value)
            for address, pace, _ in streams:
                address.value = address.value.at(pace * count)

        rest: Int = 0
        unroll = max(steps_a_pass(b.isa, self.input), shared)
        if isinstance(steps, int):
            rest = steps if steps <= _PASSES_UNROLLED * unroll else steps % unroll
        elif stepping.is_ragged and unroll > 1:
            rest = steps % unroll
        if not isinstance(steps, int) or steps > rest:
            with b.loop(0, steps - rest, unroll, never_empty=isinstance(rest, int)) as first:
                run(first, unroll)
        if isinstance(rest, int):
            run(steps - rest, rest)
            return
        with b.loop(steps - rest, steps) as first:
            run(first, 1)

    def _broadcasts(
        self, factors: Strip, address: Value, steps: int, pitch: int
    ) -> Iterator[Value]:
        """Emit, as each is asked for, one step's inputs once for each output of a vector."""
        b, kind, bits = factors.b, self.input.like(factors.shape), self.depth * self.input.bits
        word = Type(self.input.kind, bits)
        by_lane = b.isa.tuning.multiplies_by_lane and pitch == 1
        if by_lane and steps % UNROLL == 0 and bits <= I32.bits:
            for first in range(0, steps, UNROLL):
                words = b.load(address.at(first, word), word.vector(UNROLL), self.input.size)
                for lane in range(UNROLL):
                    yield b.bitcast(b.shuffle(words, None, [lane] * self.lanes), kind)
            return
        for step in range(steps):
            at = address.at(step * self.depth * pitch, self.input)
            if self.depth == 1:
                yield b.value(b.load(at, self.input), kind)
            elif bits > 64:
                inputs = b.load(at, self.input.vector(self.depth))
                yield b.shuffle(inputs, None, [*range(self.depth)] * self.lanes)
            else:
                inputs = b.load(at, word, self.input.size)
                yield b.bitcast(b.value(inputs, word.vector(self.lanes)), kind)

    def total(self, b: VectorBuilder, sums: Var) -> Value:
        """A vector of sums with its partial sums added up, so with one lane for each output."""
        x, lanes = sums.value, range(sums.value.type.lanes)
        if self._partial_sums == 1:
            return x
        for bit in range(self._partial_sums.bit_length() - 1):
            # LLVM would make this a `haddps`, which reaches only half of AVX-512's registers.
            x = x + b.opaque(b.shuffle(x, None, [lane ^ 1 << bit for lane in lanes]))
        return b.shuffle(x, None, lanes[:: self._partial_sums])

    def store(self, sums: Sums, rows: Sequence[Value]) -> None:
        for row, to in zip(sums.rows, rows, strict=True):
            for vector, total in enumerate(row):
                x = self.total(sums.strip.b, total)
                strip = sums.strip if x.type.scalable else Strip(sums.strip.b, x.type, self.lanes)
                strip.store(to.at(sums.first + vector * self.lanes, self.sum), x)

    def placed(self, sums: Sums, rows: Tensor) -> Iterator[tuple[Var, Value]]:
        """Each vector of sums, and its address in a matrix that starts at the tile's first row."""
        for index, row in enumerate(sums.rows):
            for vector, total in enumerate(row):
                yield total, rows.shifted(0, sums.first).at(index, vector * self.lanes)

    @property
    def row_bytes(self) -> int:
        """The bytes of one row of unfinished sums."""
        return self.width * self._partial_sums * self.sum.size

    def spilled(self, sums: Sums, address: Value) -> Iterator[tuple[Var, Value]]:
        """Each of the unfinished sums, and its place in memory."""
        vector_bytes = self.row_bytes // self.vectors
        for index, total in enumerate(total for row in sums.rows for total in row):
            yield total, address.at(sums.first, self.sum).at(index * vector_bytes)


def _where(condition: Value | bool, number: Int) -> Any:
    """`number` where the condition holds, and else 0."""
    if isinstance(condition, Value):
        return condition.builder.select(condition, number, 0)
    return number * condition
