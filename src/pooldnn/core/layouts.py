"""The arithmetic of layouts. It needs no pydantic, which a warm start does not import."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pooldnn.core.errors import invalid
from pooldnn.core.symbols import is_open

if TYPE_CHECKING:
    from pooldnn.core.memory_desc import MemoryDesc


DESCRIBED_RANKS = range(2, 6)


class Layout:
    """The base of `MemoryDesc`, by which one is told without importing it."""


def format_tag(rank: int, *, channels_last: bool = False, block: int | None = None) -> str:
    """The tag of a dense layout with `rank` spatial axes."""
    spatial = "dhw"[-rank:] if rank else ""
    if block:
        return f"nC{spatial}{block}c"
    return f"n{spatial}c" if channels_last else f"nc{spatial}"


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1]
    for extent in reversed(shape[1:]):
        strides.append(strides[-1] * (extent if is_open(extent) else max(extent, 1)))
    return tuple(reversed(strides))[: len(shape)]


def shape_strides(md: MemoryDesc) -> tuple[int, ...]:
    """The step of each physical axis, in elements."""
    return md._shape_strides  # noqa: SLF001


def c_is_last_axis(md: MemoryDesc) -> bool:
    """Whether the physical shape has C moved to its end."""
    return md.tag is not None and md.tag.endswith("wc")


def require_layout(field: str, md: MemoryDesc) -> MemoryDesc:
    if not isinstance(md, Layout):
        raise invalid(field, md, "must be of type MemoryDesc")
    if md.tag == "any":
        raise invalid(field, md, "the tag any is only for a descriptor's dst")
    return md


def require_distinct_elements(field: str, md: MemoryDesc) -> None:
    """Refuse an output whose strides could send two elements to one address."""
    if md.tag or 0 in md.dims:
        return
    reach = 0
    for stride, extent in sorted(zip(map(abs, shape_strides(md)), md.shape, strict=True)):
        if extent > 1 and stride <= reach:
            raise invalid(field, md, "the strides of an output must not overlap its elements")
        reach += (extent - 1) * stride


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from outermost to innermost. One that takes no step stays where it is."""
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))
