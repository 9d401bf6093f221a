"""Make one node of `softmax(f(q @ k)) @ v`, where nothing else reads the scores or the weights.

f is any chain of maps, such as a scale, a mask or a cap, and becomes the prologue. Reshapes may
split and merge the batch axes on the way. A scale of q or k moves into the node.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from pooldnn.core.attributes import MAX_POST_OPS
from pooldnn.core.formula import Argument, Constant, Formula
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.symbols import is_open, same
from pooldnn.dot_attention.desc import Zeroed
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.moves import Broadcast, Reshape, View, last_two_swapped
from pooldnn.graph.ir.products import Attention, MatMul
from pooldnn.graph.ir.program import Names, Node
from pooldnn.graph.ir.rows import Softmax
from pooldnn.graph.ir.values import Shape, Value, without_repeats
from pooldnn.graph.passes.arithmetic import only_reader, replaced, result_in
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, at_every_node
from pooldnn.graph.passes.spelling import Spelling

_MOST_NODES = 12  # between the product and the softmax
_MOST_SCALE = 2.0**16  # a larger one, or its reciprocal, could move an overflow


class _Read(NamedTuple):
    """A tensor, and the batch axes that it broadcasts to."""

    value: Value
    batch: Shape


class _Scores(NamedTuple):
    """A product, and the maps that lead from it to the softmax."""

    product: Node
    formula: Formula  # of the product, and then of the reads
    reads: tuple[_Read, ...]
    batches: tuple[Shape, ...]  # each spelling of them on the way
    names: Names


@at_every_node
def recognise_attention(node: Node, rewriter: Rewriter) -> Answer:
    if not isinstance(node.op, MatMul) or node.inputs[1:-1] or node.src is node.inputs[-1]:
        return None
    softmax, zeroed = _softmax_before(node.src, rewriter)
    scores = _scores(softmax.src, rewriter, _MOST_NODES) if softmax else None
    if not (softmax and scores) or node.output.shape[:-2] != node.src.shape[:-2]:
        return None
    product, new = scores.product, NewNodes(node.names)
    if is_open(product.src.shape[-1]) or is_open(node.output.shape[-1]):
        return None  # the kernel is compiled for its features
    (q, q_scale), (k, k_scale) = (_unscaled(x, rewriter, new) for x in product.inputs)
    unmerged = (_unmerged(x, rewriter).shape[:-2] for x in (q, node.inputs[-1]))
    batches = [*scores.batches, node.src.shape[:-2], *unmerged]
    batch = max((each for each in batches if _may_respell(batches[0], each)), key=len)
    reads = [_Read(q, product.output.shape[:-2]), *scores.reads]
    reads += _Read(k, product.output.shape[:-2]), _Read(node.inputs[-1], node.src.shape[:-2])
    *inputs, keys, values = (_in_batch(each, batch, new) for each in reads)
    prologue, scale = _without_scale(scores.formula)
    scale = q_scale * k_scale * scale
    op = Attention(formula=node.op.formula, prologue=prologue, scale=scale, zeroed=zeroed)
    y = Value((*batch, *node.output.shape[-2:]), node.output.dtype)
    names = scores.names + softmax.names + node.names
    keys = new.transposed(keys, last_two_swapped(len(keys.shape)))
    attention = Node(op, (*inputs, keys, values), (y,), names)
    return [*new.nodes, attention, Node(Reshape(node.output.shape), (y,), node.outputs, node.names)]


def _keeps_matrices(node: Node) -> bool:
    """Whether it is a reshape of the batch axes alone."""
    return isinstance(node.op, Reshape) and node.src.shape[-2:] == node.output.shape[-2:]


def _unmerged(x: Value, rewriter: Rewriter) -> Value:
    node = rewriter.producer(x)
    return node.src if node and _keeps_matrices(node) else x


def _may_respell(batch: Shape, other: Shape) -> bool:
    return same(math.prod(batch), math.prod(other)) and len(other) + 2 in DESCRIBED_RANKS


def _softmax_before(weights: Value, rewriter: Rewriter) -> tuple[Node | None, Zeroed]:
    """The softmax that gives the weights, even through PyTorch's `where(isnan(w), 0, w)`."""
    node, zeroed = rewriter.private_producer(weights), Zeroed.none
    if node and _keeps_matrices(node):
        return _softmax_before(node.src, rewriter)
    match Spelling.of(weights, rewriter).parts if node else ():
        case "select", Spelling() as condition, 0, Spelling(value=Value() as x) as raw:
            is_private = condition.value and rewriter.readers(condition.value) == 1
            if is_private and rewriter.readers(x) == 2 and _is_nan_of(condition, x):
                node, zeroed = raw.node, Zeroed.all
    if not (node and isinstance(node.op, Softmax)) or node.op.log or node.inputs[1:]:
        return None, zeroed
    is_plain = node.op.formula.function in ("", "cast") and node.op.axis == len(node.src.shape) - 1
    return node if is_plain else None, zeroed


