"""A tensor as kernels see it: planes, each with a few strided axes, merged where they can be."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import TYPE_CHECKING

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.core.dtypes import DType
from pooldnn.core.window import Axis
from pooldnn.kernel.sizes import RunTime, fixed_up_to

if TYPE_CHECKING:
    from pooldnn.core.memory_desc import MemoryDesc

CHANNELS, DEPTH, HEIGHT, WIDTH = range(4)  # the axes of a plane that windows slide over
Place = Sequence[Int]  # a coordinate on each axis of a plane
_LANE_CYCLES = 2  # to load or store one lane on its own


@dataclass(frozen=True)
class View:
    """A tensor's strides, in elements. An axis of size 1 has stride 0, and so broadcasts."""

    name: str  # of the primitive's argument
    dtype: DType
    strides: tuple[int, ...] = ()  # within a plane
    plane_strides: tuple[int, ...] = ()  # one for each of the problem's `planes`

    @property
    def element(self) -> Type:
        return storage(self.dtype)

    @property
    def is_channels_last(self) -> bool:
        """Whether channels lie closer than pixels. Only the longer stride may be a `Value`."""
        channel, pixel = self.strides[CHANNELS], self.strides[WIDTH]
        if isinstance(channel, Value) or channel == 0:
            return False
        return isinstance(pixel, Value) or pixel == 0 or abs(channel) < abs(pixel)

    @property
    def transposed(self) -> View:
        """The view with the axes of a plane in the opposite order."""
        return replace(self, strides=self.strides[::-1])

    def with_run_time_strides(self, axes: Iterable[int]) -> View:
        """The view with a `RunTime` for the stride of each of these axes, unless that is 0."""
        strides = list(self.strides)
        for axis in axes if strides else ():
            strides[axis] = RunTime(strides[axis]) or 0
        return replace(self, strides=tuple(strides))

    def offset(self, place: Place) -> Int:
        pairs = zip(place, self.strides, strict=True)
        return sum(at * stride for at, stride in pairs if at != 0 and stride != 0)


@dataclass(frozen=True)
class Tensor:
    """A view at an address, in a running kernel."""

    view: View
    address: Value

    @classmethod
    def in_scratch(cls, address: Value, dtype: DType, *strides: int) -> Tensor:
        return cls(View("scratch", dtype, strides), address)

    @property
    def transposed(self) -> Tensor:
        return replace(self, view=self.view.transposed)

    def at(self, *place: Int) -> Value:
        """An element's address. What is constant goes last, into the instruction's displacement."""
        terms = [at * step for at, step in zip(place, self.view.strides, strict=True) if step != 0]
        address = self.address
        for term in reversed(terms):
            if isinstance(term, Value):
                address = address.at(term, self.view.element)
        return address.at(sum(t for t in terms if isinstance(t, int)), self.view.element)

    def load(self, strip: Strip, place: Place, along: int) -> Value:
        """Elements as they are stored, from that place on along one axis."""
        return strip.load(self.at(*place), self.view.element, self.view.strides[along])

    def shifted(self, *place: Int) -> Tensor:
        """The tensor that starts at `place`."""
        return replace(self, address=self.at(*place))


def why_too_large(tensors: Iterable[MemoryDesc]) -> str | None:
    """Refuse tensors whose offsets could overflow. It belongs in every gate."""
    if any(md.nbytes >= 2**62 for md in tensors):
        return "Its offsets have 64 bits, too few for these tensors."
    return None


def why_not_plain(tensors: Collection[MemoryDesc]) -> str | None:
    """The gate of a family that takes any strides, and at least one element."""
    if any(0 in md.dims for md in tensors):
        return "It takes no empty tensor."
    return why_too_large(tensors)


def moving_cycles(is_adjacent: bool, lanes: int) -> int:
    """An estimate for loading or storing one vector, whole or lane by lane."""
    return 1 if is_adjacent else _LANE_CYCLES * lanes


def moving_strides(md: MemoryDesc) -> list[int]:
    """The strides of N, C and the spatial axes, with 0 where there is no second element."""
    return [stride * (extent > 1) for extent, stride in zip(md.dims, md.strides, strict=True)]


def views_of(tensors: Mapping[str, MemoryDesc], planes: int) -> tuple[View, ...]:
    """A view of each tensor, with no axis merged. The first so many axes are planes."""

    def view(name: str, md: MemoryDesc) -> View:
        strides = moving_strides(md)
        within = tuple(fixed_up_to(1, stride) for stride in strides[planes:])
        return View(name, md.dtype, within, tuple(map(RunTime, strides[:planes])))

    return tuple(starmap(view, tensors.items()))


@dataclass(frozen=True)
class StridedAxis:
    """One axis of a problem, with its stride in each tensor: the input's, then the others'."""

    window: Axis
    extent: int  # of the input, with any elements that a negative padding crops
    strides: tuple[int, ...]

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads its own input alone."""
        axis = self.window
        return self.extent == axis.out and (axis.kernel, axis.stride, axis.before) == (1, 1, 0)

    @property
    def is_whole(self) -> bool:
        """Whether one window reads every input."""
        axis = self.window
        spans_it = axis.kernel == axis.extent == axis.size == self.extent
        return axis.out == 1 and axis.before == 0 and spans_it

    def joined(self, inner: StridedAxis, widest_window: float) -> StridedAxis | None:
        """This axis and the next as one, if no window can tell the difference."""
        extent = self.extent * inner.extent
        continued = tuple(stride * inner.extent for stride in inner.strides)
        if self.is_pointwise and inner.is_pointwise and self.strides == continued:
            return StridedAxis(Axis(extent, extent), extent, inner.strides)
        are_whole = self.is_whole and inner.is_whole and extent <= widest_window
        if are_whole and self.strides[0] == continued[0]:
            return StridedAxis(Axis(extent, 1, extent), extent, inner.strides)
        return None


def merged(
    axes: Sequence[StridedAxis], rank: int, widest_window: float = 0, tensors: int = 0
) -> list[StridedAxis]:
    """The axes less those of one element, with neighbours joined into longer rows.

    Axes of one element come first, to make up `rank`. With no axis at all, `tensors` counts those.
    """
    kept: list[StridedAxis] = []
    for axis in axes:
        if axis.extent == 1 and axis.is_whole:
            continue
        if kept and (both := kept[-1].joined(axis, widest_window)):
            kept[-1] = both
        else:
            kept.append(axis)
    single = StridedAxis(Axis(), 1, (0,) * (len(axes[0].strides) if axes else tensors))
    return [single] * (rank - len(kept)) + kept


@dataclass(frozen=True)
class Dim:
    """An axis that no window slides over."""

    extent: int
    strides: tuple[int, ...]  # in each tensor


def nested(dims: Iterable[Dim], tensor: int, rank: int, tensors: int = 0) -> list[Dim]:
    """The dims as they lie in the tensor of that number, outermost first, and `merged`."""
    ordered = sorted(dims, key=lambda dim: -abs(dim.strides[tensor]))
    axes = [StridedAxis(Axis(dim.extent, dim.extent), dim.extent, dim.strides) for dim in ordered]
    return [Dim(axis.extent, axis.strides) for axis in merged(axes, rank, tensors=tensors)]
