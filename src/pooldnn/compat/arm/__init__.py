"""The Arm Compute Library's `arm_conv::pooling`: forward pooling of NHWC data."""

from pooldnn.compat.arm.common import PoolingCommon, pooling
from pooldnn.compat.arm.types import (
    Nothing,
    PaddingValues,
    PoolingArgs,
    PoolingConfig,
    PoolingMethod,
    PoolingStride,
    PoolingType,
    PoolingWindow,
    Requantize32,
)

__all__ = [
    "Nothing",
    "PaddingValues",
    "PoolingArgs",
    "PoolingCommon",
    "PoolingConfig",
    "PoolingMethod",
    "PoolingStride",
    "PoolingType",
    "PoolingWindow",
    "Requantize32",
    "pooling",
]