def _is_nan_of(condition: Spelling, x: Value) -> bool:
    match condition.parts:
        case "xor", Spelling(parts=("equal", Spelling() as first, Spelling() as second)), True:
            return first.value is x and second.value is x
    return False


def _scores(x: Value, rewriter: Rewriter, most: int) -> _Scores | None:
    if not (most and x.dtype.is_float and (node := rewriter.private_producer(x))):
        return None
    if isinstance(node.op, MatMul):
        product = result_in(node.op.formula)
        is_bare = node.op.formula in (product, product.cast(x.dtype))
        return _Scores(node, product, (), (x.shape[:-2],), node.names) if is_bare else None
    if _keeps_matrices(node) and (found := _scores(node.src, rewriter, most - 1)):
        return found._replace(batches=(*found.batches, x.shape[:-2]))
    for source in node.inputs if isinstance(node.op, Map) else ():
        if source.shape == x.shape and (found := _scores(source, rewriter, most - 1)):
            found = _through_map(found, node, source)
            return found if found.formula.function_count <= MAX_POST_OPS else None
    return None


def _through_map(scores: _Scores, node: Node, source: Value) -> _Scores:
    reads, given = list(scores.reads), dict[int, Formula]()
    for argument in node.op.formula.arguments:
        x = node.inputs[argument.index]
        if x is source:
            given[argument.index] = scores.formula.cast(x.dtype)
        elif x.is_constant and x.size and _is_uniform(x):
            given[argument.index] = Constant.of(x.constant.flat[0], x.dtype)
        else:
            reads.append(_Read(x, node.output.shape[:-2]))
            given[argument.index] = Argument(len(reads), x.dtype)
    formula = node.op.formula.with_arguments(given).rewritten(_simplified)
    if isinstance(product := scores.formula, Argument):  # it need not be rounded to 16 bits
        rounded = product.cast(source.dtype).cast(product.dtype)
        formula = replaced(formula, rounded, product)
    return scores._replace(formula=formula, reads=tuple(reads), names=scores.names + node.names)


def _is_uniform(x: Value) -> bool:
    numbers = without_repeats(x.constant)
    return bool((numbers == numbers.flat[0]).all())


def _simplified(term: Formula) -> Formula | None:
    """The term with constants worked out, and no sum with 0. No softmax can tell -0 from 0."""
    if term.operands and not term.arguments:
        return Constant.of(term.compute([]), term.dtype)
    match term.function, term.operands:
        case ("add", (x, Constant(number=0))) | ("add", (Constant(number=0), x)):
            return x
    return None


def _factor(function: str, number: object) -> float | None:
    if not (isinstance(number, float) and 1 / _MOST_SCALE <= abs(number) <= _MOST_SCALE):
        return None
    return {"mul": number, "div": 1 / number}.get(function)


def _without_scale(formula: Formula) -> tuple[Formula, float]:
    """The prologue less a first step that only scales the scores, and that scale."""
    product = result_in(formula)
    if (first := only_reader(formula, product)) and len(first.operands) == 2:
        x, number = first.operands
        if first.function == "mul" and x != product:
            number = x
        if isinstance(number, Constant) and (factor := _factor(first.function, number.number)):
            return replaced(formula, first, product), factor
    return formula, 1.0


def _unscaled(x: Value, rewriter: Rewriter, new: NewNodes) -> tuple[Value, float]:
    """A tensor and a number of which x is the product, even through views."""
    if (node := rewriter.producer(x)) and isinstance(node.op, View):
        inner, scale = _unscaled(node.src, rewriter, new)
        return (x, scale) if inner is node.src else (new.add(node.op, x.shape, inner), scale)
    match Spelling.of(x, rewriter).parts:
        case function, Spelling(value=Value() as inner), number:
            factor = _factor(function, number)
        case "mul", number, Spelling(value=Value() as inner):
            factor = _factor("mul", number)
        case _:
            return x, 1.0
    return (inner, factor) if factor and inner.dtype == x.dtype else (x, 1.0)


def _in_batch(read: _Read, batch: Shape, new: NewNodes) -> Value:
    """The tensor with its batch axes spelt as these are."""
    x, matrix = read.value, read.value.shape[-2:]
    if read.batch == batch:
        return x
    if all(same(extent, 1) for extent in x.shape[:-2]):
        return new.reshaped(x, (*[1] * len(batch), *matrix))
    whole = (*read.batch, *matrix)
    return new.reshaped(new.add(Broadcast(whole), whole, x), (*batch, *matrix))
