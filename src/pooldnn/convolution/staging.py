"""Between tensors in any layout and dtype, and the channels-last scratch that kernels work in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pooldnn.codegen.caches import CACHE_LINE, spread
from pooldnn.codegen.loops import pieces, steps_below, steps_within, unrolled
from pooldnn.codegen.strips import Strip, overlapping_strips, shape_for
from pooldnn.codegen.transpose import transpose
from pooldnn.codegen.values import I32, U8, U32, U64, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.convolution.blocked import BlockedTensor
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.windows import Band
from pooldnn.core.checks import LIMIT
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.window import round_up
from pooldnn.kernel import borders
from pooldnn.kernel.view import CHANNELS, WIDTH, Tensor

_MOST_LANES = 16
_FEW_CHANNELS = 4  # picking their lanes beats transposing a whole square
_MOST_DEALT_RUNS = 4
_COPY, _TRANSPOSITION = 1.5, 6.5  # cycles a vector
_CONFLICT_BYTES = 1024  # pixels a multiple of this apart compete for a few sets of the cache


def staging_cycles(problem: Problem) -> float:
    """An estimate for moving one image through `Patch` and `StagedSums`."""
    src, dst = (
        _COPY if view.is_channels_last else _TRANSPOSITION for view in (problem.src, problem.dst)
    )
    read = min(math.prod(problem.src_sizes) * problem.inputs, problem.products / problem.outputs)
    written = math.prod(problem.dst_sizes) * problem.outputs
    return (read * src + written * dst) * problem.groups / problem.lanes


def scatters_once(problem: Problem) -> bool:
    """Whether no vector of `StagedSums.scatter` overlaps the one before."""
    return problem.dst.is_channels_last and problem.outputs % _MOST_LANES == 0


def pitch_for(channels: int, element: Type) -> int:
    """The elements from one pixel of scratch to the next."""
    conflicts = channels * element.size % _CONFLICT_BYTES == 0
    return channels + conflicts * CACHE_LINE // element.size


def _row_strips(image: Image, shape: Type, first: Int, stop: Int) -> Iterator[tuple[Int, Strip]]:
    """Overlapping strips of a row. Where masks are quick, a short row is one masked vector."""
    b, count, views = image.b, stop - first, image.problem.views[:-1]
    bits = b.isa.tuning.masked_load_bits
    if isinstance(count, int) or not bits or any(view.element.bits < bits for view in views):
        yield from overlapping_strips(b, shape, first, stop)
        return
    yield from overlapping_strips(b, shape, first, stop, shape.lanes)
    with b.when((count > 0) & (count < shape.lanes)):
        yield first, Strip(b, shape, count)


class Channels(NamedTuple):
    """The channels of one work item. No item has fewer than `fewest`."""

    first: Int
    number: Int
    fewest: int

    def strips(self, b: VectorBuilder, shape: Type) -> Iterator[tuple[Int, Strip]]:
        return overlapping_strips(b, shape, 0, self.number, self.fewest)


@dataclass(frozen=True)
class Patch:
    """The inputs of one work item as (D, H, W, channels), with their padding."""

    bands: tuple[Band, ...]
    pitch: int
    element: Type
    planes: int = 1  # with a pitch of 1, channels lie one after another instead

    def dealt(self, column: Int) -> Int:
        """Where an input lies in a `Problem.dealt_row`."""
        band = self.bands[2]
        return column % band.step * band.length + column // band.step

    @property
    def strides(self) -> tuple[int, int, int]:
        row = self.bands[2].total * self.pitch
        return self.bands[1].total * row, row, self.pitch

    @property
    def plane_bytes(self) -> int:
        """The bytes of a plane: an odd number of cache lines, with room for a last vector."""
        elements = self.bands[0].total * self.strides[0]
        return spread(elements * self.element.size + CACHE_LINE)

    @property
    def nbytes(self) -> int:
        return self.planes * self.plane_bytes

    def gather(self, image: Image, patch: Value, origin: Sequence[Int], channels: Channels) -> None:
        b, src, element, pitch = image.b, image.problem.src, self.element, self.pitch
        is_copy = src.is_channels_last and src.strides[CHANNELS] == 1  # and may fill its vectors
        shape = image.problem.shape(max(1 if is_copy else 4, element.size))
        across, along = src.strides[CHANNELS], src.strides[WIDTH] * self.bands[2].step
        source, lanes = image.src.shifted(channels.first, 0, 0, 0), shape.lanes

        def copy(to: Value, address: Value, stride: int, strip: Strip) -> None:
            strip.store(to, image.load(strip, address, stride, element))

        if self._is_maskable(image):
            self._copy_masked(image, patch, source, origin)
        elif isinstance(source, BlockedTensor) and pitch != 1:
            first_block = replace(source, channel=0)
            for to, row, first, stop in self._rows(image, patch, first_block, origin, pad=True):
                with b.loop(first, stop) as w:
                    pixel = replace(source, address=row.at(w * along, src.element))
                    for c, strip in channels.strips(b, shape):
                        x = image.as_input(pixel.shifted(c, 0, 0, 0).load_channels(strip), element)
                        strip.store(to.at(w * pitch + c, element), x)
        elif pitch == 1 or (channels.fewest == pitch and along == across * pitch):
            stride = along if pitch == 1 else across
            cut = partial(_row_strips, image) if stride == 1 else partial(overlapping_strips, b)
            for to, row, first, stop in self._rows(image, patch, source, origin, pad=True):
                with b.loop(0, self.planes) as c:
                    to, row = to.at(c * self.plane_bytes), row.at(c * across, src.element)
                    for at, strip in cut(shape, first * pitch, stop * pitch):
                        copy(to.at(at, element), row.at(at * stride, src.element), stride, strip)
        elif shape.scalable and not src.is_channels_last:  # strided stores do the transposing
            for to, row, first, stop in self._rows(image, patch, source, origin, pad=True):
                with b.loop(0, channels.number) as c:
                    for w, strip in overlapping_strips(b, shape, first, stop):
                        address = row.at(c * across + w * along, src.element)
                        x = image.load(strip, address, along, element)
                        strip.store(to.at(w * pitch + c, element), x, pitch)
        elif src.is_channels_last:
            for to, row, first, stop in self._rows(image, patch, source, origin, pad=True):
                with b.loop(first, stop) as w:
                    to, row = to.at(w * pitch, element), row.at(w * along, src.element)
                    for c, strip in channels.strips(b, shape):
                        copy(to.at(c, element), row.at(c * across, src.element), across, strip)
        else:
            for _ in self._rows(image, patch, source, origin, pad=True):
                pass
            for c, depth in pieces(b, 0, channels.number, lanes, channels.fewest):
                starts = patch.at(c, element), source.shifted(c, 0, 0, 0)
                for to, row, first, stop in self._rows(image, *starts, origin, pad=False):
                    for w, strip in _row_strips(image, shape, first, stop):
                        corners = to.at(w * pitch, element), row.at(w * along, src.element)
                        self._transpose(image, *corners, depth, strip)

    def _is_maskable(self, image: Image) -> bool:
        problem, band, bits = image.problem, self.bands[2], image.b.isa.tuning.masked_load_bits
        has_few_runs = band.step <= _MOST_DEALT_RUNS and (band.runs == 1 or band.is_dealt)
        is_planar = self.pitch == 1 and problem.is_readable(WIDTH) and self.element == problem.real
        is_planar &= problem.border == "constant"
        return is_planar and has_few_runs and bits is not None and bits <= self.element.bits

    def _copy_masked(
        self, image: Image, patch: Value, source: Tensor, origin: Sequence[Int]
    ) -> None:
        """Copy planes whose padding comes from masked loads, so a row is a few whole stores."""
        b, band, element, lanes = image.b, self.bands[2], self.element, image.problem.lanes
        strip = Strip(b, element.vector(lanes), lanes)
        span = round_up(band.length, lanes) * band.step
        first, stop = steps_within(b, origin[2], 1, span, image.problem.src_sizes[2])
        columns = strip.lane_numbers(I32) - b.value(first, I32).to(I32)
        picks = [
            [divmod(i * band.step + run, lanes) for i in range(lanes)] for run in range(band.runs)
        ]
        with b.loop(0, self.planes) as c:
            for row, d, h, inside in self._lines(image, patch.at(c * self.plane_bytes), origin):
                real = b.select(inside, stop - first, 0).to(U32)
                line = source.at(c, b.select(inside, d, 0), b.select(inside, h, 0), origin[2])
                with b.loop(0, band.length, lanes, never_empty=True) as at:
                    loaded = []
                    for start in (at * band.step + j * lanes for j in range(band.step)):
                        mask = (columns + b.value(start, I32).to(I32)).view(U32) < real
                        loaded.append(strip.load(line.at(start, element), element, 1, mask))
                    for run, order in enumerate(picks):
                        x = b.pick([(loaded[j], lane) for j, lane in order])
                        b.store(row.at(run * band.length + at, element), x)

    def _transpose(self, image: Image, to: Value, corner: Value, channels: int, row: Strip) -> None:
        b, element, src = image.b, self.element, Tensor(image.src.view, corner)
        wide, step = Type(element.kind, max(32, element.bits)), src.view.strides[WIDTH]
        step *= self.bands[2].step
        planes = [image.load(row, src.at(c, 0, 0, 0), step, wide) for c in range(channels)]
        if channels == self.pitch <= _FEW_CHANNELS and isinstance(row.length, int):
            count, lanes = channels * row.length, row.shape.lanes
            for at in range(0, count, lanes):
                x = b.pick([(planes[i % channels], i // channels) for i in range(at, at + lanes)])
                Strip(b, row.shape, min(lanes, count - at)).store(to.at(at, element), x.to(element))
            return
        pixels = transpose(b, planes + planes[-1:] * (row.shape.lanes - channels))
        for i, x in enumerate(pixels):
            if (is_real := i < row.length) is not False:
                with b.when(is_real):
                    pixel = to.at(i * self.pitch, element)
                    Strip(b, row.shape, channels).store(pixel, x.to(element))

    def _rows(
        self, image: Image, patch: Value, source: Tensor, origin: Sequence[Int], *, pad: bool
    ) -> Iterator[tuple[Value, Value, Int, Int]]:
        """Each run along W that meets src: its place, its source, and its range of real pixels."""
        b, sizes, columns = image.b, image.problem.src_sizes, self.bands[2]
        pixel_bytes, border = self.pitch * self.element.size, image.problem.border
        zeros = b.constant(U8.vector(image.problem.isa.vector_bytes), image.problem.padding)

        def zero(row: Value, first: Int, stop: Int) -> None:
            """Pad in whole vectors: what they overrun is written later."""
            if pad and (first < stop) is not False:
                with b.when(first < stop), b.loop(0, self.planes) as c:
                    with b.loop(first * pixel_bytes, stop * pixel_bytes, zeros.type.lanes) as at:
                        b.store(row.at(c * self.plane_bytes).at(at), zeros)

        for row, d, h, inside in self._lines(image, patch, origin):
            with b.when(~inside):
                zero(row, 0, columns.total)
            with b.when(inside):
                for run in unrolled(b, columns.runs, 3):
                    to = row.at(run * columns.length * pixel_bytes)
                    w = origin[2] + run * columns.gap
                    first, stop = steps_within(b, w, columns.step, columns.length, sizes[2])
                    zero(to, 0, first)
                    zero(to, stop, columns.length)
                    if border == "constant":
                        yield to, source.at(0, d, h, w), first, stop
                        continue
                    across = image.problem.axes[2]
                    reach = across.start(across.out - 1) + across.extent
                    needed = steps_below(b, w, columns.step, columns.length, reach)
                    count = b.max(needed, stop)
                    for start, end, at in borders.runs(b, border, w, count, sizes[2], columns.step):
                        yield to, source.at(0, d, h, at - start * columns.step), start, end

    def _lines(
        self, image: Image, patch: Value, origin: Sequence[Int]
    ) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Each row: its place, its depth and height in src, and whether src has such a row."""
        b, sizes = image.b, image.problem.src_sizes

        def along(axis: int) -> Iterator[tuple[Int, Value]]:
            band = self.bands[axis]
            with b.loop(0, band.runs) as run, b.loop(0, band.length) as j:
                at = origin[axis] + run * band.gap + j * band.step
                at = borders.source(b, image.problem.border, at, sizes[axis])
                yield (run * band.length + j) * self.strides[axis], at

        for plane, d in along(0):
            for line, h in along(1):
                inside = (d.view(U64) < sizes[0]) & (h.view(U64) < sizes[1])
                yield patch.at(plane + line, self.element), d, h, inside


