"""Describing a network, node by node. Each method checks its arguments and computes nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from pooldnn.convolution.desc import BaseConvolutionDesc, weights_shape
from pooldnn.convolution.weights import plain_weights
from pooldnn.core import checks
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid, own_memory_errors
from pooldnn.core.memory import as_array, logical, physical
from pooldnn.core.memory_desc import MemoryDesc, dense_like, require_layout
from pooldnn.graph.dequantized import Dequantized, without_repeats
from pooldnn.graph.nodes import (
    Concat,
    Draft,
    Node,
    Reshape,
    Shape,
    Slice,
    Transpose,
    Value,
    resized,
)
from pooldnn.inner_product.desc import InnerProductDesc, as_convolution, inputs_of

_MOST_AXES = 32
_MOST_ELEMENTS = 2**63 - 1


class Graph:
    """A network's inputs, operations and outputs. `Network` makes it ready to run.

    Methods take values of this graph, or arrays, which are copied and become constants. An
    operation's `name` is what `explain` and errors call it.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value] = {}
        self._nodes: list[Node] = []
        self._values: dict[Value, Node | None] = {}  # each with the node that makes it
        self._default_name: str | None = None

    def input(self, name: str, desc: MemoryDesc | Sequence[int], dtype: Any = None) -> Value:
        """Declare an input by its MemoryDesc, or by a shape of any rank and a dtype."""
        self._require_new(name)
        if dtype is None:
            md = require_layout("desc", desc)  # type: ignore[arg-type]
            value = Value(md.dims, md.dtype, md)
        else:
            value = Value(_shape("desc", desc), parse_dtype(dtype))
        self._inputs[name] = value
        self._values[value] = None
        return value

    def output(self, name: str, value: Any) -> None:
        """Declare an output. It has the layout of `value.desc`."""
        self._require_new(name)
        self._outputs[name] = self._value("value", value)

    def add(
        self,
        desc: Descriptor,
        src: Any,
        *,
        weights: Any = None,
        bias: Any = None,
        operands: Sequence[Any] = (),
        name: str | None = None,
    ) -> Value:
        """Add a forward primitive. `weights` and `bias` are as `pack_weights` takes them."""
        checks.instance("desc", desc, Descriptor)  # type: ignore[type-abstract]
        kind = type(desc).__name__
        if (prop := getattr(desc, "prop", "forward_inference")) != "forward_inference":
            raise invalid("prop", str(prop), "a graph is for forward_inference")
        wanted = operand_descs(desc.attr)  # type: ignore[attr-defined]
        if not isinstance(operands, list | tuple) or len(operands) != len(wanted):
            raise InvalidArguments(f"operands must be a list of {len(wanted)} for these post-ops")
        inputs = [self._argument("src", src, desc.src_desc)]
        inputs += map(self._argument, wanted, operands, wanted.values())
        if not isinstance(desc, BaseConvolutionDesc | InnerProductDesc):
            if weights is not None or bias is not None:
                raise InvalidArguments(f"{kind} takes no weights and no bias")
        elif weights is None:
            raise InvalidArguments(f"weights is missing: {kind} needs them")
        weights, bias = _parameter("weights", weights), _parameter("bias", bias)
        if weights is not None:
            _check_weights(desc, weights, bias)
        output = Value(desc.dst_desc.dims, desc.dst_desc.dtype, desc.dst_desc)
        names = self._names(name, desc)
        return self._append(Node(desc, tuple(inputs), output, names, weights, bias))

    def concat(self, values: Sequence[Any], axis: int = 1, *, name: str | None = None) -> Value:
        """Join values along an axis."""
        if not isinstance(values, list | tuple) or not values:
            raise invalid("values", values, "must be a list of at least one value")
        parts = [self._value(f"values[{index}]", part) for index, part in enumerate(values)]
        first, axis = parts[0], checks.axis("axis", axis, len(parts[0].shape))
        for index, part in enumerate(parts):
            fits = len(part.shape) == len(first.shape) and part.dtype == first.dtype
            if not fits or resized(part.shape, axis, 0) != resized(first.shape, axis, 0):
                raise invalid(f"values[{index}]", part, f"does not join {first} on axis {axis}")
        output = _resized(first, axis, sum(part.shape[axis] for part in parts))
        return self._rearrange(Concat(axis), parts, output, name)

    def reshape(self, value: Any, dims: Sequence[int], *, name: str | None = None) -> Value:
        """The same elements, in C order of the logical axes. One of `dims` may be -1."""
        src = self._value("value", value)
        shape = _shape("dims", dims, least=-1)
        if shape.count(-1) == 1 and (known := -math.prod(shape)):
            shape = tuple(src.size // known if extent < 0 else extent for extent in shape)
        if -1 in shape or math.prod(shape) != src.size:
            raise invalid("dims", dims, f"do not hold the {src.size} elements of {src}")
        return self._rearrange(Reshape(), [src], Value(shape, src.dtype), name)

    def transpose(self, value: Any, axes: Sequence[int], *, name: str | None = None) -> Value:
        """Axis i of the result is axis `axes[i]` of the value."""
        src = self._value("value", value)
        rank, is_list = len(src.shape), checks.is_sequence(axes)
        order = [checks.axis("axes", axis, rank) for axis in axes] if is_list else None
        if order is None or sorted(order) != list(range(rank)):
            raise invalid("axes", axes, f"must name each axis of {src} once")
        output = Value(tuple(src.shape[axis] for axis in order), src.dtype)
        return self._rearrange(Transpose(tuple(order)), [src], output, name)

    def slice(
        self,
        value: Any,
        axis: int,
        start: int | None,
        stop: int | None,
        step: int = 1,
        *,
        name: str | None = None,
    ) -> Value:
        """`start:stop:step` along one axis, as in Python."""
        src = self._value("value", value)
        axis = checks.axis("axis", axis, len(src.shape))
        for field, number in ("start", start), ("stop", stop), ("step", step):
            if number is not None:
                checks.integer(field, number, -_MOST_ELEMENTS - 1, _MOST_ELEMENTS)
        if step == 0:
            raise invalid("step", step, "must not be 0")
        indices = range(src.shape[axis])[start:stop:step]
        return self._rearrange(Slice(axis, indices), [src], _resized(src, axis, len(indices)), name)

    def _rearrange(self, op: Any, inputs: list[Value], output: Value, name: str | None) -> Value:
        return self._append(Node(op, tuple(inputs), output, self._names(name, op)))

    def _append(self, node: Node) -> Value:
        self._nodes.append(node)
        self._values[node.output] = node
        return node.output

    def _names(self, name: str | None, op: object) -> tuple[str]:
        if name is None:
            kind = type(op).__name__.removesuffix("Desc").lower()
            name = self._default_name or f"{kind}{len(self._nodes)}"
        return (checks.instance("name", name, str),)

    def _require_new(self, name: str) -> None:
        if checks.instance("name", name, str) in self._inputs or name in self._outputs:
            raise invalid("name", name, "is already an input or an output")

    def _value(self, field: str, given: Any) -> Value:
        if not isinstance(given, Value):
            return constant(given, field)
        if given.constant is None and given not in self._values:
            raise invalid(field, given, "belongs to another graph")
        return given

    def _argument(self, field: str, given: Any, md: MemoryDesc) -> Value:
        """An array may come in `md`'s layout, as `bind` takes it, or in its dims."""
        if not isinstance(given, Value):
            with suppress(InvalidArguments):
                given = logical(physical(field, given, md), md)
        value = self._value(field, given)
        if (value.shape, value.dtype) != (md.dims, md.dtype):
            raise invalid(field, value, f"the descriptor needs dims {md.dims} of {md.dtype}")
        return value


def constant(array: Any, field: str = "array") -> Value:
    """A copy of an array, as a value that any graph's nodes can share."""
    return Value.of(_kept(as_array(field, array)))


def contents_of(graph: Graph) -> Draft:
    return Draft(dict(graph._inputs), list(graph._nodes), dict(graph._outputs))  # noqa: SLF001


def producer_of(graph: Graph, value: Value) -> Node | None:
    """None for an input or a constant."""
    return graph._values.get(value)  # noqa: SLF001


@contextmanager
def naming(graph: Graph, name: str) -> Iterator[None]:
    """Name the operations that a front end adds for one node of its own."""
    outer, graph._default_name = graph._default_name, name  # noqa: SLF001
    try:
        yield
    finally:
        graph._default_name = outer  # noqa: SLF001


def _shape(field: str, dims: Any, least: int = 0) -> Shape:
    if not checks.is_sequence(dims) or len(dims) > _MOST_AXES:
        raise invalid(field, dims, f"must be a sequence of at most {_MOST_AXES} sizes")
    return tuple(checks.integer(field, extent, least, _MOST_ELEMENTS) for extent in dims)


def _resized(value: Value, axis: int, extent: int) -> Value:
    shape = resized(value.shape, axis, extent)
    return Value(shape, value.dtype, value.layout and dense_like(value.layout, shape, value.dtype))


def _check_weights(desc: Descriptor, weights: Array, bias: Array | None) -> None:
    if isinstance(desc, InnerProductDesc):
        if weights.shape != (shape := (desc.out_channels, inputs_of(desc))):
            raise invalid("weights.shape", weights.shape, f"the problem needs {shape}")
        desc = as_convolution(desc)
        weights = weights.reshape(weights_shape(desc))
    if isinstance(desc, BaseConvolutionDesc):
        plain_weights(desc, weights, bias)


def _parameter(field: str, given: Any) -> Array | None:
    if isinstance(given, Dequantized) and given.stored:  # nobody can write to it
        return given
    if not isinstance(given, Value):
        return None if given is None else _kept(as_array(field, given))
    if given.constant is None:
        raise invalid(field, given, "must be a constant")
    return given.constant


def is_immutable(array: Array) -> bool:
    """Whether it is a view of `bytes`."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, bytes) and not array.flags.writeable


@own_memory_errors()
def _kept(array: Array) -> Array:
    """A read-only copy, in which repeats stay repeats."""
    if is_immutable(array):
        return array
    return np.broadcast_to(without_repeats(array).copy(order="K"), array.shape)
