"""Put as many of a model's nodes as can go there into one graph, for inputs of known shapes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from pooldnn.core.dtypes import parse_dtype
from pooldnn.core.errors import Error, InvalidArguments, Unimplemented, quoted
from pooldnn.graph.graph import Graph, naming
from pooldnn.graph.nodes import Value
from pooldnn.integrations.onnx.evaluator import Evaluator, can_fold
from pooldnn.integrations.onnx.importer import arithmetic, layers, movement, quantized, statistics
from pooldnn.integrations.onnx.importer.call import Call
from pooldnn.integrations.onnx.inputs import Form, form_of
from pooldnn.integrations.onnx.model import Node, needed
from pooldnn.integrations.onnx.protos import attributes_of

IMPORTERS = arithmetic.IMPORTERS | layers.IMPORTERS | movement.IMPORTERS | statistics.IMPORTERS
IMPORTERS |= quantized.IMPORTERS
MEASURING = ("Shape", "Size")
UNKNOWN = "networks have no such operator"


def folded(
    nodes: Iterable[Node], constants: Mapping[str, Any], outputs: Collection[str], by: Evaluator
) -> tuple[list[Node], dict[str, Any]]:
    """The nodes that depend on an input, and the constants that those and the outputs read."""
    known, left = dict(constants), []
    for node in needed(nodes, outputs):
        if all(name in known for name in node.reads) and can_fold(node):
            known |= by.fold(node, known)
        else:
            left.append(node)
    read = {name for node in left for name in node.reads}.union(outputs)
    return left, {name: value for name, value in known.items() if name in read}


class Walk:
    """After `visit`, each node is folded, `taken` into the graph, or `left` out of it.

    A node is left out if it is avoided or `refused`, or reads what such a node makes.
    """

    def __init__(
        self, constants: Mapping[str, Any], forms: Mapping[str, Form | None], by: Evaluator
    ) -> None:
        self.graph, self.constants = Graph(), dict(constants)
        self.values: dict[str, Value] = {}
        self.inputs: list[str] = []
        self.taken: list[Node] = []
        self.left: list[Node] = []
        self.refused: dict[Node, Error] = {}
        self._forms, self._evaluator = dict(forms), by
        self._read: set[str] = set()

    def visit(
        self,
        nodes: Sequence[Node],
        outputs: Collection[str],
        *,
        avoiding: Collection[Node] = (),
        past_refusals: bool = False,
    ) -> None:
        """With `past_refusals` it looks for more of them, and the graph is then of no use."""
        self._read = {name for node in nodes for name in node.reads}.union(outputs)
        for node in nodes:
            if not all(map(self._knows, node.reads)):
                self.left.append(node)
            elif all(name in self.constants for name in node.reads) and can_fold(node):
                self.constants |= self._evaluator.fold(node, self.constants)
            elif node in avoiding:
                self.left.append(node)
            else:
                self._try(node)
                if past_refusals and node in self.refused:
                    self._forms |= self._evaluator.inferred(node, self._form_of, self.constants)

    def value(self, name: str) -> Value:
        """One of the forms becomes an input of the graph when it is first asked for."""
        if name not in self.values:
            form, dtype = self._forms[name], None
            with suppress(InvalidArguments):
                dtype = parse_dtype(form.dtype.newbyteorder("=")) if form else None
            if not (form and dtype):
                raise Unimplemented(f"{quoted(name)} is not a tensor of plain numbers")
            self.values[name] = self.graph.input(name, form.shape, dtype)
            self.inputs.append(name)
        return self.values[name]

    def _knows(self, name: str) -> bool:
        return name in self.values or name in self.constants or name in self._forms

    def _form_of(self, name: str) -> Form | None:
        if value := self.values.get(name):
            return Form(value.shape, value.dtype.numpy)
        return self._forms.get(name) or form_of(self.constants.get(name))

    def _try(self, node: Node) -> None:
        try:
            if node.operator in MEASURING:
                self._measure(node)
            else:
                self._take(node)
        except Error as error:
            self.refused[node] = error
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            # ONNX's checker knows nothing of shapes, nor of the values of attributes.
            self.refused[node] = InvalidArguments(f"its arguments do not fit: {error}")
        if node in self.refused:
            self.left.append(node)

    def _measure(self, node: Node) -> None:
        (name,), given = node.inputs, attributes_of(node.proto)
        shape = (self._forms.get(name) or self.value(name)).shape
        sizes = shape[given.get("start") : given.get("end")]
        result = sizes if node.operator == "Shape" else prod(shape)
        self.constants[node.outputs[0]] = np.array(result, np.int64)

    def _take(self, node: Node) -> None:
        if node.operator not in IMPORTERS:
            raise Unimplemented(UNKNOWN)
        inputs = [self._argument(name) if name else None for name in node.inputs]
        if any(x is not None and 0 in x.shape for x in inputs[: node.operator != "Concat"]):
            raise Unimplemented("its input is empty")
        with naming(self.graph, node.proto.name or node.outputs[0]):
            made = IMPORTERS[node.operator](
                Call(self.graph, node, attributes_of(node.proto), inputs)
            )
        results = [made] if isinstance(made, Value | np.ndarray) else made
        if missing := self._read.intersection(node.outputs[len(results) :]):
            raise Unimplemented(f"networks do not give its output {quoted(min(missing))}")
        if any(0 in result.shape for result in results):
            raise Unimplemented("its output is empty")
        for name, result in zip(node.outputs, results, strict=False):
            if isinstance(result, Value):
                self.values[name] = result
            else:
                self.constants[name] = result
        self.taken.append(node)

    def _argument(self, name: str) -> Any:
        if name not in self.constants:
            return self.value(name)
        if not isinstance(self.constants[name], np.ndarray):
            raise Unimplemented(f"{quoted(name)} is not a tensor")
        return self.constants[name]
