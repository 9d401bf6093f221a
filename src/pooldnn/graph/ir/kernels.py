"""The ops that run as kernels. Each ends in a formula, and can state itself as a descriptor.

A formula's argument i is the node's input i. But for all except `Map`, argument 0 is the op's own
real result, and a layer's last two inputs are its weights and its bias.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc, DeconvolutionDesc
from pooldnn.convolution.weights import plain_weights
from pooldnn.core.attributes import UNQUANTIZED, Attributes, FormulaAttributes, Quantization
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Apply, Argument, Formula
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.symbols import is_open, same
from pooldnn.core.window import Padding
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.ir.program import Node, Op
from pooldnn.graph.ir.values import Shape, TensorType, Value
from pooldnn.inner_product.desc import InnerProductDesc, as_convolution, inputs_of
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.resampling.desc import RatioResamplingDesc, ResamplingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.primitive import Primitive
from pooldnn.softmax.desc import SoftmaxDesc


@dataclass(frozen=True, kw_only=True)
class KernelOp(Op):
    """An op that becomes a step of a network."""

    descriptor: ClassVar[type[Descriptor]]
    weight_count: ClassVar[int] = 0  # its last inputs, such as a bias, which are packed together

    formula: Formula

    def attributes(self, operands: Sequence[MemoryDesc]) -> Attributes:
        """Its descriptor's `attr`."""
        if isinstance(self.formula, Argument):
            return Attributes()
        return FormulaAttributes(formula=self.formula, operands=tuple(operands))

    def described(self, src: MemoryDesc, dst: MemoryDesc | None, attr: Attributes) -> Descriptor:
        """The public problem that it is, between tensors of these layouts."""
        own = {name: getattr(self, name) for name in descriptor_fields(type(self))}
        return self.descriptor(src=src, dst=dst, attr=attr, **own)


@cache
def descriptor_fields(kind: type[KernelOp]) -> list[str]:
    """The fields that an op shares with its descriptor."""
    return [each.name for each in fields(kind) if each.name in kind.descriptor.model_fields]


