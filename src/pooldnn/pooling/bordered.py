"""Pooling over padding that holds values: a tile is gathered with its border, and then pooled.

For `reflect` and a window of 3, the row 1 2 3 4 becomes 2 1 2 3 4 3 in scratch. That tile has no
padding, so any other strategy can pool it, for any algorithm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import Int
from pooldnn.codegen.vectors import floor_power_of_two
from pooldnn.core.attributes import with_operands
from pooldnn.core.descriptor import axes_of, tensors_of
from pooldnn.core.layouts import format_tag
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import Axis, PaddingMode, ceil_div, round_up
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, DEPTH, HEIGHT, Tensor, View, moving_strides
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.pooling.problem import problem_of

_TILE_BYTES = 128 << 10
_LONGEST_ROW_BYTES = 16 << 10  # of a tile with several rows
_OUTPUTS_A_WINDOW = 3  # at least, so that gathering what tiles share costs little
_GATHERING = 2  # cycles a vector

TilePlanner = Callable[[PoolingDesc, Isa], Plan | Refusal]


def has_border(desc: PoolingDesc) -> bool:
    return desc.padding_mode != "constant" and any(a.before or a.after for a in axes_of(desc))


def why_no_tiles(desc: PoolingDesc) -> Refusal | None:
    mode = f"With {desc.padding_mode} padding"
    if desc.prop == "backward_data":
        return f"{mode} it has no backward."
    if any(axis.padded_taps(axis.out - 1) < axis.kernel for axis in axes_of(desc)):
        return f"{mode} it takes no window that ceil_mode leaves short."
    blocks = {md.block for md in tensors_of(desc).values()} - {None}
    if len(blocks) > 1 or any(not desc.src.block or desc.src.dims[1] % (n or 1) for n in blocks):
        return f"{mode} it takes blocked channels only where they fill src's blocks."
    return None


@dataclass(frozen=True)
class Tiles:
    """A problem as planes of (channels, D, H, W), and the plan that pools one tile of them."""

    isa: Isa
    label: str
    planes: tuple[int, ...]
    views: tuple[View, ...]
    channels: int
    mode: PaddingMode
    axes: tuple[Axis, ...]
    splits: tuple[Split, ...]  # of the outputs
    tile: Plan | Refusal

    @classmethod
    def of(cls, planner: TilePlanner, desc: PoolingDesc, isa: Isa) -> Tiles:
        whole, missing = problem_of(desc, isa), 3 - len(axes_of(desc))
        named = {"workspace": desc.workspace_desc, **tensors_of(desc)}
        views = [
            replace(view, strides=(view.strides[CHANNELS], *[0] * missing, *moving_strides(md)[2:]))
            for view in whole.views
            if (md := named[view.name])
        ]
        axes = (*[Axis()] * missing, *axes_of(desc))
        counts = _tile_outputs(axes, whole.pixel_bytes)
        return cls(
            isa=isa,
            label=whole.label,
            planes=whole.planes,
            views=tuple(view.with_run_time_strides([DEPTH, HEIGHT]) for view in views),
            channels=whole.channels,
            mode=desc.padding_mode,
            axes=tuple(replace(a, size=RunTime(a.size), out=RunTime(a.out)) for a in axes),
            splits=tuple(
                Split(axis.out, count, long_last=True).at_any_size()
                for axis, count in zip(axes, counts, strict=True)
            ),
            tile=planner(_tile_desc(desc, (1, whole.channels, *counts), axes, views), isa),
        )


def _tile_outputs(axes: Sequence[Axis], pixel_bytes: int) -> list[int]:
    """Long rows first. The counts of rows are powers of two, so that few kernels serve all."""
    counts: list[int] = []
    is_line = axes[0].extent * axes[1].extent == 1
    inner, most = pixel_bytes, _TILE_BYTES if is_line else _LONGEST_ROW_BYTES
    for axis in reversed(axes):
        fitting = max(most // inner, _OUTPUTS_A_WINDOW * axis.extent) // axis.stride
        count = floor_power_of_two(max(1, fitting)) if counts else max(1, fitting)
        counts.insert(0, min(count, axis.out))
        inner, most = inner * axis.reach(counts[0]), _TILE_BYTES
    return counts


def _tile_desc(
    desc: PoolingDesc, dims: tuple[int, ...], axes: Sequence[Axis], views: Sequence[View]
) -> PoolingDesc:
    """The problem of one tile, from dense scratch to a part of dst."""

    def part(view: View) -> MemoryDesc:
        strides = 0, *map(int, view.strides)
        own = [extent if stride else 1 for extent, stride in zip(dims, strides, strict=True)]
        return MemoryDesc(own, view.dtype, strides=strides)

    spans = map(Axis.reach, axes, dims[2:])
    tag = format_tag(3, channels_last=dims[1] > 1)
    fields = {name: [getattr(a, name) for a in axes] for name in ("kernel", "stride", "dilation")}
    operands = views[3 if desc.workspace_desc else 2 :]
    return _TileDesc.model_validate(
        {name: getattr(desc, name) for name in PoolingDesc.model_fields}
        | fields
        | {"src": MemoryDesc((*dims[:2], *spans), desc.src.dtype, tag), "dst": part(views[1])}
        | {"padding": 0, "padding_mode": "constant", "ceil_mode": False}
        | {"attr": with_operands(desc.attr, map(part, operands))}
        | {"workspace": part(views[2]) if desc.workspace_desc else None}
    )


class _TileDesc(PoolingDesc):
    """A tile's problem, whose workspace is a part of a larger one, as its dst is."""

    workspace: MemoryDesc | None

    @cached_property
    def workspace_desc(self) -> MemoryDesc | None:
        return self.workspace


