"""Make one layer of those that give an attention its queries, keys and values from one input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from pooldnn.core.mapped import let_go
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.moves import Move, Slice
from pooldnn.graph.ir.products import Attention
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value, arrays_of, resized
from pooldnn.graph.passes.arithmetic import is_bare_product
from pooldnn.graph.passes.rewriting import Settings

_MOST_JOINED = 3  # a decoder's layers may all project the encoder's result, each in its turn


def join_projections(program: Program, _: Settings) -> Program:
    attended, groups = _attended(program), defaultdict[Hashable, list[Node]](list)
    for node in program.nodes:
        if node.output in attended and is_bare_product(node):
            groups[node.src, replace(node.op, out_channels=0)].append(node)
    joined: dict[Hashable, Value] = {}  # so that layers which shared weights still do
    instead: dict[Node, list[Node]] = {}
    for group in groups.values():
        for first in range(0, len(group) - 1, _MOST_JOINED):
            layers = group[first : first + _MOST_JOINED]
            instead |= {layer: [] for layer in layers}
            instead[layers[0]] = list(_as_one(layers, joined))
    return program._replace(nodes=[new for old in program.nodes for new in instead.get(old, [old])])


def _attended(program: Program) -> set[Value]:
    """The values that reach an attention through maps and moves alone."""
    found: set[Value] = set()
    for node in reversed(program.nodes):
        if isinstance(node.op, Attention):
            found.update((node.src, *node.inputs[-2:]))
        elif node.output in found and isinstance(node.op, Map | Move):
            found.update(node.inputs)
    return found


def _as_one(layers: list[Node], joined: dict[Hashable, Value]) -> Iterator[Node]:
    def parameter(parts: tuple[Value, ...]) -> Value:
        if (key := tuple((part.identity, part.shape) for part in parts)) not in joined:
            joined[key] = Value.of(np.concatenate([part.constant for part in parts]))
            let_go(arrays_of(parts))
        return joined[key]

    first, channels = layers[0], sum(layer.op.out_channels for layer in layers)
    parameters = map(parameter, zip(*(layer.inputs[-2:] for layer in layers), strict=True))
    whole, start = Value(resized(first.output.shape, 1, channels), first.output.dtype), 0
    names = tuple(name for layer in layers for name in layer.names)
    yield Node(replace(first.op, out_channels=channels), (first.src, *parameters), (whole,), names)
    for layer in layers:
        yield Node(Slice(1, start, layer.op.out_channels), (whole,), layer.outputs, layer.names)
        start += layer.op.out_channels
