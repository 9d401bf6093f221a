"""Put a scale and a shift of each channel into the float weights and bias just before them.

That rounds differently, so it is left undone where that would show: before a rounding or a
comparison, and beside a bias so large that the sum must cancel it. Weights that a 16-bit float
holds are not changed into ones that it does not.
"""

from __future__ import annotations

import numpy as np

from pooldnn.core.attributes import UNQUANTIZED
from pooldnn.core.dtypes import Array
from pooldnn.core.formula import Argument, Formula
from pooldnn.core.functions import COMPARISONS
from pooldnn.core.numerics import narrowest_float
from pooldnn.graph.ir.kernels import (
    Deconvolution,
    KernelOp,
    Layer,
    Map,
    is_plain_product,
    with_formula,
)
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.arithmetic import Line, only_reader, replaced, stores_its_result
from pooldnn.graph.passes.rewriting import Answer, Rewriter, Settings

_STAIRCASES = "floor", "ceil", "round", *COMPARISONS
_LARGEST_BIAS = 256  # which f32 rounds by 1e-5


def fold_scales(program: Program, settings: Settings) -> Program:
    sensitive = _before_staircases(program)

    def fold(node: Node, rewriter: Rewriter) -> Answer:
        if not isinstance(node.op, Map) or node.src in sensitive:
            return None
        layer, formula = rewriter.private_producer(node.src), node.op.formula
        if not (layer and isinstance(layer.op, Layer) and stores_its_result(layer)):
            return None
        x = Argument(0, node.src.dtype)
        if not (first := only_reader(formula, x)) or node.inputs.count(node.src) > 1:
            return None
        line = Line.of(first, node.inputs)
        if not (line and (parameters := _folded(layer, line))):
            return None
        rest = replaced(formula, first, x)
        is_all = rest == x and node.output.shape == node.src.shape
        result = node.output if is_all else Value(node.src.shape, node.src.dtype)
        names = tuple(dict.fromkeys(layer.names + node.names))
        folded = Node(layer.op, (layer.src, *parameters), (result,), names)
        return [folded] if is_all else [folded, with_formula(node, rest, {0: result})]

    return Rewriter(program, settings).apply(fold)


def _is_staircase(term: Formula) -> bool:
    is_cut = term.function == "cast" and not term.dtype.is_float
    return is_cut or term.function in _STAIRCASES


def _before_staircases(program: Program) -> set[Value]:
    """The values that reach a rounding or a comparison with no layer between."""
    found: set[Value] = set()
    for node in reversed(program.nodes):
        rounds = isinstance(node.op, KernelOp) and any(map(_is_staircase, node.op.formula.terms))
        if (rounds or node.output in found) and not isinstance(node.op, Layer):
            found.update(node.inputs)
    return found


def _folded(layer: Node, line: Line) -> list[Value] | None:
    """New weights and a new bias, since other nodes may share the old ones."""
    weights, bias = (value.constant for value in layer.inputs[-2:])
    dtype, numbers = layer.output.dtype.numpy, (line.scale, line.shift)
    is_by_channel = all(not n.ndim or n.size == n.shape[1] == len(bias) for n in numbers)
    if not is_by_channel or weights.dtype != dtype or not weights.size:
        return None
    scale, shift = (np.broadcast_to(part.ravel(), len(bias)) for part in numbers)
    unit = np.asarray((layer.op.src_quant or UNQUANTIZED).scale)  # of the sums, and so of the bias
    try:
        # A weight that became infinite or zero would make NaN of what was none.
        with np.errstate(over="raise", under="raise", invalid="raise"):
            scaled = _scaled(layer, weights, scale.astype(dtype))
            shifted = (bias * scale + shift / unit).astype(dtype)
    except FloatingPointError:
        return None
    if max(np.abs(bias).max(), np.abs(shifted).max()) > _LARGEST_BIAS:
        return None
    could_widen = scaled is not weights and is_plain_product(layer)
    if could_widen and _is_narrow(weights) and not _is_narrow(scaled):
        return None
    return [Value.of(scaled), Value.of(shifted)]


def _is_narrow(weights: Array) -> bool:
    return weights.dtype == np.float32 and narrowest_float(weights).size < weights.itemsize


def _scaled(layer: Node, weights: Array, scale: Array) -> Array:
    if (scale == 1).all():
        return weights
    if isinstance(layer.op, Deconvolution):
        groups = layer.op.groups
        grouped = weights.reshape(groups, len(weights) // groups, len(scale) // groups, -1)
        return np.reshape(grouped * scale.reshape(groups, 1, -1, 1), weights.shape)
    return np.asarray(weights * scale.reshape(-1, *(1,) * (weights.ndim - 1)))
