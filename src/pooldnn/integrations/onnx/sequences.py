"""A list that a loop fills, only for it to be joined, becomes the loop's rows.

That is how PyTorch exports `for ...: items.append(y)` and then `torch.stack(items)` or `torch.cat`.
Networks hold no sequences. The loop gains an attribute that says how such rows go together.
"""

from __future__ import annotations

from collections import Counter

from onnx import GraphProto, NodeProto, helper

from pooldnn.integrations.onnx.control_flow import JOIN, Join
from pooldnn.integrations.onnx.protos import attributes_of, names_read, operator_of, subgraphs


def join_sequences(graph: GraphProto) -> None:
    """Rewrite its loops in place, at any depth."""
    for node in list(graph.node):
        for body in subgraphs(node):
            join_sequences(body)
        if operator_of(node) == "Loop" and (bodies := subgraphs(node)):
            joins = [_take_list(graph, node, bodies[0], i) for i in range(len(node.input))[:1:-1]]
            for from_last, join in enumerate(filter(None, reversed(joins))):
                node.attribute.append(helper.make_attribute(f"{JOIN}{from_last}", join))


def _take_list(graph: GraphProto, loop: NodeProto, body: GraphProto, index: int) -> Join | None:
    """Make one of a loop's inputs its last output, if it is such a list."""
    if not len(loop.input) == len(body.input) <= len(body.output) + 1 == len(loop.output) + 2:
        return None
    before, after = body.input[index].name, body.output[index - 1].name
    last = loop.output[index - 2]
    empty = [n for n in _all(graph, "SequenceEmpty") if n.output[0] == loop.input[index]]
    inserts = _all(body, "SequenceInsert")
    inserts = [n for n in inserts if [before, after] == [n.input[0], *n.output]]
    joins = [n for n in _all(graph, "ConcatFromSequence") if n.input[0] == last]
    if not (empty and inserts and joins) or any(inserts[0].input[2:]):
        return None
    if {_reads(body)[before], _reads(body)[after], _reads(graph)[last]} != {1}:
        return None
    given = attributes_of(joins[0])
    del loop.input[index], body.input[index], body.output[index - 1], loop.output[index - 2]
    body.output.add(name=inserts[0].input[1])
    loop.output.append(joins[0].output[0])
    body.node.remove(inserts[0])
    graph.node.remove(joins[0])
    return Join(given["axis"], given.get("new_axis", 0))


def _all(graph: GraphProto, operator: str) -> list[NodeProto]:
    return [node for node in graph.node if node.op_type == operator and not node.domain]


def _reads(graph: GraphProto) -> Counter[str]:
    names = (name for node in graph.node for name in names_read(node))
    return Counter([*names, *(each.name for each in graph.output)])
