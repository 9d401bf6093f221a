"""The one-line convolution calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc, DeconvolutionDesc, FilterDesc
from pooldnn.convolution.weights import bias_dtypes, weights_dtypes
from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.memory import as_array, logical
from pooldnn.core.memory_desc import MemoryDesc, dense_like
from pooldnn.core.numerics import cast
from pooldnn.functional import arrays
from pooldnn.functional.folding import Folding, Ints
from pooldnn.functional.packing import packed_weights
from pooldnn.functional.pooling import Pads, Sizes
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive


def conv(
    x: Any, w: Any, bias: Any = None, *,
    stride: Sizes = 1, padding: Pads = 0, dilation: Sizes = 1, groups: int = 1,
    dtype: Any = None, out: Any = None, engine: Engine | None = None,
) -> Any:  # fmt: skip
    """Correlate x (N, C, *spatial) with w (out channels, C / groups, *kernel).

    The result is in `dtype`, or x's. Integers saturate, so `dtype="s32"` gives 8-bit sums whole.
    """
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    return _run(ConvolutionDesc, x, w, bias, groups, dtype, out, engine, window)


def conv_transpose(
    x: Any, w: Any, bias: Any = None, *,
    stride: Sizes = 1, padding: Pads = 0, output_padding: Sizes = 0, dilation: Sizes = 1,
    groups: int = 1, dtype: Any = None, out: Any = None, engine: Engine | None = None,
) -> Any:  # fmt: skip
    """The transpose of `conv`, for x (N, C, *spatial) and w (C, out channels / groups, *kernel)."""
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    window["output_padding"] = output_padding
    return _run(DeconvolutionDesc, x, w, bias, groups, dtype, out, engine, window)


def _coefficients(field: str, given: Any, dtypes: list[DType]) -> Array:
    """A list has no dtype of its own, so it takes the first that loses no integer of it."""
    array = as_array(field, given)
    for dtype in dtypes if isinstance(given, list | tuple) else ():
        converted = cast(array, dtype)
        if dtype.is_float or np.array_equal(converted, array):
            return converted
    return array


def _describe(shape: Ints, byte_strides: Ints, dtype: DType) -> MemoryDesc:
    each_axis_alone = Folding(tuple((axis,) for axis in range(len(shape))), looped=0)
    return each_axis_alone.desc(shape, tuple(step // dtype.size for step in byte_strides), dtype)


@arrays.remembered
def _primitive(
    window: dict[str, Any],
    engine: Engine,
    kind: type[FilterDesc],
    x_layout: tuple[Ints, Ints, DType],
    w_shape: Ints,
    dtype: DType,
    out_layout: tuple[Ints, Ints] | None,
) -> Primitive:
    src = _describe(*x_layout)
    groups = checks.integer("groups", window["groups"])
    channels = w_shape[1] * groups if kind._transposed else w_shape[0]
    desc = kind(src=src, out_channels=channels, kernel=w_shape[2:], **window)
    dst = dense_like(src, desc.dst_desc.dims, dtype)
    if out_layout and out_layout[0] == dst.dims:  # a wrong `out` is refused before the run
        dst = _describe(*out_layout, dtype)
    return Primitive(PrimitiveDesc(desc.model_copy(update={"dst": dst}), engine))


def _run(
    kind: type[FilterDesc], x: Any, w: Any, bias: Any, groups: int, dtype: Any, out: Any,
    engine: Engine | None, window: dict[str, Any],
) -> Any:  # fmt: skip
    x, engine = as_array("x", x), arrays.engine_or_default(engine)
    src_dtype = parse_dtype(x.dtype)
    w = _coefficients("w", w, weights_dtypes(src_dtype))
    bias = None if bias is None else _coefficients("bias", bias, bias_dtypes(src_dtype))
    if not 3 <= x.ndim <= 5 or w.ndim != x.ndim:
        raise InvalidArguments(
            f"x has shape {x.shape} and w has {w.shape}, but both need two leading axes "
            "and then the same one to three spatial axes"
        )
    dtype = src_dtype if dtype is None else parse_dtype(dtype)
    y = None if out is None else arrays.as_output(out)
    tensors = (x.shape, x.strides, src_dtype), w.shape, dtype
    out_layout = None if y is None else (y.shape, y.strides)
    primitive = _primitive(window | {"groups": groups}, engine, kind, *tensors, out_layout)
    dst = primitive.pd.dst_desc
    packed = packed_weights(primitive.pd, w, bias)
    if y is None:
        out = y = logical(arrays.empty(dst.shape, dtype), dst)
    arrays.check_output(y, dst.dims, dtype, x=x)
    primitive.bind(src=x, weights=packed, dst=y)()
    return out