@dataclass(frozen=True)
class Bordered(Plan):
    """An item is a tile. The last of an axis has a second, which backs up to end with dst."""

    name = "bordered"

    problem: Tiles
    tile_items: int

    @classmethod
    def of(cls, problem: object) -> Bordered | Refusal:
        if not isinstance(problem, Tiles):
            return "It is for padding that holds values."
        if isinstance(tile := problem.tile, Refusal):
            return tile
        return cls(problem, RunTime(math.prod((*tile.problem.planes, *tile.grid))))

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as item, ExitStack() as loops:
            corner: list[Int] = []
            for split, block in zip(self.problem.splits, item.coordinates, strict=True):
                first, stop = split.bounds(b, block)
                at = loops.enter_context(b.loop(first, stop, split.size, never_empty=True))
                corner.append(b.min(at, stop - split.size))
            src, *others = item.tensors
            self._gather(b, src, corner)
            tensors = [b.scratch, *(tensor.at(0, *corner) for tensor in others)]
            with b.running(tensors, self.tile_items, b.scratch.at(self._staged_bytes)):
                self._tile.emit(b)

    @property
    def cycles(self) -> float:
        tiles = math.prod(ceil_div(split.total, split.size) for split in self.problem.splits)
        pooling = self._tile.cycles * math.prod(self._tile.problem.planes)
        gathering = _GATHERING * self._staged_bytes / self.problem.isa.vector_bytes
        return tiles * (pooling + gathering)

    @property
    def grid(self) -> list[int]:
        return [split.count for split in self.problem.splits]

    @property
    def scratch_bytes(self) -> int:
        return self._staged_bytes + self._tile.scratch_bytes

    @property
    def _tile(self) -> Plan:
        assert isinstance(self.problem.tile, Plan)
        return self.problem.tile

    @property
    def _spans(self) -> list[int]:
        pairs = zip(self.problem.axes, self.problem.splits, strict=True)
        return [axis.reach(split.size) for axis, split in pairs]

    @property
    def _staged_bytes(self) -> int:
        pixel_bytes = self.problem.channels * self.problem.views[0].dtype.size
        return round_up(math.prod(self._spans) * pixel_bytes, ALIGNMENT)

    def _gather(self, b: KernelBuilder, src: Tensor, corner: Sequence[Int]) -> None:
        problem, (depth, height, width) = self.problem, self._spans
        front, top, left = (axis.start(at) for axis, at in zip(problem.axes, corner, strict=True))
        deep, down, across = (axis.size for axis in problem.axes)
        with b.loop(0, depth) as d, b.loop(0, height) as h:
            slab = borders.source(b, problem.mode, front + d, deep)
            row = borders.source(b, problem.mode, top + h, down)
            line = b.scratch.at((d * height + h) * width * problem.channels, src.view.element)
            for run in borders.runs(b, problem.mode, left, width, across):
                for at, x in borders.loads(b, src.shifted(0, slab, row, 0), run, problem.channels):
                    b.store(line.at(at, src.view.element), x)
