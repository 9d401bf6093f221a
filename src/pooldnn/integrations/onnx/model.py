"""Read a model, check it and bring it to one opset, with its weights set aside as arrays."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)
from onnx.checker import ValidationError
from onnx.external_data_helper import uses_external_data
from onnx.shape_inference import InferenceError, infer_shapes

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import (
    InvalidArguments,
    OutOfMemory,
    Unimplemented,
    message_of,
    own_memory_errors,
    quoted,
)
from pooldnn.core.lazy import cached_property
from pooldnn.integrations.onnx.declarations import declaration, input_of
from pooldnn.integrations.onnx.files import ModelFiles
from pooldnn.integrations.onnx.in_numpy import Unseeded
from pooldnn.integrations.onnx.inputs import About, Input, checked_shapes, require_known
from pooldnn.integrations.onnx.parsing import parsed
from pooldnn.integrations.onnx.protos import (
    all_graphs,
    all_tensors,
    attributes_of,
    label,
    literal_of,
    names_read,
    nodes_of,
    operator_of,
    opsets_of,
    require_valid,
    subgraphs,
)
from pooldnn.integrations.onnx.sequences import join_sequences
from pooldnn.integrations.onnx.tensors import array_of, fetch
from pooldnn.integrations.onnx.tidying import tidy
from pooldnn.integrations.onnx.upgrade import upgraded

LARGEST_SHAPE_DATA = 64  # elements; shape inference reads sizes, axes and pads from constants
MOST_NESTING = 24  # of branches and loops
RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")  # how such operators' names begin
_BYTES: dict[int, DType] = {TensorProto.UINT8: DType.u8, TensorProto.INT8: DType.s8}


class Node:
    """A node, with what is asked of it often."""

    def __init__(self, proto: NodeProto) -> None:
        self.proto = proto
        self.operator = operator_of(proto)
        self.inputs, self.outputs = tuple(proto.input[:]), tuple(proto.output[:])
        self.reads = tuple(dict.fromkeys(filter(None, names_read(proto))))

    @cached_property
    def bodies(self) -> dict[str, Body]:
        """The node's graphs, by their attributes' names."""
        graphs = self.proto.attribute if subgraphs(self.proto) else ()
        return {each.name: Body.of(each.g) for each in graphs if each.HasField("g")}

    @cached_property
    def invariants(self) -> list[int]:
        """The inputs of a loop that its body passes on as they are, as Keras does its weights."""
        if self.operator != "Loop" or not (body := self.bodies.get("body")):
            return []
        states = zip(body.inputs[2:], body.outputs[1:], self.inputs[2:], strict=False)
        return [index for index, (x, y, _) in enumerate(states, 2) if y == x.name]

    @cached_property
    def generator(self) -> np.random.Generator:
        """The stream of a random node. It goes on where it was when the node is imported anew."""
        seed = attributes_of(self.proto).get("seed")
        return Unseeded() if seed is None else np.random.default_rng([*struct.pack("<f", seed)])

    def __str__(self) -> str:
        return label(self.proto)


class Body(NamedTuple):
    """A branch, or the body of a loop."""

    nodes: list[Node]
    constants: dict[str, Array]
    inputs: list[Input]
    outputs: list[str]
    types: Sequence[Input] = ()  # of the outputs

    @classmethod
    def of(cls, graph: GraphProto) -> Body:
        constants = {t.name: array_of(t.name, t) for t in graph.initializer}
        inputs = [input_of(each) for each in graph.input if each.name not in constants]
        same = {each.name: each.name for each in inputs}  # what only passes an input on
        for node in graph.node:
            if operator_of(node) == "Identity" and node.input[0] in same:
                same[node.output[0]] = same[node.input[0]]
        outputs = [same.get(each.name, each.name) for each in graph.output]
        nodes = needed(map(Node, graph.node), outputs)
        return cls(nodes, constants, inputs, outputs, list(map(input_of, graph.output)))


@dataclass(frozen=True)
class Model:
    """A valid model at one opset, with its functions inlined and its nodes in order."""

    nodes: list[Node]
    constants: dict[str, Array]
    inputs: dict[str, Input]  # with those that have a default among the constants
    outputs: list[str]
    types: dict[str, TypeProto]  # as far as inference can tell
    opsets: dict[str, int]
    metadata: dict[str, str] = field(default_factory=dict)
    header: ModelProto = field(default_factory=ModelProto)  # its file's, with only the outputs

    @property
    def required(self) -> list[str]:
        return [name for name in self.inputs if name not in self.constants]

    @property
    def about(self) -> About:
        header, graph = self.header, self.header.graph
        inputs = {name: declaration(name, self.types[name]) for name in self.inputs}
        required = [inputs.pop(name) for name in self.required]
        outputs = [declaration(y.name, y.type, self.types.get(y.name)) for y in graph.output]
        texts = header.producer_name, graph.name, header.domain, header.doc_string, graph.doc_string
        declared = required, list(inputs.values()), outputs
        return About(self.inputs, *declared, texts, header.model_version, self.metadata)

    def with_shapes(self, shapes: Mapping[str, Sequence[int]] | None) -> Model:
        """The same model, for inputs of these shapes only."""
        require_known(shapes := checked_shapes(shapes), self.required)
        given = {n: self.inputs[n].with_shape(s) for n, s in shapes.items() if s is not None}
        return replace(self, inputs=self.inputs | given)


def needed(nodes: Iterable[Node], outputs: Collection[str]) -> list[Node]:
    """The nodes that the outputs depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.reads)
            kept.append(node)
    return kept[::-1]


