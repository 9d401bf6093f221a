"""Quantized models, built node by node, with ONNX's own evaluator as their definition."""

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import declaration

import pooldnn as dnn
from pooldnn.graph.network import steps_of
from pooldnn.graph.report import operation_of
from pooldnn.integrations import onnx as backend

U8, S8 = np.uint8, np.int8
REFERENCES = dnn.Engine(isa="any", threads=1)


class Builder:
    def __init__(self, dtype=U8):
        self.dtype, self.rng = dtype, np.random.default_rng(0)
        self.nodes, self.constants, self.feed = [], [], {}

    def integers(self, *shape, dtype=None):
        """A third of them are the least or the greatest."""
        info = np.iinfo(dtype or self.dtype)
        wider = self.rng.integers(info.min - 64, info.max + 64, shape)
        return wider.clip(info.min, info.max).astype(info.dtype)

    def quant(self, scale, above_least=128):
        return np.float32(scale), self.dtype(np.iinfo(self.dtype).min + above_least)

    def input(self, array):
        self.feed[name := f"x{len(self.feed)}"] = array
        return name

    def op(self, operator, *inputs, **attributes):
        """Inputs are names, arrays or None. The node and its output are called `Conv3`."""
        domain, _, op_type = operator.rpartition(".")
        name = f"{op_type}{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(
            helper.make_node(op_type, names, [name], name, domain=domain or None, **attributes)
        )
        return name

    def _constant(self, array):
        if array is None:
            return ""
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def q(self, x, scale, above_least=128):
        return self.op("QuantizeLinear", x, *self.quant(scale, above_least))

    def dq(self, x, scale, above_least=128):
        return self.op("DequantizeLinear", x, *self.quant(scale, above_least))

    def qdq(self, x, *quant):
        return self.dq(self.q(x, *quant), *quant)

    def real(self, *shape, scale=0.02, above_least=100):
        """An input of bytes, dequantized."""
        return self.dq(self.input(self.integers(*shape)), scale, above_least)

    def weights(self, *shape, axis=0, dtype=S8, scales=None, zero_points=None):
        scales = self.rng.uniform(1e-3, 2e-3, shape[axis]) if scales is None else scales
        integers = self.integers(*shape, dtype=dtype)
        return self.op("DequantizeLinear", integers, np.float32(scales), zero_points, axis=axis)

    def conv(self, x, inputs=8, outputs=8):
        return self.op("Conv", x, self.weights(outputs, inputs, 3, 3), pads=[1] * 4)

    def model(self, *outputs):
        inputs = [declaration(*each) for each in self.feed.items()]
        results = [helper.make_tensor_value_info(name, 1, []) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def load(self, *outputs, engine=REFERENCES):
        return backend.load(self.model(*outputs), engine)

    def defined(self, *outputs):
        return ReferenceEvaluator(self.model(*outputs)).run(None, self.feed)

    def check(self, *outputs, expected=None, unit=1):
        """Within one unit of the definition, and mostly equal to it. It gives the network."""
        net = self.load(*outputs)
        results = net(**self.feed) if len(outputs) > 1 else [net(**self.feed)]
        for ours, theirs in zip(results, expected or self.defined(*outputs), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert len(np.unique(theirs)) > 3, "the case is saturated, and would show nothing"
            errors = ours.astype(np.float64) - theirs
            assert np.abs(errors).max() <= unit * 1.001
            assert abs(errors.mean()) <= unit * 0.1
        return net


def operations(net):
    """Those that compute."""
    return [name for name in map(operation_of, steps_of(net)) if name != "copy"]
