"""A model is a list of moves, each with a seed of its own, so any of them can be left out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tools.fuzz.problem import Dice

QUANTUM = 1 / 16  # the largest scale of an activation
_CHANNELS = (1, 3, 4, 7, 16, 20, 32)
_MOST_ELEMENTS = 40_000
MOVES = []
COMPARISONS = "Greater", "Less"  # which only `prepare` takes
# IEEE 754 fixes their results, so a graph of them alone must give the same bits everywhere.
_EXACT_OPERATORS = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Abs", "Relu", "Clip", "Floor"}
_EXACT_OPERATORS |= {"Ceil", "Cast", "Where", "MaxPool", "ReduceMax", *COMPARISONS}
_EXACT_OPERATORS |= {"Identity", "Concat", "Slice", "Pad", "Reshape", "Transpose", "Flatten"}


class Value(NamedTuple):
    name: str
    shape: tuple
    is_exact: bool = True


@dataclass(frozen=True)
class Recipe:
    seed: int
    moves: tuple

    @classmethod
    def of(cls, seed):
        return cls(seed, tuple(range(Dice(f"length {seed}").randint(2, 12))))


class Builder:
    def __init__(self, recipe):
        dice = self.dice = Dice(f"graph {recipe.seed}")
        self.opset = dice.choice([9, 11, 13, 17, 21])
        self.is_quantized = self.opset >= 13 and dice.random() < 0.4
        self.byte = dice.choice([np.uint8, np.int8])
        sizes = [dice.choice([1, 4, 7, 10, 13]) for _ in range(dice.choice([1, 2, 2, 2, 2, 3]))]
        self.input = Value("x", (dice.choice([1, 1, 2]), dice.choice(_CHANNELS), *sizes))
        self.nodes, self.constants, self.weights = [], [], {}
        self.values, self.outputs = [self.in_bytes(self.input)], []
        for number in recipe.moves:
            dice = self.dice = Dice(f"move {recipe.seed} {number}")
            # As many draws whatever came before, so that a move stays itself in a shorter model.
            chosen, is_last, which = dice.choice(MOVES), dice.random() < 0.7, dice.random()
            y = chosen(self, self.values[-1 if is_last else int(which * len(self.values))])
            if y and math.prod(y.shape) <= _MOST_ELEMENTS:
                self.values.append(self.in_bytes(y) if dice.random() < 0.85 else y)
                if dice.random() < 0.15 and self.values[-1] not in self.outputs:
                    self.outputs.append(self.values[-1])
        self.outputs.append(self.node("Identity", self.values[-1]))

    def model(self):
        def described(values):
            return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s, _ in values]

        ports = described([self.input]), described(self.outputs)
        graph = helper.make_graph(self.nodes, "random", *ports, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def node(self, op, *inputs, shape=None, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        names = [x.name if isinstance(x, Value) else self.constant(x).name for x in inputs]
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        is_exact = op in _EXACT_OPERATORS and all(getattr(x, "is_exact", True) for x in inputs)
        return Value(name, tuple(inputs[0].shape if shape is None else shape), is_exact)

    def spelled(self, op, x, since, shape=None, **numbers):
        """From an opset on, these attributes are inputs."""
        if self.opset < since:
            return self.node(op, x, shape=shape, **numbers)
        arrays = (np.float32(n) if isinstance(n, float) else np.int64(n) for n in numbers.values())
        return self.node(op, x, *arrays, shape=shape)

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return Value(name, np.shape(array))

    def normal(self, *shape):
        return self.dice.arrays.standard_normal(shape, np.float32)

    def filters(self, *shape, axis=0):
        """Half the time, those of an earlier layer of the same shape."""
        if (shape, axis) not in self.weights or self.dice.random() < 0.5:
            w = self.normal(*shape) / np.float32(math.sqrt(math.prod(shape) / shape[axis]))
            self.weights[shape, axis] = self._stored(w, axis)
        return self.weights[shape, axis]

    def _stored(self, w, axis):
        if not self.is_quantized:
            return self.constant(w)
        others = tuple(i for i in range(w.ndim) if i != axis)
        scales = np.abs(w).max(others, keepdims=True) / self.dice.choice([63, 127, -127])
        numbers = np.rint(w / scales).astype(np.int8), scales.ravel()
        zeros = np.zeros(scales.size, np.int8)
        return self.node("DequantizeLinear", *numbers, zeros, axis=axis)

    def in_bytes(self, x):
        if not self.is_quantized:
            return x
        low = np.iinfo(self.byte).min
        scale = np.float32(QUANTUM * self.dice.choice([1, 0.83, 0.41]))
        numbers = scale, self.byte(low + self.dice.choice([0, 100, 128]))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *numbers), *numbers)

    def window(self, x):
        """Its kernel, its attributes, and the sizes that it leaves."""
        dice, sizes = self.dice, x.shape[2:]
        taps, stride = dice.choice([1, 1, 2, 3, 3, 5]), dice.choice([1, 1, 2])
        pads = [dice.choice([taps // 2, taps // 2, 0]) for _ in range(2 * len(sizes))]
        padded = [n + pads[i] + pads[len(sizes) + i] for i, n in enumerate(sizes)]
        kernel = [min(taps, n) for n in padded]
        attributes = {"kernel_shape": kernel, "strides": [stride] * len(sizes), "pads": pads}
        left = [(n - k) // stride + 1 for n, k in zip(padded, kernel, strict=True)]
        return kernel, attributes, left


def move(weight, *, spatial=False, exact=False):
    """An `exact` move would magnify a rounding, so it starts from a value that has none."""

    def register(function):
        def checked(g, x):
            if exact:
                x = next(y for y in (x, *reversed(g.values), g.input) if y.is_exact)
                g.outputs.append(function(g, x))
                return g.outputs[-1]
            return None if spatial and not 3 <= len(x.shape) <= 5 else function(g, x)

        MOVES.extend([checked] * weight)
        return function

    return register


@move(8, spatial=True)
def convolve(g, x):
    (kernel, attributes, sizes), inputs = g.window(x), x.shape[1]
    groups = g.dice.choice([1, 1, 1, inputs, math.gcd(inputs, 4)])
    outputs = g.dice.choice([inputs, math.lcm(groups, g.dice.choice(_CHANNELS))])
    bias = [g.normal(outputs)] * (g.dice.random() < 0.6)
    w, shape = g.filters(outputs, inputs // groups, *kernel), (x.shape[0], outputs, *sizes)
    return g.node("Conv", x, w, *bias, shape=shape, group=groups, **attributes)


@move(1, spatial=True)
def deconvolve(g, x):
    (n, inputs, *sizes), outputs, taps = x.shape, g.dice.choice(_CHANNELS), g.dice.choice([2, 3])
    w = g.filters(inputs, outputs, *[taps] * len(sizes), axis=1)
    shape = n, outputs, *(2 * size + taps - 2 for size in sizes)
    return g.node("ConvTranspose", x, w, g.normal(outputs), shape=shape, strides=[2] * len(sizes))


@move(3, spatial=True)
def pool(g, x):
    kernel, attributes, sizes = g.window(x)
    if g.dice.random() < 0.25:
        op = g.dice.choice(["GlobalAveragePool", "GlobalMaxPool"])
        return g.node(op, x, shape=(*x.shape[:2], *[1] * len(sizes)))
    if max(attributes["pads"]) >= min(kernel):
        return None
    if (op := g.dice.choice(["MaxPool", "AveragePool"])) == "AveragePool":
        attributes["count_include_pad"] = g.dice.choice([0, 1])
    return g.node(op, x, shape=(*x.shape[:2], *sizes), **attributes)


@move(3, spatial=True)
def normalize(g, x):
    scale, shift, mean, root = (g.normal(x.shape[1]) for _ in range(4))
    if g.dice.random() < 0.2 and math.prod(x.shape[2:]) > 8 and not g.is_quantized:
        return g.node("InstanceNormalization", x, scale, shift, epsilon=0.1)
    return g.node("BatchNormalization", x, scale, shift, mean, root * root + 0.5)


@move(5)
def activate(g, x):
    plain = "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Abs", "Neg"
    match op := g.dice.choice([*plain, "Clip", "swish", "hard"]):
        case "Clip":
            return g.spelled(
                op, x, 11, min=g.dice.choice([0.0, -0.5]), max=g.dice.choice([1.0, 6.0])
            )
        case "swish":
            return g.node("Mul", x, g.node("Sigmoid", x))
        case "hard":
            return g.node("Mul", g.node("HardSigmoid", x, alpha=1 / 6, beta=0.5), x)
    return g.node(op, x)


def _numbers(g, x, *choices):
    """One of the choices, or one for each place along an axis."""
    axis = g.dice.randrange(len(x.shape))
    shape = g.dice.choice([(), (x.shape[axis], *[1] * (len(x.shape) - axis - 1))])
    return g.dice.arrays.choice(np.float32(choices), shape)


@move(1, exact=True)
def centre(g, x):
    """Small differences from a large offset."""
    offset, spread = _numbers(g, x, 48.8566, -101325, 1.7e6), _numbers(g, x, 0.01, 0.3, 0.7)
    raw = g.node("Add", g.node("Mul", x, spread), offset)
    return g.node(g.dice.choice(["Div", "Mul"]), g.node("Sub", raw, offset), spread)


@move(1, exact=True)
def mask(g, x):
    """Attention's: a huge number where it forbids, and exactly nothing where it allows."""
    low = np.float32(g.dice.choice([-1e4, -1e9, -3.4e38]))
    if g.dice.random() < 0.3:
        allowed = g.node("Cast", g.node("Greater", x, np.float32(0)), to=TensorProto.FLOAT)
    else:
        allowed = g.spelled("Clip", g.node("Ceil", x), 11, min=0.0, max=1.0)
    penalty = g.node("Mul", g.node("Sub", np.float32(1), allowed, shape=x.shape), low)
    return g.node("Max", g.node("Add", penalty, g.normal(x.shape[-1])), np.float32(-5))


