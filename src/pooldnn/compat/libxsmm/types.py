"""LIBXSMM's enums, with its own numbers, and its descriptor and tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from pooldnn.compat.buffers import elements
from pooldnn.compat.errors import reported_as
from pooldnn.compat.structs import Int32, Struct
from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType


class Err(IntEnum):
    """`LIBXSMM_DNN_ERR_*`: the `code` of a `NativeError`."""

    CREATE_HANDLE = 100001
    UNSUPPORTED_DATATYPE = 100002
    INVALID_HANDLE = 100004
    DATA_NOT_BOUND = 100005
    INVALID_TENSOR = 100007
    MISMATCH_TENSOR = 100008
    INVALID_HANDLE_TENSOR = 100009
    INVALID_KIND = 100010
    INVALID_FORMAT_GENERAL = 100016
    INVALID_LAYOUT = 100018
    SCRATCH_NOT_ALLOCED = 100020
    UNKNOWN_TENSOR_TYPE = 100021
    INVALID_FORMAT_FUSEDBN = 100032
    UNSUPPORTED_POOLING = 100033


class PoolingType(IntEnum):
    """`LIBXSMM_DNN_POOLING_*`. The average divides by the whole window."""

    MAX = 1
    AVG = 2


class Datatype(IntEnum):
    """`LIBXSMM_DNN_DATATYPE_*`. Pooling takes F32 or BF16; the others may label a mask."""

    F64 = 0
    F32 = 1
    BF16 = 2
    I32 = 4
    I16 = 5
    I8 = 6


class TensorFormat(IntEnum):
    """`LIBXSMM_DNN_TENSOR_FORMAT_*`. LIBXSMM, the blocked one, runs; NHWC only has layouts."""

    LIBXSMM = 1
    NHWC = 2
    NCHW = 4


class ComputeKind(IntEnum):
    """`LIBXSMM_DNN_COMPUTE_KIND_*`. Pooling has FWD and BWD."""

    FWD = 0
    BWD = 1
    UPD = 2
    BWDUPD = 3
    ALL = 4


class TensorType(IntEnum):
    """A handle's five slots, and INPUT and OUTPUT, which serve layout queries only."""

    REGULAR_INPUT = 0
    GRADIENT_INPUT = 3
    REGULAR_OUTPUT = 5
    GRADIENT_OUTPUT = 6
    INPUT = 7
    OUTPUT = 8
    POOLING_MASK = 33


class TensorDimtype(IntEnum):
    """`LIBXSMM_DNN_TENSOR_DIMTYPE_*`."""

    N = 0
    H = 1
    W = 2
    C = 3


@dataclass
class PoolingDesc(Struct):
    """`libxsmm_dnn_pooling_desc`: an R×S window moves by u and v over N×C×H×W.

    `pad_h` and `pad_w` are logical padding. The `_in` and `_out` ones are borders in memory.
    """

    N: Int32 = 0
    C: Int32 = 0
    H: Int32 = 0
    W: Int32 = 0
    R: Int32 = 0
    S: Int32 = 0
    u: Int32 = 1
    v: Int32 = 1
    pad_h: Int32 = 0
    pad_w: Int32 = 0
    pad_h_in: Int32 = 0
    pad_w_in: Int32 = 0
    pad_h_out: Int32 = 0
    pad_w_out: Int32 = 0
    threads: Int32 = 1
    datatype_in: Datatype = Datatype.F32
    datatype_out: Datatype = Datatype.F32
    datatype_mask: Datatype = Datatype.I32
    buffer_format: TensorFormat = TensorFormat.LIBXSMM
    pooling_type: PoolingType = PoolingType.MAX


ELEMENT_TYPES = {Datatype.F32: DType.f32, Datatype.BF16: DType.bf16}


@dataclass(frozen=True)
class TensorDatalayout:
    """A tensor's dimensions, innermost first. As in LIBXSMM, equality ignores `tensor_type`."""

    dim_type: tuple[TensorDimtype, ...]
    dim_size: tuple[int, ...]
    format: TensorFormat
    datatype: Datatype
    tensor_type: TensorType = field(compare=False)

    @property
    def num_dims(self) -> int:
        """Five when blocked, four for NHWC."""
        return len(self.dim_size)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an ndarray in this layout, borders included."""
        return self.dim_size[::-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of that ndarray. A mask is int32, whatever `datatype` labels it."""
        return self._element.numpy

    @property
    def _element(self) -> DType:
        is_mask = self.tensor_type == TensorType.POOLING_MASK
        return DType.s32 if is_mask else ELEMENT_TYPES[self.datatype]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A layout, and `data`: the caller's buffer seen in the layout's shape."""

    layout: TensorDatalayout
    data: Array


def link_tensor(layout: TensorDatalayout, data: Any) -> Tensor:
    """Lay `layout` over a contiguous array or raw bytes, with no copy."""
    with reported_as(Err.INVALID_LAYOUT):
        checks.instance("layout", layout, TensorDatalayout)
    with reported_as(Err.MISMATCH_TENSOR):
        flat = elements("data", data, layout._element, math.prod(layout.shape))  # noqa: SLF001
    return Tensor(layout, flat.reshape(layout.shape))
