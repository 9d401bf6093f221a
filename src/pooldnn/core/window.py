"""The geometry of a sliding window, one axis at a time. Nothing here loops over a size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, TypeVar

import numpy as np

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.symbols import greatest, is_open, least

Position = Any
Padding = str | tuple[tuple[int, int], ...]
_PADDING_NAMES = ("valid", "same", "same_upper", "same_lower")


class PaddingMode(StrEnum):
    """What lies in the padding, by `np.pad`'s names."""

    constant = "constant"
    edge = "edge"
    reflect = "reflect"
    symmetric = "symmetric"
    wrap = "wrap"

    def source(self, position: Position, size: int) -> Position:
        """The element that an integer position, or an array of them, reads. It may lie far out."""
        if self in ("constant", "edge") or size == 1:
            return np.clip(position, 0, size - 1)
        if self == "wrap":
            return position % size
        repeats_end = int(self == "symmetric")
        period = 2 * (size - 1 + repeats_end)
        return np.minimum(position % period, period - repeats_end - position % period)


Count = TypeVar("Count")


def ceil_div(numerator: Count, denominator: Count | int) -> Count:
    """The quotient rounded up, of sizes, which may be open, or of values in a kernel."""
    return (numerator + (denominator - 1)) // denominator  # type: ignore[operator, return-value]


def round_up(number: Count, multiple: int) -> Count:
    return ceil_div(number, multiple) * multiple  # type: ignore[operator, return-value]