@move(2, exact=True)
def sort_into_bins(g, x):
    """Whole numbers, many of which lie on the edge of a bin."""
    whole = g.node("Floor", g.node("Mul", x, np.float32(100)))
    ending = g.dice.choice(["Floor", "Floor", "Ceil", "Ceil", *COMPARISONS])
    if ending not in COMPARISONS and g.dice.random() < 0.4:  # sums of them are exact too
        bounded = g.spelled("Clip", whole, 11, min=-999.0, max=999.0)
        w = g.dice.arrays.integers(-2, 3, (x.shape[-1],) * 2).astype(np.float32)
        whole = g.node("MatMul", bounded, w)._replace(is_exact=True)
    y = g.node("Div", g.node("Sub", whole, _numbers(g, x, 3, 10)), _numbers(g, x, 7, 41, 60))
    if ending in COMPARISONS:
        return g.node("Where", g.node(ending, y, np.float32(1)), y, np.float32(-1))
    return g.node("Mul", g.node(ending, y), np.float32(1 / 16))


def _broadcasts(first, second):
    pairs = zip(first.shape[::-1], second.shape[::-1], strict=False)
    return all(1 in pair or pair[0] == pair[1] for pair in pairs)


@move(7)
def combine(g, x):
    dice, op = g.dice, g.dice.choice(["Add", "Add", "Add", "Sub", "Mul", "Max", "Min"])
    if dice.random() < 0.6:
        y = dice.choice([value for value in g.values if _broadcasts(value, x)] or [x])
    else:
        shape = [
            n if dice.random() < (0.8 if i == 1 else 0.2) else 1 for i, n in enumerate(x.shape)
        ]
        y = g.constant(g.normal(*shape[dice.choice([0, 1, 1, len(shape)]) :]))
    pair = (x, y)[:: dice.choice([1, -1])]
    return g.node(op, *pair, shape=np.broadcast_shapes(x.shape, y.shape))


