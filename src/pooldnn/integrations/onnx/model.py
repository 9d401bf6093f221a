"""Read a model, check it and bring it to one opset, with its weights set aside as arrays."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data
from onnx.shape_inference import InferenceError, infer_shapes

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, OutOfMemory, Unimplemented, invalid, quoted
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.protos import (
    all_nodes,
    all_tensors,
    checked,
    label,
    literal_of,
    operator_of,
    subgraphs,
)
from pooldnn.integrations.onnx.upgrade import upgraded

LARGEST_SHAPE_DATA = 64  # elements; shape inference reads sizes, axes and pads from constants
_BYTES: dict[int, DType] = {TensorProto.UINT8: DType.u8, TensorProto.INT8: DType.s8}


class Node:
    """A node of the main graph, with what is asked of it often."""

    def __init__(self, proto: NodeProto) -> None:
        self.proto = proto
        self.operator = operator_of(proto)
        self.inputs, self.outputs = tuple(proto.input), tuple(proto.output)
        self.reads = tuple(dict.fromkeys(filter(None, _names_read(proto))))

    def __str__(self) -> str:
        return label(self.proto)


def _names_read(node: NodeProto) -> Iterator[str]:
    """Branches and loop bodies also read values of the graph around them."""
    yield from node.input
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in _names_read(inner)]
        yield from (name for name in (*read, *(v.name for v in graph.output)) if name not in own)


@dataclass(frozen=True)
class Model:
    nodes: list[Node]
    constants: dict[str, Array]
    inputs: dict[str, Input]  # with those that have a default among the constants
    outputs: list[str]
    types: dict[str, TypeProto]  # as far as inference can tell
    opsets: dict[str, int]

    @property
    def required(self) -> list[str]:
        return [name for name in self.inputs if name not in self.constants]


def needed(nodes: Iterable[Node], outputs: Collection[str]) -> list[Node]:
    """The nodes that the outputs depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


def read(source: Any, memory_limit: int) -> Model:
    """From a path or a `ModelProto`, which is left as it is."""
    if isinstance(source, ModelProto):
        proto, folder = source, None
    elif isinstance(source, str | os.PathLike):
        proto, folder = _parsed(Path(source)), str(Path(source).absolute().parent)
    else:
        raise invalid("model", source, "must be a path or a ModelProto")
    light, weights = _without_weights(proto)
    _require_bytes(proto.graph)
    _require_room([*weights.values(), *all_tensors(light)], memory_limit)
    for tensor in filter(uses_external_data, all_tensors(light)):
        with _reading(tensor.name, tensor, folder):
            load_external_data_for_tensor(tensor, folder or "")
    constants = {name: _array(name, tensor, folder) for name, tensor in weights.items()}
    return described(checked(light), constants, len(proto.graph.input))


def described(proto: ModelProto, weights: dict[str, Array], inputs: int) -> Model:
    """Of a valid model. Its graph's inputs beyond the first few stand for `weights`."""
    proto = upgraded(proto)
    graph = proto.graph
    if graph.sparse_initializer:
        name = quoted(graph.sparse_initializer[0].values.name)
        raise Unimplemented(f"the initializer {name} is sparse")
    try:
        inferred = graph.value_info or infer_shapes(proto).graph.value_info
    except (InferenceError, ValidationError, ValueError) as error:
        raise InvalidArguments(f"the model is invalid: {error}") from None
    return Model(
        nodes=[Node(node) for node in graph.node],
        constants=weights | {t.name: _array(t.name, t, None) for t in graph.initializer},
        inputs={value.name: Input.of(value) for value in graph.input[:inputs]},
        outputs=[value.name for value in graph.output],
        types={value.name: value.type for value in (*graph.output, *inferred, *graph.input)},
        opsets={each.domain: each.version for each in proto.opset_import},
    )


