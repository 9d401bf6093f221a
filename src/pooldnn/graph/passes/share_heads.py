"""Let attention read keys and values from before they were repeated for each head of a group."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.symbols import is_open, same
from pooldnn.graph.ir.moves import Broadcast, Reshape
from pooldnn.graph.ir.products import Attention
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, at_every_node


@at_every_node
def share_heads(node: Node, rewriter: Rewriter) -> Answer:
    if not isinstance(node.op, Attention) or node.src.shape[:-2] != node.output.shape[:-2]:
        return None
    keys, values = (_before_repeating(x, rewriter) for x in node.inputs[-2:])
    if not (keys and values and same(keys.shape[-4], values.shape[-4])):
        return None
    new = NewNodes(node.names)
    shared = [new.reshaped(x, (*x.shape[:-3], *x.shape[-2:])) for x in (keys, values)]
    return [*new.nodes, replace(node, inputs=(*node.inputs[:-2], *shared))]


def _before_repeating(x: Value, rewriter: Rewriter) -> Value | None:
    """What x repeats for each head, of the shape (*batch, groups, 1, length, features)."""
    if not ((merge := rewriter.producer(x)) and isinstance(merge.op, Reshape) and len(x.shape) > 2):
        return None
    if not ((repeat := rewriter.producer(merge.src)) and isinstance(repeat.op, Broadcast)):
        return None
    one, many = repeat.src.shape, repeat.output.shape
    if len(many) != len(x.shape) + 1 or (many[:-4], many[-2:]) != (x.shape[:-3], x.shape[-2:]):
        return None
    # An extent that is not spelt as 1 was guarded to equal the one that it broadcasts to.
    repeated = [same(ours, 1) and not same(its, 1) for ours, its in zip(one, many, strict=True)]
    is_by_group = same(one[-3], 1) and not any(repeated[-2:]) and not repeated[-4]
    return repeat.src if is_by_group and not is_open(x.shape[-3]) and x.shape[-3] else None
