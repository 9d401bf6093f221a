"""Each rule about quantized tensors where it must fire and where it must not, and `explain`."""

import numpy as np
import pytest
from onnx_models import ints
from quantized_models import S8, Builder, operations

from pooldnn.core.descriptor import stage_of
from pooldnn.eltwise.table import has_table
from pooldnn.graph.network import steps_of

IMAGE = 1, 8, 4, 4
IN_FLOATS = 1e-5


@pytest.fixture
def b():
    return Builder()


def steps(net):
    return " ".join(operations(net))


def reasons(net):
    return [line.partition(": ")[2] for line in net.explain().splitlines() if "in floats" in line]


def test_bytes_are_moved_and_picked_before_they_are_dequantized(b):
    x = b.op("Concat", b.real(1, 4, 4, 4), b.real(1, 4, 4, 4), axis=1)
    x = b.op("Transpose", b.op("MaxPool", x, kernel_shape=[2, 2]), perm=[0, 1, 3, 2])
    net = b.check(b.q(b.conv(x), 0.03))
    assert (steps(net), reasons(net)) == ("pooling convolution", [])


def test_parts_of_two_scales_are_joined_as_floats(b):
    x = b.op("Concat", b.real(1, 4, 4, 4), b.real(1, 4, 4, 4, scale=0.01), axis=1)
    net = b.check(b.q(b.conv(x), 0.03))
    assert steps(net) == "dequantize dequantize convolution"
    assert "its input is not dequantized" in reasons(net)[-1]


@pytest.mark.parametrize(("fill", "is_copied"), [(0, False), (0.5, True)])
def test_only_the_zero_point_becomes_a_convolutions_padding(b, fill, is_copied):
    x = b.op("Pad", b.real(*IMAGE), ints(0, 0, 0, 1, 0, 0, 2, 1), np.float32(fill))
    net = b.check(b.q(b.conv(b.qdq(x, 0.02, 100)), 0.03))
    assert (steps(net), "copy" in net.explain()) == ("convolution", is_copied)


def test_zeros_after_a_dequantization_leave_the_layer_its_bytes(b):
    x = b.op("Pad", b.real(*IMAGE), ints(0, 0, 0, 1, 0, 0, 2, 1))
    net = b.check(b.q(b.conv(x), 0.03))
    assert (steps(net), reasons(net)) == ("convolution", [])


def test_an_average_is_not_rounded_to_bytes(b):
    y = b.op("AveragePool", b.real(*IMAGE), kernel_shape=[2, 2])
    assert steps(b.check(y, unit=IN_FLOATS)) == "pooling"


def test_a_result_is_quantized_before_it_is_moved(b):
    y = b.op("Reshape", b.op("Transpose", b.conv(b.real(*IMAGE))), ints(4, -1))
    assert steps(b.check(b.q(y, 0.03))) == "convolution"


def test_floats_that_another_node_reads_stay(b):
    y = b.conv(b.real(*IMAGE))
    flat = b.op("Flatten", y)
    assert steps(b.check(b.q(flat, 0.03), flat)) == "convolution quantize"
    assert steps(b.check(b.q(y, 0.03), y)) == "convolution quantize"


@pytest.mark.parametrize(
    ("weights", "reason"),
    [
        (lambda b: b.rng.normal(0, 0.1, (8, 8, 1, 1)).astype("f"), "are not quantized"),
        (lambda b: b.weights(8, 8, 1, 1, axis=1), "several scales"),
        (lambda b: b.weights(8, 8, 1, 1, dtype=np.int16, scales=4e-6), "are int16"),
    ],
)
def test_a_layer_without_byte_weights_stays_in_floats(b, weights, reason):
    net = b.check(b.q(b.op("Conv", b.real(*IMAGE), weights(b)), 0.01))
    assert steps(net) == "dequantize convolution"
    assert reason in net.explain().partition("step 1 stays in floats")[2]


def test_weights_in_blocks_stay_in_floats(b):
    scales = b.rng.uniform(1e-3, 2e-3, (2, 5)).astype("f")
    w = b.op("DequantizeLinear", b.integers(8, 5, dtype=S8), scales, axis=0, block_size=4)
    (reason,) = reasons(b.check(b.op("MatMul", b.real(3, 8), w), unit=IN_FLOATS))
    assert "several scales" in reason


def test_weights_that_the_model_quantizes_and_transposes_are_bytes(b):
    quant = np.float32(0.002), S8(0)
    w = b.op("QuantizeLinear", b.rng.normal(0, 0.1, (5, 8)).astype("f"), *quant)
    w = b.op("Transpose", b.op("DequantizeLinear", w, *quant))
    assert steps(b.check(b.q(b.op("MatMul", b.real(3, 8), w), 0.01))) == "innerproduct"


