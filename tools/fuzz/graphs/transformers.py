"""Moves that spell a transformer's parts, each of which may miss its pattern by one thing."""

import numpy as np
from onnx import TensorProto

from tools.fuzz.graphs.moves import move, resized


def _swapped(g, x):
    axes = *range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2
    return g.node("Transpose", x, shape=[x.shape[i] for i in axes], perm=axes)


def _read_again(g, x):
    if g.dice.random() < 0.1:
        g.outputs.append(x)
    return x


@move(4)
def attend(g, x):
    dice, rank = g.dice, len(x.shape)
    if x.shape[-2] > 64:
        return None
    if g.open_axes and rank > 2:  # the features are the channels, whose number is fixed
        axes = 0, *range(2, rank), 1
        x = g.node("Transpose", x, shape=[x.shape[i] for i in axes], perm=axes)
    x, width = g.node("Tanh", x), dice.choice([3, 8])
    q, k, v = (
        g.node("MatMul", x, g.filters(x.shape[-1], width, axis=1), shape=(*x.shape[:-1], width))
        for _ in range(3)
    )
    q = g.node("Mul", q, np.float32(0.5)) if dice.random() < 0.3 else q
    scores = g.node("MatMul", q, _swapped(g, k), shape=resized(x.shape, rank - 1, x.shape[-2]))
    for op in dice.sample(["Div", "Sub", "Tanh", "Add"], dice.randint(0, 3)):
        by_key = _swapped(g, g.spelled("ReduceMax", k, 18, (*k.shape[:-1], 1), axes=[rank - 1]))
        others = {"Tanh": [], "Add": [by_key]}.get(op, [np.float32(dice.choice([3, -2]))])
        scores = _read_again(g, g.node(op, scores, *others))
    axis = rank - dice.choice([1, 1, 1, 1, 2])
    weights = _read_again(g, g.node("Softmax", _read_again(g, scores), axis=axis))
    return g.node("MatMul", weights, v, shape=v.shape)


@move(4)
def spell_a_norm(g, x):
    dice, axis = g.dice, g.dice.randrange(len(x.shape))

    def mean(y):
        own = axis if dice.random() < 0.9 else dice.randrange(len(x.shape))
        return g.spelled("ReduceMean", y, 18, resized(x.shape, own, 1), axes=[own])

    centred = _read_again(g, g.node("Sub", x, mean(x))) if dice.random() < 0.6 else x
    square = dice.choice([("Mul", centred, centred), ("Pow", centred, np.float32(2))])
    spread = g.node("Add", _read_again(g, mean(g.node(*square))), np.float32(0.3))
    root, divided = g.node("Sqrt", spread), centred if dice.random() < 0.85 else x
    if dice.random() < 0.5:
        return g.node("Div", divided, root)
    return g.node("Mul", g.node("Reciprocal", root), divided, shape=x.shape)


@move(1, exact=True)
def look_up(g, x):
    if g.opset < 13:
        return g.node("Neg", x)
    bounded = g.spelled("Clip", g.node("Mul", x, np.float32(3)), 11, min=-7.0, max=6.0)
    indices = g.node("Cast", bounded, to=g.dice.choice([TensorProto.INT32, TensorProto.INT64]))
    return g.node("Gather", g.constant(g.normal(7)), indices, shape=x.shape)
