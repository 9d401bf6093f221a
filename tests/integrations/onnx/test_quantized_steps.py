"""Each quantized step, in both forms: within one unit of its definition, and alike on all ISAs."""

import numpy as np
import pytest
from onnx_models import ints, with_results
from quantized_models import S8, U8, Builder, operations

from pooldnn.integrations import onnx as backend
from pooldnn.integrations.onnx.importer.quantized import IMPORTERS
from tools.fuzz.running import BYTE_ISAS, engine_for

IMAGE = 1, 8, 5, 6
MS = "com.microsoft."
ODD_SCALES = [1e-3, -2e-3, 0, 1e-42, -1e-3, 3e-3, 1e-3, 2e-3]


def bias(b, scales, input_scale=0.02):
    integers = b.rng.integers(-9000, 9000, len(scales), np.int32)
    return b.op("DequantizeLinear", integers, np.float32(scales) * np.float32(input_scale), axis=0)


def conv(b, dtype=S8, scales=(1e-3,) * 8, zero_points=None, given=None, group=1):
    weights = b.weights(8, 8 // group, 3, 3, dtype=dtype, scales=scales, zero_points=zero_points)
    given = bias(b, scales) if given is None else given
    return b.q(b.op("Conv", b.real(*IMAGE), weights, given, pads=[1] * 4, group=group), 0.03, 117)


def unary(operator, scale, *constants, **attributes):
    return lambda b: b.q(b.op(operator, b.real(*IMAGE), *constants, **attributes), scale, 90)


def binary(operator, *shape):
    return lambda b: b.q(b.op(operator, b.real(*IMAGE), b.real(*shape, scale=0.01)), 0.03)


def residual(b):
    main = b.qdq(b.conv(b.real(*IMAGE)), 0.01)  # which saturates
    return b.q(b.op("Relu", b.op("Add", b.real(*IMAGE), main)), 0.004, 0)


def concatenation(b):
    x = b.real(*IMAGE)
    return b.q(b.op("Concat", b.qdq(b.conv(x), 0.02), x, b.real(*IMAGE, scale=0.03), axis=1), 0.03)


def swish(b):
    x = b.real(*IMAGE)
    return b.q(b.op("Mul", x, b.qdq(b.op("Sigmoid", x), 1 / 255, 0)), 0.015, 20)


def deconv(b, group):
    weights = b.weights(8, 6 // group, 3, 3, axis=1)
    return b.q(b.op("ConvTranspose", b.real(*IMAGE), weights, strides=[2, 2], group=group), 0.02)


def gemm(b, **attributes):
    shape, scales = (9, 40) if attributes.get("transB") else (40, 9), np.linspace(1e-3, 2e-3, 9)
    weights = b.weights(*shape, axis=shape.index(9), scales=scales)
    return b.q(b.op("Gemm", b.real(3, 40), weights, bias(b, scales), **attributes), 0.03)


def floats(b):
    return b.input(b.rng.normal(0, 2, IMAGE).astype(np.float32))


# The model, and the steps that it must become.
QDQ = {
    "conv": (conv, "convolution"),
    "depthwise": (lambda b: conv(b, group=8), "convolution"),
    "u8 weights": (lambda b: conv(b, U8, zero_points=U8([0, 255, 128, 7] * 2)), "convolution"),
    "odd scales": (lambda b: conv(b, scales=ODD_SCALES), "convolution"),
    "odd u8 scales": (lambda b: conv(b, U8, ODD_SCALES, U8([120] * 8)), "convolution"),
    "float bias": (
        lambda b: conv(b, scales=ODD_SCALES, given=np.linspace(-1, 1, 8, dtype="f")),
        "convolution+add",
    ),
    "huge bias": (
        lambda b: conv(b, given=np.float32([1e6, -1e6, 0, 1] * 2)),
        "convolution+add+linear",
    ),
    "deconv": (lambda b: deconv(b, 1), "deconvolution"),
    "gemm": (gemm, "innerproduct"),
    "scaled gemm": (
        lambda b: gemm(b, transB=1, alpha=-0.5, beta=2.0),
        "innerproduct+mul+mul+add+linear",
    ),
    "matmul": (
        lambda b: b.q(b.op("MatMul", b.real(*IMAGE), b.weights(6, 7, axis=1)), 0.01),
        "convolution",
    ),
    "residual": (residual, "convolution+clip+round+linear+add"),
    "concat": (concatenation, "convolution+clip+round+linear requantize requantize"),
    "max": (unary("MaxPool", 0.02, kernel_shape=[2, 2], pads=[1] * 4), "pooling"),
    "average": (
        unary("AveragePool", 0.01, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        "pooling",
    ),
    "global": (unary("GlobalAveragePool", 0.01), "pooling"),
    "nearest": (unary("Resize", 0.02, None, None, ints(1, 8, 10, 12)), "resampling"),
    "linear": (unary("Resize", 0.02, None, None, ints(1, 8, 10, 12), mode="linear"), "resampling"),
    "softmax": (unary("Softmax", 1 / 160, axis=1), "softmax+linear"),
    "pad": (unary("Pad", 0.02, ints(0, 0, 1, 1, 0, 0, 1, 1)), "requantize"),
    "tanh": (unary("Tanh", 0.01), "eltwise+tanh+linear"),
    "swish": (swish, "eltwise+sigmoid+linear+clip+round+linear+mul"),
    "gate": (binary("Mul", 1, 8, 1, 1), "eltwise+mul"),
    "difference": (binary("Sub", *IMAGE), "eltwise+sub"),
    "quantize": (lambda b: b.q(floats(b), 0.02, 101), "eltwise+div+round"),
    "negative scale": (lambda b: b.q(b.real(*IMAGE, scale=-0.02), -0.03), None),
    "per axis": (
        lambda b: b.op(
            "QuantizeLinear", floats(b), np.float32([0.1, 0.2] * 3), b.integers(6), axis=-1
        ),
        None,
    ),
}


def given(b, *shape, scale=0.02):
    return b.input(b.integers(*shape)), *b.quant(scale, 100)


def matrix(b, *shape, bits=8):
    """With 7 `bits`, ONNX Runtime's pairs of products do not saturate on a CPU without VNNI."""
    scales = np.linspace(1e-3, 2e-3, 8, dtype="f") * 2 ** (8 - bits)
    return b.integers(*shape, dtype=S8) >> 8 - bits, scales, np.zeros(8, S8)


def biases(b):
    return b.rng.integers(-9000, 9000, 8, np.int32)


def microsoft(operator, scale, *shapes, **attributes):
    def build(b):
        inputs = [each for shape in shapes for each in given(b, *shape)]
        return b.op(MS + operator, *inputs, *b.quant(scale, 90), **attributes)

    return build


def integer(operator, shape, weights_shape):
    def build(b):
        x, _, zero_point = given(b, *shape)
        return b.op(operator, x, b.integers(*weights_shape), zero_point, b.quant(1, 3)[1])

    return build


QOPERATORS = {
    "QLinearConv": lambda b: b.op(
        "QLinearConv", *given(b, *IMAGE), *matrix(b, 8, 8, 1, 1), *b.quant(0.01), biases(b)
    ),
    "QLinearMatMul": lambda b: b.op(
        "QLinearMatMul", *given(b, 2, 3, 7), *matrix(b, 7, 8), *b.quant(0.01)
    ),
    "ConvInteger": integer("ConvInteger", (1, 300, 4, 4), (8, 300, 3, 3)),
    "MatMulInteger": integer("MatMulInteger", (2, 3, 3000), (3000, 5)),
    MS + "QGemm": lambda b: b.op(
        MS + "QGemm",
        *given(b, 3, 7),
        *matrix(b, 8, 7, bits=7),
        biases(b),
        *b.quant(0.01),
        transB=1,
        alpha=0.5,
    ),
    MS + "QLinearAdd": microsoft("QLinearAdd", 0.03, IMAGE, IMAGE),
    MS + "QLinearMul": microsoft("QLinearMul", 0.03, (8, 1, 1), IMAGE),
    MS + "QLinearConcat": lambda b: b.op(
        MS + "QLinearConcat",
        *b.quant(0.03, 100),
        *given(b, 2, 9),
        *given(b, 2, 5, scale=0.03),
        axis=1,
    ),
    MS + "QLinearWhere": lambda b: b.op(
        MS + "QLinearWhere",
        b.rng.random(IMAGE) < 0.5,
        *given(b, *IMAGE),
        *given(b, *IMAGE, scale=0.03),
        *b.quant(0.03, 100),
    ),
    MS + "QLinearSigmoid": microsoft("QLinearSigmoid", 1 / 160, IMAGE),
    MS + "QLinearLeakyRelu": microsoft("QLinearLeakyRelu", 0.02, IMAGE, alpha=0.1),
    MS + "QLinearSoftmax": lambda b: b.op(
        MS + "QLinearSoftmax", *given(b, 4, 3, 2), *b.quant(1 / 256, 0), axis=1, opset=11
    ),
    MS + "QLinearAveragePool": microsoft(
        "QLinearAveragePool", 0.01, IMAGE, kernel_shape=[3, 3], pads=[1] * 4, channels_last=1
    ),
    MS + "QLinearGlobalAveragePool": microsoft("QLinearGlobalAveragePool", 0.01, IMAGE),
    MS + "QuantizeLinear": lambda b: b.op(
        MS + "QuantizeLinear", b.op(MS + "DequantizeLinear", *given(b, *IMAGE)), *b.quant(0.03)
    ),
}
both_dtypes = pytest.mark.parametrize("dtype", [U8, S8])


@both_dtypes
@pytest.mark.parametrize("case", QDQ)
def test_qdq_steps_are_within_one_unit(case, dtype):
    (build, steps), b = QDQ[case], Builder(dtype)
    net = b.check(build(b))
    assert steps is None or operations(net) == steps.split()


@both_dtypes
@pytest.mark.parametrize("operator", QOPERATORS)
def test_qoperators_are_one_step_within_one_unit(operator, dtype):
    b = Builder(dtype)
    y = QOPERATORS[operator](b)
    is_microsoft = operator.startswith(MS)  # and so is defined by ONNX Runtime
    expected = with_results(b.model(y), b.feed) if is_microsoft else b.defined(y)
    net = b.check(y, expected=expected, unit=0 if operator.endswith("Integer") else 1)
    assert len(operations(net)) == 1


def test_every_importer_has_a_case():
    pairs = {"QuantizeLinear", "DequantizeLinear", MS + "DequantizeLinear"}
    assert QOPERATORS.keys() | pairs == {*IMPORTERS, "ConvInteger", "MatMulInteger"}


def test_a_grouped_deconvolution_repeats_its_scales():
    b = Builder()
    y = deconv(b, 2)
    net = b.check(y, expected=with_results(b.model(y), b.feed))
    assert operations(net) == ["deconvolution"]


@pytest.mark.parametrize("isa", BYTE_ISAS)
@pytest.mark.parametrize(
    ("dtype", "cases"),
    [
        (U8, ["odd scales", "residual"]),
        (S8, ["u8 weights", "swish"]),
    ],
)
def test_isas_agree_bit_for_bit(isa, dtype, cases):
    b = Builder(dtype)
    outputs = [QDQ[case][0](b) for case in cases]
    net = b.load(*outputs, engine=engine_for(isa))
    assert " ref " not in net.explain()
    for ours, reference in zip(net(**b.feed), b.load(*outputs)(**b.feed), strict=True):
        np.testing.assert_array_equal(ours, reference, strict=True)


@pytest.mark.parametrize("products", [33_025, 40_000])
def test_the_greatest_sums_never_wrap(products):
    b = Builder()
    x, w = b.input(np.full((1, products), 255, U8)), np.full((products, 2), [-128, 127], S8)
    scaled = b.op(
        "QLinearMatMul", x, *b.quant(1, 0), w, np.float32(1), S8(127), *b.quant(2**24, 255)
    )
    sums = b.op("MatMulInteger", x, w, None, S8(127))
    exact = -255 * 255 * products
    scaled, sums = backend.load(b.model(scaled, sums))(**b.feed)
    assert scaled.tolist() == [[255 + round(exact / 2**24), 255]]
    assert sums.tolist() == [[max(exact, -(2**31)), 0]]