def _resized(shape, axis, size):
    return *shape[:axis], size, *shape[axis + 1 :]


@move(4)
def concatenate(g, x):
    axis = g.dice.choice([1, 1, 1, *range(len(x.shape))])
    alike = [y for y in g.values if _resized(y.shape, axis, 0) == _resized(x.shape, axis, 0)]
    parts = [x, *g.dice.choices([y for y in alike if len(y.shape) == len(x.shape)], k=2)]
    parts = g.dice.sample(parts, g.dice.choice([2, 3]))
    shape = _resized(x.shape, axis, sum(part.shape[axis] for part in parts))
    return g.node("Concat", *parts, shape=shape, axis=axis)


@move(2)
def cut(g, x):
    axis = g.dice.randrange(len(x.shape))
    start, stop = sorted(g.dice.sample(range(x.shape[axis] + 1), 2))
    shape = _resized(x.shape, axis, stop - start)
    return g.spelled("Slice", x, 10, shape, starts=[start], ends=[stop], axes=[axis])


@move(2, spatial=True)
def pad(g, x):
    before, after = ([0, 0, *g.dice.choices([0, 1, 2], k=len(x.shape) - 2)] for _ in range(2))
    y = g.spelled("Pad", x, 11, np.sum([x.shape, before, after], 0).tolist(), pads=before + after)
    modes = ["constant", "constant", "edge", *["reflect"] * (min(x.shape[2:]) > 2)]
    g.nodes[-1].attribute.append(helper.make_attribute("mode", g.dice.choice(modes)))
    return y


