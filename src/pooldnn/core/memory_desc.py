"""How a logical N, C, spatial tensor lies in memory."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from pooldnn.core import checks
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid, quoted
from pooldnn.core.layouts import (
    DESCRIBED_RANKS,
    Layout,
    c_is_last_axis,
    dense_strides,
    format_tag,
    require_distinct_elements,
    require_layout,
)
from pooldnn.core.lazy import cached_property
from pooldnn.core.model import Sizes, Versioned
from pooldnn.core.window import ceil_div

_DESCS_KEPT = 1024
_MAX_EXTENT = 2**63 - 1
_BLOCKED_TAG = re.compile(r"nC(w|hw|dhw)([1-9][0-9]{0,8})c")


def _block_of(tag: object, rank: int) -> int | None:
    """Check a tag and return its channel block."""
    plain = format_tag(rank), format_tag(rank, channels_last=True)
    if isinstance(tag, str):
        if tag in (*plain, "any"):
            return None
        if (match := _BLOCKED_TAG.fullmatch(tag)) and len(match[1]) == rank:
            return int(match[2])
    if not rank:
        raise invalid("tag", tag, "a tensor of rank 2 takes nc or any")
    known = ", ".join((*plain, format_tag(rank, block=16)))
    raise invalid("tag", tag, f"a tensor of rank {rank + 2} takes {known} (any block size) or any")


class MemoryDesc(Versioned, Layout):
    """A tensor's logical dims (N, C, then up to three spatial axes), dtype and layout.

    The layout is a `tag` such as `nc`, `nchw`, `nhwc` or `nChw16c`, or `strides` in elements.
    Strides with a `block` describe blocked channels; the C stride then steps from block to block.
    """

    dims: Sizes
    dtype: DType
    tag: str | None = None
    # `strides` and `block` are also properties, with values for every layout.
    given_strides: Sizes | None = Field(default=None, alias="strides")
    given_block: int | None = Field(default=None, alias="block")

    model_config = Versioned.model_config | {"serialize_by_alias": True}

    def __init__(
        self, /, dims: Any = None, dtype: Any = None, tag: str | None = None, **layout: Any
    ) -> None:
        super().__init__(dims=dims, dtype=dtype, tag=tag, **layout)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        dims, tag, strides = given["dims"], given.get("tag"), given.get("strides")
        if not checks.is_sequence(dims) or len(dims) not in DESCRIBED_RANKS:
            raise invalid("dims", dims, "must be N, C and up to three spatial axes")
        given["dims"] = tuple(checks.integer("dims", extent, 0, _MAX_EXTENT) for extent in dims)
        given["dtype"] = parse_dtype(given["dtype"])
        if (tag is None) == (strides is None):
            both = f"tag={quoted(tag)}, strides={quoted(strides)}"
            raise InvalidArguments(f"{both}: give exactly one of them")
        if tag is not None:
            _block_of(tag, len(dims) - 2)
            if given.get("block") is not None:
                raise invalid("block", given["block"], "goes with strides; a tag names its own")
            return given
        strides = given["strides"]
        if not checks.is_sequence(strides) or len(strides) != len(dims):
            raise invalid("strides", strides, f"needs one value for each of the {len(dims)} dims")
        given["strides"] = tuple(
            checks.integer("strides", stride, -_MAX_EXTENT, _MAX_EXTENT) for stride in strides
        )
        if given.get("block") is not None:
            given["block"] = checks.integer("block", given["block"])
            if len(dims) == 2:
                raise invalid("block", given["block"], "needs a spatial axis")
        return given

    @property
    def _own_format(self) -> int:
        return 2 if len(self.dims) == 2 else 1

    def __repr__(self) -> str:
        block = f", block={self.block}" if self.given_block else ""
        layout = repr(self.tag) if self.tag else f"strides={self.strides}{block}"
        return f"MemoryDesc({self.dims}, {self.dtype!r}, {layout})"

    __str__ = __repr__

    @cached_property
    def block(self) -> int | None:
        """The channel block, or None for a plain layout."""
        return _block_of(self.tag, len(self.dims) - 2) if self.tag else self.given_block

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The step of each logical axis in elements; for C in a blocked layout, of a block."""
        if self.given_strides is not None:
            return self.given_strides
        dense = dense_strides(self.shape)
        if c_is_last_axis(self):
            return dense[0], dense[-1], *dense[1:-1]
        return dense[: len(self.dims)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The physical shape: that of the ndarray which holds the tensor."""
        batch, channels, *spatial = self.dims
        if self.block:
            return batch, ceil_div(channels, self.block), *spatial, self.block
        return (batch, *spatial, channels) if c_is_last_axis(self) else self.dims

    @cached_property
    def nbytes(self) -> int:
        """The bytes from the tensor's lowest address to past its highest."""
        if 0 in self.dims:
            return 0
        axes = zip(self.shape, self._shape_strides, strict=True)
        return (1 + sum((extent - 1) * abs(stride) for extent, stride in axes)) * self.dtype.size

    @cached_property
    def _shape_strides(self) -> tuple[int, ...]:
        if self.given_strides is None:
            return dense_strides(self.shape)
        return (*self.given_strides, 1) if self.block else self.given_strides


def is_channels_last(md: MemoryDesc) -> bool:
    """Whether a pixel's channels lie closer together than any two pixels, with no block."""
    if md.tag or md.block:
        return c_is_last_axis(md)
    pixel_steps = [abs(s) for n, s in zip(md.dims[2:], md.strides[2:], strict=True) if n > 1]
    if md.dims[1] == 1:
        return md.strides[1] == 1
    return abs(md.strides[1]) < min(pixel_steps, default=2)


def matches_tag(md: MemoryDesc, tag: str) -> bool:
    """Whether every element lies where the tag would put it."""
    dense = MemoryDesc(md.dims, md.dtype, tag)
    extents = md.shape[:-1] if md.block else md.dims
    axes = zip(extents, md.strides, dense.strides, strict=True)
    return md.block == dense.block and all(n <= 1 or ours == its for n, ours, its in axes)


@memoized(_DESCS_KEPT)
def tagged(dims: tuple[int, ...], dtype: DType, tag: str) -> MemoryDesc:
    """A remembered descriptor, of trusted arguments. A network describes a few many times."""
    return MemoryDesc(dims, dtype, tag)


def dense_like(md: MemoryDesc, dims: Sequence[int], dtype: DType) -> MemoryDesc:
    """A dense tensor in the same kind of layout."""
    tag = format_tag(len(dims) - 2, channels_last=is_channels_last(md), block=md.block)
    return tagged(tuple(dims), dtype, tag)


def require_spatial(field: str, md: MemoryDesc) -> MemoryDesc:
    """A tensor with a layout, over which a window can slide."""
    if len(require_layout(field, md).dims) == 2:
        raise invalid(field, md, "its dims must be N, C and one to three spatial axes")
    return md


def resolve_dst(src: MemoryDesc, dst: MemoryDesc | None, dims: Sequence[int]) -> MemoryDesc:
    """A problem's dst, with whatever the user left open taken from src."""
    if dst is None:
        return dense_like(src, dims, src.dtype)
    if dst.dims != tuple(dims):
        raise invalid("dst", dst, f"the problem gives dims {tuple(dims)}")
    if dst.tag == "any":
        return dense_like(src, dims, dst.dtype)
    require_distinct_elements("dst", dst)
    return dst