@own_memory_errors()
def read(source: Any, memory_limit: int) -> Model:
    """The model of a path, bytes, `ModelFiles`, or a `ModelProto`, which is left as it is."""
    if isinstance(source, ModelProto):
        proto, files = source, None
    else:
        files = source if isinstance(source, ModelFiles) else ModelFiles.of(source)
        proto = parsed(files)
    _require_shallow(proto)
    light, weights = _without_weights(proto)
    graphs = all_graphs(light)
    _require_text(light, nodes_of(graphs))
    _require_bytes_in_range(proto.graph)
    tensors = all_tensors(graphs)
    _require_room([*weights.values(), *tensors], memory_limit)
    fetch([*weights.items(), *((each.name, each) for each in tensors)], files)
    for tensor in filter(uses_external_data, tensors):
        tensor.CopyFrom(numpy_helper.from_array(array_of(tensor.name, tensor, files), tensor.name))
    constants = {name: array_of(name, tensor, files) for name, tensor in weights.items()}
    tidy(light, graphs)
    require_valid(light, nodes_of(all_graphs(light)))
    metadata = {_text(each.key): _text(each.value) for each in proto.metadata_props}
    model = model_of(light, constants, len(proto.graph.input))
    return replace(model, metadata=metadata, header=_header(proto))


def _header(proto: ModelProto) -> ModelProto:
    """A copy with only the texts, the version and the outputs, for `Model.about`."""
    graph = proto.graph
    name, description = _text(graph.name), _text(graph.doc_string)
    bare = GraphProto(name=name, doc_string=description, output=graph.output)
    texts: dict[str, Any] = {
        name: _text(getattr(proto, name)) for name in ("producer_name", "domain", "doc_string")
    }
    return ModelProto(graph=bare, model_version=proto.model_version, **texts)


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def model_of(proto: ModelProto, weights: dict[str, Array], inputs: int) -> Model:
    """The `Model` of a valid message. Inputs after the first `inputs` stand for `weights`."""
    proto = upgraded(proto)
    graph = proto.graph
    try:
        inferred = graph if graph.value_info else infer_shapes(proto).graph
    except (InferenceError, ValidationError, ValueError) as error:
        raise InvalidArguments(f"the model is invalid: {message_of(error)}") from None
    join_sequences(inferred)
    return Model(
        nodes=[Node(node) for node in inferred.node],
        constants=weights | {t.name: array_of(t.name, t) for t in graph.initializer},
        inputs={value.name: input_of(value) for value in graph.input[:inputs]},
        outputs=[value.name for value in graph.output],
        types={v.name: v.type for v in (*inferred.output, *inferred.value_info, *graph.input)},
        opsets=opsets_of(proto),
    )


