"""Drop the nodes on which no output depends."""

from __future__ import annotations

from pooldnn.graph.nodes import Draft


def drop_dead(draft: Draft) -> Draft:
    needed = set(draft.outputs.values())
    for node in reversed(draft.nodes):
        if node.output in needed:
            needed.update(node.inputs)
    return draft._replace(nodes=[node for node in draft.nodes if node.output in needed])