def _parsed(path: Path) -> ModelProto:
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise InvalidArguments(f"{path} is not an ONNX model, or is damaged or cut short") from None
    except (OSError, ValueError) as error:
        raise InvalidArguments(f"{path}: {getattr(error, 'strerror', error)}") from None


def _without_weights(model: ModelProto) -> tuple[ModelProto, dict[str, TensorProto]]:
    """A copy that takes its weights as inputs: ONNX's tools serialise whatever they are given."""
    source, copy = model.graph, ModelProto(ir_version=model.ir_version)
    if not model.HasField("graph"):
        raise InvalidArguments("the model has no graph: it is empty, damaged or not ONNX")
    copy.opset_import.extend(model.opset_import)
    copy.functions.extend(model.functions)
    graph = copy.graph
    graph.name = "model"
    for field in "input", "output", "sparse_initializer":
        getattr(graph, field).extend(getattr(source, field))
    weights: dict[str, TensorProto] = {}
    for tensor in source.initializer:
        if _is_weight(tensor) and tensor.name not in weights:
            weights[tensor.name] = tensor
        else:
            graph.initializer.append(tensor)
    declared = {value.name for value in source.input}
    for node in source.node:  # Paddle keeps its weights in nodes
        if (literal := literal_of(node)) is not None and _is_weight(literal):
            weights[node.output[0]] = literal
        else:
            graph.node.append(node)
    for name, tensor in weights.items():
        if name not in declared:
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    _require_text(copy)
    return copy, weights


def _require_room(tensors: Iterable[TensorProto], limit: int) -> None:
    """Before any is read, since external weights may be far larger than the model's file."""
    total, known = 0, helper.get_all_tensor_dtypes()
    for tensor in tensors:
        if tensor.data_type in known:
            total += prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if total > limit:
            subject = f"the tensor {quoted(tensor.name)} brings the weights to {total} bytes"
            raise OutOfMemory(f"{subject}, above memory_limit={limit}")


def _require_bytes(graph: GraphProto) -> None:
    """A file may list bytes, such as zero points, as 32-bit numbers. ONNX's reader wraps those."""
    constants = ((n.output[0], t) for n in graph.node if (t := literal_of(n)) is not None)
    for name, tensor in (*((each.name, each) for each in graph.initializer), *constants):
        if (dtype := _BYTES.get(tensor.data_type)) and tensor.int32_data:
            low, high = dtype.bounds
            if outside := [number for number in tensor.int32_data if not low <= number <= high]:
                reader = next((f"{label(n)}: " for n in graph.node if name in n.input), "")
                raise InvalidArguments(
                    f"{reader}{quoted(name)} holds {outside[0]}, outside {dtype.numpy}"
                )


def _require_text(model: ModelProto) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    graph = model.graph
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    for node in all_nodes(graph):
        names += node.name, node.op_type, node.domain, *node.input, *node.output
    if damaged := [name for name in names if not isinstance(name, str)]:
        raise InvalidArguments(f"the model is damaged: the name {quoted(damaged[0])} is not UTF-8")


def _is_weight(tensor: TensorProto) -> bool:
    return isinstance(tensor.name, str) and prod(tensor.dims) > LARGEST_SHAPE_DATA


def _array(name: str, tensor: TensorProto, folder: str | None) -> Array:
    with _reading(name, tensor, folder):
        return numpy_helper.to_array(tensor, folder or "")


@contextmanager
def _reading(name: str, tensor: TensorProto, folder: str | None) -> Iterator[None]:
    """ONNX's reader refuses a location that leaves the folder, by a link or otherwise."""
    subject = f"the tensor {quoted(name)}"
    if uses_external_data(tensor):
        file = next((each.value for each in tensor.external_data if each.key == "location"), "")
        subject += f" in the file {quoted(file)}"
        if folder is None:
            raise InvalidArguments(f"{subject} is not loaded: give the model's path, or load it")
    try:
        yield
    except (ValidationError, OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise InvalidArguments(f"cannot read {subject}: {error}") from None
