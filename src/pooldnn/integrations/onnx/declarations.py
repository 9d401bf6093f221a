"""Reading what a model declares of its values, into objects that need no `onnx`."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.integrations.onnx.inputs import UNNAMED, Declared, Input, plain_dtype


def input_of(value: ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    is_typed = tensor.elem_type in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if is_typed else None
    dims = tuple(UNNAMED if size is None else size for size in map(_size, tensor.shape.dim))
    return Input(value.name, dtype, dims if tensor.HasField("shape") else None)


def type_of(given: Input) -> TypeProto:
    """An input's type, as ONNX's shape inference takes it."""
    assert given.dtype is not None
    dims = given.dims and [None if each == UNNAMED else each for each in given.dims]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(given.dtype), dims)


def declaration(name: str, *types: Any) -> Declared:
    """A value's type and shape, each from the first of these `TypeProto`s that tells it."""
    types = tuple(filter(None, types))
    kind = next((each for each in types if each.WhichOneof("value")), None)
    shapes = (each.tensor_type.shape for each in types if each.tensor_type.HasField("shape"))
    dims = next((shape.dim for shape in shapes), ())
    return Declared(name, _spelt(kind) if kind else "", tuple(map(_size, dims)))


def _size(dim: Any) -> int | str | None:
    """A declared size: a number, a name, or None. Paddle writes an open size as -1."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return str(dim.dim_param) or None


def _spelt(kind: Any) -> str:
    def element(code: int) -> str:
        is_known = code in TensorProto.DataType.values()
        return str(TensorProto.DataType.Name(code) if is_known else code).lower()

    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelt(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelt(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(kind.map_type.key_type)},{_spelt(kind.map_type.value_type)})"
    return f"tensor({element(kind.tensor_type.elem_type)})"


def numpy_dtype(code: int) -> np.dtype[Any]:
    """The dtype that ONNX numbers so."""
    if code not in helper.get_all_tensor_dtypes():
        raise InvalidArguments(f"ONNX has no element type {code}")
    return helper.tensor_dtype_to_np_dtype(code)


def held_dtype(code: int) -> DType:
    """The dtype that ONNX numbers so, which must be one that networks hold."""
    if not (dtype := plain_dtype(wanted := numpy_dtype(code))):
        raise Unimplemented(f"networks do not cast to {wanted}")
    return dtype
