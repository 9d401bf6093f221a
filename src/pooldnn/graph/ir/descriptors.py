"""The edge between public descriptors and ops, in both directions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pooldnn.core.attributes import (
    UNQUANTIZED,
    Attributes,
    PostOp,
    Quantization,
    formula_of,
    per_tensor,
)
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Apply, Argument, Constant, Formula
from pooldnn.core.functions import COMMUTATIVE, CURVES
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.output_stage import Arithmetic
from pooldnn.core.post_ops import PostOpKind
from pooldnn.dot_attention.desc import AttentionDesc, score_formula
from pooldnn.graph.ir import kernels, picking, products, rows
from pooldnn.graph.ir.kernels import KernelOp, Layer, Map, descriptor_fields

_OPS: dict[type[Descriptor], type[KernelOp]] = {
    kind.descriptor: kind
    for kind in (
        kernels.Convolution,
        kernels.Deconvolution,
        kernels.InnerProduct,
        kernels.Map,
        kernels.Pool,
        kernels.Resample,
        products.Gather,
        products.MatMul,
        products.Recurrence,
        picking.Blend,
        picking.Put,
        picking.Rank,
        picking.Suppress,
        rows.Normalize,
        rows.Reduce,
        rows.Softmax,
    )
} | {AttentionDesc: products.Attention}
_KINDS = {kind.value for kind in PostOpKind}
_WITH_OPERAND = {kind.value for kind in PostOpKind if kind.takes_operand}


def op_of(desc: Any) -> KernelOp:
    """The op that computes what a forward descriptor states."""
    kind = next(op for public, op in _OPS.items() if isinstance(desc, public))
    attr, dtype, stage = desc.attr, desc.dst_desc.dtype, stage_of(desc)
    inherited = None if issubclass(kind, Layer | rows.OverRows) else attr.src_quant
    formula, quant = formula_of(attr, stage.real), attr.dst_quant or inherited
    if dtype.is_float:
        formula = formula.cast(dtype)
    else:
        formula = formula.quantized(dtype, *per_tensor("dst_quant", quant, dtype), attr.rounding)
    if kind is Map:
        return Map(formula=_from_stored(desc, formula))
    own = {name: getattr(desc, name) for name in descriptor_fields(kind) if hasattr(desc, name)}
    own |= {"prologue": score_formula(desc)} if isinstance(desc, AttentionDesc) else {}
    own |= {"weights_quant": attr.weights_quant} if issubclass(kind, Layer) else {}
    own |= {"src_quant": attr.src_quant, "precision": attr.precision}
    return kind(formula=formula, **own)


def _from_stored(desc: Any, of_reals: Formula) -> Formula:
    """An eltwise descriptor's whole formula, given that of its real values."""
    x, stage = Argument(0, desc.src.dtype), stage_of(desc)
    scale, zero_point = per_tensor("src_quant", desc.attr.src_quant, x.dtype)
    if stage.arithmetic == Arithmetic.exact:
        return _saturated(x, stage.dtype, stage.zero_point - zero_point)
    if stage.changes_nothing and not zero_point:
        return x.cast(stage.dtype)
    real = x.dequantized(stage.real, scale, zero_point) if desc.attr.src_quant else x
    return of_reals.with_arguments({0: real.cast(stage.real)})


def _saturated(x: Formula, dtype: DType, shift: int) -> Formula:
    """`x + shift`, of integers. Once x is limited, a sum that wraps on the way comes out right."""
    (least, most), (low, high) = x.dtype.bounds, dtype.bounds
    x = x.then("maximum", low - shift) if low - shift > least else x
    x = x.then("minimum", high - shift) if high - shift < most else x
    wide = DType.u8 if dtype == DType.boolean else dtype
    return (x.cast(wide) + shift if shift else x).cast(dtype)


def public_attributes(op: KernelOp, operands: Sequence[MemoryDesc]) -> Attributes | None:
    """The op's `attr` with post-ops, for users' implementations. None if no chain says it."""
    if op.prologue:
        return None
    defaults = {"src_quant": None, "weights_quant": None, "precision": "full"}
    given: dict[str, Any] = {name: getattr(op, name, other) for name, other in defaults.items()}
    term, post_ops = op.formula, list[PostOp]()
    if isinstance(term, Apply) and term.function == "quantize":
        quant = Quantization(*term.parameters[:2])
        given |= {"dst_quant": quant, "rounding": term.parameters[2]}
    if term.function == "quantize" or (term.function == "cast" and term.dtype.is_float):
        (term,) = term.operands
    remaining = list(enumerate(operands, 1))
    while isinstance(term, Apply) and not (term.is_loading and isinstance(op, Map)):
        if not term.dtype.is_float or not (step := _last_post_op(term, remaining)):
            return None
        term, post_ops = step[0], [step[1], *post_ops]
    if isinstance(term, Apply) and term.function == "dequantize":
        given["src_quant"] = Quantization(*term.parameters)
    if given.get("dst_quant") == UNQUANTIZED and not given["src_quant"]:
        given["dst_quant"] = None
    is_whole = not remaining and [each.index for each in term.arguments] == [0]
    is_whole &= op.formula.dtype.is_float or op.formula.function in ("quantize", "")
    return Attributes(post_ops=post_ops, **given) if is_whole else None


def _last_post_op(
    term: Apply, operands: list[tuple[int, MemoryDesc]]
) -> tuple[Formula, PostOp] | None:
    """The term as a post-op, and what that is applied to. It takes its operand off the list."""
    if term.function in CURVES and term.function in _KINDS:
        alpha, beta = term.parameters
        return term.operands[0], PostOp(kind=term.function, alpha=alpha, beta=beta)
    if term.function not in _WITH_OPERAND:
        return None
    (x, y), kind = term.operands, term.function
    if not any(each.index == 0 for each in x.arguments):
        x, y, kind = y, x, kind if kind in COMMUTATIVE else f"r{kind}"
    if isinstance(y, Constant) and y.number and abs(y.number) < float("inf"):
        number = y.number
        line = {"add": (1, number), "sub": (1, -number), "rsub": (-1, number), "mul": (number, 0)}
        alpha, beta = line.get(kind, (0, 0))
        return (x, PostOp(kind="linear", alpha=alpha, beta=beta)) if alpha else None
    argument = y.operands[0] if y.is_loading else y
    if not operands or argument != Argument(operands[-1][0], argument.dtype) or kind == "rprelu":
        return None
    quant = Quantization(*y.parameters) if isinstance(y, Apply) and y.parameters else None
    return x, PostOp(kind=kind, operand=operands.pop()[1], quant=quant)


def kind_of(desc: Descriptor | type[Descriptor]) -> str:
    """What `explain` and default names call a kind of descriptor, such as `pooling`."""
    kind = next(k for k in _OPS if issubclass(desc if isinstance(desc, type) else type(desc), k))
    return kind.__name__.removesuffix("Desc").lower()