@dataclass(frozen=True)
class Axis:
    """Tap k of output o reads input `start(o) + k * dilation`, where that is below `size`."""

    size: int = 1  # inputs that windows may read: those that a negative padding crops are left out
    out: int = 1
    kernel: int = 1  # of an adaptive axis, its largest bin
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    adaptive: bool = False  # uneven bins; even ones are an ordinary window

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def start(self, o: Position) -> Position:
        """Where output `o`'s window begins. It may be an array, or a kernel's run-time value."""
        return o * self.size // self.out if self.adaptive else o * self.stride - self.before

    def reach(self, outputs: Position) -> Position:
        """How many positions the windows of so many neighbouring outputs span together."""
        return (outputs - 1) * self.stride + self.extent

    def taps(self, o: int) -> range:
        """The taps of output `o` that read a real element."""
        first = 0 if self.adaptive else max(0, ceil_div(-self.start(o), self.dilation))
        return range(first, first + self.real_taps(o))

    def real_taps(self, o: int) -> int:
        """How many taps of output `o` read a real element. The count may be open."""
        start: int = self.start(o)
        if self.adaptive:
            return ceil_div((o + 1) * self.size, self.out) - start
        stop = least(self.kernel, ceil_div(self.size - start, self.dilation))
        return greatest(stop - greatest(0, ceil_div(-start, self.dilation)), 0)

    def padded_taps(self, o: int) -> int:
        """How many taps read an element or padding; only `ceil_mode` overhangs both."""
        if self.adaptive:
            return self.real_taps(o)
        return min(self.kernel, ceil_div(self.size + self.after - self.start(o), self.dilation))

    @property
    def interior(self) -> range:
        """The outputs whose taps are all real."""
        if self.adaptive:
            return range(0)
        first = min(self.out, ceil_div(self.before, self.stride))
        stop = (self.size + self.before - self.extent) // self.stride + 1
        return range(first, max(first, min(self.out, stop)))

    @property
    def is_clipped(self) -> bool:
        """Whether windows differ in their real taps."""
        is_inside = not self.before and self.start(self.out - 1) + self.extent <= self.size
        return self.out > 0 and (self.adaptive or not is_inside)

    @property
    def fewest_taps(self) -> int:
        """A lower bound on the real taps of a window."""
        at_the_ends = least(self.real_taps(0), self.real_taps(self.out - 1))
        may_skip = self.dilation > 1 and self.out > 2  # else the ends have the fewest
        return least(at_the_ends, self.size // self.dilation) if may_skip else at_the_ends

    @property
    def over_padding(self) -> Axis:
        """The same windows on an input of which the padding is a part."""
        return replace(self, size=self.before + self.size + self.after, before=0, after=0)

    @property
    def has_empty_window(self) -> bool:
        if not self.real_taps(0) or not self.real_taps(self.out - 1):
            return True
        if self.dilation <= self.size:
            return False
        # A window that starts in the padding steps over the input when start % dilation >= size.
        count, step = min(self.out, ceil_div(self.before, self.stride)), self.dilation
        offset = -self.before % step
        over = _floor_sum(count, self.stride, offset + step - self.size, step)
        return over > _floor_sum(count, self.stride, offset, step)


def _floor_sum(count: int, slope: int, offset: int, divisor: int) -> int:
    """The sum of (slope·i + offset) // divisor over i < count, by Euclid's reduction."""
    total = slope // divisor * (count * (count - 1) // 2) + offset // divisor * count
    rows, rest = divmod(slope % divisor * count + offset % divisor, divisor)
    return total + (_floor_sum(rows, divisor, rest, slope % divisor) if rows else 0)


def parse_padding(value: Any, rank: int) -> Padding:
    """A name, or one (before, after) pair an axis."""
    if isinstance(value, str):
        if value not in _PADDING_NAMES:
            raise invalid("padding", value, f"the names are {', '.join(_PADDING_NAMES)}")
        return {"same": "same_upper", "valid": ((0, 0),) * rank}.get(value, value)  # type: ignore[return-value]
    pairs = []
    for item in checks.each_axis("padding", value, rank):
        if checks.is_sequence(item) and len(item) != 2:
            raise invalid("padding", value, "an axis takes an integer or a (before, after) pair")
        before, after = item if checks.is_sequence(item) else (item, item)
        pairs.append(
            (checks.integer("padding", before, 0), checks.integer("padding", after, -checks.LIMIT))
        )
    return tuple(pairs)


def split_same(total: int, name: str) -> tuple[int, int]:
    """Share `same` padding between the two ends; the name tells which takes the odd one."""
    less = total // 2
    return (less, total - less) if name == "same_upper" else (total - less, less)


def sliding_axes(
    sizes: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Padding,
    ceil_mode: bool = False,
) -> tuple[Axis, ...]:
    axes = []
    for index, (size, taps, step, gap) in enumerate(
        zip(sizes, kernel, stride, dilation, strict=True)
    ):
        extent = (taps - 1) * gap + 1
        if isinstance(padding, str):
            total = greatest(0, (ceil_div(size, step) - 1) * step + extent - size)
            before, after = split_same(total, padding)
        else:
            before, after = padding[index]
        crop = 0 if isinstance(padding, str) else min(after, 0)
        usable = size + crop
        slack = size + before + after - extent
        out = slack // step + 1
        if ceil_mode:
            out = least(ceil_div(slack, step) + 1, ceil_div(usable + before, step))
        problem = (
            f"kernel={taps}, stride={step}, dilation={gap} and padding={(before, after)} "
            f"on spatial axis {index} of size {size}"
        )
        if out < 1 or usable < 1:
            raise InvalidArguments(f"{problem} leave no output window")
        if out > checks.LIMIT and out > size:
            raise InvalidArguments(f"{problem} give output size {out}, above {checks.LIMIT}")
        axes.append(Axis(usable, out, taps, step, gap if taps > 1 else 1, before, after - crop))
    return tuple(axes)


def adaptive_axis(size: int, out: int) -> Axis:
    """Bin o runs from floor(o·size/out) to ceil((o+1)·size/out)."""
    whole, rest = divmod(size, out)
    if is_open(rest):  # one that is good for every remainder
        return Axis(size, out, least(whole + 2, size), adaptive=True)
    if rest == 0:
        return Axis(size, out, whole, whole)
    # A bin spans one more element unless the remainder divides `out`, and so never straddles.
    return Axis(size, out, whole + (1 if out % rest == 0 else 2), adaptive=True)
