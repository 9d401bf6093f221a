"""What a rule needs to replace one node with others."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.integrations.onnx.protos import all_nodes, attributes_of, label, subgraphs

UPGRADED = "pooldnn.upgraded"  # the converter leaves alone the nodes of a domain it does not know


class Names:
    """The names of a whole model's values, and a source of unused ones."""

    def __init__(self, graph: GraphProto) -> None:
        nodes = list(all_nodes(graph))
        graphs = [graph, *(each for node in nodes for each in subgraphs(node))]
        self.read = {name for node in nodes for name in node.input}
        self.read |= {value.name for each in graphs for value in each.output}
        self._taken = self.read | {name for node in nodes for name in node.output}
        self._taken |= {v.name for each in graphs for v in (*each.input, *each.initializer)}

    def new(self, stem: str) -> str:
        name = next(name for i in count() if (name := f"{stem}.{i}") not in self._taken)
        self._taken.add(name)
        return name


@dataclass(frozen=True)
class Scope:
    """What is known inside one graph."""

    opset: int
    names: Names
    types: ChainMap[str, TypeProto]
    constants: ChainMap[str, TensorProto]

    def element_type(self, name: str) -> int:
        """A value's element type, or `TensorProto.UNDEFINED` where inference could not tell."""
        return self.types.get(name, TypeProto()).tensor_type.elem_type

    def rank(self, name: str) -> int | None:
        tensor = self.types.get(name, TypeProto()).tensor_type
        return len(tensor.shape.dim) if tensor.HasField("shape") else None

    def value(self, name: str) -> Array | None:
        tensor = self.constants.get(name)
        return None if tensor is None or tensor.external_data else numpy_helper.to_array(tensor)


class Rewrite:
    """One old node, and the nodes of the current opset that take its place."""

    def __init__(self, node: NodeProto, scope: Scope) -> None:
        self.node, self.scope = node, scope
        self.inputs, self.attributes = list(node.input), attributes_of(node)
        self.nodes: list[NodeProto] = []

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return the name of its result."""
        output = self.scope.names.new(self.node.output[0])
        self.nodes.append(helper.make_node(op_type, inputs, [output], None, None, UPGRADED))
        self.nodes[-1].attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        return output

    def finish(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        """Append the node that gives the old one's results."""
        self.add(op_type, *inputs, **attributes)
        self.nodes[-1].name = self.node.name
        self.nodes[-1].output[:] = self.node.output

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def scalar(self, value: float, like: str) -> str:
        """A constant of another value's type."""
        if not (element_type := self.scope.element_type(like)):
            return self.add("CastLike", self.constant(value, np.float32), like)
        with np.errstate(over="ignore"):
            return self.constant(value, helper.tensor_dtype_to_np_dtype(element_type))

    def refusal(self, reason: str) -> Unimplemented:
        where = f"{label(self.node)} cannot be converted from opset {self.scope.opset}"
        return Unimplemented(f"{where}: {reason}")