@move(2)
def rearrange(g, x):
    (n, c, *sizes), rank = x.shape, len(x.shape)

    def reshaped(value, *shape):
        return g.node("Reshape", value, np.int64(shape), shape=shape)

    def transposed(value, *axes):
        return g.node("Transpose", value, shape=[value.shape[i] for i in axes], perm=axes)

    match g.dice.choice(["transpose", "shuffle", "flatten"]):
        case "shuffle" if c % 2 == 0:
            halves = reshaped(x, n, 2, c // 2, *sizes)
            return reshaped(transposed(halves, 0, 2, 1, *range(3, rank + 1)), *x.shape)
        case "flatten" if sizes:
            return reshaped(x, n, c, math.prod(sizes))
    return transposed(x, *g.dice.sample(range(rank), rank))


@move(1)
def multiply(g, x):
    outputs = g.dice.choice(_CHANNELS)
    if g.dice.random() < 0.5:
        w = g.filters(x.shape[-1], outputs, axis=1)
        return g.node("MatMul", x, w, shape=(*x.shape[:-1], outputs))
    flat = g.node("Flatten", x, shape=(x.shape[0], math.prod(x.shape[1:])))
    w, shape = g.filters(outputs, flat.shape[1]), (x.shape[0], outputs)
    return g.node("Gemm", flat, w, g.normal(outputs), shape=shape, transB=1)


@move(1)
def reduce(g, x):
    axis, op = g.dice.randrange(len(x.shape)), g.dice.choice(["ReduceMean", "ReduceMax", "Softmax"])
    if op == "Softmax":
        return g.node(op, x, axis=axis)
    return g.spelled(op, x, 18, _resized(x.shape, axis, 1), axes=[axis])


@move(1, spatial=True)
def enlarge(g, x):
    scales = np.float32([1, 1, *[2] * (len(x.shape) - 2)])
    shape = (scales * x.shape).astype(int).tolist()
    mode = g.dice.choice(["nearest", "linear"]) if len(shape) == 4 else "nearest"
    if g.opset == 9:
        return g.node("Upsample", x, scales, shape=shape, mode=mode)
    return g.node("Resize", x, np.float32([]), scales, shape=shape, mode=mode)
