"""Put as many of a model's nodes as can go there into one program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Error, InvalidArguments, Unimplemented, quoted
from pooldnn.core.symbols import value_of
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.builder import Builder, NeedsFixedSizes
from pooldnn.graph.ir.sizes import listed
from pooldnn.graph.ir.values import Value
from pooldnn.graph.report import printable
from pooldnn.integrations.onnx.evaluator import Evaluator, can_fold
from pooldnn.integrations.onnx.functions import body_of, is_function, is_importable
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.importer.blocks import READING_NIBBLES
from pooldnn.integrations.onnx.importer.call import Call
from pooldnn.integrations.onnx.inputs import Form, Input, declared, form_of, plain_dtype
from pooldnn.integrations.onnx.model import Model, Node, needed
from pooldnn.integrations.onnx.protos import attributes_of, name_of
from pooldnn.integrations.onnx.scales import in_bytes
from pooldnn.integrations.onnx.signatures import Known

MEASURING = ("Shape", "Size")
UNKNOWN = "networks have no such operator"


@dataclass(frozen=True)
class Work:
    """Nodes that are still to run, none of which reads only constants."""

    nodes: Sequence[Node]
    constants: Mapping[str, Any]
    outputs: Sequence[str]
    evaluator: Evaluator
    reasons: Mapping[Node, str] = field(default_factory=dict)  # of nodes that need the evaluator

    @classmethod
    def of(cls, model: Model, evaluator: Evaluator, fed: Collection[str] = ()) -> Work:
        """A whole model. `fed` names the inputs whose defaults are overridden."""
        known = {name: x for name, x in model.constants.items() if name not in fed}
        nodes = []
        for node in needed(model.nodes, model.outputs):
            if all(name in known for name in node.reads) and can_fold(node):
                known |= evaluator.fold(node, known)
            else:
                nodes.append(node)
        read = _read(nodes, model.outputs)
        return cls(nodes, {n: x for n, x in known.items() if n in read}, model.outputs, evaluator)

    @property
    def variables(self) -> list[str]:
        """What the nodes and the outputs need from outside."""
        made = {name for node in self.nodes for name in node.outputs}
        read = _read(self.nodes, self.outputs)
        return [name for name in read if name not in made and name not in self.constants]


def _read(nodes: Iterable[Node], outputs: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])


def walked(work: Work, inputs: Mapping[str, Known], trace: Trace, *, strict: bool) -> Walk:
    """Import with open sizes. If a node needs their values, import again with them fixed.

    The evaluator then folds what comes of sizes, and the program holds for those alone.
    """
    walk = Walk(work, inputs, trace, strict=strict)
    if not walk.needs_fixed_sizes or work.reasons:
        return walk
    fixed = Walk(work, {name: _fixed(each) for name, each in inputs.items()}, trace, strict=strict)
    if fixed.refused and not strict:
        return walk
    trace.pin_all_sizes()
    return fixed


def _fixed(known: Known) -> Known:
    return known._replace(shape=tuple(map(value_of, known.shape))) if type(known) is Form else known


class Walk:
    """One pass over some work. Each node is folded, `taken` into the graph, or `left` out of it.

    A node is left out if it has a reason or is `refused`, or reads what such a node makes.
    A `strict` walk is for a whole network. It raises for a fault of the model, and after a refusal
    it goes on with what ONNX can infer, only to find the other refusals.
    The walk of a function's body adds to the graph that it is `within`, under its caller's name.
    """

    def __init__(
        self,
        work: Work,
        inputs: Mapping[str, Known],
        trace: Trace,
        *,
        strict: bool,
        within: tuple[Builder, str] | None = None,
    ) -> None:
        (self.graph, self._caller), self._trace = within or (Builder(), ""), trace
        self.constants = dict(work.constants)
        self.values = {name: x for name, x in inputs.items() if isinstance(x, Value)}
        self.taken: list[Node] = []
        self.left: list[Node] = []
        self.refused: dict[Node, Error] = {}
        self.needs_fixed_sizes = False
        self._forms = {name: x for name, x in inputs.items() if not isinstance(x, Value)}
        self._evaluator, self._is_strict = work.evaluator, strict
        self._read, self._of_sizes = _read(work.nodes, work.outputs), set(self.values)
        for name in inputs if strict else ():  # in their order, and whether or not they are read
            self.value(name)
        for node in work.nodes:
            if not all(map(self._knows, node.reads)):
                self.left.append(node)
            elif all(name in self.constants for name in node.reads) and can_fold(node):
                self.constants |= self._evaluator.fold(node, self.constants)
            elif node in work.reasons:
                self.left.append(node)
            else:
                trace.last_guard = None  # so that an error shows whether sizes had a part in it
                self._try(node)

    def value(self, name: str) -> Value:
        """One of the forms becomes an input of the graph when it is first asked for."""
        if name not in self.values:
            known: Any = self.constants.get(name)
            form = self._forms.get(name) or form_of(known)
            if isinstance(known, Value):
                self.values[name] = known
            elif not (form and (dtype := plain_dtype(form.dtype))):
                raise Unimplemented(f"{quoted(name)} is not a tensor of plain numbers")
            elif known is None:
                self.values[name] = self.graph.inputs[name] = Value(form.shape, dtype)
            else:
                self.values[name] = Value.of(np.asarray(known, dtype.numpy))
        return self.values[name]

    def declared(self, name: str) -> Input:
        """What is known of one of the inputs, or of a result."""
        return declared(
            name, self.values.get(name) or self._forms.get(name, self.constants.get(name))
        )

    def _knows(self, name: str) -> bool:
        return name in self.values or name in self.constants or name in self._forms

    def _try(self, node: Node) -> None:
        try:
            results = [self._measured(node)] if node.operator in MEASURING else self._imported(node)
        except Error as error:
            self._refuse(node, error)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            # ONNX's checker knows nothing of shapes, nor of the values of attributes.
            self._refuse(node, InvalidArguments(f"its arguments do not fit: {error}"))
        else:
            self._take(node, results)

    def _measured(self, node: Node) -> Value:
        (name,), given = node.inputs, attributes_of(node.proto)
        shape = (self._forms.get(name) or self.value(name)).shape
        sizes = shape[given.get("start") : given.get("end")]
        return listed(sizes if node.operator == "Shape" else prod(shape), DType.s64)

    def _imported(self, node: Node) -> Sequence[Value | None]:
        if not is_importable(node.operator):
            raise Unimplemented(UNKNOWN)
        inputs = [self._input(node, name) if name else None for name in node.inputs]
        call = Call(self.graph, node.operator, attributes_of(node.proto), inputs, len(node.outputs))
        with self.graph.naming(self._caller or name_of(node.proto)):
            made = IMPORTERS[node.operator](call) if node.operator in IMPORTERS else []
        results = [made] if isinstance(made, Value) else made
        given = {name for name, result in zip(node.outputs, results, strict=False) if result}
        if not (missing := (self._read.keys() & node.outputs) - given):
            return results
        if is_function(node.operator):
            return self._inlined(node)
        raise Unimplemented(f"networks do not give its output {quoted(min(missing))}")

    def _input(self, node: Node, name: str) -> Value:
        known = self.constants.get(name)
        if node.operator in READING_NIBBLES and (wide := in_bytes(known)) is not known:
            return Value.of(wide)
        return self.value(name)

    def _inlined(self, node: Node) -> Sequence[Value | None]:
        """The results of the function that ONNX defines it by."""
        constants = {name: self.constants[name] for name in node.reads if name in self.constants}
        body = body_of(node, {name: self.declared(name) for name in node.reads}, constants)
        work = Work.of(body, Evaluator(body, self._evaluator.options))
        inputs = {name: self.value(name) for name in work.variables}
        inner = Walk(
            work,
            inputs,
            self._trace,
            strict=False,
            within=(self.graph, self._caller or name_of(node.proto)),
        )
        for part, error in inner.refused.items():
            raise type(error)(f"in its definition, {printable(part.operator)}: {error}")
        return [inner.value(name) if name else None for name in node.outputs]

    def _take(self, node: Node, results: Sequence[Value | None]) -> None:
        is_of_sizes = all(name in self._of_sizes or name in self.constants for name in node.reads)
        for name, result in zip(node.outputs, results, strict=False):
            if not result:
                continue
            self.values[name] = result
            if result.is_constant:
                self.constants[name] = result
            elif is_of_sizes or node.operator in MEASURING:
                self._of_sizes.add(name)
        self.taken.append(node)

    def _refuse(self, node: Node, error: Error) -> None:
        is_fault = not isinstance(error, Unimplemented)
        if is_fault and self._is_strict and not self.refused:
            raise type(error)(f"{node}: {error}")
        self.left.append(node)
        reads_sizes = not is_fault and not self._of_sizes.isdisjoint(node.reads)
        self.needs_fixed_sizes |= reads_sizes or isinstance(error, NeedsFixedSizes)
        if not (is_fault and self._is_strict):  # sizes after a refusal are guesses
            self.refused[node] = error
        if self._is_strict:
            self._guess_outputs(node)

    def _guess_outputs(self, node: Node) -> None:
        known = {name: self.declared(name) for name in node.reads}
        for name, each in self._evaluator.inferred(node, known, self.constants).items():
            if each.dtype is not None and each.dims is not None:
                shape = tuple(1 if isinstance(size, str) else size for size in each.dims)
                self._forms[name] = Form(shape, each.dtype)
