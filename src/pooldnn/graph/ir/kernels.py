"""The ops that run as kernels. Each ends in a formula, and can state itself as a descriptor.

A formula's argument i is the node's input i. But for all except `Map`, argument 0 is the op's own
real result. The inputs that only the op itself reads come last:

    src, the formula's operands, a prologue's inputs, `other_tensors`, a layer's weights and bias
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
from pooldnn.core.descriptor import Descriptor, tensors_of
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Apply, Argument, Formula
from pooldnn.core.matrices import broadcast
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.precision import Precision
from pooldnn.core.window import Padding
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.ir.program import Node, Op
from pooldnn.graph.ir.values import Shape, TensorType, Value
from pooldnn.inner_product.desc import InnerProductDesc, as_convolution, inputs_of
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.resampling.desc import RatioResamplingDesc, ResamplingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.primitive import Primitive


@dataclass(frozen=True, kw_only=True)
class KernelOp(Op):
    """An op that becomes a step of a network."""

    descriptor: ClassVar[type[Descriptor]]
    weight_count: ClassVar[int] = 0  # its last inputs, such as a bias, which are packed together
    other_tensors: ClassVar[tuple[str, ...]] = ()  # by their fields in the descriptor
    takes_any_strides: ClassVar[bool] = False  # with no loss that a copy would make up for
    can_fault: ClassVar[bool] = False  # its step then has one more tensor, in which it says so

    formula: Formula
    prologue: Formula | None = None  # as in `FormulaAttributes`

    @property
    def takes_formula(self) -> bool:
        """Whether a map may fuse into it."""
        return True

    @property
    def prologue_inputs(self) -> int:
        return max(each.index for each in self.prologue.arguments) if self.prologue else 0

    @property
    def own_inputs(self) -> int:
        """How many inputs follow the formula's operands."""
        return self.prologue_inputs + len(self.other_tensors) + self.weight_count

    def attributes(self, operands: Sequence[MemoryDesc]) -> Attributes:
        """The `attr` of its descriptor. A prologue's inputs end the operands."""
        if isinstance(self.formula, Argument):
            return Attributes()
        return FormulaAttributes(formula=self.formula, operands=tuple(operands))

    def described(
        self, src: MemoryDesc, dst: MemoryDesc | None, attr: Attributes, *others: MemoryDesc
    ) -> Descriptor:
        """The op as a descriptor, between tensors of these layouts."""
        own = {name: getattr(self, name) for name in descriptor_fields(type(self))}
        own |= zip((*self.other_tensors, "fault"), others, strict=False)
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
        if (shape := broadcast(*(x.shape for x in inputs))) is None:
            shapes = " and ".join(str(x.shape) for x in inputs)
            raise InvalidArguments(f"the shapes {shapes} do not broadcast")
        return [TensorType(shape, self.formula.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        return [self.formula.compute(inputs)]


@dataclass(frozen=True, kw_only=True)
class Windowed(KernelOp):
    """A kernel each of whose results takes several elements of src, or one from elsewhere.

    Its descriptor holds its shape rule, and that primitive's reference is its NumPy model.
    """

    multiplies: ClassVar[bool] = False  # matrices, so that `precision` has a meaning

    src_quant: Quantization | None = None
    precision: Precision = Precision.full

    @property
    def takes_bytes(self) -> bool:
        """Whether it can dequantize src as it reads it, with nothing else changed."""
        return True

    @property
    def is_proportional(self) -> bool:
        """Whether a positive factor of src comes out as the same factor of its result."""
        return True

    def attributes(self, operands: Sequence[MemoryDesc]) -> Attributes:
        """The `attr` of its descriptor. A last conversion is left to that, which may be exact."""
        formula, given = self.formula, self._quantizations | {"precision": self.precision}
        if isinstance(formula, Apply) and formula.function == "quantize":
            scale, zero_point, given["rounding"] = formula.parameters
            quant = Quantization(scale, zero_point)
            given["dst_quant"] = quant if self.src_quant or quant != UNQUANTIZED else None
        if formula.function in ("quantize", "cast"):
            (formula,) = formula.operands
        if isinstance(formula, Argument) and not (self.prologue or self._internal_attributes):
            return Attributes(**given)
        given |= self._internal_attributes
        count = len(operands) - self.prologue_inputs
        given |= {"operands": tuple(operands[:count]), "inputs": tuple(operands[count:])}
        return FormulaAttributes(formula=formula, prologue=self.prologue, **given)

    @property
    def _quantizations(self) -> dict[str, Any]:
        return {"src_quant": self.src_quant}

    @property
    def _internal_attributes(self) -> dict[str, Any]:
        """Its fields that only `FormulaAttributes` has."""
        return {}

    def types(self, *inputs: Value) -> list[TensorType]:
        count = len(inputs) - self.weight_count
        others = (x.desc for x in inputs[count - len(self.other_tensors) : count])
        desc = self.described(inputs[0].desc, None, Attributes(**self._quantizations), *others)
        self._check(desc, *inputs[count:])
        return [TensorType(desc.dst_desc.dims, self.formula.dtype)]

    def _check(self, desc: Any, *parameters: Value) -> None:
        """Refuse parameters that do not fit the descriptor."""

    def compute(self, *inputs: Array) -> list[Array]:
        values, count = list(map(Value.of, inputs)), len(inputs) - self.weight_count
        src, *layouts = (value.desc for value in values[:count])
        split, dst = len(layouts) - len(self.other_tensors), Value(*self.types(*values)[0]).desc
        desc = self.described(src, dst, self.attributes(layouts[:split]), *layouts[split:])
        pd = PrimitiveDesc(desc, impl="ref")
        first, *rest = map(np.ascontiguousarray, inputs[:count])
        tensors = dict(zip(list(tensors_of(desc))[2:], rest, strict=True))
        tensors |= {"weights": pd.pack_weights(*inputs[count:])} if self.weight_count else {}
        return [np.asarray(Primitive(pd)(first, **tensors))]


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
    quantile: float = 0.5

    @property
    def has_gaps(self) -> bool:
        """Whether it may skip a stored value, or store one that no formula has seen."""
        return self.skipna or self.nodata is not None or self.min_count > 1 or self.ddof > 0

    @property
    def takes_formula(self) -> bool:
        return not self.has_gaps

    @property
    def takes_bytes(self) -> bool:
        return not self.has_gaps

    @property
    def is_proportional(self) -> bool:
        return self.alg != "var"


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
class Layer(Windowed):
    """A kernel with weights, which are in PyTorch's order, and a bias."""

    weight_count, multiplies = 2, True

    out_channels: int
    weights_quant: Quantization | None = None
    weights_fit: DType | None = None  # as in `FormulaAttributes`

    @property
    def takes_bytes(self) -> bool:
        """Never, since its weights would have to be bytes too."""
        return False

    @property
    def _quantizations(self) -> dict[str, Any]:
        return {"src_quant": self.src_quant, "weights_quant": self.weights_quant}

    @property
    def _internal_attributes(self) -> dict[str, Any]:
        return {"weights_fit": self.weights_fit} if self.weights_fit else {}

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
    """A convolution, with `ConvolutionDesc`'s fields."""

    descriptor = ConvolutionDesc

    padding_mode: str = "constant"

    @property
    def is_pointwise(self) -> bool:
        """Whether its kernel and its stride are 1 on every axis."""
        return {*self.kernel, *np.ravel(self.stride)} == {1}


@dataclass(frozen=True, kw_only=True)
class Deconvolution(BaseConvolution):
    """A transposed convolution, with `DeconvolutionDesc`'s fields."""

    descriptor = DeconvolutionDesc

    output_padding: Shape | int = 0


def is_plain_product(node: Node) -> bool:
    """Whether it only multiplies each pixel's channels by a matrix of floats, and adds a bias."""
    op = node.op
    if not (isinstance(op, Layer) and node.src.dtype.is_float):
        return False
    if isinstance(op, InnerProduct):
        return len(node.src.shape) == 2
    if not (isinstance(op, Convolution) and op.is_pointwise and op.groups == 1):
        return False
    return not isinstance(op.padding, tuple) and not op.padding


def bare_formula(src: DType, dst: DType) -> Formula:
    """The formula of a windowed kernel which rounds its result once, and does nothing else."""
    result = Argument(0, DType.f64 if DType.f64 in (src, dst) else DType.f32)
    return result.cast(dst) if dst.is_float else result.quantized(dst, 1.0, 0, "half_even")


def operands_of(node: Node) -> tuple[Value, ...]:
    """The inputs after a kernel's first one that its formula reads."""
    return node.inputs[1 : len(node.inputs) - node.op.own_inputs]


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
    parameters = node.inputs[len(node.inputs) - node.op.own_inputs :]
    read = [node.src if value is None else value for value in inputs]
    op = replace(node.op, formula=formula.with_arguments(renumbered))
    return replace(node, op=op, inputs=(*read, *parameters))
