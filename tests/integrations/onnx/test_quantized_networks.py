"""Whole networks that ONNX Runtime's tool quantized, and models that are wrong."""

import numpy as np
import onnx
import pytest
from onnx_models import onnx_runtime, with_results
from onnxruntime import quantization
from quantized_models import REFERENCES, S8, U8, Builder

import pooldnn as dnn
from pooldnn.integrations import onnx as backend

IMAGE = 1, 3, 12, 12


def float_model():
    b = Builder()

    def normal(*shape):
        return b.rng.normal(0, np.prod(shape[1:] or 100) ** -0.5, shape).astype(np.float32)

    def conv(x, inputs, group=1):
        return b.op(
            "Conv", x, normal(8, inputs // group, 3, 3), normal(8), pads=[1] * 4, group=group
        )

    x = b.op("Relu", conv(b.input(b.rng.standard_normal(IMAGE, np.float32)), 3))
    x = b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = b.op("Relu", b.op("Add", conv(x, 8, group=8), x))
    gate = b.op("Sigmoid", conv(b.op("GlobalAveragePool", x), 8))
    x = b.op("Concat", b.op("Mul", x, gate), b.op("LeakyRelu", conv(x, 8), alpha=0.1), axis=1)
    x = b.op("Resize", x, None, np.float32([1, 1, 2, 2]))
    x = b.op("Flatten", b.op("AveragePool", x, kernel_shape=[4, 4], strides=[4, 4]))
    x = b.op("Gemm", x, normal(20, 144), normal(20), transB=1)
    model = b.model(b.op("Softmax", b.op("MatMul", x, normal(10, 20).T)))
    with_results(model, b.feed)
    return model, b.feed


class Samples(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_network_stays_in_bytes_and_agrees_with_onnx_runtime(form, activations, tmp_path):
    (model, feed), path = float_model(), tmp_path / "int8.onnx"
    quantization.quantize_static(
        model,
        path,
        Samples(feed),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=True,
        reduce_range=True,  # or ONNX Runtime's own sums saturate on some CPUs
    )
    model, net = onnx.load(path), backend.load(path, REFERENCES)
    (expected,) = onnx_runtime(model, feed)
    assert np.ptp(expected) > 20 / 255
    np.testing.assert_allclose(net(**feed), expected, atol=2.5 / 255)
    assert "in floats" not in net.explain()
    assert net.explain().count(" f32 ") == 1

    prepared = backend.prepare(model, engine=REFERENCES)
    np.testing.assert_array_equal(prepared.run(feed)[0], net(**feed))
    assert "evaluator" not in prepared.explain()


def image(b):
    return b.input(b.integers(*IMAGE))


def qlinear_conv(b, scale):
    weights = b.integers(4, 3, 1, 1, dtype=S8), np.float32(scale), S8(0)
    return b.op("QLinearConv", image(b), *b.quant(1), *weights, *b.quant(1))


def qlinear_add(b, scale):
    x = image(b), *b.quant(scale)
    return b.op("com.microsoft.QLinearAdd", *x, *x, *b.quant(1))


def listed_zero_point(b):
    y = b.dq(image(b), 1)
    b.constants[-1].ClearField("raw_data")
    b.constants[-1].int32_data.append(300)
    return y


BAD = {
    "scale nan is not finite": lambda b: b.dq(image(b), np.nan),
    "scale inf is not finite": lambda b: b.q(b.real(*IMAGE), np.inf),
    "scale -inf is not finite": lambda b: b.weights(2, 3, scales=[1, -np.inf]),
    "scale nan is not": lambda b: qlinear_conv(b, [1, 1, np.nan, 1]),
    "scale inf is not": lambda b: qlinear_add(b, np.inf),
    r"scale has the shape \(2,\).*needs \(3,\)": lambda b: b.dq(image(b), [1, 2]),
    r"scale has the shape \(3,\).*needs \(2,\)": lambda b: b.weights(2, 3, scales=[1, 2, 3]),
    r"scale has the shape \(3,\).*needs \(4,\)": lambda b: qlinear_conv(b, [1, 2, 3]),
    "must be one number": lambda b: qlinear_add(b, [1, 2, 3]),
    r"zero point has the shape \(3,\)": lambda b: b.weights(2, 3, zero_points=S8([1, 2, 3])),
    "zero point 200 is outside int8": lambda b: b.weights(2, 3, zero_points=U8([1, 200])),
    "zero point -1 is outside uint8": lambda b: b.op(
        "DequantizeLinear", image(b), np.float32(1), S8(-1)
    ),
    "holds 300, outside uint8": listed_zero_point,
    "scale=0": lambda b: b.q(b.real(*IMAGE), 0),
}


@pytest.mark.parametrize("call", ["load", "prepare"])
@pytest.mark.parametrize("complaint", BAD)
def test_a_bad_scale_or_zero_point_names_its_node(complaint, call):
    b = Builder()
    y = BAD[complaint](b)
    with pytest.raises(dnn.InvalidArguments, match=f"node '{y}'.*{complaint}"):
        b.load(y) if call == "load" else backend.prepare(b.model(y)).run(b.feed)


def test_a_scale_that_is_an_input_is_checked_as_the_network_runs():
    b = Builder()
    y = b.op("DequantizeLinear", image(b), b.input(np.array(0.5, np.float32)))
    network = b.load(y)
    np.testing.assert_array_equal(network(**b.feed), b.feed["x0"] / 2)
    with pytest.raises(dnn.InvalidArguments, match=f"'{y}'.*not finite"):
        network(**b.feed | {"x1": np.array(np.nan, np.float32)})


def test_dequantized_weights_count_against_the_memory_limit():
    b = Builder()
    y = b.weights(100, 100)
    with pytest.raises(MemoryError, match=f"'{y}' brings the constants to 40000 bytes"):
        backend.load(b.model(y), memory_limit=20_000)


def test_a_long_sum_of_two_run_time_factors_is_exact():
    b = Builder()
    y = b.op("MatMulInteger", b.input(b.integers(1, 40_000)), b.input(b.integers(40_000, 1)))
    left, right = (x.astype(np.int64) for x in b.feed.values())
    assert backend.prepare(b.model(y)).run(b.feed)[0].item() == (left @ right).item()
