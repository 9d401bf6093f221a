"""The kernel that blends: each result weighs a few pixels that indices name."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.conversions import from_float, to_float
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.loops import unrolled
from pooldnn.codegen.strips import shape_for, strips
from pooldnn.codegen.values import I64
from pooldnn.core.checks import LIMIT
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.symbols import greatest
from pooldnn.indexing.desc import BlendDesc
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime, fixed_up_to
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import View, views_of

_ITEM_ELEMENTS, _MOST_FIXED_CHANNELS, _MOST_UNROLLED_TAPS = 8192, 256, 8
_TAP_CYCLES, _CHANNELS_A_CYCLE = 3, 8
_GROUPED_VECTORS = 4  # which share each index and weight, and whose sums do not wait for each other


@dataclass(frozen=True)
class BlendProblem:
    """A plane is one picture."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # the pixels, dst, the indices and the weights
    channels: int
    taps: int
    places: int
    is_max: bool

    @classmethod
    def of(cls, desc: BlendDesc, isa: Isa) -> BlendProblem:
        (pictures, channels, places), taps = desc.dst_desc.dims, desc.indices.dims[1]
        sizes = fixed_up_to(_MOST_FIXED_CHANNELS, channels), fixed_up_to(_MOST_UNROLLED_TAPS, taps)
        views = views_of(tensors_of(desc), 1)
        return cls(isa, (RunTime(pictures),), views, *sizes, RunTime(places), desc.is_max)

    @property
    def label(self) -> str:
        return f"blend_{self.views[0].dtype}"


@dataclass(frozen=True)
class Blend(Plan):
    """An item is some places. Vectors run along the channels."""

    name = "along_channels"

    problem: BlendProblem
    places: Split

    @classmethod
    def of(cls, problem: BlendProblem) -> Blend:
        each = RunTime(greatest(_ITEM_ELEMENTS // problem.channels, 1))
        return cls(problem, Split(problem.places, each))

    def emit(self, b: KernelBuilder) -> None:
        problem, channels = self.problem, self.problem.channels
        real = problem.views[-1].element
        size = real.size if b.isa.scalable else max(real.size // _GROUPED_VECTORS, 1)
        shape = shape_for(b.isa, size, channels if isinstance(channels, int) else LIMIT)
        with self.work_items(b) as item:
            src, dst, indices, weights = item.tensors
            with b.loop(*self.places.bounds(b, *item.coordinates), never_empty=True) as place:
                for channel, strip in strips(b, shape, 0, channels):
                    total = b.var(-float("inf") if problem.is_max else 0, real.like(shape))
                    for tap in unrolled(b, problem.taps, _MOST_UNROLLED_TAPS):
                        index = b.load(indices.at(tap, place), indices.view.element).to(I64)
                        weight = b.value(b.load(weights.at(tap, place), real), total.value.type)
                        stored = src.load(strip, (channel, b.max(index, 0)), 0)
                        x = b.select(index < 0, 0, to_float(b, stored, src.view.dtype, real))
                        total.value = (
                            b.extreme_or_nan("max", x * weight, total.value)
                            if problem.is_max
                            else strip.fma(x, weight, total.value)
                        )
                    y = from_float(b, total.value, dst.view.dtype)
                    strip.store(dst.at(channel, place), y, dst.view.strides[0])

    @property
    def grid(self) -> tuple[int]:
        return (self.places.count,)

    @property
    def cycles(self) -> float:
        each = _TAP_CYCLES + self.problem.channels / _CHANNELS_A_CYCLE
        return self.problem.places * self.problem.taps * each
