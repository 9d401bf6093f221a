"""The moves that grow a model. Each takes the builder and a value, and may give a new value."""

import math

import numpy as np
from onnx import TensorProto, helper

MOVES = []
CHANNELS = (1, 3, 4, 7, 16, 20, 32)
COMPARISONS = "Greater", "Less"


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
    outputs = g.dice.choice([inputs, math.lcm(groups, g.dice.choice(CHANNELS))])
    bias = [g.normal(outputs)] * (g.dice.random() < 0.6)
    w, shape = g.filters(outputs, inputs // groups, *kernel), (x.shape[0], outputs, *sizes)
    return g.node("Conv", x, w, *bias, shape=shape, group=groups, **attributes)


@move(1, spatial=True)
def deconvolve(g, x):
    (n, inputs, *sizes), outputs, taps = x.shape, g.dice.choice(CHANNELS), g.dice.choice([2, 3])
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
    axis = 1 if g.open_axes else g.dice.randrange(len(x.shape))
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
    return g.node("Max", g.node("Add", penalty, _numbers(g, x, 0.3, -1.7, 0.01)), np.float32(-5))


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
        rarely = 0.03 if g.open_axes else 0.2  # a constant's size closes an open one
        shape = [
            n if dice.random() < (0.8 if i == 1 else rarely) else 1 for i, n in enumerate(x.shape)
        ]
        y = g.constant(g.normal(*shape[dice.choice([0, 1, 1, len(shape)]) :]))
    pair = (x, y)[:: dice.choice([1, -1])]
    return g.node(op, *pair, shape=np.broadcast_shapes(x.shape, y.shape))


def resized(shape, axis, size):
    return *shape[:axis], size, *shape[axis + 1 :]


@move(4)
def concatenate(g, x):
    axis = g.dice.choice([1, 1, 1, *range(len(x.shape))])
    alike = [y for y in g.values if resized(y.shape, axis, 0) == resized(x.shape, axis, 0)]
    parts = [x, *g.dice.choices([y for y in alike if len(y.shape) == len(x.shape)], k=2)]
    parts = g.dice.sample(parts, g.dice.choice([2, 3]))
    shape = resized(x.shape, axis, sum(part.shape[axis] for part in parts))
    return g.node("Concat", *parts, shape=shape, axis=axis)


@move(2)
def cut(g, x):
    axis = g.dice.randrange(len(x.shape))
    start, stop = sorted(g.dice.sample(range(x.shape[axis] + 1), 2))
    shape = resized(x.shape, axis, stop - start)
    from_the_end = stop - x.shape[axis] or 2**63 - 1
    ends = [g.dice.choice([stop, from_the_end, from_the_end])]
    return g.spelled("Slice", x, 10, shape, starts=[start], ends=ends, axes=[axis])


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

    def reshaped(value, shape, *spelling):
        return g.node("Reshape", value, g.joined(*spelling), shape=shape)

    def transposed(value, *axes):
        return g.node("Transpose", value, shape=[value.shape[i] for i in axes], perm=axes)

    match g.dice.choice(["transpose", "shuffle", "flatten"]):
        case "shuffle" if c % 2 == 0:
            rest = [g.sizes(x, *range(2, rank))] if sizes else []
            halves = reshaped(x, (n, 2, c // 2, *sizes), g.sizes(x, 0), 2, c // 2, *rest)
            swapped = transposed(halves, 0, 2, 1, *range(3, rank + 1))
            return reshaped(swapped, x.shape, g.node("Shape", x))
        case "flatten" if sizes:
            return reshaped(x, (n, c, math.prod(sizes)), 0, g.dice.choice([c, 0]), -1)
    return transposed(x, *g.dice.sample(range(rank), rank))


@move(1)
def multiply(g, x):
    outputs = g.dice.choice(CHANNELS)
    if g.open_axes and g.dice.random() < 0.8:  # over the channels, which leaves all sizes open
        axes = 0, *range(2, len(x.shape)), 1
        x = g.node("Transpose", x, shape=[x.shape[i] for i in axes], perm=axes)
    if g.dice.random() < (0.9 if g.open_axes else 0.5):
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
    return g.spelled(op, x, 18, resized(x.shape, axis, 1), axes=[axis])


@move(1, spatial=True)
def enlarge(g, x):
    scales = np.float32([1, 1, *[2] * (len(x.shape) - 2)])
    shape = (scales * x.shape).astype(int).tolist()
    mode = g.dice.choice(["nearest", "linear"]) if len(shape) == 4 else "nearest"
    if g.opset == 9:
        return g.node("Upsample", x, scales, shape=shape, mode=mode)
    return g.node("Resize", x, np.float32([]), scales, shape=shape, mode=mode)


@move(2, spatial=True)
def resize_like(g, x):
    """To the sizes of another value, as the decoder of a U-Net does."""
    y = g.dice.choice([y for y in g.values if len(y.shape) == len(x.shape)])
    if g.opset < 11:
        return None
    sizes = g.joined(g.sizes(x, 0, 1), g.sizes(y, *range(2, len(y.shape))))
    mode = g.dice.choice(["nearest", "linear"]) if len(x.shape) == 4 else "nearest"
    nothing, shape = np.float32([]), x.shape[:2] + y.shape[2:]
    return g.node("Resize", x, nothing, nothing, sizes, shape=shape, mode=mode)


@move(3)
def measure(g, x):
    """Arithmetic on a size, whose result a kernel or a view reads."""
    axis, one = g.dice.randrange(len(x.shape)), np.int64([1])
    size, kind = g.sizes(x, axis), g.dice.choice(["divide", "halve", "ramp", "repeat"])
    if kind == "divide":
        root = g.node("Sqrt", g.node("Cast", g.node("Add", size, one), to=TensorProto.FLOAT))
        return g.node("Div", x, root)
    if kind == "repeat":
        least = g.spelled("ReduceMax", x, 18, resized(x.shape, axis, 1), axes=[axis])
        return g.node("Expand", least, g.node("Shape", x), shape=x.shape)
    if g.opset < 11:
        return None
    if kind == "halve":
        half = g.node("Div", g.node("Add", size, one), 2 * one)
        shape = resized(x.shape, axis, (x.shape[axis] + 1) // 2)
        return g.node("Slice", x, 0 * one, half, axis * one, shape=shape)
    count = g.node("Gather", size, np.int64(0))
    places = g.node("Range", g.constant(np.int64(0)), count, np.int64(1))
    ramp = g.node("Cast", g.node("Mod", places, np.int64(5)), to=TensorProto.FLOAT)
    column = np.int64([-1, *[1] * (len(x.shape) - axis - 1)])
    return g.node("Add", x, g.node("Reshape", g.node("Mul", ramp, np.float32(0.25)), column))


@move(2, exact=True)
def count(g, x):
    """Arithmetic and logic on integers, which are cut from floats."""
    if g.opset < 13:
        return g.node("Neg", x)
    to, number = g.dice.choice([(TensorProto.INT32, np.int32), (TensorProto.INT64, np.int64)])
    bounded = g.spelled("Clip", g.node("Mul", x, np.float32(37)), 11, min=-9999.0, max=9999.0)
    y = whole = g.node("Cast", bounded, to=to)
    for op in g.dice.choices(["Add", "Sub", "Mul", "Div", "Mod", "Max"], k=3):
        y = g.node(op, y, number(g.dice.choice([-7, -2, 3, 10])))
    chosen = g.node("And", g.node("Less", y, whole), g.node("Not", g.node("Equal", y, number(1))))
    return g.node("Cast", g.node("Where", chosen, y, whole), to=TensorProto.FLOAT)


@move(1)
def leave_the_network(g, x):
    """The check takes it from networks, so tensors and sizes pass through ONNX's evaluator."""
    return g.node("Atan", x)
