"""Drop the nodes on which no output depends."""

from __future__ import annotations

from pooldnn.graph.ir.program import Program
from pooldnn.graph.passes.rewriting import Settings


def drop_dead(program: Program, _: Settings) -> Program:
    needed, kept = set(program.outputs.values()), []
    for node in reversed(program.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return program._replace(nodes=kept[::-1])
