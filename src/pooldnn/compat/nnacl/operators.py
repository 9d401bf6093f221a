"""Convolution, depthwise convolution and deconvolution from a `ConvParameter`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pooldnn import post_op
from pooldnn.compat.buffers import shaped
from pooldnn.compat.nnacl import quantization, translation
from pooldnn.compat.nnacl.parameter import ActType, ConvParameter
from pooldnn.convolution.desc import (
    WINOGRAD_UNITS,
    BaseConvolutionDesc,
    ConvolutionDesc,
    weights_shape,
)
from pooldnn.core import checks
from pooldnn.core.attributes import Attributes
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import as_array, uninitialized
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive
from pooldnn.runtime.words import MAX_THREADS

_DTYPES = {dtype.numpy: dtype for dtype in (DType.f32, DType.s8)}


class _Operator:
    _translate: Callable[[ConvParameter, DType], BaseConvolutionDesc]

    def __init__(
        self,
        conv_param: ConvParameter,
        weight: Any,
        bias: Any = None,
        *,
        engine: Engine | None = None,
    ) -> None:
        weight = np.ascontiguousarray(as_array("weight", weight))
        dtype = _DTYPES.get(weight.dtype)
        if dtype is None:
            raise InvalidArguments(f"weight has dtype {weight.dtype}, but needs float32 or int8")
        desc = self._translate(conv_param, dtype)
        options = _output_stage(conv_param, dtype) | _winograd(conv_param, desc)
        self._thread_num = checks.integer("thread_num", conv_param.thread_num, 1, MAX_THREADS)
        engine = Engine(threads=self._thread_num) if engine is None else engine
        self._pd = PrimitiveDesc(desc.model_copy(update=options), engine)
        first, second, *kernel = weights_shape(desc)
        shape = first, *kernel, second
        if weight.shape not in (shape, (math.prod(shape),)):
            wanted = f"{shape}, or that flat"
            raise InvalidArguments(f"weight has shape {weight.shape}, but needs {wanted}")
        self._weights = self._pd.pack_weights(np.moveaxis(weight.reshape(shape), -1, 1), bias)
        self._primitive = Primitive(self._pd)

    @property
    def impl_name(self) -> str:
        """The pooldnn implementation that runs."""
        return self._pd.impl_name

    def run(self, input: Any, output: Any = None, task_id: int | None = None) -> Any:
        """Run on NHWC or flat arrays, and return `output`, which is allocated if it is None.

        It uses `thread_num` threads. With a `task_id` below `thread_num`, the calling thread does
        that share alone.
        """
        pd = self._pd
        if task_id is not None:
            checks.integer("task_id", task_id, 0, self._thread_num - 1)
            if output is None:
                raise invalid("output", None, "the tasks need one output to share")
        output = uninitialized(pd.dst_desc).array if output is None else output
        run = self._primitive.bind(
            src=shaped("input", input, pd.src_desc.dtype, pd.src_desc.shape),
            dst=shaped("output", output, pd.dst_desc.dtype, pd.dst_desc.shape),
            weights=self._weights,
        )
        run(*() if task_id is None else (task_id, self._thread_num))
        return output


class Convolution(_Operator):
    """A convolution that holds its own packed copy of OHWI weights and a bias.

    float32 weights make it an f32 operator. int8 weights make it an int8 one, with an int32 bias
    and `conv_quant_arg`. An `engine` replaces the default one, which has `thread_num` threads.
    """

    _translate = staticmethod(translation.convolution)


class ConvolutionDepthwise(_Operator):
    """A `Convolution` with one group a channel, whatever `group` says, and (O, H, W, 1) weights."""

    _translate = staticmethod(translation.depthwise)


class Deconvolution(_Operator):
    """A transposed `Convolution`, with IHWO weights."""

    _translate = staticmethod(translation.deconvolution)


def _output_stage(param: ConvParameter, dtype: DType) -> dict[str, Any]:
    if dtype == DType.s8:
        return {"attr": quantization.attributes(param)}
    post_ops = {ActType.No: [], ActType.Relu: [post_op.relu()], ActType.Relu6: [post_op.clip(0, 6)]}
    return {"attr": Attributes(post_ops=post_ops[translation.activation(param)])}


def _winograd(param: ConvParameter, desc: BaseConvolutionDesc) -> dict[str, Any]:
    """The fields that the units ask for, in an f32 convolution. An output unit of 1 is direct."""
    given = param.input_unit, param.output_unit
    is_plain = desc.src.dtype.is_float and desc.groups == 1 and isinstance(desc, ConvolutionDesc)
    if given == (0, 0) or not is_plain:
        return {}
    if param.output_unit == 1:
        return {"alg": "direct"}
    overlap = param.kernel_h - 1
    tile = param.input_unit or param.output_unit + overlap
    if tile not in WINOGRAD_UNITS or param.output_unit not in (0, tile - overlap):
        rule = f"input_unit must be output_unit + {overlap} for this kernel, and 4, 6 or 8"
        raise invalid("input_unit, output_unit", given, rule)
    return {"alg": "winograd", "winograd_unit": tile}