def _without_weights(model: ModelProto) -> tuple[ModelProto, dict[str, TensorProto]]:
    """A copy that takes its weights as inputs: ONNX's tools serialise whatever they are given."""
    source, copy = model.graph, ModelProto(ir_version=model.ir_version)
    if not model.HasField("graph"):
        raise InvalidArguments("the model has no graph: it is empty, damaged or not ONNX")
    copy.opset_import.extend(model.opset_import)
    copy.functions.extend(model.functions)
    graph = copy.graph
    graph.input.extend(source.input)
    graph.output.extend(source.output)
    for output in graph.output:
        output.ClearField("type")  # it is often stale
    graph.sparse_initializer.extend(source.sparse_initializer)
    weights: dict[str, TensorProto] = {}
    initializers = {each.name: each for each in source.initializer}
    if len(initializers) < len(source.initializer):
        for tensor in source.initializer:
            if tensor != initializers[tensor.name]:
                raise InvalidArguments(f"the tensor {quoted(tensor.name)} has two different values")
    for name, tensor in initializers.items():
        if _is_weight(tensor):
            weights[name] = tensor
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
    return copy, weights


def _require_shallow(model: ModelProto) -> None:
    nodes = nodes_of([model.graph, *model.functions])
    for _ in range(MOST_NESTING):
        nodes = nodes_of(graph for node in nodes for graph in subgraphs(node))
    for node in filter(subgraphs, nodes):
        raise Unimplemented(f"{label(node)} nests graphs more than {MOST_NESTING} deep")


def _require_room(tensors: Iterable[TensorProto], limit: int) -> None:
    """Check the weights' size before any is read: external ones may be far beyond the file's."""
    total, known = 0, helper.get_all_tensor_dtypes()
    for tensor in tensors:
        if tensor.data_type in known:
            total += prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if total > limit:
            subject = f"the tensor {quoted(tensor.name)} brings the weights to {total} bytes"
            raise OutOfMemory(f"{subject}, above memory_limit={limit}")


def _require_bytes_in_range(graph: GraphProto) -> None:
    """Check the bytes that a file lists as 32-bit numbers, which ONNX's reader would wrap."""
    constants = ((n.output[0], t) for n in graph.node if (t := literal_of(n)) is not None)
    for name, tensor in (*((each.name, each) for each in graph.initializer), *constants):
        if (dtype := _BYTES.get(tensor.data_type)) and tensor.int32_data:
            low, high = dtype.bounds
            if outside := [number for number in tensor.int32_data if not low <= number <= high]:
                reader = next((f"{label(n)}: " for n in graph.node if name in n.input), "")
                complaint = f"holds {outside[0]}, outside {dtype.numpy}"
                raise InvalidArguments(f"{reader}{quoted(name)} {complaint}")


def _require_text(model: ModelProto, nodes: list[NodeProto]) -> None:
    graph = model.graph
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    names += [each.domain for owner in (model, *model.functions) for each in owner.opset_import]
    for node in nodes:
        names += node.name, node.op_type, node.domain, *node.input[:], *node.output[:]
    if damaged := [name for name in names if not isinstance(name, str)]:
        raise InvalidArguments(f"the model is damaged: the name {quoted(damaged[0])} is not UTF-8")


def _is_weight(tensor: TensorProto) -> bool:
    return isinstance(tensor.name, str) and prod(tensor.dims) > LARGEST_SHAPE_DATA


def seed_all(nodes: Iterable[Node], seeds: np.random.Generator) -> None:
    """Give a stream from `seeds` to each node that has no seed of its own, in bodies too."""
    for node in nodes:
        if node.operator.startswith(RANDOM) and "seed" not in attributes_of(node.proto):
            node.generator = seeds.spawn(1)[0]
        for body in node.bodies.values():
            seed_all(body.nodes, seeds)
