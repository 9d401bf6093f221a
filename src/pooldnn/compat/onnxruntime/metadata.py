"""What a session says of its model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open size is its name in the model, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def described(name: str, *types: Any) -> NodeArg:
    """From the first of these `TypeProto`s that tells each thing."""
    kind = next((each for each in types if each and each.WhichOneof("value")), None)
    shapes = (
        each.tensor_type.shape for each in types if each and each.tensor_type.HasField("shape")
    )
    dims = next((shape.dim for shape in shapes), ())
    return NodeArg(name, _spelt(kind) if kind else "", list(map(_size, dims)))


def _size(dim: Any) -> int | str | None:
    is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
    return dim.dim_value if is_fixed else dim.dim_param or None


def _spelt(kind: Any) -> str:
    from onnx import TensorProto

    def element(code: int) -> str:
        return str(TensorProto.DataType.Name(code)).lower()

    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelt(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelt(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(kind.map_type.key_type)},{_spelt(kind.map_type.value_type)})"
    return f"tensor({element(kind.tensor_type.elem_type)})"
