"""A model is a list of moves, each with a seed of its own, so any of them can be left out."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pooldnn.core.dtypes import DType
from tools.fuzz.graphs import control, transformers  # noqa: F401  for their moves
from tools.fuzz.graphs.moves import CHANNELS, COMPARISONS, MOVES
from tools.fuzz.problem import Dice

QUANTUM = 1 / 16  # the largest scale of an activation
_MOST_ELEMENTS = 40_000
# IEEE 754 fixes their results, so a graph of them alone must give the same bits everywhere.
_EXACT_OPERATORS = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Abs", "Relu", "Clip", "Floor"}
_EXACT_OPERATORS |= {"Ceil", "Cast", "Where", "MaxPool", "ReduceMax", *COMPARISONS}
_EXACT_OPERATORS |= {"Identity", "Concat", "Slice", "Pad", "Reshape", "Transpose", "Flatten"}
_EXACT_OPERATORS |= {
    "Shape",
    "Gather",
    "Range",
    "Expand",
    "Unsqueeze",
    "Mod",
    "Equal",
    "Not",
    "And",
}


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
        self.input = Value("x", (dice.choice([1, 1, 2]), dice.choice(CHANNELS), *sizes))
        # The sizes that it is built at are only the first that it runs at.
        chance = dice.choice([0, 0.5, 1, 1, 1])
        self.open_axes = [i for i in range(len(sizes) + 2) if i != 1 and dice.random() < chance]
        self.nodes, self.constants, self.weights, self._numbers = [], [], {}, itertools.count()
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
        dims = [f"n{i}" if i in self.open_axes else n for i, n in enumerate(self.input.shape)]
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, dims)]
        outputs = [
            helper.make_tensor_value_info(y.name, TensorProto.FLOAT, None) for y in self.outputs
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def node(self, op, *inputs, shape=None, **attributes):
        name = self.name(op.lower())
        names = [x.name if isinstance(x, Value) else self.constant(x).name for x in inputs]
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        is_exact = op in _EXACT_OPERATORS and all(getattr(x, "is_exact", True) for x in inputs)
        return Value(name, tuple(inputs[0].shape if shape is None else shape), is_exact)

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def spelled(self, op, x, since, shape=None, **numbers):
        """From an opset on, these attributes are inputs."""
        if self.opset < since:
            return self.node(op, x, shape=shape, **numbers)
        arrays = (np.float32(n) if isinstance(n, float) else np.int64(n) for n in numbers.values())
        return self.node(op, x, *arrays, shape=shape)

    def sizes(self, x, *axes):
        """Some of a value's sizes as a vector, which the model reads as it runs."""
        return self.node("Gather", self.node("Shape", x), np.int64(axes), shape=[len(axes)])

    def joined(self, *parts):
        """One vector of such vectors and of numbers."""
        parts = [
            each if isinstance(each, Value) else self.constant(np.int64([each])) for each in parts
        ]
        return self.node("Concat", *parts, axis=0)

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
            trained_in = self.dice.choice([DType.f32, DType.f32, DType.bf16, DType.f16])
            return self.constant(np.float32(w.astype(trained_in.numpy)))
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
