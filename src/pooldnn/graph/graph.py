"""The public way to build a program. Each method checks its arguments and computes nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pooldnn.convolution.weights import bias_dtypes
from pooldnn.core import checks
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import Descriptor, stage_of, tensors_of
from pooldnn.core.dtypes import DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Argument
from pooldnn.core.layouts import require_layout
from pooldnn.core.memory import as_array, logical, physical
from pooldnn.core.memory_desc import MemoryDesc, dense_like
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.descriptors import kind_of, op_of
from pooldnn.graph.ir.kernels import Layer
from pooldnn.graph.ir.moves import Concat, Reshape, Slice, Transpose
from pooldnn.graph.ir.products import Recurrence
from pooldnn.graph.ir.program import Op, Program
from pooldnn.graph.ir.values import Shape, Value, constant
from pooldnn.graph.operators.elementwise import with_leader
from pooldnn.graph.operators.linear import matmul
from pooldnn.graph.operators.recurrence import whole_lengths, zero_states
from pooldnn.matrix_product.desc import MatMulDesc, is_packed
from pooldnn.recurrent.desc import RnnDesc
from pooldnn.recurrent.weights import plain_weights

_MOST_AXES = 32
_MOST_ELEMENTS = 2**63 - 1


class Graph:
    """A network's inputs, operations and outputs. `Network` makes it ready to run.

    Methods take values of this graph, or arrays, which are copied and become constants. An
    operation's `name` is what `explain` and errors call it.
    """

    def __init__(self) -> None:
        self._builder = Builder()

    def input(self, name: str, desc: MemoryDesc | Sequence[int], dtype: Any = None) -> Value:
        """Declare an input by its MemoryDesc, or by a shape of any rank and a dtype."""
        self._require_new(name)
        if dtype is None:
            md = require_layout("desc", desc)  # type: ignore[arg-type]
            value = Value(md.dims, md.dtype, md)
        else:
            value = Value(_shape("desc", desc), parse_dtype(dtype))
        self._builder.inputs[name] = value
        return value

    def output(self, name: str, value: Any) -> None:
        """Declare an output. It has the layout of `value.desc`."""
        self._require_new(name)
        self._builder.outputs[name] = self._value("value", value)

    def add(
        self,
        desc: Descriptor,
        src: Any,
        *,
        weights: Any = None,
        bias: Any = None,
        operands: Sequence[Any] = (),
        key: Any = None,
        value: Any = None,
        mask: Any = None,
        states: Any = None,
        lengths: Any = None,
        name: str | None = None,
    ) -> Value:
        """Add a forward primitive, with the tensors that it takes.

        Weights that it would pack, and their bias, are as `pack_weights` takes them.
        """
        checks.instance("desc", desc, Descriptor)  # type: ignore[type-abstract]
        kind = type(desc).__name__
        if (prop := getattr(desc, "prop", "forward_inference")) != "forward_inference":
            raise invalid("prop", str(prop), "a graph is for forward_inference")
        wanted = operand_descs(desc.attr)  # type: ignore[attr-defined]
        if not isinstance(operands, list | tuple) or len(operands) != len(wanted):
            raise InvalidArguments(f"operands must be a list of {len(wanted)} for these post-ops")
        op: Op = op_of(desc)
        inputs = [self._argument("src", src, desc.src_desc)]
        inputs += map(self._argument, wanted, operands, wanted.values())
        given = {"weights": weights, "bias": bias, "mask": mask, "key": key, "value": value}
        given |= {"states": states, "lengths": lengths}
        for field, md in list(tensors_of(desc).items())[2 + len(wanted) :]:
            inputs.append(self._argument(field, _required(field, given.pop(field), kind), md))
        parameters = list[Value | None]()
        if isinstance(op, Layer | Recurrence) or (isinstance(desc, MatMulDesc) and is_packed(desc)):
            _required("weights", weights, kind)
            parameters = [_parameter(field, given.pop(field)) for field in ("weights", "bias")]
        if unwanted := [field for field, tensor in given.items() if tensor is not None]:
            raise InvalidArguments(f"{kind} takes no {' and no '.join(unwanted)}")
        name = f"{kind_of(desc)}{len(self._builder)}" if name is None else name
        if isinstance(op, Layer):
            dtype = getattr(op, "weights_dtype", None) or bias_dtypes(desc.src_desc.dtype)[0]
            zeros = Value.of(np.zeros(op.out_channels, dtype.numpy))
            inputs += (each or zeros for each in parameters)
        elif isinstance(desc, RnnDesc):
            (steps, batch, _), (rows, _, width) = desc.src.dims, desc.dst_desc.dims
            last = inputs.pop() if desc.lengths else whole_lengths(self._builder, batch)
            if not desc.states:
                inputs.append(zero_states(self._builder, (rows - steps, batch, width), DType.f32))
            plain = plain_weights(desc, *(each and each.constant for each in parameters))
            inputs += last, Value.of(np.asarray(plain)), Value.of(plain.bias)
        elif parameters:
            with self._builder.naming(checks.instance("name", name, str)):
                y = self._packed_product(desc, op, inputs, *parameters)
            op, inputs = Reshape(y.shape), [y]
        return self._add(op, inputs, name, desc.dst_desc)

    def _packed_product(
        self, desc: Any, op: Any, inputs: list[Value], weights: Any, bias: Any
    ) -> Value:
        """Add a product by packed weights: a layer, and then a map that fuses into it."""
        self._argument("weights", weights, desc.weights)
        if bias and bias.shape != desc.weights.dims[-1:]:
            raise invalid("bias", bias, f"needs one number for each of {weights.shape[-1]} columns")
        src, *operands = inputs
        y = matmul(self._builder, src, weights, bias, wide=True, precision=op.precision)
        result = Argument(0, y.dtype).cast(stage_of(desc).real)
        return with_leader(self._builder, op.formula.with_arguments({0: result}), [y, *operands])

    def concat(self, values: Sequence[Any], axis: int = 1, *, name: str | None = None) -> Value:
        """Join values along an axis."""
        if not isinstance(values, list | tuple) or not values:
            raise invalid("values", values, "must be a list of at least one value")
        parts = [self._value(f"values[{index}]", part) for index, part in enumerate(values)]
        return self._like_first(Concat(checks.axis("axis", axis, len(parts[0].shape))), parts, name)

    def reshape(self, value: Any, dims: Sequence[int], *, name: str | None = None) -> Value:
        """The same elements, in C order of the logical axes. One of `dims` may be -1."""
        src = self._value("value", value)
        shape = _shape("dims", dims, least=-1)
        if shape.count(-1) == 1 and (known := -math.prod(shape)) and src.size % known == 0:
            shape = tuple(src.size // known if extent < 0 else extent for extent in shape)
        return self._add(Reshape(shape), [src], name)

    def transpose(self, value: Any, axes: Sequence[int], *, name: str | None = None) -> Value:
        """Axis i of the result is axis `axes[i]` of the value."""
        src = self._value("value", value)
        if not checks.is_sequence(axes):
            raise invalid("axes", axes, f"must name each axis of {src} once")
        order = tuple(checks.axis("axes", axis, len(src.shape)) for axis in axes)
        return self._add(Transpose(order), [src], name)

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
        picked = range(src.shape[axis])[start:stop:step]
        return self._like_first(Slice(axis, picked.start, len(picked), picked.step), [src], name)

    def _like_first(self, op: Op, inputs: list[Value], name: str | None) -> Value:
        """Add an op whose result has its first input's kind of layout."""
        like = inputs[0].layout
        return self._add(op, inputs, name, like and dense_like(like, *op.types(*inputs)[0]))

    def _add(
        self, op: Op, inputs: list[Value], name: str | None, layout: MemoryDesc | None = None
    ) -> Value:
        with self._builder.naming("" if name is None else checks.instance("name", name, str)):
            return self._builder.add(op, *inputs, layout=layout)

    def _require_new(self, name: str) -> None:
        if checks.instance("name", name, str) in (*self._builder.inputs, *self._builder.outputs):
            raise invalid("name", name, "is already an input or an output")

    def _value(self, field: str, given: Any) -> Value:
        if not isinstance(given, Value):
            return constant(as_array(field, given))
        is_ours = self._builder.producer(given) or given in self._builder.inputs.values()
        if not (is_ours or given.is_constant):
            raise invalid(field, given, "belongs to another graph")
        return given

    def _argument(self, field: str, given: Any, md: MemoryDesc) -> Value:
        """The value for a descriptor's tensor. An array may have `md`'s layout, or its dims."""
        if not isinstance(given, Value):
            with suppress(InvalidArguments):
                given = logical(physical(field, given, md), md)
        value = self._value(field, given)
        if (value.shape, value.dtype) != (md.dims, md.dtype):
            raise invalid(field, value, f"the descriptor needs dims {md.dims} of {md.dtype}")
        return value


def program_of_graph(graph: Graph) -> Program:
    return graph._builder.program  # noqa: SLF001


def _shape(field: str, dims: Any, least: int = 0) -> Shape:
    if not checks.is_sequence(dims) or len(dims) > _MOST_AXES:
        raise invalid(field, dims, f"must be a sequence of at most {_MOST_AXES} sizes")
    return tuple(checks.integer(field, extent, least, _MOST_ELEMENTS) for extent in dims)


def _required(field: str, given: Any, kind: str) -> Any:
    if given is None:
        raise InvalidArguments(f"{field} is missing: {kind} needs it")
    return given


def _parameter(field: str, given: Any) -> Value | None:
    if given is None:
        return None
    if not isinstance(given, Value):
        return constant(as_array(field, given))
    if not given.is_constant:
        raise invalid(field, given, "must be a constant")
    return given
