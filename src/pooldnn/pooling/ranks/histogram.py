"""Large windows: a histogram that slides along a row, taking in and giving up only what changes.

Medians of five along 2 3 0 3 1 3 0. A pivot walks from each median's bin to the next one's:

    window                     counts of 0  1  2  3
    2 3 0 3 1                            1  1 [1] 2
      3 0 3 1 3       -2 +3              1  1  0 [3]
        0 3 1 3 0     -3 +0              2 [1] 0  2

It counts codes. Up to 16 bits, an element's key is its code. Wider keys are sorted once for a whole
tile of windows, and a code is the rank among the tile's distinct keys.

A footprint is a table of its runs. For each output, each run takes in one code and gives up one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import accumulate

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import BOOL, I64, U32, Int, Type, Value
from pooldnn.core.dtypes import DType
from pooldnn.core.window import Axis, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import StridedAxis, Tensor, View
from pooldnn.pooling.ranks.problem import Ranks, of_any_length
from pooldnn.pooling.ranks.tally import DIGITS, LEVEL_BITS, Numbers, Tally, radix_sort

_TILE_ELEMENTS, _MOST_TILE_ELEMENTS = 1 << 14, 1 << 26
_EXTENTS_A_TILE = 3
_WALKED_BITS = 8  # of a code: the pivot walks over this many, and finer levels give the rest


@dataclass(frozen=True)
class Histogram(Plan):
    name = "histogram"

    problem: Ranks
    splits: tuple[Split, ...]  # of the outputs
    capacity: int  # the elements of a tile
    levels: int
    bins: int  # for values; NaN's follows them, and then that of gaps
    changing: int  # the taps along W that a window does not share with the next
    taps: int
    runs: int | None  # of a footprint
    table: bytes = field(compare=False)  # of those, for the tensor "runs". No code depends on it

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as item:
            src, dst, *tables = item.tensors
            bounds = [s.bounds(b, at) for s, at in zip(self.splits, item.coordinates, strict=True)]
            corner, counts = [first for first, _ in bounds], [end - at for at, end in bounds]
            tile = _Tile(b, self, counts)
            tile.fill(src, corner)
            count = tile.runs_counter(*tables) if tables else tile.count_in_box
            with b.loop(0, counts[0]) as od, b.loop(0, counts[1]) as oh:
                count((od, oh, 0), _Taps.kept, 1)
                with b.loop(0, counts[2]) as ow:
                    count((od, oh, ow), _Taps.entering, 1)
                    b.store(dst.shifted(0, *corner).at(0, od, oh, ow), tile.result((od, oh, ow)))
                    count((od, oh, ow), _Taps.leaving, -1)
                count((od, oh, counts[2] - 1), _Taps.staying, -1)

    @classmethod
    def of(cls, problem: Ranks) -> Histogram | Refusal:
        problem = problem.arranged(sorted(problem.sliding, key=partial(_share_kept, problem)))
        counts = _tile_outputs(problem.axes)
        capacity = math.prod(map(Axis.reach, problem.axes, counts))
        if capacity > _MOST_TILE_ELEMENTS:
            return f"Its tiles hold at most {_MOST_TILE_ELEMENTS} elements."
        size = problem.keys.dtype.size
        bins = 1 << 8 * size if size <= 2 else capacity
        finer = math.ceil(max(0, (bins - 1).bit_length() - _WALKED_BITS) / LEVEL_BITS)
        finer = 0 if problem.keys.is_mode else finer
        splits = (Split(a.out, n).at_any_size() for a, n in zip(problem.axes, counts, strict=True))
        sizes = RunTime(capacity), 1 + finer, RunTime(round_up(bins, 1 << finer * LEVEL_BITS))
        window = RunTime(_changing(problem.axes[2])), RunTime(problem.taps)
        runs, table = None, b""
        if problem.footprint:
            runs, table = RunTime(len(rows := problem.footprint.runs)), rows.tobytes()
            views = *problem.views, View("runs", DType.s64)
            problem = replace(problem, footprint=None, views=views)
        return cls(of_any_length(problem), tuple(splits), *sizes, *window, runs, table)

    @property
    def cycles(self) -> float:
        problem = self.problem
        moved = 2 * (self.runs or self.taps * self.changing / problem.axes[2].kernel)
        counting = moved * (1 + self.levels)  # each level, and what lies below the pivot
        finding = min(problem.taps, self.bins) if problem.keys.is_mode else 30 * self.levels
        coding, sorting = 4, 6 * problem.keys.dtype.size * self.has_ranks
        filling = math.prod(self.grid) * self.capacity * (coding + sorting)
        return problem.outputs * (counting + finding) + filling

    @property
    def grid(self) -> list[int]:
        return [split.count for split in self.splits]

    @property
    def has_ranks(self) -> bool:
        return self.problem.keys.dtype.size > 2

    @property
    def arrays(self) -> list[tuple[Type, int]]:
        """The type and bytes of each array in scratch: levels, codes, runs' ends, the sort's."""
        lengths = [(U32, (self.bins >> i * LEVEL_BITS) + 2) for i in range(self.levels)]
        lengths += (U32, self.capacity), (U32, 0 if self.runs is None else 2 * self.runs)
        if self.has_ranks:
            key = Type("u", self.problem.keys.element.bits)
            lengths += [*[(key, self.capacity), (U32, self.capacity)] * 2, (U32, DIGITS)]
        return [(kind, round_up(length * kind.size, CACHE_LINE)) for kind, length in lengths]

    @property
    def scratch_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self.arrays)


class _Taps(Enum):
    """Some of a window's taps, by what they share with the windows before and after it along W."""

    kept = auto()  # from the one before
    entering = auto()
    leaving = auto()
    staying = auto()  # for the one after


