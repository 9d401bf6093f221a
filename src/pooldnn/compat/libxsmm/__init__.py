"""LIBXSMM's `libxsmm_dnn_pooling.h`, with the prefix `libxsmm_dnn_` left off."""

from pooldnn.compat.errors import NativeError
from pooldnn.compat.libxsmm import handle as _handle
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

pooling_create_tensor_datalayout = _handle.as_function(Pooling.create_tensor_datalayout)
pooling_get_scratch_size = _handle.as_function(Pooling.get_scratch_size)
pooling_bind_scratch = _handle.as_function(Pooling.bind_scratch)
pooling_release_scratch = _handle.as_function(Pooling.release_scratch)
pooling_bind_tensor = _handle.as_function(Pooling.bind_tensor)
pooling_get_tensor = _handle.as_function(Pooling.get_tensor)
pooling_release_tensor = _handle.as_function(Pooling.release_tensor)
pooling_execute_st = _handle.as_function(Pooling.execute_st)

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
