"""Put as many of a model's nodes as can go there into one program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Error, InvalidArguments, Unimplemented, quoted, require_room
from pooldnn.core.symbols import value_of
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.builder import Builder, NeedsFixedSizes, RunsApart
from pooldnn.graph.ir.recipes import listed
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators.control import Uncounted
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx import bodies
from pooldnn.integrations.onnx.errands import Computed, Errand, Pinned, Steered
from pooldnn.integrations.onnx.evaluator import can_fold
from pooldnn.integrations.onnx.functions import is_function, is_importable
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.importer.blocks import READING_NIBBLES
from pooldnn.integrations.onnx.importer.call import Call, InNumPy, NeedsElements
from pooldnn.integrations.onnx.inputs import (
    UNNAMED,
    Form,
    Input,
    as_input,
    form_of,
    plain_dtype,
)
from pooldnn.integrations.onnx.model import Node
from pooldnn.integrations.onnx.protos import attributes_of, name_of
from pooldnn.integrations.onnx.scales import in_bytes
from pooldnn.integrations.onnx.signatures import Known
from pooldnn.integrations.onnx.work import MEASURING, UNKNOWN, Work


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
        self.graph, self.caller = within or (Builder(), "")
        self.work, self._trace = work, trace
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
        self._of_sizes = {name for name, x in self.values.items() if x.contents is not None}
        for name in inputs if strict else ():  # in their order, and whether or not they are read
            self.value(name)
        for node in work.nodes:
            if not all(map(self._knows, node.reads)):
                self.left.append(node)
            elif all(name in self.constants for name in node.reads) and can_fold(node):
                self.constants |= self.work.evaluator.fold(node, self.constants)
            elif node in work.reasons:
                self.left.append(node)
            else:
                trace.last_guard = None  # so that an error shows whether sizes had a part in it
                self._try(node)
                if within and isinstance(self.refused.get(node), InvalidArguments):
                    break

    def value(self, name: str) -> Value:
        """The value of a name. One of the forms becomes an input of the graph when first read."""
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

    def as_input(self, name: str) -> Input:
        """What is known of one of the inputs, or of a result."""
        known = self.values.get(name) or self._forms.get(name, self.constants.get(name))
        if (shape := self._holding_sizes.get(name)) is not None:
            return replace(as_input(name, known), dims=shape, elements=(UNNAMED,) * prod(shape))
        return as_input(name, known)

    def inner(self, work: Work, inputs: Mapping[str, Value], graph: Builder, caller: str) -> Walk:
        """The walk of a body, which adds to `graph`."""
        return Walk(work, inputs, self._trace, strict=False, within=(graph, caller))

    def template(self) -> Template:
        """The template of its graph, whose outputs must be set."""
        options, shelf = self.work.evaluator.options, self.work.shelf
        return Template(self.graph.program, self._trace, options, wide=True, shelf=shelf)

    def _knows(self, name: str) -> bool:
        return name in self.values or name in self.constants or name in self._forms

    def _try(self, node: Node) -> None:
        try:
            results = [self._measured(node)] if node.operator in MEASURING else self._imported(node)
        except NeedsElements as need:
            self._wait_for(node, need)
        except RunsApart as error:
            self._send(node, Steered(str(error), keeps_shapes=isinstance(error, Uncounted)))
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
        call = Call(
            self.graph,
            node.operator,
            attributes_of(node.proto),
            inputs,
            outputs=len(node.outputs),
            bodies={n: partial(bodies.imported, self, node, b) for n, b in node.bodies.items()},
            invariants=node.invariants,
            generator=lambda: node.generator,
            memory_limit=self.work.evaluator.options.memory_limit,
        )
        with self.graph.naming(self.caller or name_of(node.proto)):
            made = IMPORTERS[node.operator](call) if node.operator in IMPORTERS else []
        if isinstance(made, InNumPy):
            for shape, dtype in made.results:
                least = prod(1 if n is None else n for n in shape)
                require_room(least * dtype.size, call.memory_limit)
            return made
        results = [made] if isinstance(made, Value) else made
        found = {name for name, result in zip(node.outputs, results, strict=False) if result}
        if not (missing := (self.work.read.keys() & node.outputs) - found):
            return results
        if is_function(node.operator):
            return bodies.inlined(self, node)
        raise Unimplemented(f"networks do not give its output {quoted(min(missing))}")

    def _input(self, node: Node, name: str) -> Value:
        known = self.constants.get(name)
        if node.operator in READING_NIBBLES and (wide := in_bytes(known)) is not known:
            return Value.of(wide)
        return self.value(name)

    def _wait_for(self, node: Node, need: NeedsElements) -> None:
        name = next((name for name in node.reads if self.values.get(name) is need.value), None)
        if name is None:
            self._refuse(node, Unimplemented(str(need)))
        elif need.are_sizes:
            self._holding_sizes[name] = tuple(map(int, self.values[name].shape))
            self.waiting[node] = str(need)
            self.left.append(node)
        else:
            self._send(node, Pinned(str(need), name))

    def _send(self, node: Node, errand: Errand) -> None:
        self.errands[node], self.waiting[node] = errand, errand.reason
        self.left.append(node)

    def _send_to_numpy(self, node: Node, made: InNumPy) -> None:
        """Send a copy of the node, which reads the values that its importer made."""
        sent, own = copy(node), {self.values.get(name): name for name in node.reads}
        # ONNX's names hold no NUL, so these are free.
        names = (own.get(x) or f"{name_of(node.proto)}\0{id(x)}" for x in made.inputs)
        sent.inputs = sent.reads = tuple(names)
        for name, x in zip(sent.inputs, made.inputs, strict=True):
            self.values[name] = x
            self.constants |= {name: x} if x.is_constant else {}
        self._send(sent, Computed(made))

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
        known = {name: self.as_input(name) for name in node.reads}
        for name, each in self.work.evaluator.inferred(node, known, self.constants).items():
            if each.dtype is not None and each.dims is not None:
                shape = tuple(1 if isinstance(size, str) else size for size in each.dims)
                self._forms[name] = Form(shape, each.dtype)