def _share_kept(problem: Ranks, axis: StridedAxis) -> float:
    """A score that grows with what a window keeps as it slides along that axis."""
    others = [each for each in problem.sliding if each is not axis]
    if footprint := problem.footprint_over([*others, axis]):
        return footprint.taps / len(footprint.runs)
    return axis.window.kernel / _changing(axis.window)


def _changing(axis: Axis) -> int:
    taps, rest = divmod(axis.stride, axis.dilation)
    return axis.kernel if rest else min(taps, axis.kernel)


def _tile_outputs(axes: Sequence[Axis]) -> list[int]:
    """A tile's outputs on each axis: enough that overlaps cost little, and then longer rows."""
    counts = [
        min(int(a.out), _EXTENTS_A_TILE * a.extent // a.stride if a.extent > a.stride else 1)
        for a in axes
    ]
    width = _TILE_ELEMENTS // math.prod(map(Axis.reach, axes[:2], counts)) // axes[2].stride
    return [*counts[:2], min(int(axes[2].out), max(counts[2], width))]


class _Tile:
    """The codes that a block of outputs reads, in a running kernel."""

    def __init__(self, b: KernelBuilder, plan: Histogram, outputs: Sequence[Int]) -> None:
        self.b, self.plan, self.problem, self.keys = b, plan, plan.problem, plan.problem.keys
        self.spans = list(map(Axis.reach, self.problem.axes, outputs))
        starts = list(accumulate((nbytes for _, nbytes in plan.arrays), initial=0))
        arrays = [
            Numbers(b, b.scratch.at(start), kind)
            for (kind, _), start in zip(plan.arrays, starts, strict=False)
        ]
        b.zero_bytes(b.scratch, starts[plan.levels])
        self.tally = Tally(b, arrays[: plan.levels])
        self.codes, self.ends, *self.for_sorting = arrays[plan.levels :]
        self.nan, self.gap = plan.bins, plan.bins + 1
        self.least, self.greatest = b.var(plan.bins), b.var(0)  # of the values' codes
        self.distinct: Numbers | None = None  # the key of each rank

    def fill(self, src: Tensor, corner: Sequence[Int]) -> None:
        b, problem, keys = self.b, self.problem, self.keys
        place, values = b.var(0), b.var(0)
        with ExitStack() as loops:
            at: list[Value] = []
            is_held = b.constant(BOOL, True)
            for axis, first, length in zip(problem.axes, corner, self.spans, strict=True):
                position = axis.start(first) + loops.enter_context(b.loop(0, length))
                index, is_inside = problem.source(b, axis, position)
                at, is_held = [*at, index], is_held & is_inside
            key, is_value = keys.of(b, b.load(src.at(0, *at), src.view.element))
            is_counted = is_value = is_value & is_held
            if keys.keeps_nan:
                is_counted = is_value & key.ne(keys.nan)
            code = (key ^ keys.element.bounds[0]).view(Type("u", key.type.bits)).to(I64)
            self.codes[place.value] = b.select(
                is_counted, code, b.select(is_value, self.nan, self.gap)
            )
            if self.for_sorting:
                self.for_sorting[0][values.value] = code
                self.for_sorting[1][values.value] = place.value
                values.value += is_counted.to(I64)
            elif keys.is_mode:
                self.least.value = b.min(self.least.value, b.select(is_counted, code, self.nan))
                self.greatest.value = b.max(self.greatest.value, b.select(is_counted, code, 0))
            place.value += 1
        if self.for_sorting:
            self._rank(values.value)

    def _rank(self, count: Value) -> None:
        b, (keys, places, other_keys, other_places, starts) = self.b, self.for_sorting
        keys, places = radix_sort(b, [(keys, places), (other_keys, other_places)], count, starts)
        rank, previous = self.greatest, b.var(keys[0])
        with b.loop(0, count) as i:
            key = keys[i]
            rank.value += key.ne(previous.value).to(I64)
            self.codes[places[i]], keys[rank.value], previous.value = rank.value, key, key
        self.least.value, self.distinct = b.constant(I64, 0), keys

    @contextmanager
    def _window(self, output: Sequence[Int], first: Int, stop: Int) -> Iterator[Value]:
        """Loop over the codes of a window's taps `first` to `stop` along W."""
        b, (depth, height, across), (od, oh, ow) = self.b, self.problem.axes, output
        with b.loop(first, stop) as w, b.loop(0, depth.kernel) as d:
            top = (od * depth.stride + d * depth.dilation) * self.spans[1] + oh * height.stride
            start = top * self.spans[2] + ow * across.stride + w * across.dilation
            step = self.spans[2] * height.dilation if isinstance(height.kernel, Value) else 1
            with b.loop(start, start + step * height.kernel, step, never_empty=True) as place:
                yield self.codes[place]

    def count_in_box(self, output: Sequence[Int], which: _Taps, step: int) -> None:
        whole, changing = self.problem.axes[2].kernel, self.plan.changing
        border = changing if which in (_Taps.leaving, _Taps.staying) else whole - changing
        taps = (0, border) if which in (_Taps.kept, _Taps.leaving) else (border, whole)
        with self._window(output, *taps) as code:
            self.tally.add(code, step)

    def runs_counter(self, table: Tensor) -> Callable[[Sequence[Int], _Taps, int], None]:
        """A `count_in_box` for a footprint. It first finds each run's first and last tap."""
        b, runs, ends = self.b, self.plan.runs, self.ends
        assert runs is not None

        def place(d: Int, h: Int, w: Int) -> Int:
            return b.value((d * self.spans[1] + h) * self.spans[2] + w, I64)

        with b.loop(0, runs) as run:
            d, h, start, stop = (b.load(table.address.at(4 * run + n, I64), I64) for n in range(4))
            ends[run], ends[runs + run] = place(d, h, start), place(d, h, stop - 1)

        def count(output: Sequence[Int], which: _Taps, step: int) -> None:
            codes = Numbers(b, self.codes.address.at(place(*output), U32))
            with b.loop(0, runs, never_empty=True) as run:
                if which in (_Taps.entering, _Taps.leaving):
                    self.tally.add(codes[ends[run if which is _Taps.leaving else runs + run]], step)
                else:
                    with b.loop(ends[run], ends[runs + run]) as at:
                        self.tally.add(codes[at + int(which is _Taps.staying)], step)

        return count

    def result(self, output: Sequence[Int]) -> Value:
        b, keys, counts = self.b, self.keys, self.tally.levels[0]
        count, nans = self.plan.taps - counts[self.gap], counts[self.nan]
        low, high = b.var(keys.nan, keys.element), b.var(keys.nan, keys.element)
        first, second = self.problem.ranks_at(b, count)
        is_one = keys.is_mode or first is second
        with b.when((count > 0) & nans.eq(0)):
            code = self._mode(output) if keys.is_mode else self.tally.find(first)
            low.value = high.value = self._key(code)
            if not is_one:
                with b.when(first.ne(second)):
                    high.value = self._key(self.tally.find(second))
        return self.problem.result(b, low.value, low.value if is_one else high.value, count)

    def _mode(self, output: Sequence[Int]) -> Value:
        """The commonest code, sought in the bins in use or in the window, whichever has fewer."""
        b, counts, best = self.b, self.tally.levels[0], self.b.var(0)

        def consider(code: Int) -> None:
            best.value = b.max(best.value, (counts[code] << 32) + (self.gap - code))

        has_few = self.greatest.value - self.least.value < self.problem.taps
        with b.when(has_few), b.loop(self.least.value, self.greatest.value + 1) as code:
            consider(code)
        with b.when(~has_few), self._window(output, 0, self.problem.axes[2].kernel) as code:
            with b.when(code < self.nan):
                consider(code)
        return self.gap - (best.value & 0xFFFFFFFF)

    def _key(self, code: Value) -> Value:
        element = self.keys.element
        key = code if self.distinct is None else self.distinct[code]
        return key.to(element) ^ element.bounds[0]
