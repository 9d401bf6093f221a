"""The reference: one matrix product for each tap of the kernel, in 64 bits, an image at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.convolution.desc import (
    BaseConvolutionDesc,
    DeconvolutionDesc,
    has_float_weights,
    padding_mode_of,
    src_quant,
    sums_bytes,
)
from pooldnn.convolution.weights import by_group
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import assign, logical
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import Axis, ceil_div
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.weights import PlainWeights


def _pairs(axis: Axis, tap: int) -> tuple[slice, slice]:
    """The windows in which this tap meets a real element, and those elements."""
    offset = tap * axis.dilation - axis.before
    first = max(0, ceil_div(-offset, axis.stride))
    count = max(0, min(axis.out, ceil_div(axis.size - offset, axis.stride)) - first)
    start = first * axis.stride + offset
    return slice(first, first + count), slice(start, start + count * axis.stride, axis.stride)


def _image(array: Array, md: MemoryDesc, n: int) -> Array:
    """One image with its channels last. A batch of 1 broadcasts."""
    return np.moveaxis(logical(array[n % md.dims[0]][None], md)[0, ...], 0, -1)


class ReferenceKernel:
    def __init__(self, desc: BaseConvolutionDesc) -> None:
        self.desc = desc
        self.axes = (Axis(), Axis(), *axes_of(desc))[-3:]
        self.transposed = isinstance(desc, DeconvolutionDesc)
        # Sums of 8-bit products are exact as f64. Wider integers become Python's own.
        self.wide = np.dtype(np.float64 if has_float_weights(desc) or sums_bytes(desc) else object)

    @np.errstate(all="ignore")
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        desc, weights = self.desc, tensors["weights"]
        assert isinstance(weights, PlainWeights)
        filters = by_group(desc, weights, self.wide)
        for n in range(thread_id, desc.src.dims[0] if desc.out_channels else 0, num_threads):
            x = _image(tensors["src"], desc.src, n).astype(self.wide) - src_quant(desc)[1]
            sums = self._sums(x, filters) + weights.bias.astype(self.wide)
            if sums_bytes(desc):
                sums = sums.astype(np.int64)
            operands = [_image(tensors[k], md, n) for k, md in operand_descs(desc.attr).items()]
            y = np.moveaxis(stage_of(desc).apply(sums, operands), -1, 0)
            assign(tensors["dst"][n : n + 1], desc.dst_desc, y[None])

    def _meeting(self, tap: tuple[int, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The windows in which a tap meets a value, and the elements that hold those."""
        if (mode := padding_mode_of(self.desc)) == "constant":
            windows, elements = zip(*map(_pairs, self.axes, tap), strict=True)
            return windows, elements
        read = (
            mode.source(axis.start(np.arange(axis.out)) + k * axis.dilation, axis.size)
            for axis, k in zip(self.axes, tap, strict=True)
        )
        return (), np.ix_(*read)

    def _sums(self, x: Array, filters: Array) -> Array:
        groups, outputs, inputs, *kernel = filters.shape
        spatial = self.desc.dst_desc.dims[2:]
        x = x.reshape(*(1, 1, *x.shape[:-1])[-3:], groups, inputs)
        sums = np.zeros((*(1, 1, *spatial)[-3:], groups, outputs), self.wide)
        for tap in np.ndindex(*kernel):
            windows, elements = self._meeting(tap)
            read, written = (windows, elements) if self.transposed else (elements, windows)
            products = np.moveaxis(x[read], 3, 0) @ filters[:, None, None, :, :, *tap].mT
            sums[written] += np.moveaxis(products, 0, 3)
        return sums.reshape(*spatial, groups * outputs)
