"""The inner product problem, and the convolution that computes it."""

from __future__ import annotations

import itertools
import math
from typing import Any, Self

from pydantic import Field, model_validator

from pooldnn.convolution.desc import ConvolutionDesc
from pooldnn.core import checks
from pooldnn.core.attributes import Attributes, operand_descs, require_broadcastable, with_operands
from pooldnn.core.cache import memoized
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid
from pooldnn.core.layouts import require_layout
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst
from pooldnn.core.model import coerced
from pooldnn.core.output_stage import OutputStage

_KEPT = 256  # translations


class InnerProductDesc(Descriptor):
    """A fully connected layer: each image of `src`, flattened, times a matrix, plus a bias.

    Weights have the shape (out_channels, C·spatial), in the logical order whatever src's layout.
    `dst` has the dims (N, out_channels).
    """

    _positional = "src", "out_channels"

    src: MemoryDesc
    out_channels: int
    dst: MemoryDesc | None = None
    attr: Attributes = Field(default_factory=Attributes)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given["src"] = require_layout("src", coerced(MemoryDesc, "src", given["src"]))
        given["out_channels"] = checks.integer("out_channels", given["out_channels"], 0)
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if DType.boolean in (self.src.dtype, self.dst_desc.dtype):
            raise invalid("dtype", "bool", "has no inner product")
        require_broadcastable(self.attr, self.dst_desc)
        self._stage  # noqa: B018 - the convolution checks the quantization
        return self

    @property
    def _own_format(self) -> int:
        return 2

    @property
    def src_desc(self) -> MemoryDesc:
        """The input."""
        return self.src

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        plain = MemoryDesc(self.src.dims[:2], self.src.dtype, "nc")
        return resolve_dst(plain, self.dst, (self.src.dims[0], self.out_channels))

    @cached_property
    def _stage(self) -> OutputStage:
        return stage_of(as_convolution(self))


def inputs_of(desc: InnerProductDesc) -> int:
    return math.prod(desc.src.dims[1:])


def _image_axes(src: MemoryDesc) -> list[tuple[int, int]]:
    """The extent and stride of each axis of one image, in logical order. A block is an axis."""
    axes = list(zip(src.dims[1:], src.strides[1:], strict=True))
    if src.block:
        axes[:1] = (src.dims[1] // src.block, src.strides[1]), (src.block, 1)
    return axes


def run_order(src: MemoryDesc) -> tuple[int, ...] | None:
    """An image's axes from the outermost in, if its elements are evenly spaced in that order."""
    if src.dims[1] % (src.block or 1):
        return None
    axes = _image_axes(src)
    moving = [index for index, (extent, _) in enumerate(axes) if extent > 1]
    order = sorted(moving, key=lambda index: -abs(axes[index][1]))
    for outer, inner in itertools.pairwise(order):
        if axes[outer][1] != math.prod(axes[inner]):
            return None
    return tuple(order)


def _batch_as_pixels(md: MemoryDesc) -> MemoryDesc:
    dims, strides = ((one, n[1], n[0], *n[2:]) for one, n in ((1, md.dims), (0, md.strides)))
    return MemoryDesc(dims, md.dtype, strides=strides, block=md.block)


def _flattened(src: MemoryDesc) -> MemoryDesc:
    """src with one axis for each image, where its elements are evenly spaced."""
    dims = src.dims[0], math.prod(src.dims[1:])
    if (order := run_order(src)) is None and dims[1]:
        return src
    step = _image_axes(src)[order[-1]][1] if order else 1
    return MemoryDesc(dims, src.dtype, strides=(src.strides[0], step))


@memoized(_KEPT)
def as_convolution(desc: InnerProductDesc) -> ConvolutionDesc:
    """The convolution on the same memory. Images become pixels, which share each weight.

    Where an image cannot be flattened, one window covers it.
    """
    src = _flattened(desc.src)
    window = src.dims[2:]
    has_room = len(window) < 3 and src.dims[0] > 0

    def place(md: MemoryDesc) -> MemoryDesc:
        extra = (len(window) if has_room else len(window) or 1) + 2 - len(md.dims)
        dims, strides = md.dims + (1,) * extra, md.strides + (0,) * extra
        md = MemoryDesc(dims, md.dtype, strides=strides, block=md.block)
        return _batch_as_pixels(md) if has_room else md

    return ConvolutionDesc(
        src=place(src),
        out_channels=desc.out_channels,
        kernel=(1, *window) if has_room or not window else window,
        dst=place(desc.dst_desc),
        alg="direct",
        attr=with_operands(desc.attr, map(place, operand_descs(desc.attr).values())),
    )


def in_run_order(desc: InnerProductDesc, weights: Array) -> Array:
    """(out, C·spatial) weights, with each row in the order that the convolution reads src."""
    if not (order := run_order(desc.src)) or not weights.size:
        return weights
    extents = [extent for extent, _ in _image_axes(desc.src)]
    rest = [index for index in range(len(extents)) if index not in order]
    return weights.reshape(-1, *extents).transpose(0, *(1 + i for i in (*rest, *order)))
