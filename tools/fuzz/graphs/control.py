"""Moves that put other moves into a branch or a loop, or end a network on a size from data."""

import numpy as np
from onnx import TensorProto, helper

from tools.fuzz.graphs.moves import MOVES, move

_SINCE = 13  # the opset


def _enclosed(g, x):
    """The nodes of a few moves from x, taken out of the model, and their result."""
    start, kept = len(g.nodes), (dict(g.weights), list(g.outputs), list(g.values))
    for _ in range(g.dice.randint(1, 3)):
        g.values.append(x)
        y = g.dice.choice(MOVES)(g, x)
        x = y if y and np.prod(y.shape) < 20_000 else x
    y = g.node("Identity", x)
    nodes, g.nodes[start:], (g.weights, g.outputs, g.values) = g.nodes[start:], [], kept
    return nodes, y


def _graph(nodes, inputs, outputs):
    """Each port is a name, or a name with its type and shape."""
    ports = (
        [
            helper.make_tensor_value_info(
                *((p, TensorProto.FLOAT, None) if isinstance(p, str) else p)
            )
            for p in each
        ]
        for each in (inputs, outputs)
    )
    return helper.make_graph(nodes, "body", *ports)


@move(2)
def branch(g, x):
    if g.opset < _SINCE:
        return None
    flag = g.node(
        "Greater", g.node("ReduceMax", g.input, keepdims=0), np.float32(g.dice.choice([0, 2.5]))
    )
    nodes, y = _enclosed(g, x)
    negation = helper.make_node("Neg", [y.name], [other := f"{y.name} negated"])
    bodies = _graph(nodes, [], [y.name]), _graph([*nodes, negation], [], [other])
    return g.node("If", flag, shape=y.shape, then_branch=bodies[0], else_branch=bodies[1])


@move(2)
def loop(g, x):
    """Its state changes sign each turn. With a condition, it ends a turn early."""
    if g.opset < _SINCE:
        return None
    state, (turn, flag, again, after, last) = x._replace(name=g.name("state")), map(g.name, "tfaal")
    nodes, y = _enclosed(g, state)
    is_counted, two = g.dice.chance(0.7), g.constant(np.int64(2)).name
    nodes += (
        helper.make_node("Neg", [state.name], [after]),
        helper.make_node(*(("Identity", [flag]) if is_counted else ("Less", [turn, two])), [again]),
    )
    inputs = (turn, TensorProto.INT64, ()), (flag, TensorProto.BOOL, ()), state.name
    body = _graph(nodes, inputs, [(again, TensorProto.BOOL, ()), after, y.name])
    stack = g.node("Loop", g.constant(np.int64(4)), np.True_, x, body=body)
    g.nodes[-1].output.insert(0, last)
    return g.node("Gather", stack, np.int64(-1), shape=y.shape)


@move(2)
def size_from_data(g, x):
    """It keeps every element, but only a run shows that."""
    line = g.node("Reshape", x, np.int64([-1]))
    kept = g.node("Compress", line, g.node("Not", g.node("IsNaN", line)), axis=0)
    axis = g.dice.randrange(len(x.shape)) if x.shape else None
    if axis is None or g.opset < _SINCE:
        return g.node("Reshape", kept, g.node("Shape", x), shape=x.shape)
    sizes = (-1 if each == axis else g.sizes(x, each) for each in range(len(x.shape)))
    return g.node("Reshape", kept, g.joined(*sizes), shape=x.shape)