@dataclass(frozen=True)
class StagedSums:
    """The sums of one work item as (H, W, channels), and after them a few planar rows."""

    rows: int
    columns: int
    pitch: int
    element: Type
    margin: int = 0  # spare pixels after each row

    @property
    def _planar_row(self) -> int:
        return round_up(self.columns, _MOST_LANES) + _MOST_LANES

    @property
    def _own_bytes(self) -> int:
        pixels = self.rows * (self.columns + self.margin) + _MOST_LANES  # for whole squares
        return round_up(pixels * self.pitch * self.element.size, ALIGNMENT) + ALIGNMENT

    @property
    def nbytes(self) -> int:
        return self._own_bytes + self._planar_row * ALIGNMENT

    def at(self, sums: Value, row: Int, column: Int, channel: Int = 0) -> Value:
        pixel = row * (self.columns + self.margin) + column
        return sums.at(pixel * self.pitch + channel, self.element)

    def clear(self, b: VectorBuilder, sums: Value) -> None:
        zeros = b.constant(U8.vector(b.isa.vector_bytes), 0)
        with b.loop(0, self._own_bytes, zeros.type.lanes) as at:
            b.store(sums.at(at), zeros)

    def within_dst(self, image: Image, origin: Sequence[Int]) -> list[tuple[Int, Int]]:
        """The range of its rows, and of its columns."""
        sides = zip(origin[1:], (self.rows, self.columns), image.problem.dst_sizes[1:], strict=True)
        return [steps_within(image.b, first, 1, count, size) for first, count, size in sides]

    def scatter_zeros(self, image: Image, origin: Sequence[Int], channels: Channels) -> None:
        """`scatter` to a planar dst where no product was added, so that nothing is transposed."""
        b, (d, top, left) = image.b, origin
        kind = self.element.like(shape_for(b.isa, self.element.size, LIMIT))
        rows, columns = self.within_dst(image, origin)
        with b.loop(0, channels.number) as c, b.loop(*rows) as h:
            for w, strip in overlapping_strips(b, kind, *columns):
                place = channels.first + c, d, top + h, left + w
                outputs = Outputs(place, WIDTH, strip.length)
                image.store({(0, 0, 0, 0): b.constant(kind, 0)}, outputs)

    def scatter(self, image: Image, sums: Value, origin: Sequence[Int], channels: Channels) -> None:
        """Finish and store those that lie within dst. The first belongs at `origin`."""
        b, element, (d, top, left) = image.b, self.element, origin
        kind = element.like(shape_for(b.isa, element.size, LIMIT))
        lanes = kind.lanes
        rows, columns = self.within_dst(image, origin)
        if image.problem.dst.is_channels_last:
            with b.loop(*rows) as h, b.loop(*columns) as w:
                for c, strip in channels.strips(b, kind):
                    place = channels.first + c, d, top + h, left + w
                    x = strip.padded.load(self.at(sums, h, w, c), element)
                    image.store({(0, 0, 0, 0): x}, Outputs(place, CHANNELS, strip.length))
            return
        if kind.scalable or (isinstance(channels.number, int) and channels.number <= _FEW_CHANNELS):
            with b.loop(0, channels.number) as c, b.loop(*rows) as h:
                for w, strip in overlapping_strips(b, kind, *columns):
                    x = strip.load(self.at(sums, h, w, c), element, self.pitch)
                    place = channels.first + c, d, top + h, left + w
                    image.store({(0, 0, 0, 0): x}, Outputs(place, WIDTH, strip.length))
            return
        planar = sums.at(self._own_bytes)
        with b.loop(0, channels.number, lanes) as c, b.loop(*rows) as h:
            with b.loop(0, columns[1], lanes) as w:
                corner = self.at(sums, h, w, c)
                pixels = [b.load(self.at(corner, 0, k), kind) for k in range(lanes)]
                for k, x in enumerate(transpose(b, pixels)):
                    b.store(planar.at(w, element).at(k * self._planar_row, element), x)
            with b.loop(0, b.min(lanes, channels.number - c)) as i:
                for w, strip in _row_strips(image, kind, *columns):
                    x = b.load(planar.at(i * self._planar_row + w, element), kind)
                    place = channels.first + c + i, d, top + h, left + w
                    image.store({(0, 0, 0, 0): x}, Outputs(place, WIDTH, strip.length))
