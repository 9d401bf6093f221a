"""The one-line convolution calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pooldnn.convolution.desc import BaseConvolutionDesc, ConvolutionDesc, DeconvolutionDesc
from pooldnn.convolution.weights import bias_dtypes, weights_dtypes
from pooldnn.core import checks
from pooldnn.core.attributes import Attributes
from pooldnn.core.dtypes import Array, ArrayForm, DType, layout_of, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.layouts import memory_order
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, dense_like
from pooldnn.core.numerics import cast
from pooldnn.functional import arrays
from pooldnn.functional.folding import Folding, Ints
from pooldnn.functional.packing import Runner, with_weights
from pooldnn.functional.pooling import Pads, Sizes
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive, unchecked
from pooldnn.runtime.weights import PackedWeights, array_of


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Sizes = 1,
    padding: Pads = 0,
    padding_mode: str = "constant",
    dilation: Sizes = 1,
    groups: int = 1,
    alg: str = "auto",
    precision: str = "full",
    dtype: Any = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Correlate x (N, C, *spatial) with w (out channels, C / groups, *kernel).

    The result is in `dtype`, or x's. Integers saturate, so `dtype="s32"` gives 8-bit sums whole.
    Float weights on integers are summed as floats, and rounded once. `padding_mode` takes
    `np.pad`'s names. `alg` is `auto`, `direct` (never Winograd) or `winograd`. With
    `precision="fast"`, floats may be multiplied as scaled 16-bit integers.
    """
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options |= {"padding_mode": padding_mode, "alg": alg, "precision": precision, "dtype": dtype}
    return _run(ConvolutionDesc, (x, w, bias), out, engine, options)


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Sizes = 1,
    padding: Pads = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    alg: str = "auto",
    precision: str = "full",
    dtype: Any = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """The transpose of `conv`, for x (N, C, *spatial) and w (C, out channels / groups, *kernel)."""
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options |= {"alg": alg, "precision": precision, "dtype": dtype}
    options["output_padding"] = output_padding
    return _run(DeconvolutionDesc, (x, w, bias), out, engine, options)


def _coefficients(
    field: str, given: Any, x: Array, allowed: Callable[[DType], list[DType]]
) -> Array:
    """Weights or a bias as an array. A list takes the first dtype that loses no integer of it."""
    array = arrays.readable(field, given)
    if not isinstance(given, list | tuple):
        return array
    for dtype in allowed(parse_dtype(x.dtype, "x.dtype")):
        converted = cast(array, dtype)
        if dtype.is_float or np.array_equal(converted, array):
            return converted
    return array


def _describe(layout: ArrayForm) -> MemoryDesc:
    shape, byte_strides, numpy_dtype = layout
    dtype = parse_dtype(numpy_dtype, "x.dtype")
    each_axis_alone = Folding(tuple((axis,) for axis in range(len(shape))), looped=0)
    return each_axis_alone.desc(shape, tuple(step // dtype.size for step in byte_strides), dtype)


class _Call:
    """A one-line call, worked out once for its arrays' shapes and strides."""

    def __init__(
        self,
        options: dict[str, Any],
        engine: Engine,
        kind: type[BaseConvolutionDesc],
        x_layout: ArrayForm,
        w_shape: Ints,
        out_layout: ArrayForm | None,
    ) -> None:
        options, shape = dict(options), x_layout[0]
        if not 3 <= len(shape) <= 5 or len(w_shape) != len(shape):
            raise InvalidArguments(
                f"x has shape {shape} and w has {w_shape}, but both need two leading axes "
                "and then the same one to three spatial axes"
            )
        src = _describe(x_layout)
        options["attr"] = Attributes(precision=options.pop("precision"))
        asked = options.pop("dtype")
        self.dtype = src.dtype if asked is None else parse_dtype(asked)
        groups = checks.integer("groups", options["groups"])
        channels = w_shape[1] * groups if kind is DeconvolutionDesc else w_shape[0]
        desc = kind(src=src, out_channels=channels, kernel=w_shape[2:], **options)
        dst = dense_like(src, desc.dst_desc.dims, self.dtype)
        self.shape, order = dst.dims, memory_order(dst.dims, dst.strides)
        self.new_result = arrays.allocator(self.shape, order, self.dtype)
        if out_layout and arrays.has_form(out_layout, self.shape, self.dtype):
            dst = _describe(out_layout)  # any other is refused before the run
        self.pd = PrimitiveDesc(desc.model_copy(update={"dst": dst}), engine)

    @cached_property
    def _primitive(self) -> Primitive:
        """The primitive. It is made last, so that a call with a wrong argument compiles nothing."""
        return Primitive(self.pd)

    def prepare(self, weights: PackedWeights) -> Runner:
        primitive = self._primitive
        if run := unchecked(primitive, weights=array_of(weights)):
            return run
        return lambda x, y: primitive.bind(src=x, weights=weights, dst=y)()


_call = arrays.remembered(_Call)


def _run(
    kind: type[BaseConvolutionDesc],
    inputs: tuple[Any, Any, Any],
    out: Any,
    engine: Engine | None,
    options: dict[str, Any],
) -> Any:
    x, w, bias = inputs
    x = arrays.readable("x", x)
    w = _coefficients("w", w, x, weights_dtypes)
    if w.dtype.kind == "f" and x.dtype.kind in "iu":
        w = w.astype(np.float32) if w.itemsize == 2 else w
        real = options["weights_dtype"] = parse_dtype(w.dtype, "w.dtype")
        bias = None if bias is None else _coefficients("bias", bias, x, lambda _: [real])
    elif bias is not None:
        bias = _coefficients("bias", bias, x, bias_dtypes)
    y = None if out is None else arrays.as_output(out)
    layouts = layout_of(x), w.shape, None if y is None else layout_of(y)
    call = _call(options, arrays.engine_or_default(engine), kind, *layouts)
    if y is None:
        out = y = call.new_result()
    else:
        arrays.check_output(y, call.shape, call.dtype, x=x)
    with_weights(call.pd, w, bias, call.prepare)(x, y)
    return out
