"""What happens to a result between the reduction and the store."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import InstanceOf, SerializerFunctionWrapHandler, model_serializer

from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.formula import Argument, Formula
from pooldnn.core.layouts import require_layout
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.model import Model, coerced
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.core.post_ops import PostOpKind as PostOpKind  # released pickles name it here
from pooldnn.core.precision import Precision, Rounding

MAX_POST_OPS = 32
_KINDS_OF_FORMAT_1 = "relu", "clip", "linear", "add", "mul"
_F32_TINY, _F32_MAX = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def _scale(value: object) -> float:
    scale = checks.real("scale", value)
    if not _F32_TINY <= scale <= _F32_MAX:
        raise invalid("scale", value, "must be positive and finite as an f32")
    return scale


def _zero_point(value: object) -> int:
    return checks.integer("zero_point", value, -(2**31), 2**31 - 1)


class Quantization(Model):
    """A stored q means `scale * (q - zero_point)`. Weights may have one of each a channel."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0

    def __init__(self, /, scale: Any = None, zero_point: Any = 0, **unknown: Any) -> None:
        super().__init__(scale=scale, zero_point=zero_point, **unknown)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name, check in ("scale", _scale), ("zero_point", _zero_point):
            value = given.get(name, 0)
            given[name] = tuple(map(check, value)) if checks.is_sequence(value) else check(value)
        return given


def per_tensor(field: str, quant: Quantization | None, dtype: DType) -> tuple[float, int]:
    """The one scale and zero point of a tensor, checked against its dtype."""
    if quant is None:
        return 1.0, 0
    if dtype.is_float:
        raise invalid(field, quant, f"only integer tensors are quantized, and this one is {dtype}")
    if isinstance(quant.scale, tuple) or isinstance(quant.zero_point, tuple):
        raise invalid(field, quant, "takes one scale and one zero point")
    return quant.scale, checks.integer(f"{field}.zero_point", quant.zero_point, *dtype.bounds)


