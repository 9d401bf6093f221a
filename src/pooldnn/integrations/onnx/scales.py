"""A quantized tensor's scale and zero point: checked, and shaped to broadcast against it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.core.window import ceil_div
from pooldnn.graph.ir.values import Quantized, Value, resized
from pooldnn.graph.operators import blocks
from pooldnn.integrations.onnx.declarations import numpy_dtype
from pooldnn.integrations.onnx.inputs import Form

INTEGERS = tuple(map(np.dtype, ("uint8", "int8", "uint16", "int16", "int32")))
MOST_PRODUCTS = 2**31 // 255**2  # of bytes less their zero points, whose sum fits in 32 bits
_BELOW_BYTES = "int4", "uint4", "int2", "uint2"


class Scales(NamedTuple):
    """A scale and a zero point that broadcast against their tensor."""

    scale: Array
    zero_point: Array

    @classmethod
    def of(
        cls, form: Form, scale: Array, zero_point: Array | None, axis: int | None, block: int = 0
    ) -> Scales:
        """The scales of integers of that form. With no `axis`, one of each serves the tensor."""
        if form.dtype not in INTEGERS or scale.dtype.kind != "f":
            raise Unimplemented(f"networks take no {form.dtype} with a {scale.dtype} scale")
        require_finite(scale)
        if zero_point is None:
            zero_point = np.zeros((), form.dtype)
        elif zero_point.dtype != form.dtype:
            zero_point = _within(zero_point, form.dtype)
        named = ("scale", scale), ("zero point", zero_point)
        return cls(*(shaped(*each, form.shape, axis, block) for each in named))


def require_finite(*scales: Array) -> None:
    for scale in scales:
        if not (is_finite := np.isfinite(scale)).all():
            raise InvalidArguments(f"its scale {scale[~is_finite].flat[0]} is not finite")


def dequantized(inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Value | None:
    """What DequantizeLinear makes of constants. None if their types are not those of networks."""
    x, scale, zero_point, *_ = *map(in_bytes, inputs), None
    if x.dtype not in INTEGERS or scale.dtype.kind != "f" or attributes.get("output_dtype"):
        return None
    axis, block = along(attributes)
    is_byte_matrix = x.itemsize == 1 and x.ndim == 2
    if block and not block % blocks.SIZE_MULTIPLE and is_byte_matrix and scale.size > 1:
        axis = checks.axis("axis", axis, x.ndim)
        if (count := ceil_div(x.shape[axis], checks.integer("block_size", block))) > 1:
            each = Form(resized(x.shape, axis, count), x.dtype)
            numbers = np.broadcast_arrays(*Scales.of(each, scale, zero_point, axis, 1))
            return blocks.from_integers(x, numbers[0], numbers[1], axis, block)
    scales = Scales.of(Form(x.shape, x.dtype), scale, zero_point, axis, block)
    return Value.of(Quantized(x, *scales))


def in_bytes(x: Any) -> Any:
    """An array of 4-bit or 2-bit integers as int8, and anything else as it is."""
    return x.astype(np.int8) if isinstance(x, np.ndarray) and x.dtype.name in _BELOW_BYTES else x


def quantized_dtype(attributes: Mapping[str, Any], zero_point: Array | None) -> np.dtype[Any]:
    """The type that QuantizeLinear gives."""
    if named := attributes.get("output_dtype"):
        return numpy_dtype(named)
    return np.dtype(np.uint8) if zero_point is None else zero_point.dtype


def along(attributes: Mapping[str, Any]) -> tuple[int, int]:
    """The axis and the block size of QuantizeLinear or DequantizeLinear."""
    return attributes.get("axis", 1), attributes.get("block_size", 0)


def _within(zero_point: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        cast = zero_point.astype(dtype)
    if (outside := zero_point[cast != zero_point]).size:
        raise InvalidArguments(f"its zero point {outside.flat[0]} is outside {dtype}")
    return cast


def shaped(
    name: str, numbers: Array, shape: tuple[int, ...], axis: int | None, block: int
) -> Array:
    """Scales or zero points, to broadcast against a tensor of that shape."""
    rank = len(shape)
    if numbers.size == 1:
        return numbers.reshape((1,) * rank)
    if axis is None:
        raise InvalidArguments(f"its {name} has the shape {numbers.shape}, and must be one number")
    axis = checks.axis("axis", axis, rank)
    wanted: tuple[int, ...] = (shape[axis],)
    if block:
        count = ceil_div(shape[axis], checks.integer("block_size", block))
        wanted = resized(shape, axis, count)
    if numbers.shape != wanted:
        needs = f"axis {axis} of the shape {shape} needs {wanted}"
        raise InvalidArguments(f"its {name} has the shape {numbers.shape}, but {needs}")
    if block:
        return numbers.take(np.arange(shape[axis]) // block, axis)
    return numbers.reshape([-1 if each == axis else 1 for each in range(rank)])
