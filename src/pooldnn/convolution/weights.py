"""Checking the caller's weights."""

from __future__ import annotations

import numpy as np

from pooldnn.convolution.desc import (
    BaseConvolutionDesc,
    DeconvolutionDesc,
    has_float_weights,
    weights_quant,
    weights_shape,
)
from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.runtime.weights import PlainWeights, checked, with_bias


def weights_dtypes(src: DType) -> list[DType]:
    if src == DType.u16:
        return [src, DType.s16]
    return [DType.s8, DType.u8] if src.size == 1 else [src]


def bias_dtypes(src: DType) -> list[DType]:
    if src.size == 1:
        return [DType.s32]
    return [src, DType.f32 if src.is_float else DType.s32] if src.size == 2 else [src]


def plain_weights(desc: BaseConvolutionDesc, weights: object, bias: object) -> PlainWeights:
    """The caller's weights and bias, checked and not yet copied."""
    dtype, channels = desc.src.dtype, (desc.out_channels,)
    kinds, bias_kinds = weights_dtypes(dtype), bias_dtypes(dtype)
    if desc.weights_dtype:
        kinds = bias_kinds = [desc.weights_dtype]
    plain = checked("weights", weights, weights_shape(desc), kinds)
    if not has_float_weights(desc):
        for zero_point in np.ravel(weights_quant(desc).zero_point).tolist():
            checks.integer("weights_quant.zero_point", zero_point, *parse_dtype(plain.dtype).bounds)
    if bias is None:
        bias = np.zeros(channels, bias_kinds[0].numpy)
    return with_bias(plain, checked("bias", bias, channels, bias_kinds))


def by_group(desc: BaseConvolutionDesc, weights: Array, dtype: np.typing.DTypeLike) -> Array:
    """The weights less their zero points, as (groups, out, in, D, H, W)."""
    first, second = weights_shape(desc)[:2]
    shape = desc.groups, first // desc.groups, second, *(1, 1, *desc.kernel)[-3:]
    grouped = np.asarray(weights, dtype).reshape(shape)
    if isinstance(desc, DeconvolutionDesc):
        grouped = grouped.swapaxes(1, 2)
    if not desc.attr.weights_quant:
        return grouped
    zero_points = np.broadcast_to(desc.attr.weights_quant.zero_point, desc.out_channels)
    return np.asarray(grouped - zero_points.astype(dtype).reshape(*grouped.shape[:2], 1, 1, 1, 1))
