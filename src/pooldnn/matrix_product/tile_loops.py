"""The loops of a product in tiles, over one work item. `tiles.py` draws them, and plans them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.strips import Strip, padded_strips
from pooldnn.codegen.values import Int, Value, negation
from pooldnn.core.symbols import same
from pooldnn.core.window import ceil_div
from pooldnn.kernel.block_tile import BlockTile
from pooldnn.kernel.output import Destination
from pooldnn.kernel.packing import ScratchPanels, pack
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.tile import Narrow, Stepping, Stream, Sums
from pooldnn.kernel.view import Tensor
from pooldnn.matrix_product.blocking import Source
from pooldnn.matrix_product.plan import ProductItem, length_from

if TYPE_CHECKING:
    from pooldnn.matrix_product.tiles import Tiles

_PANEL_STREAMS = 2  # one stream gets two thirds of what main memory can give


class Slice(NamedTuple):
    """A range of each sum's products."""

    first: Int
    depth: Int


class _Band(NamedTuple):
    """One slice of a band of the left matrix."""

    top: Int  # in the item
    rows: Int
    inputs: Tensor


class _Panel(NamedTuple):
    """One slice of a panel of the right matrix."""

    first: Int  # column, in the item
    outputs: Int
    address: Value
    step_bytes: Int
    following: Value | None  # the next one, if it is packed
    narrow: Narrow | None = None


