"""LIBXSMM's `libxsmm_dnn_pooling.h`, with the prefix `libxsmm_dnn_` left off."""

from pooldnn.compat.errors import NativeError
from pooldnn.compat.libxsmm.handle import Pooling, create_pooling, destroy_pooling
from pooldnn.compat.libxsmm.types import (
    ComputeKind,
    Datatype,
    Err,
    PoolingDesc,
    PoolingType,
    Tensor,
    TensorDatalayout,
    TensorDimtype,
    TensorFormat,
    TensorType,
    link_tensor,
)

# The handle's methods under the header's names, which take the handle first.
pooling_create_tensor_datalayout = Pooling.create_tensor_datalayout
pooling_get_scratch_size = Pooling.get_scratch_size
pooling_bind_scratch = Pooling.bind_scratch
pooling_release_scratch = Pooling.release_scratch
pooling_bind_tensor = Pooling.bind_tensor
pooling_get_tensor = Pooling.get_tensor
pooling_release_tensor = Pooling.release_tensor
pooling_execute_st = Pooling.execute_st

__all__ = [
    "ComputeKind",
    "Datatype",
    "Err",
    "NativeError",
    "Pooling",
    "PoolingDesc",
    "PoolingType",
    "Tensor",
    "TensorDatalayout",
    "TensorDimtype",
    "TensorFormat",
    "TensorType",
    "create_pooling",
    "destroy_pooling",
    "link_tensor",
    "pooling_bind_scratch",
    "pooling_bind_tensor",
    "pooling_create_tensor_datalayout",
    "pooling_execute_st",
    "pooling_get_scratch_size",
    "pooling_get_tensor",
    "pooling_release_scratch",
    "pooling_release_tensor",
]
