"""NNACL's `conv_parameter.h`, with the trailing underscores left off its fields."""

from pooldnn.compat.nnacl.geometry import (
    DECONV_WINOGRAD_BUFFER_COUNT,
    DECONV_WINOGRAD_DEFAULT_TILE,
    DECONV_WINOGRAD_DEFAULT_UNIT,
    DeConvComputeUnit,
    DeConvParam,
    DeConvWg,
    DeConvWgABuffer,
    SlidingWindowParam,
    init_deconv_param,
    init_sliding_param_conv,
    init_sliding_param_conv_dw,
    select_output_unit,
)
from pooldnn.compat.nnacl.operators import Convolution, ConvolutionDepthwise, Deconvolution
from pooldnn.compat.nnacl.parameter import (
    ActType,
    ConvParameter,
    ConvQuantArg,
    OpParameter,
    QuantArg,
)
from pooldnn.compat.nnacl.quantization import init_conv_quant_arg

__all__ = [
    "DECONV_WINOGRAD_BUFFER_COUNT",
    "DECONV_WINOGRAD_DEFAULT_TILE",
    "DECONV_WINOGRAD_DEFAULT_UNIT",
    "ActType",
    "ConvParameter",
    "ConvQuantArg",
    "Convolution",
    "ConvolutionDepthwise",
    "DeConvComputeUnit",
    "DeConvParam",
    "DeConvWg",
    "DeConvWgABuffer",
    "Deconvolution",
    "OpParameter",
    "QuantArg",
    "SlidingWindowParam",
    "init_conv_quant_arg",
    "init_deconv_param",
    "init_sliding_param_conv",
    "init_sliding_param_conv_dw",
    "select_output_unit",
]
