"""The geometry of a `ConvParameter` as our descriptor."""

from __future__ import annotations

from typing import Any

from pooldnn.compat.nnacl.parameter import ActType, ConvParameter
from pooldnn.convolution.desc import BaseConvolutionDesc, ConvolutionDesc, DeconvolutionDesc
from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.memory_desc import MemoryDesc

_POSITIVE = (
    *("kernel_h", "kernel_w", "stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("input_batch", "input_h", "input_w", "input_channel", "output_channel", "thread_num"),
)


def activation(param: ConvParameter) -> ActType:
    name = param.act_type
    return checks.choice("act_type", name.lower() if isinstance(name, str) else name, ActType)


def convolution(param: ConvParameter, dtype: DType = DType.f32) -> BaseConvolutionDesc:
    return _with_output_checked(param, ConvolutionDesc(**_fields(param, dtype)))


def depthwise(param: ConvParameter, dtype: DType = DType.f32) -> BaseConvolutionDesc:
    """A convolution with a group for each channel. NNACL's depthwise kernels ignore `group`."""
    fields = _fields(param, dtype) | {"groups": param.input_channel}
    return _with_output_checked(param, ConvolutionDesc(**fields))


def deconvolution(param: ConvParameter, dtype: DType = DType.f32) -> BaseConvolutionDesc:
    """A deconvolution. An output a little longer than the formula's is our `output_padding`."""
    desc = DeconvolutionDesc(**_fields(param, dtype))
    extras = []
    axes = zip("hw", desc.dst_desc.dims[2:], desc.stride, desc.dilation, strict=True)
    for letter, least, stride, dilation in axes:
        size = getattr(param, f"output_{letter}") or least
        most = least + max(stride, dilation) - 1
        extras.append(checks.integer(f"output_{letter}", size, least, most) - least)
    return _with_output_checked(param, desc.model_copy(update={"output_padding": extras}))


def _fields(param: ConvParameter, dtype: DType) -> dict[str, Any]:
    checks.instance("conv_param", param, ConvParameter)
    for name in _POSITIVE:
        checks.integer(name, getattr(param, name))
    for name in "pad_u", "pad_d", "pad_l", "pad_r":
        checks.integer(name, getattr(param, name), 0)
    dims = param.input_batch, param.input_channel, param.input_h, param.input_w
    return {
        "src": MemoryDesc(dims, dtype, "nhwc"),
        "out_channels": param.output_channel,
        "kernel": (param.kernel_h, param.kernel_w),
        "stride": (param.stride_h, param.stride_w),
        "dilation": (param.dilation_h, param.dilation_w),
        "padding": ((param.pad_u, param.pad_d), (param.pad_l, param.pad_r)),
        "groups": param.group,
    }


def _with_output_checked(param: ConvParameter, desc: BaseConvolutionDesc) -> BaseConvolutionDesc:
    names = "output_batch", "output_channel", "output_h", "output_w"
    for name, size in zip(names, desc.dst_desc.dims, strict=True):
        if getattr(param, name) not in (0, size):
            raise invalid(name, getattr(param, name), f"the other fields give {size}")
    return desc
