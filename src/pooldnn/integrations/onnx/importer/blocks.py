"""ONNX Runtime's operators on weights that are quantized in blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.blocks import unpacked
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.precision import Precision
from pooldnn.core.window import ceil_div
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import blocks, indexing, views
from pooldnn.graph.operators.linear import matmul
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.scales import require_finite

# What each `accuracy_level` lets the inputs be rounded to. 2 and 3 name 16-bit floats.
_ROUNDINGS: dict[int, dict[str, Any]] = {
    2: {"precision": Precision.fast},
    3: {"precision": Precision.fast},
    4: {"in_bytes": True},
}


def _sized(name: str, array: Array, shape: tuple[int, ...], kinds: str) -> Array:
    """A constant in that shape, and of those dtype kinds. Exporters give it in any shape."""
    if array.dtype.kind not in kinds or (kinds == "u" and array.itemsize > 1):
        raise InvalidArguments(f"its {name} cannot be {array.dtype}")
    if array.size != np.prod(shape, dtype=object):
        raise InvalidArguments(f"its {name} has the shape {array.shape}, and needs {shape}")
    return array.reshape(shape)


def _bits_and_size(call: Call) -> tuple[int, int]:
    bits, size = call.get("bits", 4), checks.integer("block_size", call.get("block_size", 128), 16)
    if bits not in (2, 4, 8):
        raise invalid("bits", bits, "must be 2, 4 or 8")
    if size & size - 1:
        raise invalid("block_size", size, "must be a power of two")
    return bits, size


def _scales(call: Call, shape: tuple[int, ...]) -> Array:
    scales = _sized("scales", call.constant(2), shape, "fV")
    require_finite(scales)
    return scales


def _zero_points(call: Call, shape: tuple[int, ...], bits: int, default: int) -> Array:
    """The blocks' zero points. Bytes are packed along the last axis, as the weights are."""
    if not call.has(3):
        return np.broadcast_to(np.uint8(default), shape)
    if (given := call.constant(3)).dtype != np.uint8:
        return _sized("zero_points", given, shape, "ifV")
    stored = _sized("zero_points", given, (*shape[:-1], ceil_div(shape[-1] * bits, 8)), "u")
    return unpacked(stored, bits)[..., : shape[-1]]


def _matmul(call: Call) -> Value:
    call.take_only(6, "K N bits block_size accuracy_level")
    (bits, size), x = _bits_and_size(call), call.x
    inputs, outputs = (checks.integer(name, call.get(name, None)) for name in "KN")
    shape = outputs, ceil_div(inputs, size)
    stored = _sized("B", call.constant(1), (*shape, size * bits // 8), "u")
    scales, zeros = _scales(call, shape), _zero_points(call, shape, bits, 1 << bits - 1)
    if call.has(4):  # each input names its block
        groups = _sized("g_idx", np.ravel(call.constant(4))[:inputs], (inputs,), "i")
        if not 0 <= groups.min() <= groups.max() < shape[1]:
            raise InvalidArguments(f"its g_idx names blocks outside 0 to {shape[1] - 1}")
        integers = unpacked(stored, bits).reshape(outputs, -1)[:, :inputs]
        weights = blocks.from_integers(integers.T, scales.T[groups], zeros.T[groups], 0, 1)
    else:
        weights = blocks.from_bytes(stored, bits, scales, zeros, inputs, 0)
    bias = Value.of(_sized("bias", call.constant(5), (outputs,), "fV")) if call.has(5) else None
    return matmul(call.graph, x, weights, bias, **_ROUNDINGS.get(call.get("accuracy_level", 0), {}))


def _gather(call: Call) -> Value:
    """GatherBlockQuantized. 4-bit data has come as int8; uint8 is packed along its last axis."""
    call.take_only(4, "bits block_size gather_axis quantize_axis")
    (bits, size), data = _bits_and_size(call), call.constant(0)
    if not (is_packed := data.dtype == np.uint8) and data.dtype != np.int8:
        raise InvalidArguments(f"its data cannot be {data.dtype}")
    integers = unpacked(data, bits) if is_packed else data
    axis = views.axis_of(integers, call.get("quantize_axis", 1))
    shape = resized(integers.shape, axis, ceil_div(integers.shape[axis], size))
    zeros = _zero_points(call, shape, bits, is_packed << bits - 1)
    table = blocks.from_integers(integers, _scales(call, shape), zeros, axis, size)
    along = views.axis_of(table, call.get("gather_axis", 0))
    return indexing.take(call.graph, table, call.value(1), along)


IMPORTERS: dict[str, Importer] = {
    "com.microsoft.GatherBlockQuantized": _gather,
    "com.microsoft.MatMulNBits": _matmul,
}
READING_NIBBLES = {"com.microsoft.GatherBlockQuantized"}