class PostOp(Model):
    """One step on the real result; `pooldnn.post_op` builds them. For clip, alpha ≤ x ≤ beta."""

    kind: PostOpKind
    alpha: float = 0.0
    beta: float = 0.0
    operand: MemoryDesc | None = None
    quant: Quantization | None = None  # the operand's

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        kind = checks.choice("kind", given["kind"], PostOpKind)
        names = ("low", "high") if kind == "clip" else ("alpha", "beta")
        names = ("exponent", "beta") if kind == "pow" else names
        for field, name in zip(("alpha", "beta"), names, strict=True):
            given[field] = checks.real(name, given.get(field, 0.0))
            if kind != "clip" and not math.isfinite(given[field]):
                raise invalid(name, given[field], "must be finite")
        if kind == "clip" and given["alpha"] > given["beta"]:
            raise invalid("low", given["alpha"], f"exceeds high={given['beta']}")
        operand = given.get("operand")
        if kind.takes_operand:
            given["operand"] = require_layout("operand", coerced(MemoryDesc, "operand", operand))
        elif operand is not None:
            raise invalid("operand", operand, f"{kind} takes none")
        if (quant := given.get("quant")) is not None:
            if not kind.takes_operand:
                raise invalid("quant", quant, f"{kind} has no operand to dequantize")
            per_tensor("quant", coerced(Quantization, "quant", quant), given["operand"].dtype)
        return given

    @property
    def _own_format(self) -> int:
        return 1 if self.kind in _KINDS_OF_FORMAT_1 and self.quant is None else 2

    @model_serializer(mode="wrap")
    def _without_unused_quant(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Format 1 has no such field."""
        fields = serialize(self)
        if self.quant is None:
            fields.pop("quant", None)
        return fields


class Attributes(Model):
    """Quantization, rounding, fused post-ops and precision. The default changes nothing.

    With `precision="fast"`, products of floats may be made in scaled 16-bit integers.
    """

    src_quant: Quantization | None = None
    weights_quant: Quantization | None = None
    dst_quant: Quantization | None = None
    rounding: Rounding = Rounding.half_even
    post_ops: tuple[PostOp, ...] = ()
    precision: Precision = Precision.full

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        post_ops = given.get("post_ops", ())
        if not checks.is_sequence(post_ops) or len(post_ops) > MAX_POST_OPS:
            raise invalid("post_ops", post_ops, f"must be a sequence of at most {MAX_POST_OPS}")
        if "precision" in given:
            given["precision"] = checks.choice("precision", given["precision"], Precision)
        return given

    @property
    def _own_format(self) -> int:
        return 1 if self.precision == Precision.full else 3

    @model_serializer(mode="wrap")
    def _without_unused_precision(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Formats 1 and 2 have no such field."""
        fields = serialize(self)
        if self.precision == Precision.full:
            fields.pop("precision", None)
        return fields


class FixedPoint(Model):
    """The integer output stage of the Arm, NPU and NNACL front ends.

    With x the result less src's zero point, each step saturating to 32 bits:

        x = x << left_shift                      # an average divides after this shift
        x = (x * multiplier + 2**30) >> 31       # unless multiplier is None
        x = round(x / 2**right_shift)            # by the attributes' rounding, as is the average
        dst = clamp(x + dst's zero point, low, high)

    The scales are not used. A convolution may give the first three for each output channel.
    """

    left_shift: int | tuple[int, ...] = 0
    multiplier: int | tuple[int, ...] | None = None
    right_shift: int | tuple[int, ...] = 0
    low: int = -(2**31)
    high: int = 2**31 - 1

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        shift, word = (0, 31), (-(2**31), 2**31 - 1)
        for name, bounds in ("left_shift", shift), ("multiplier", word), ("right_shift", shift):
            if (value := given.get(name)) is not None:
                for item in value if checks.is_sequence(value) else [value]:
                    checks.integer(name, item, *bounds)
        return given


class FixedPointAttributes(Attributes):
    """Attributes that end in the fixed-point stage. Internal: no stored descriptor holds them."""

    fixed_point: FixedPoint


class FormulaAttributes(Attributes):
    """Attributes with a formula in place of post-ops. Internal: networks make them for our kernels.

    Its first argument is the primitive's real result, and the operands follow. In an eltwise
    problem it is all that happens between src and dst, as they are stored.

    A `prologue` makes what the primitive works on: each element of a row from src's as it is
    stored, or each of attention's scores. The `inputs` are its further arguments.
    """

    formula: InstanceOf[Formula]
    operands: tuple[MemoryDesc, ...] = ()
    prologue: InstanceOf[Formula] | None = None
    inputs: tuple[MemoryDesc, ...] = ()
    weights_fit: DType | None = None  # a narrower dtype, which holds each weight exactly


UNQUANTIZED = Quantization(1.0)


def formula_of(attr: Attributes, real: DType) -> Formula:
    """The post-ops, as a formula of a result in the float type `real` and of their operands."""
    if isinstance(attr, FormulaAttributes):
        return attr.formula
    x: Formula = Argument(0, real)
    numbers = itertools.count(1)
    for op in attr.post_ops:
        if not op.operand:
            x = x.then(op.kind.value, op.alpha, op.beta)
            continue
        y: Formula = Argument(next(numbers), op.operand.dtype)
        y = y.dequantized(real, *per_tensor("quant", op.quant, y.dtype)) if op.quant else y
        if op.kind in ("rsub", "rdiv"):
            x = y.cast(real).then(op.kind[1:], x)
        else:
            x = x.then(op.kind.value, y.cast(real))
    return x


def fixed_point_of(attr: Attributes) -> FixedPoint | None:
    return attr.fixed_point if isinstance(attr, FixedPointAttributes) else None


def operand_descs(attr: Attributes) -> dict[str, MemoryDesc]:
    """The post-ops' operands in order, by their argument names."""
    descs = [op.operand for op in attr.post_ops if op.operand]
    descs += attr.operands if isinstance(attr, FormulaAttributes) else ()
    return {f"operands[{index}]": md for index, md in enumerate(descs)}


def prologue_of(attr: Attributes) -> Formula | None:
    return attr.prologue if isinstance(attr, FormulaAttributes) else None


def weights_fit(attr: Attributes) -> DType | None:
    return attr.weights_fit if isinstance(attr, FormulaAttributes) else None


def prologue_inputs(attr: Attributes) -> dict[str, MemoryDesc]:
    """The prologue's further tensors, by their argument names."""
    descs = attr.inputs if isinstance(attr, FormulaAttributes) else ()
    return {f"inputs[{index}]": md for index, md in enumerate(descs)}


def with_operands(attr: Attributes, descs: Iterable[MemoryDesc]) -> Attributes:
    """The attributes with these in the places of the post-ops' operands, in order."""
    if isinstance(attr, FormulaAttributes):
        return attr.model_copy(update={"operands": tuple(descs)})
    new = iter(descs)
    ops = [
        op.model_copy(update={"operand": next(new)}) if op.operand else op for op in attr.post_ops
    ]
    return attr.model_copy(update={"post_ops": ops})


def require_broadcastable(attr: Attributes, dst: MemoryDesc) -> None:
    for name, md in operand_descs(attr).items():
        pairs = zip(md.dims, dst.dims, strict=False)
        if len(md.dims) != len(dst.dims) or any(ours not in (1, its) for ours, its in pairs):
            raise invalid(name, md, f"does not broadcast to dst's dims {dst.dims}")


def output_stage(
    attr: Attributes, dtype: DType, real: DType, quant: tuple[float, int]
) -> OutputStage:
    """The stage for a result whose unit is 1. `quant` is dst's scale and zero point."""
    formula = formula_of(attr, real)
    stage = OutputStage(Arithmetic.real, dtype, real, formula, 1.0, *quant, attr.rounding)
    if not (fixed := fixed_point_of(attr)):
        return stage
    return replace(
        stage,
        arithmetic=Arithmetic.fixed_point,
        left_shift=fixed.left_shift,
        multiplier=fixed.multiplier,
        right_shift=fixed.right_shift,
        bounds=(fixed.low, fixed.high),
    )
