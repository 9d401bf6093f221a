"""Put as many of a model's nodes as can go there into one program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Error, InvalidArguments, OutOfMemory, Unimplemented, quoted
from pooldnn.core.lazy import cached_property
from pooldnn.core.symbols import typical, value_of
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.builder import Builder, NeedsFixedSizes, RunsApart
from pooldnn.graph.ir.sizes import MOST_LISTED, is_listed, listed
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.control import Uncounted
from pooldnn.graph.report import printable
from pooldnn.integrations.onnx.errands import Errand
from pooldnn.integrations.onnx.evaluator import Evaluator, can_fold
from pooldnn.integrations.onnx.functions import body_of, is_function, is_importable
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.importer.blocks import READING_NIBBLES
from pooldnn.integrations.onnx.importer.call import Call, InNumPy, NeedsElements
from pooldnn.integrations.onnx.inputs import (
    UNNAMED,
    Form,
    Input,
    declared,
    form_of,
    named,
    plain_dtype,
)
from pooldnn.integrations.onnx.model import Body, Model, Node, needed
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
    errands: Mapping[Node, Errand] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, evaluator: Evaluator, fed: Collection[str] = ()) -> Work:
        """A whole model. `fed` names the inputs whose defaults are overridden."""
        known = {name: x for name, x in model.constants.items() if name not in fed}
        return cls._folded(needed(model.nodes, model.outputs), known, model.outputs, evaluator)

    def within(self, body: Body, node: Node) -> Work:
        """One of a node's bodies."""
        own = {each.name for each in body.inputs}.union(*(each.outputs for each in body.nodes))
        outer = {n: self.constants[n] for n in node.reads if n in self.constants and n not in own}
        passed = {body.inputs[index].name: node.inputs[index] for index in node.invariants}
        outer |= {own: self.constants[n] for own, n in passed.items() if n in self.constants}
        return self._folded(body.nodes, outer | body.constants, body.outputs, self.evaluator)

    @classmethod
    def _folded(
        cls,
        given: Iterable[Node],
        known: dict[str, Any],
        outputs: Sequence[str],
        evaluator: Evaluator,
    ) -> Work:
        nodes = []
        for node in given:
            if all(name in known for name in node.reads) and can_fold(node):
                known |= evaluator.fold(node, known)
            else:
                nodes.append(node)
        read = _read(nodes, outputs)
        return cls(nodes, {n: x for n, x in known.items() if n in read}, outputs, evaluator)

    @cached_property
    def read(self) -> dict[str, None]:
        """All that the nodes and the outputs read."""
        return _read(self.nodes, self.outputs)

    @cached_property
    def variables(self) -> list[str]:
        """What they need from outside."""
        made = {name for node in self.nodes for name in node.outputs}
        return [name for name in self.read if name not in made and name not in self.constants]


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

    A node is left out if it has a reason, is `refused`, is `waiting` for a run, or reads what such
    a node makes. One that waits is an errand, or needs sizes that a tensor holds.
    A `strict` walk is for `load`. It raises for a fault of the model, and after a refusal
    it goes on with what ONNX can infer, only to find the other refusals.
    The walk of a body adds to the graph that it is `within`, under its caller's name if it has one.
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
        self.waiting: dict[Node, str] = {}
        self.errands: dict[Node, Errand] = {}
        self.needs_fixed_sizes, self.is_strict = False, strict
        self.constants |= {name: x for name, x in self.values.items() if x.is_constant}
        self._holding_sizes: dict[str, tuple[int, ...]] = {}  # with their shapes
        self._forms = {name: x for name, x in inputs.items() if not isinstance(x, Value)}
        self._work, self._evaluator = work, work.evaluator
        self._of_sizes = {name for name, x in self.values.items() if x.contents is not None}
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
                if within and isinstance(self.refused.get(node), InvalidArguments):
                    break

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
        known = self.values.get(name) or self._forms.get(name, self.constants.get(name))
        if (shape := self._holding_sizes.get(name)) is not None:
            return replace(declared(name, known), dims=shape, elements=(UNNAMED,) * prod(shape))
        return declared(name, known)

    def _knows(self, name: str) -> bool:
        return name in self.values or name in self.constants or name in self._forms

    def _try(self, node: Node) -> None:
        try:
            results = [self._measured(node)] if node.operator in MEASURING else self._imported(node)
        except NeedsElements as need:
            self._wait_for(node, need)
        except RunsApart as error:
            self._send(node, Errand(str(error), keeps_shapes=isinstance(error, Uncounted)))
        except Error as error:
            self._refuse(node, error)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            # ONNX's checker knows nothing of shapes, nor of the values of attributes.
            self._refuse(node, InvalidArguments(f"its arguments do not fit: {error}"))
        else:
            if isinstance(results, InNumPy):
                self._send_to_numpy(node, results)
            else:
                self._take(node, results)

    def _measured(self, node: Node) -> Value:
        (name,), given = node.inputs, attributes_of(node.proto)
        shape = (self._forms.get(name) or self.value(name)).shape
        sizes = shape[given.get("start") : given.get("end")]
        return listed(sizes if node.operator == "Shape" else prod(shape), DType.s64)

    def _imported(self, node: Node) -> Sequence[Value | None] | InNumPy:
        if not is_importable(node.operator):
            raise Unimplemented(UNKNOWN)
        inputs = [self._input(node, name) if name else None for name in node.inputs]
        bodies = {name: partial(self._body, node, body) for name, body in node.bodies.items()}
        given = attributes_of(node.proto), inputs, len(node.outputs), bodies, node.invariants
        call = Call(self.graph, node.operator, *given)
        with self.graph.naming(self._caller or name_of(node.proto)):
            made = IMPORTERS[node.operator](call) if node.operator in IMPORTERS else []
        if isinstance(made, InNumPy):
            self._require_room(made)
            return made
        results = [made] if isinstance(made, Value) else made
        found = {name for name, result in zip(node.outputs, results, strict=False) if result}
        if not (missing := (self._work.read.keys() & node.outputs) - found):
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
        if inner.waiting:
            raise self._need_of(inputs.values(), inner)
        return [inner.value(name) if name else None for name in node.outputs]

    def _need_of(self, inputs: Iterable[Value], inner: Walk) -> Unimplemented:
        """Why a function's body waits: it is taken to be for those of its inputs that are small."""
        reason = f"in its definition, {next(iter(inner.waiting.values()))}"
        small = (x for x in inputs if not x.is_constant and typical(x.size) <= MOST_LISTED)
        for x in sorted(small, key=lambda x: x.dtype.is_float):
            are_sizes = not (x.dtype.is_float or is_listed(x)) and x.size > 0
            return NeedsElements(reason, x, are_sizes=are_sizes)
        return Unimplemented(reason)

    def _body(self, node: Node, body: Body, graph: Builder, *arguments: Value) -> list[Value]:
        """The results of a branch, or of one turn of a loop."""
        if len(arguments) != len(body.inputs):
            raise InvalidArguments(
                f"its graph takes {len(body.inputs)} inputs, not {len(arguments)}"
            )
        work = replace(self._work, constants=self.constants).within(body, node)
        given = {
            own.name: views.with_rank(graph, x, int(own.dims == (1,)))  # a counter may have an axis
            for own, x in zip(body.inputs, arguments, strict=True)
        }
        inputs = {name: given.get(name) or self.value(name) for name in work.variables}
        inner = Walk(work, inputs, self._trace, strict=False, within=(graph, self._caller))
        for part, error in inner.refused.items():
            kind = NeedsFixedSizes if inner.needs_fixed_sizes else type(error)
            raise kind(f"in its graph, {part}: {error}")
        for part, reason in unknown_nodes(inner.left, set(inner.constants)).items():
            raise Unimplemented(f"in its graph, {part}: {reason}")
        for part, reason in inner.waiting.items():
            raise RunsApart(f"in its graph, {part}: {reason}")
        return list(map(inner.value, body.outputs))

    def _wait_for(self, node: Node, need: NeedsElements) -> None:
        name = next((name for name in node.reads if self.values.get(name) is need.value), None)
        if name is None:
            self._refuse(node, Unimplemented(str(need)))
        elif need.are_sizes:
            self._holding_sizes[name] = tuple(map(int, self.values[name].shape))
            self.waiting[node] = str(need)
            self.left.append(node)
        else:
            self._send(node, Errand(str(need), fixed=frozenset([name])))

    def _send(self, node: Node, errand: Errand) -> None:
        self.errands[node], self.waiting[node] = errand, errand.reason
        self.left.append(node)

    def _send_to_numpy(self, node: Node, made: InNumPy) -> None:
        """As a node that reads the importer's values, under names that no model has."""
        sent, own = copy(node), {self.values.get(name): name for name in node.reads}
        names = (own.get(x) or f"{name_of(node.proto)}\0{id(x)}" for x in made.inputs)
        sent.inputs = sent.reads = tuple(names)
        for name, x in zip(sent.inputs, made.inputs, strict=True):
            self.values[name] = x
            self.constants |= {name: x} if x.is_constant else {}
        results = zip(node.outputs, made.results, strict=False)
        types = {name: Input(name, dtype.numpy, named(shape)) for name, (shape, dtype) in results}
        compute = partial(_in_dtypes, made.compute, [dtype for _, dtype in made.results])
        self._send(sent, Errand(made.reason, compute, results=types))

    def _require_room(self, made: InNumPy) -> None:
        limit = self._evaluator.options.memory_limit
        for shape, dtype in made.results:
            if (nbytes := prod(1 if n is None else n for n in shape) * dtype.size) > limit:
                raise OutOfMemory(f"its result needs {nbytes} bytes, but memory_limit is {limit}")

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
        if is_fault and self.is_strict and not self.refused:
            raise type(error)(f"{node}: {error}")
        self.left.append(node)
        reads_sizes = not is_fault and not self._of_sizes.isdisjoint(node.reads)
        self.needs_fixed_sizes |= reads_sizes or isinstance(error, NeedsFixedSizes)
        if not (is_fault and self.is_strict):  # sizes after a refusal are guesses
            self.refused[node] = error
        if self.is_strict:
            self._guess_outputs(node)

    def _guess_outputs(self, node: Node) -> None:
        known = {name: self.declared(name) for name in node.reads}
        for name, each in self._evaluator.inferred(node, known, self.constants).items():
            if each.dtype is not None and each.dims is not None:
                shape = tuple(1 if isinstance(size, str) else size for size in each.dims)
                self._forms[name] = Form(shape, each.dtype)


def _in_dtypes(
    compute: Callable[..., Sequence[Any]], dtypes: Sequence[DType], *inputs: Any
) -> list[Any]:
    return [np.asarray(y, dtype.numpy) for y, dtype in zip(compute(*inputs), dtypes, strict=True)]


def unknown_nodes(nodes: Sequence[Node], foldable: set[str]) -> dict[Node, str]:
    """The nodes that no sizes could put into a network, in bodies too."""
    unknown = {}
    for node in nodes:
        if node.operator in MEASURING or (foldable.issuperset(node.reads) and can_fold(node)):
            foldable.update(node.outputs)
        elif not is_importable(node.operator):
            unknown[node] = UNKNOWN
        else:
            for body in node.bodies.values():
                unknown |= unknown_nodes(body.nodes, foldable | body.constants.keys())
    return unknown
