"""A pointwise convolution on channels-last tensors, as the matrix product that it is."""

from __future__ import annotations

from pooldnn.convolution.desc import BaseConvolutionDesc, ConvolutionDesc
from pooldnn.core.attributes import operand_descs, weights_fit, with_operands
from pooldnn.core.cache import memoized
from pooldnn.core.descriptor import axes_of, tensors_of
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.symbols import same
from pooldnn.matrix_product.desc import MatMulDesc

_KEPT = 256  # translations


def why_no_product(desc: BaseConvolutionDesc) -> str | None:
    """Why it is no matrix product, or None if it is one."""
    is_pointwise = isinstance(desc, ConvolutionDesc) and desc.groups == 1
    if not is_pointwise or any(n != 1 for n in (*desc.kernel, *desc.stride)):
        return "It takes a convolution of one group, whose kernel and stride are 1."
    sides = zip(axes_of(desc), desc.src.dims[2:], strict=True)
    if any(axis.before or axis.out != size for axis, size in sides):
        return "It takes no padding."
    if not desc.src.dtype.is_float or any(md.block for md in tensors_of(desc).values()):
        return "It takes floats, with no blocked channels."
    if not all(same(md.strides[1], 1) and md.dims[1] > 1 for md in (desc.src, desc.dst_desc)):
        return "It needs each pixel's channels side by side, in src and in dst."
    if not desc.dst_desc.dims[0]:
        return "It takes no empty batch."
    return None


@memoized(_KEPT)
def as_product(desc: BaseConvolutionDesc) -> MatMulDesc:
    """The product on the same memory, with a row for each pixel."""
    matrix = (1,) * len(desc.kernel) + (desc.src.dims[1], desc.out_channels)
    return MatMulDesc(
        src=_by_pixel(desc.src),
        weights=MemoryDesc(matrix, weights_fit(desc.attr) or desc.src.dtype, "any"),
        dst=_by_pixel(desc.dst_desc),
        attr=with_operands(desc.attr, map(_by_pixel, operand_descs(desc.attr).values())),
    )


def _by_pixel(md: MemoryDesc) -> MemoryDesc:
    dims, strides = ((each[0], *each[2:], each[1]) for each in (md.dims, md.strides))
    return MemoryDesc(dims, md.dtype, strides=strides)
