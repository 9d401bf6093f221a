"""Building a graph and computing the same thing in PyTorch, side by side."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.graph import network, passes
from pooldnn.graph.graph import program_of_graph
from pooldnn.graph.ir.values import constant
from pooldnn.graph.report import operation_of

torch = pytest.importorskip("torch")
F = torch.nn.functional

UNARY = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "floor": torch.floor,
    "clip": torch.clamp,
    "pow": torch.pow,
    "linear": lambda x, alpha, beta: x * alpha + beta,
    "hardsigmoid": lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1),
}


class Twin(NamedTuple):
    value: object
    tensor: object

    @property
    def shape(self):
        return self.value.shape


class Twins:
    def __init__(self, seed=0):
        self.graph, self.rng = dnn.Graph(), np.random.default_rng(seed)
        self.inputs, self.expected = [], []

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def input(self, *shape, values=None):
        array = self.normal(*shape) if values is None else np.float32(values).reshape(shape)
        self.inputs.append(array)
        return Twin(self.graph.input(f"x{len(self.inputs)}", shape, "f32"), torch.tensor(array))

    def constant(self, values):
        array = np.asarray(values, np.float32)
        return Twin(constant(array), torch.tensor(array))

    def output(self, *twins):
        for twin in twins:
            self.graph.output(f"y{len(self.expected)}", twin.value)
            self.expected.append(twin.tensor.numpy())
        return self

    def conv(self, x, channels, kernel=1, padding=0, weights=None, name=None, **fields):
        if weights is None:
            inputs = x.shape[1] // fields.get("groups", 1)
            weights = self.normal(channels, inputs, kernel, kernel) / inputs**0.5 / kernel
        bias = self.normal(channels)
        desc = dnn.ConvolutionDesc(
            src=x.value.desc, out_channels=channels, kernel=kernel, padding=padding, **fields
        )
        value = self.graph.add(desc, x.value, weights=weights, bias=bias, name=name)
        tensors = map(torch.tensor, (weights, bias))
        return Twin(value, F.conv2d(x.tensor, *tensors, padding=padding, **fields))

    def deconv(self, x, channels, groups):
        weights = self.normal(x.shape[1], channels // groups, 2, 2)
        options = {"stride": 2, "groups": groups}
        desc = dnn.DeconvolutionDesc(src=x.value.desc, out_channels=channels, kernel=2, **options)
        expected = F.conv_transpose2d(x.tensor, torch.tensor(weights), **options)
        return Twin(self.graph.add(desc, x.value, weights=weights), expected)

    def dense(self, x, channels):
        weights = self.normal(channels, x.tensor[0].numel())
        desc = dnn.InnerProductDesc(src=x.value.desc, out_channels=channels)
        expected = x.tensor.flatten(1) @ torch.tensor(weights).T
        return Twin(self.graph.add(desc, x.value, weights=weights), expected)

    def pool(self, x, alg, kernel, stride=None, padding=0):
        window = {"stride": stride, "padding": padding}
        desc = dnn.PoolingDesc(alg=alg, src=x.value.desc, kernel=kernel, **window)
        if alg != "max":
            window["count_include_pad"] = alg == "avg_include_padding"
        expected = (F.max_pool2d if alg == "max" else F.avg_pool2d)(x.tensor, kernel, **window)
        return Twin(self.graph.add(desc, x.value), expected)

    def softmax(self, x, axis):
        desc = dnn.SoftmaxDesc(src=x.value.desc, axis=axis)
        return Twin(self.graph.add(desc, x.value), x.tensor.softmax(axis))

    def unary(self, kind, x, *numbers):
        value = self._eltwise(x, getattr(dnn.post_op, kind)(*numbers), [])
        return Twin(value, UNARY[kind](x.tensor, *numbers))

    def binary(self, kind, x, y):
        """`y` may be a number, or one for each channel."""
        if not isinstance(y, Twin):
            y = self.constant(np.reshape(y, (1, -1) + (1,) * (len(x.shape) - 2)))
        value = self._eltwise(x, getattr(dnn.post_op, kind)(y.value.desc), [y.value])
        return Twin(value, getattr(torch, kind)(x.tensor, y.tensor))

    def _eltwise(self, x, op, operands):
        desc = dnn.EltwiseDesc(x.value.desc, attr=dnn.Attributes(post_ops=[op]))
        return self.graph.add(desc, x.value, operands=operands)

    def concat(self, parts, axis=1):
        values, tensors = zip(*parts, strict=True)
        return Twin(self.graph.concat(values, axis), torch.cat(tensors, axis))

    def reshape(self, x, *dims):
        return Twin(self.graph.reshape(x.value, dims), x.tensor.reshape(dims))

    def transpose(self, x, *axes):
        return Twin(self.graph.transpose(x.value, axes), x.tensor.permute(axes))

    def slice(self, x, axis, start, stop, step=1):
        indices = torch.tensor(range(x.shape[axis])[start:stop:step], dtype=torch.long)
        value = self.graph.slice(x.value, axis, start, stop, step)
        return Twin(value, x.tensor.index_select(axis, indices))

    def nodes(self):
        """What the passes leave, such as `Convolution+relu`."""
        return [
            "+".join([type(node.op).__name__, *functions(node)])
            for node in passes.optimize(program_of_graph(self.graph), passes.Settings()).nodes
        ]

    def check(self, engine=None):
        """The network must give PyTorch's results, with its passes and with none."""
        with mock.patch.object(passes, "PASSES", ()):
            plain = dnn.Network(self.graph, engine)
        optimized = dnn.Network(self.graph, engine)
        for net in plain, optimized:
            for arena in net._arenas.idle:
                arena[...] = 0xFF  # NaN
            results = [np.full(wanted.shape, np.nan, np.float32) for wanted in self.expected]
            names = net.input_names + net.output_names
            net.bind(**dict(zip(names, self.inputs + results, strict=True)))()
            for result, wanted in zip(results, self.expected, strict=True):
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                np.testing.assert_allclose(result, wanted, 1e-4, 1e-5 * min(largest, 100))
        return optimized


def functions(node):
    terms = node.op.formula.terms if hasattr(node.op, "formula") else ()
    return [term.function for term in terms if term.function]


def operations(net):
    return [operation_of(step) for step in network.steps_of(net)]