def test_only_a_quantized_network_has_reasons(b):
    y = b.op("Softmax", b.input(b.rng.random(IMAGE, np.float32)), axis=1)
    assert reasons(b.load(y)) == []
    assert reasons(b.load(y, b.real(*IMAGE))) == ["neither its input nor its result is quantized"]


def test_every_reader_takes_the_bytes(b):
    x = b.real(*IMAGE)
    outputs = b.op("Add", b.conv(x), x), b.op("Softmax", x, axis=1), b.op("Tanh", x)
    assert steps(b.check(*outputs, unit=IN_FLOATS)) == "convolution+add softmax eltwise+tanh"


@pytest.mark.parametrize(
    ("quant", "left"), [((0.02, 100), ""), ((0.02, 101), "requantize"), ((0.03, 100), "requantize")]
)
def test_only_a_requantization_that_changes_nothing_goes(b, quant, left):
    assert steps(b.check(b.q(b.real(*IMAGE), *quant))) == left


def test_bytes_that_two_nodes_read_are_stored(b):
    x = b.qdq(b.conv(b.real(*IMAGE)), 0.03)
    outputs = b.q(b.op("Add", x, b.real(*IMAGE)), 0.04), b.q(b.op("Abs", x), 0.04)
    assert steps(b.check(*outputs)) == "convolution eltwise+add eltwise+abs"


def test_bytes_that_are_read_at_another_scale_are_stored(b):
    x = b.dq(b.q(b.conv(b.real(*IMAGE)), 0.03), 0.02, 90)
    assert steps(b.check(b.q(b.op("Abs", x), 0.02, 0))) == "convolution eltwise+abs"


def test_a_fused_node_sees_the_rounded_result(b):
    y = b.q(b.op("Mul", b.qdq(b.conv(b.real(*IMAGE)), 0.1), b.real(*IMAGE)), 0.06)
    assert steps(b.check(y)) == "convolution+clip+round+linear+mul"


def test_a_costly_activation_stays_a_step_for_its_table(b):
    y = b.q(b.op("Tanh", b.qdq(b.conv(b.real(*IMAGE)), 0.03)), 0.01)
    assert steps(b.check(y)) == "convolution eltwise+tanh+linear"


@pytest.mark.parametrize("is_own", [True, False])
def test_only_a_gate_on_its_own_input_is_a_table(b, is_own):
    x = b.real(*IMAGE)
    gate = b.qdq(b.op("Sigmoid", x if is_own else b.real(*IMAGE)), 1 / 255, 0)
    (step,) = steps_of(b.check(b.q(b.op("Mul", gate, x), 0.015, 30), unit=0))
    assert has_table(step.descriptor()) == is_own


def test_the_later_side_takes_a_difference(b):
    x = b.real(*IMAGE)
    first, second = b.qdq(b.conv(x), 0.03), b.qdq(b.conv(x), 0.02, 99)
    y = b.q(b.op("Sub", first, second), 0.04)
    assert steps(b.check(y)) == "convolution convolution+clip+round+linear+sub"


@pytest.mark.parametrize(
    ("node", "above_least", "left"),
    [
        (["Relu"], 0, ""),
        (["Relu"], 1, "+relu"),
        (["LeakyRelu"], 0, "+relu"),
        (["Clip", np.float32(0), np.float32(2.55)], 0, ""),
        (["Clip", np.float32(0), np.float32(2.5)], 0, "+clip"),
    ],
)
def test_only_what_saturation_does_anyway_goes(b, node, above_least, left):
    y = b.q(b.op(node[0], b.conv(b.real(*IMAGE)), *node[1:]), 0.01, above_least)
    assert steps(b.check(y)) == "convolution" + left


def test_layers_of_other_scales_have_one_output_stage_but_for_its_table(b):
    y = b.q(b.conv(b.qdq(b.conv(b.real(*IMAGE)), 0.03)), 0.05)
    assert [stage_of(step.descriptor()).scale for step in steps_of(b.check(y))] == [1, 1]


def test_a_plain_quantization_keeps_its_division(b):
    x = b.input((np.arange(-120, 120, dtype="f") + np.float32(0.5)) * np.float32(0.07))
    y = b.q(x, 0.07, 0)
    b.check(y, unit=0)


def test_a_scale_that_would_leave_f32_is_not_folded(b):
    x = b.op("Add", b.real(*IMAGE, scale=1e-30), b.real(*IMAGE, scale=1e-30))
    (step,) = steps_of(b.check(b.q(x, 3e-30)))
    assert step.op.formula.parameters[0] != 1
