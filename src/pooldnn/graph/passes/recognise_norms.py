"""Make one node of a normalisation that is spelt out in means, squares and a root.

`x / sqrt(mean(x²) + epsilon)` is the RMS norm. Where x is some `y - mean(y)` over the same axes, it
is y's layer norm. The scale and the shift that follow fuse in as any map does.
"""

from __future__ import annotations

import math
from typing import Any

from pooldnn.graph.ir.kernels import Map, bare_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.rows import Normalize, Reduce
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node
from pooldnn.graph.passes.spelling import Spelling


@at_every_node
def recognise_norms(node: Node, rewriter: Rewriter) -> Answer:
    if not (isinstance(node.op, Map) and node.output.dtype.is_float and len(node.inputs) == 2):
        return None
    match Spelling.of_node(node, rewriter).parts:
        case "div", Spelling() as x, root:
            options = [(x, _under_root(root))]
        case "mul", Spelling() as x, Spelling() as y:
            options = [(x, _under_reciprocal_root(y)), (y, _under_reciprocal_root(x))]
        case _:
            return None
    for x, spread in options:
        mean, epsilon = _less_epsilon(spread)
        if mean and x.value and _is_square(Spelling.of(mean.src, rewriter), x.value):
            whole = _uncentred(x, mean.op.axes)
            alg = "layer" if whole else "rms"
            formula = bare_formula(x.value.dtype, node.output.dtype)
            op = Normalize(formula=formula, alg=alg, axes=mean.op.axes, epsilon=epsilon)
            return [Node(op, (whole or x.value,), node.outputs, mean.names + node.names)]
    return None


def _parts(x: Any) -> tuple[Any, ...]:
    return x.parts if isinstance(x, Spelling) else ()


def _under_root(x: Any) -> Any:
    match _parts(x):
        case ("sqrt", inner) | ("pow", inner, 0.5):
            return inner
    return None


def _under_reciprocal_root(x: Any) -> Any:
    match _parts(x):
        case ("pow", root, -1) | ("div", 1, root):
            return _under_root(root)
        case "pow", inner, -0.5:
            return inner
    return None


def _less_epsilon(spread: Any) -> tuple[Node | None, float]:
    """The mean node and the epsilon of a spread that is `mean + epsilon`."""
    match _parts(spread):
        case ("add", mean, float(epsilon)) | ("add", float(epsilon), mean):
            return _mean(mean) if 0 <= epsilon < math.inf else None, epsilon
    return _mean(spread), 0.0


def _mean(x: Any) -> Node | None:
    node = x.node if isinstance(x, Spelling) else None
    is_mean = node and isinstance(node.op, Reduce) and node.op.alg == "mean"
    return node if node and is_mean and node.output.dtype.is_float else None


def _is_square(square: Spelling, x: Value) -> bool:
    match square.parts:
        case "pow", Spelling() as base, 2:
            return base.value is x
        case "mul", Spelling() as first, Spelling() as second:
            return first.value is x and second.value is x
    return False


def _uncentred(x: Spelling, axes: tuple[int, ...]) -> Value | None:
    match x.parts:
        case "sub", Spelling() as whole, less:
            mean = _mean(less)
            return mean.src if mean and (mean.src, mean.op.axes) == (whole.value, axes) else None
    return None
