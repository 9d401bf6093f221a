"""The micro-kernel: a few pixels times one panel of packed weights, summed in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.builder import Builder, Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import I16, I32, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.convolution.geometry import Split
from pooldnn.convolution.layer import Layer
from pooldnn.convolution.staging import Channels
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import ceil_div, round_up

FAR_BYTES_A_CYCLE = 8  # from beyond the second-level cache
_NEAR_BYTES = 512 << 10  # a larger panel has left that cache when the next tile wants it
_LATENCY = 4.5  # cycles from one sum to the next, on a CPU with two FMA and two load ports
_UNROLL, _UNROLL_WHOLE = 4, 12
_PREFETCH_BYTES = 2048
_ITEM_CHANNELS = 64
_MOST_SCALARS = 14


def most_scalars(layer: Layer, vectors: int) -> int:
    """The other side of a tile that fits the registers, beside the vectors and a broadcast."""
    spare = 2 if layer.is_integer or not layer.isa.has_fma else 1
    spare += 2 * (layer.isa.registers > 16)  # where it has plenty, LLVM loads early and then spills
    return min(_MOST_SCALARS, (layer.isa.registers - vectors - spare) // vectors)


def step_cycles(scalars: int, vectors: int) -> float:
    """An estimate for one outer product. Loads cost a little even when they are hidden."""
    loads = scalars + vectors * 1.5
    return max(_LATENCY, scalars * vectors / 2, loads * 0.6) + loads / 20


class Panel(NamedTuple):
    number: Int  # within the packed weights
    first_input: Int  # within the item
    first_output: Int
    is_last: Value  # of its group


@dataclass(frozen=True)
class Product:
    """A tile of up to `pixels` by `vectors` sums. Each step broadcasts one input of each pixel.

    8-bit problems are widened to 16 bits and take two inputs a step, so that nothing saturates.
    Floats with too few outputs to fill a vector take `partials` inputs a step, and each output has
    that many lanes, which are added up at the end.
    """

    layer: Layer
    lanes: int  # the outputs of a vector
    partials: int
    vectors: int
    pixels: int

    @classmethod
    def choices(cls, layer: Layer) -> Iterator[Product]:
        size = I32.size if layer.is_integer else layer.real.size
        widest = layer.isa.vector_bytes // size
        shapes = [(layer.narrowed(layer.outputs * size).isa.vector_bytes // size, 1)]
        if not layer.is_integer and layer.outputs % widest:
            # A step that ran past the inputs would bring in a neighbour's NaN.
            shapes += [(widest // n, n) for n in (2, 4) if n < widest and layer.inputs % n == 0]
        for lanes, partials in shapes:
            for vectors in range(1, min(4, ceil_div(layer.outputs, lanes)) + 1):
                most = most_scalars(layer, vectors)
                for pixels in range(most, most // 2, -1):
                    yield cls(layer, lanes, partials, vectors, pixels)

    @property
    def input(self) -> Type:
        return I16 if self.layer.is_integer else self.layer.real

    @property
    def sum(self) -> Type:
        return I32 if self.layer.is_integer else self.layer.real

    @property
    def inputs_a_step(self) -> int:
        return 2 if self.layer.is_integer else self.partials

    @property
    def width(self) -> int:
        """The output channels of a panel."""
        return self.vectors * self.lanes

    @property
    def step_bytes(self) -> int:
        return self.width * self.inputs_a_step * self.input.size

    def steps(self, inputs: int) -> int:
        return ceil_div(inputs, self.inputs_a_step)

    def cycles(self, pixels: int, steps: float) -> float:
        """An estimate for one tile of every panel of a group."""
        step = step_cycles(pixels, self.vectors)
        if steps * self.step_bytes > _NEAR_BYTES:
            step = max(step, self.step_bytes / FAR_BYTES_A_CYCLE)
        adding_partials = pixels * self.vectors * (self.partials.bit_length() - 1) * 2
        return (steps * step + adding_partials) * ceil_div(self.layer.outputs, self.width)

    # The channels of a work item: some panels of one group, or all panels of some groups.

    @cached_property
    def panels(self) -> Split:
        return Split.evenly(ceil_div(self.layer.outputs, self.width), _ITEM_CHANNELS // self.width)

    @cached_property
    def groups(self) -> Split:
        return Split.evenly(
            self.layer.groups, _ITEM_CHANNELS // max(self.layer.outputs, self.layer.inputs)
        )

    @property
    def sums_pitch(self) -> int:
        """A group's last panel spills into the next group's sums, which then replace it."""
        channels = (self.groups.size - 1) * self.layer.outputs + self.panels.size * self.width
        return round_up(channels, self.layer.isa.vector_bytes // self.sum.size)

    def _of_groups(self, b: Builder, piece: Int, each: int) -> Channels:
        groups = self.groups
        return Channels(
            piece * groups.size * each, groups.extent(b, piece) * each, groups.last * each
        )

    def item_inputs(self, b: Builder, groups: Int) -> Channels:
        return self._of_groups(b, groups, self.layer.inputs)

    def item_outputs(self, b: Builder, groups: Int, panels: Int) -> Channels:
        whole = self._of_groups(b, groups, self.layer.outputs)
        if self.panels.count == 1:
            return whole
        part = Split(self.layer.outputs, self.panels.size * self.width)
        return Channels(whole.first + panels * part.size, part.extent(b, panels), part.last)

    def pack(self, filters: Array) -> Array:
        """From (groups, outputs, matrices, runs, inputs) to the order in which items read them:

        (item's groups, item's panels, matrices, group, panel, runs, steps, width, inputs a step).
        """
        groups, panels, (*_, matrices, runs, inputs) = self.groups, self.panels, filters.shape
        pieces = groups.count, groups.size, panels.count, panels.size, self.width
        steps = self.steps(inputs), self.inputs_a_step
        shape = pieces[0] * pieces[1], np.prod(pieces[2:]), matrices, runs, steps[0] * steps[1]
        padded = np.zeros(shape, np.int16 if self.layer.is_integer else self.layer.stage.real.numpy)
        padded[tuple(map(slice, filters.shape))] = filters
        return padded.reshape(*pieces, matrices, runs, *steps).transpose(0, 2, 5, 1, 3, 6, 7, 4, 8)

    def each_panel(
        self, b: Builder, groups: Int, panels: Int, matrix: Int = 0, matrices: int = 1
    ) -> Iterator[Panel]:
        first = ((groups * self.panels.count + panels) * matrices + matrix) * self.groups.size
        with b.loop(0, self.groups.extent(b, groups)) as group:
            with b.loop(0, self.panels.extent(b, panels)) as panel:
                output = group * self.layer.outputs + panel * self.width
                number = (first + group) * self.panels.size + panel
                is_last = b.compare("eq", panels * self.panels.size + panel, self.panels.total - 1)
                yield Panel(number, group * self.layer.inputs, output, is_last)

    def panel_channels(self, b: Builder, is_last: Value) -> Iterator[int]:
        """Emit the body for each number of real channels that a panel can have."""
        split = Split(self.layer.outputs, self.width)
        if len(split.extents) == 1:
            yield split.last
            return
        for condition, channels in (~is_last, split.size), (is_last, split.last):
            with b.when(condition):
                yield channels

    def zeros(self, b: Builder, pixels: int) -> list[list[Var]]:
        kind = self.sum.vector(self.lanes * self.partials)
        return [[b.var(0, kind) for _ in range(self.vectors)] for _ in range(pixels)]

    def accumulate(
        self, b: VectorBuilder, tile: list[list[Var]], inputs: Value, offsets: Sequence[int],
        panel: Value, steps: int,
    ) -> None:  # fmt: skip
        """Add `steps` steps. Each pixel's inputs are adjacent, and start at its offset."""

        def run(first: Int, count: int) -> None:
            x = inputs.at(first * self.inputs_a_step, self.input)
            w = panel.at(first * self.step_bytes)
            for step in range(count):
                own = x.at(step * self.inputs_a_step, self.input)
                self._step(b, tile, own, offsets, w, step * self.step_bytes)

        looped = 0 if steps <= _UNROLL_WHOLE else steps // _UNROLL * _UNROLL
        if looped:
            with b.loop(0, looped, _UNROLL) as first:
                run(first, _UNROLL)
        run(looped, steps - looped)

    def _step(
        self, b: VectorBuilder, tile: list[list[Var]], inputs: Value, offsets: Sequence[int],
        panel: Value, at: int,
    ) -> None:  # fmt: skip
        kind = self.input.vector(self.lanes * self.inputs_a_step)
        weights = []
        for offset in range(at, at + self.step_bytes, self.step_bytes // self.vectors):
            weights.append(b.load(panel.at(offset), kind))
            if offset % CACHE_LINE == 0:
                b.prefetch(panel.at(offset + _PREFETCH_BYTES))
        for sums, offset in zip(tile, offsets, strict=True):
            x = self._broadcast(b, inputs.at(offset, self.input))
            for total, w in zip(sums, weights, strict=True):
                if self.layer.is_integer:
                    total.value = b.pinned(total.value + _sums_of_pairs(b, x, w))
                else:
                    total.value = b.fma(x, w, total.value)

    def _broadcast(self, b: VectorBuilder, address: Value) -> Value:
        """The inputs of one step, once for each output of a vector."""
        count = self.inputs_a_step
        kind, bits = self.input.vector(self.lanes * count), count * self.input.bits
        if bits > 64:
            inputs = b.load(address, self.input.vector(count))
            return b.shuffle(inputs, None, [*range(count)] * self.lanes)
        word = Type(self.input.kind, bits)
        loaded = b.bitcast(b.load(address, self.input.vector(count)), word)
        return b.bitcast(b.value(loaded, word.vector(self.lanes)), kind)

    def total(self, b: VectorBuilder, sums: Var) -> Value:
        """One lane for each output."""
        x, lanes = sums.value, range(sums.value.type.lanes)
        for bit in range(self.partials.bit_length() - 1):
            # LLVM would make this a `haddps`, which reaches only half of AVX-512's registers.
            x = x + b.opaque(b.shuffle(x, None, [lane ^ 1 << bit for lane in lanes]))
        return b.shuffle(x, None, lanes[:: self.partials])

    def store(
        self, b: VectorBuilder, tile: list[list[Var]], to: Value, offsets: Sequence[int]
    ) -> None:
        for vectors, offset in zip(tile, offsets, strict=True):
            for vector, sums in enumerate(vectors):
                b.store(to.at(offset + vector * self.lanes, self.sum), self.total(b, sums))


def _sums_of_pairs(b: VectorBuilder, x: Value, w: Value) -> Value:
    """In the form that LLVM turns into x86's pmaddwd."""
    products, lanes = x.to(I32) * w.to(I32), x.type.lanes
    even, odd = (b.shuffle(products, None, range(first, lanes, 2)) for first in (0, 1))
    return even + odd