@dataclass(frozen=True, kw_only=True)
class Map(KernelOp):
    """A formula, element by element. The inputs have one rank, and their axes of 1 repeat."""

    descriptor = EltwiseDesc

    def types(self, *inputs: Value) -> list[TensorType]:
        shape = []
        for extents in zip(*(x.shape for x in inputs), strict=True):
            long = [extent for extent in extents if not same(extent, 1)] or [1]
            shape.append(min(long, key=is_open))
            if any(extent != shape[-1] for extent in long):
                shapes = " and ".join(str(x.shape) for x in inputs)
                raise InvalidArguments(f"the shapes {shapes} do not broadcast")
        return [TensorType(tuple(shape), self.formula.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        return [self.formula.compute(inputs)]


@dataclass(frozen=True, kw_only=True)
class Windowed(KernelOp):
    """A kernel each of whose results takes several elements of src, or one from elsewhere.

    Its descriptor holds its shape rule, and that primitive's reference is its NumPy model.
    """

    src_quant: Quantization | None = None

    def attributes(self, operands: Sequence[MemoryDesc]) -> Attributes:
        """The descriptor stores the result itself, exactly where no step comes between."""
        formula, given = self.formula, self._quantizations
        if isinstance(formula, Apply) and formula.function == "quantize":
            scale, zero_point, given["rounding"] = formula.parameters
            quant = Quantization(scale, zero_point)
            given["dst_quant"] = quant if self.src_quant or quant != UNQUANTIZED else None
        if formula.function in ("quantize", "cast"):
            (formula,) = formula.operands
        if isinstance(formula, Argument):
            return Attributes(**given)
        return FormulaAttributes(formula=formula, operands=tuple(operands), **given)

    @property
    def _quantizations(self) -> dict[str, Any]:
        return {"src_quant": self.src_quant}

    def types(self, *inputs: Value) -> list[TensorType]:
        desc = self.described(inputs[0].desc, None, Attributes(**self._quantizations))
        self._check(desc, *inputs[len(inputs) - self.weight_count :])
        return [TensorType(desc.dst_desc.dims, self.formula.dtype)]

    def _check(self, desc: Any, *parameters: Value) -> None:
        """Refuse parameters that do not fit the descriptor."""

    def compute(self, *inputs: Array) -> list[Array]:
        values, count = list(map(Value.of, inputs)), len(inputs) - self.weight_count
        attr = self.attributes([value.desc for value in values[1:count]])
        desc = self.described(values[0].desc, Value(*self.types(*values)[0]).desc, attr)
        pd = PrimitiveDesc(desc, impl="ref")
        weights = pd.pack_weights(*inputs[count:]) if self.weight_count else None
        src, *operands = map(np.ascontiguousarray, inputs[:count])
        return [np.asarray(Primitive(pd)(src, weights=weights, operands=operands))]


@dataclass(frozen=True, kw_only=True)
class Pool(Windowed):
    """A statistic of each window, with `PoolingDesc`'s fields."""

    descriptor = PoolingDesc

    alg: str
    kernel: Shape | None = None
    stride: Shape | int | None = None
    padding: Padding | Shape | int = 0
    dilation: Shape | int = 1
    ceil_mode: bool = False
    output_size: Shape | int | None = None
    p: float = 2
    divisor_override: int | None = None
    padding_mode: str = "constant"
    skipna: bool = False
    nodata: float | None = None
    min_count: int = 1
    fill_value: float | None = None
    ddof: int = 0

    @property
    def has_gaps(self) -> bool:
        """Whether it may skip a stored value, or store one that no formula has seen."""
        return self.skipna or self.nodata is not None or self.min_count > 1 or self.ddof > 0


@dataclass(frozen=True, kw_only=True)
class Resample(Windowed):
    """A resize, with `ResamplingDesc`'s fields."""

    descriptor = ResamplingDesc

    output_size: Shape
    alg: str = "nearest"
    coordinates: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    scales: tuple[float, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class ResampleByRatio(Resample):
    """A resize whose scales are the ratios of its sizes, and round as given ones do."""

    descriptor = RatioResamplingDesc


@dataclass(frozen=True, kw_only=True)
class Softmax(Windowed):
    """A softmax, or its logarithm, along one axis."""

    descriptor = SoftmaxDesc

    axis: int
    log: bool = False


@dataclass(frozen=True, kw_only=True)
class Layer(Windowed):
    """A kernel with weights, which are in PyTorch's order, and a bias."""

    weight_count = 2

    out_channels: int
    weights_quant: Quantization | None = None

    @property
    def _quantizations(self) -> dict[str, Any]:
        return {"src_quant": self.src_quant, "weights_quant": self.weights_quant}

    def _check(self, desc: Any, *parameters: Value) -> None:
        plain_weights(desc, *map(_stand_in, parameters))


def _stand_in(value: Value) -> Array:
    """An array of a constant's shape and dtype, whose quantized elements need not be worked out."""
    return np.broadcast_to(np.zeros((), value.dtype.numpy), value.shape)


@dataclass(frozen=True, kw_only=True)
class InnerProduct(Layer):
    """A fully connected layer over all axes after the first."""

    descriptor = InnerProductDesc

    def _check(self, desc: Any, *parameters: Value) -> None:
        weights, bias = parameters
        if weights.shape != (shape := (self.out_channels, inputs_of(desc))):
            raise invalid("weights.shape", weights.shape, f"the problem needs {shape}")
        convolution = as_convolution(desc)
        filters = (self.out_channels, convolution.src.dims[1], *convolution.kernel)
        super()._check(convolution, Value(filters, weights.dtype), bias)


@dataclass(frozen=True, kw_only=True)
class BaseConvolution(Layer):
    """What a convolution and its transpose share."""

    kernel: Shape
    stride: Shape | int = 1
    padding: Padding | Shape | int = 0
    dilation: Shape | int = 1
    groups: int = 1
    alg: str = "auto"
    winograd_unit: int | None = None
    weights_dtype: DType | None = None


@dataclass(frozen=True, kw_only=True)
class Convolution(BaseConvolution):
    """With `ConvolutionDesc`'s fields."""

    descriptor = ConvolutionDesc

    padding_mode: str = "constant"


@dataclass(frozen=True, kw_only=True)
class Deconvolution(BaseConvolution):
    """With `DeconvolutionDesc`'s fields."""

    descriptor = DeconvolutionDesc

    output_padding: Shape | int = 0


def operands_of(node: Node) -> tuple[Value, ...]:
    """A kernel's inputs between its first one and its parameters."""
    return node.inputs[1 : len(node.inputs) - node.op.weight_count]


def with_formula(node: Node, formula: Formula, bound: Mapping[int, Value] | None = None) -> Node:
    """The kernel with another formula, whose arguments are its inputs, or those `bound` by number.

    It then has each input once, and only those that the formula reads.
    """
    given, inputs = dict(enumerate(node.inputs)) | dict(bound or {}), dict[Any, int]()
    own = isinstance(node.op, Windowed)  # whose argument 0 is no tensor
    if own:
        inputs[None] = 0
    renumbered = {
        each.index: Argument(inputs.setdefault(given[each.index], len(inputs)), each.dtype)
        for each in formula.arguments
        if each.index or not own
    }
    parameters = node.inputs[len(node.inputs) - node.op.weight_count :]
    read = [node.src if value is None else value for value in inputs]
    op = replace(node.op, formula=formula.with_arguments(renumbered))
    return replace(node, op=op, inputs=(*read, *parameters))