class TileLoops(ProductItem):
    """The steps of `Tiles.emit`."""

    def __init__(self, b: KernelBuilder, plan: Tiles, work: Item) -> None:
        super().__init__(b, plan, work)
        self.plan, self.tile, (waiting, band, _) = plan, plan.tile, plan.scratch_sizes
        self.band = self.matrix(b.scratch.at(waiting, self.real), plan.band_pitch)
        width, self._kind = plan.tile.width, self.real.like(plan.tile.shape)
        copies = self.band.address.at(band, self.real)
        self.copies = ScratchPanels(copies, self._kind, width, width, plan.slice_room * width)

    def matrix(self, address: Value, pitch: int) -> Tensor:
        return Tensor.in_scratch(address, self.plan.problem.stage.real, pitch, 1)

    def each_slice(self) -> Iterator[Slice]:
        depth = self.plan.depth
        if not self.plan.is_sliced:
            yield Slice(0, depth.total)
            return
        with self.b.loop(0, depth.total, depth.size, never_empty=True) as first:
            yield Slice(first, length_from(self.b, first, depth))

    def each_band(self, piece: Slice) -> Iterator[_Band]:
        b, plan = self.b, self.plan
        with b.loop(0, self.rows, plan.band, never_empty=True) as top:
            rows, inputs = b.min(plan.band, self.rows - top), self.left.shifted(top, piece.first)
            if plan.copies_left and plan.holds_rows:
                inputs = self.band.shifted(top, piece.first)
            elif plan.copies_left:
                self.copy_rows(inputs, rows, piece.depth)
                inputs = self.band
            yield _Band(top, rows, inputs)

    def copy_rows(self, src: Tensor, rows: Int, depth: Int) -> None:
        to = ScratchPanels.of_rows(self.band.address, self._kind, self.plan.band_pitch)
        pack(self.b, src, rows, depth, to)

    # The panels

    def copy_panels(self, piece: Slice, first: Int, columns: Int) -> None:
        pack(self.b, self.right.shifted(piece.first, first), piece.depth, columns, self.copies)

    def each_panel(self, piece: Slice) -> Iterator[_Panel]:
        b, plan, tile = self.b, self.plan, self.tile
        with b.loop(0, self.columns, tile.width, never_empty=True) as first:
            outputs = b.min(self.columns - first, tile.width) if plan.is_ragged else tile.width
            if plan.source == Source.packed:
                address, following = self._packed(first, piece.first), self._following(first, piece)
                if plan.widens_panels:
                    self.widen(address, piece)
                    yield _Panel(first, outputs, self.copies.address, tile.step_bytes, following)
                else:
                    narrow = Narrow.of_floats(b, dtype) if (dtype := plan.problem.narrow) else None
                    yield _Panel(first, outputs, address, plan.layout.step_bytes, following, narrow)
            elif plan.source == Source.copied:
                address = self.copies.address.at(first * plan.slice_room, self.real)
                yield _Panel(first, outputs, address, tile.step_bytes, None)
            else:
                yield _Panel(first, outputs, *self._in_place(piece, first, outputs), None)

    def _packed(self, column: Int, step: Int) -> Value:
        return self.right.address.at(self.plan.layout.offset(self.first_column + column, step))

    def widen(self, packed: Value, piece: Slice) -> None:
        """Make a slice of a packed panel into the first of `copies`."""
        b, dtype = self.b, self.right.view.dtype
        for at, strip in padded_strips(b, self._kind, piece.depth * self.tile.width):
            stored = strip.load(packed.at(at, storage(dtype)), storage(dtype))
            strip.store(self.copies.address.at(at, self.real), to_float(b, stored, dtype))

    def _following(self, first: Int, piece: Slice) -> Value:
        """The packed panel that is read next: in this slice, the next slice or the next item."""
        b, column, step = self.b, first + self.tile.width, piece.first
        if self.plan.is_sliced:
            is_past, end = b.compare("ge", column, self.columns), piece.first + piece.depth
            has_more = b.compare("lt", end, self.plan.depth.total)
            step = b.select(is_past, b.select(has_more, end, 0), step)
            column = b.select(is_past & has_more, 0, column)
        return self._packed(column, step)

    def _in_place(self, piece: Slice, first: Int, outputs: Int) -> tuple[Value, Int]:
        """A panel's address and its bytes a step. A short one is copied, or loads would pass it."""
        b, tile, corner = self.b, self.tile, self.right.shifted(piece.first, first)
        if self.plan.source == Source.fetched:
            with b.loop(piece.depth, 2 * piece.depth, never_empty=True) as row:
                for at in range(0, tile.step_bytes, CACHE_LINE):
                    b.prefetch(corner.at(row, 0).at(at), level=2)
        own = corner.address, corner.view.strides[0] * self.real.size
        if tile.shape.scalable or (is_short := outputs < tile.width) is False:
            return own
        with b.when(is_short):
            self.copy_panels(piece, first, outputs)
        if not isinstance(is_short, Value):
            return self.copies.address, tile.step_bytes
        address = b.select(is_short, self.copies.address, own[0])
        return address, b.select(is_short, tile.step_bytes, own[1])

    # One panel over one band

    def multiply(self, piece: Slice, band: _Band, panel: _Panel) -> None:
        b, plan, tile = self.b, self.plan, self.tile
        is_last = not plan.is_sliced or piece.first + piece.depth >= plan.depth.total
        is_whole = tile.shape.scalable or panel.outputs >= tile.width
        may_be_direct = plan.has_short_finish and is_whole
        is_direct = may_be_direct is not False and is_last & may_be_direct
        start = panel.first * plan.waiting_rows if plan.is_sliced else 0
        waiting = self.matrix(b.scratch.at(start, self.real), tile.width).shifted(band.top, 0)
        steps, streams = tile.steps(piece.depth), []
        if panel.following is not None:
            each_step = ceil_div(plan.layout.step_bytes * tile.depth, plan.layout.step)
            parts = ceil_div(each_step, _PANEL_STREAMS), _PANEL_STREAMS
            streams = tile.following_in_parts(b, panel.following, band.rows, steps, *parts)
        for first, height in tile.each(b, band.rows):
            rows = tile.rows_from(b, first, height, band.rows)
            dst = self.dst.shifted(band.top + first, panel.first)
            for row in rows if same(dst.tensor.view.strides[1], 1) else ():
                dst.prefetch(b, (row, 0), tile.width)
            for sums in tile.zeros(b, height, panel.outputs):
                self._accumulate(sums, band.inputs.shifted(first, 0), rows, panel, steps, streams)
                totals = self._totals(sums, piece, waiting.shifted(first, 0))
                for _ in _unless_never(b, is_direct):
                    self._finish(totals, dst, panel, rows)
                for _ in _unless_never(b, negation(is_direct)):
                    for total, address in tile.placed(totals, waiting.shifted(first, 0)):
                        totals.strip.store(address, total.value)
        for _ in _unless_never(b, may_be_direct is not True and is_last & negation(may_be_direct)):
            bottom, stop = band.top + band.rows, panel.first + panel.outputs
            self.finish(waiting, (band.top, bottom), (panel.first, stop))

    def _accumulate(
        self,
        sums: Sums,
        inputs: Tensor,
        rows: list[Int],
        panel: _Panel,
        steps: Int,
        streams: list[Stream],
    ) -> None:
        b, plan, tile = self.b, self.plan, self.tile
        if len(rows) < max(tile.rows, 2) or plan.problem.blocks:
            streams = [stream.in_full for stream in streams]
        is_long = isinstance(steps, Value) and not isinstance(tile, BlockTile)
        if plan.problem.is_packed and tile.rows == 1 and is_long:
            self._accumulate_in_turns(sums, inputs.address, panel, steps, streams)
            return
        if len(rows) > 1 and plan.problem.is_packed and not (plan.is_sliced or plan.copies_left):
            pace = len(rows) * tile.depth * self.real.size  # for the tile after the next
            streams = [*streams, Stream(b.var(inputs.at(2 * len(rows), 0)), pace, pace)]
        starts = [inputs.at(row, 0) for row in rows]
        stepping = Stepping(plan.has_odd_steps, panel.step_bytes, narrow=panel.narrow)
        tile.accumulate(sums, starts, panel.address, steps, *streams, stepping=stepping)

    def _accumulate_in_turns(
        self, sums: Sums, row: Value, panel: _Panel, steps: Int, streams: list[Stream]
    ) -> None:
        """Sum one row as two that take turns at the steps, so that each waits half as often."""
        b, tile, step_bytes = self.b, self.tile, panel.step_bytes
        both = tile.zeros_in(sums.strip, sums.first, 2)
        with b.when(steps > 1):
            stepping = Stepping(True, 2 * step_bytes, 2, step_bytes, panel.narrow)
            paced = [Stream(address, 2 * pace, 2 * most) for address, pace, most in streams]
            starts = row, row.at(tile.depth, tile.input)
            tile.accumulate(both, starts, panel.address, steps // 2, *paced, stepping=stepping)
        for total, even, odd in zip(sums.rows[0], *both.rows, strict=True):
            total.value = even.value + odd.value
        with b.loop(steps - steps % 2, steps) as last:
            inputs = row.at(last * tile.depth, tile.input)
            weights = panel.address.at(last * step_bytes)
            tile.accumulate(sums, [inputs], weights, 1, stepping=Stepping(narrow=panel.narrow))

    def _totals(self, sums: Sums, piece: Slice, waiting: Tensor) -> Sums:
        """The sums with one lane for each output, plus what the slices before have left."""
        b, tile = self.b, self.tile
        rows = [[tile.total(b, each) for each in row] for row in sums.rows]
        strip = sums.strip if tile.shape.scalable else Strip(b, rows[0][0].type, tile.lanes)
        totals = Sums([[b.var(x, x.type) for x in row] for row in rows], strip, sums.first)
        for _ in _unless_never(b, piece.first > 0):
            for total, address in tile.placed(totals, waiting):
                total.value += strip.load(address, tile.sum)
        return totals

    def _finish(self, totals: Sums, dst: Destination, panel: _Panel, rows: list[Int]) -> None:
        strip = totals.strip
        for vector in range(self.tile.vectors):
            column = totals.first + vector * self.tile.lanes
            bias = self.bias(strip, panel.first + column)
            places = [(row, column) for row in rows]
            sums = (each[vector].value + bias for each in totals.rows)
            # Every load goes first: an operand may be dst, and two rows may be one.
            results = [dst.finished(strip, *each) for each in zip(places, sums, strict=True)]
            for place, y in zip(places, results, strict=True):
                dst.store_stored(strip, place, y)


def _unless_never(b: KernelBuilder, condition: Value | bool) -> Iterator[None]:
    """`b.when`, with no code at all for a condition that is known to be false."""
    if condition is not False:
        with b.when(condition):
            yield
