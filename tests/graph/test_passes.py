"""Each rule where it must fire and where it must not. Results are checked against PyTorch."""

import math
import time

import numpy as np
import pytest
from twins import Twin, operations

import pooldnn as dnn
from pooldnn.graph import passes
from pooldnn.graph.graph import program_of_graph
from pooldnn.graph.ir.values import constant
from pooldnn.graph.operators import rearranging

INF, NAN = math.inf, math.nan


@pytest.fixture
def leaves(t, plain):
    def check(outputs, *nodes):
        t.output(*outputs).check(plain)
        assert t.nodes() == list(nodes)

    return check


def test_dead_nodes_go(t, leaves):
    x = t.input(1, 2, 3, 3)
    t.unary("tanh", t.conv(x, 2))
    leaves([t.unary("relu", x)], "Map+relu")


def test_constants_are_folded(t, leaves):
    c = t.constant(t.normal(1, 2, 3, 4))
    c = t.reshape(t.transpose(t.concat([c, t.conv(c, 2)]), 0, 1, 3, 2), 1, 4, 3, 4)
    c = t.unary("tanh", t.slice(c, 1, None, None, -2))
    leaves([t.binary("add", t.input(1, 2, 3, 4), c), c], "Map+add")


def test_a_huge_constant_is_not_folded(t):
    huge = constant(np.broadcast_to(np.float32(1), (1 << 20, 1 << 20)))
    t.graph.output("y", t.graph.concat([huge, huge]))
    assert t.nodes() == ["Concat"]


def test_views_cancel_and_merge(t, leaves):
    x = t.transpose(t.transpose(t.input(2, 3, 4), 1, 2, 0), 2, 0, 1)
    x = t.concat([t.slice(t.reshape(t.reshape(x, 24), 2, 3, 4), 1, 0, 3)])
    leaves([t.transpose(t.transpose(x, 1, 0, 2), 0, 2, 1)], "Transpose")


def test_views_that_keep_the_shape_and_move_elements_stay(t, leaves):
    x = t.slice(t.transpose(t.input(3, 3), 1, 0), 0, None, None, -1)
    leaves([x], "Transpose", "Slice")


def test_adjacent_slices_join(t, leaves):
    x = t.input(2, 6)
    leaves([t.concat([*(t.slice(x, 1, i, i + 2) for i in (0, 2, 4)), x])], "Concat")


def test_swapped_slices_do_not_join(t, leaves):
    x = t.input(2, 6)
    leaves([t.concat([t.slice(x, 1, 3, 6), t.slice(x, 1, 0, 3)])], "Slice", "Slice", "Concat")


def padded(t, value=0):
    x, widths = t.input(1, 2, 4, 4), [(0, 0), (0, 0), (1, 0), (0, 2)]
    expected = x.tensor.new_tensor(np.pad(x.tensor.numpy(), widths, constant_values=value))
    return Twin(rearranging.pad(t.graph._builder, x.value, widths, fill=value), expected)


@pytest.mark.parametrize("padding", [0, 1, "valid"])
def test_zeros_become_a_convolutions_padding(t, leaves, padding):
    leaves([t.conv(padded(t), 3, 3, padding)], "Convolution")


def test_zeros_before_a_maximum_stay(t, leaves):
    leaves([t.pool(padded(t), "max", 2)], *["Broadcast", "Concat"] * 2, "Pool")


def test_other_padding_stays(t, leaves):
    leaves([t.conv(padded(t, 1), 3, 3)], *["Broadcast", "Concat"] * 2, "Convolution")


def bordered(t, mode, axes=(2, 3)):
    x = t.input(1, 16, 5, 6)
    widths = [(2, 3) if axis in axes else (0, 0) for axis in range(4)]
    expected = x.tensor.new_tensor(np.pad(x.tensor.numpy(), widths, mode))
    return Twin(rearranging.pad(t.graph._builder, x.value, widths, mode), expected)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_a_repeated_border_becomes_a_padding_mode(t, leaves, mode):
    x = bordered(t, mode)
    leaves([t.conv(x, 3, 3), t.pool(x, "max", 3)], "Convolution", "Pool")


def test_a_repeated_border_stays_inside_zeros(t, leaves):
    leaves([t.conv(bordered(t, "wrap", [3]), 3, 3, 1)], "Slice", "Slice", "Concat", "Convolution")


def normalised(t, x):
    for kind in "sub", "div", "mul", "add":
        x = t.binary(kind, x, t.rng.uniform(0.5, 2, x.shape[1]))
    return t.unary("linear", x, -2, 1)


def test_scales_and_shifts_keep_their_order(t, leaves):
    y = t.unary("relu", normalised(t, t.input(2, 3, 4)))
    leaves([y], "Map+sub+div+mul+add+linear+relu")


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution", "InnerProduct"])
def test_scales_fold_into_weights(t, leaves, kind):
    x = t.input(2, 4, 3, 3)
    layers = {"Convolution": t.conv, "Deconvolution": lambda *a: t.deconv(*a, 2)}
    leaves([normalised(t, layers.get(kind, t.dense)(x, 6))], kind)


def test_a_chain_in_one_node_folds_too(t):
    y = t.conv(t.input(1, 2, 3, 3), 2).value
    attr = dnn.Attributes(post_ops=[dnn.post_op.linear(2, 1), dnn.post_op.relu()])
    t.graph.output("y", t.graph.add(dnn.EltwiseDesc(y.desc, attr=attr), y))
    assert t.nodes() == ["Convolution+relu"]


def test_a_cast_is_no_link_of_a_chain(t):
    x = t.unary("relu", t.input(1, 3, values=[0.4, 1.6, 300])).value
    for dtype in "u8", "f32":
        x = t.graph.add(dnn.EltwiseDesc(x.desc, dnn.MemoryDesc((1, 3), dtype, "nc")), x)
    t.graph.output("y", x)
    assert dnn.Network(t.graph)(*t.inputs).tolist() == [[0, 2, 255]]


def test_shared_weights_and_shared_results_are_left_as_they_are(t, leaves):
    x, weights = t.input(1, 4, 5, 5), t.normal(4, 4, 1, 1)
    first, second = (t.conv(x, 4, weights=weights) for _ in range(2))
    outputs = [normalised(t, first), second, normalised(t, second)]
    leaves(outputs, "Convolution", "Convolution", "Map+sub+div+mul+add+linear")


def test_folding_does_not_write_to_a_shared_constant(plain):
    graph, x = dnn.Graph(), np.ones((1, 1), np.float32)
    src, weights = graph.input("x", (1, 1), "f32"), constant(x)
    desc = dnn.InnerProductDesc(src=src.desc, out_channels=1)
    triple = dnn.EltwiseDesc(src.desc, attr=dnn.Attributes(post_ops=[dnn.post_op.linear(3, 0)]))
    graph.output("scaled", graph.add(triple, graph.add(desc, src, weights=weights)))
    graph.output("plain", graph.add(desc, src, weights=weights))
    for _ in range(2):
        assert np.ravel(dnn.Network(graph, plain)(x)).tolist() == [3, 1]


def test_a_scale_of_each_pixel_or_after_an_activation_does_not_fold(t, leaves):
    x = t.input(1, 3, 3, 3)
    by_pixel = t.binary("mul", t.conv(x, 3), t.constant(t.normal(1, 1, 3, 1)))
    late = t.binary("mul", t.unary("relu", t.conv(x, 3)), [1, -2, 3])
    leaves([by_pixel, late], "Convolution+mul", "Convolution+relu+mul")


def test_a_scale_that_would_overflow_the_weights_does_not_fold(t, leaves):
    y = t.conv(t.input(1, 1, 1, 1, values=[0]), 1, weights=np.full((1, 1, 1, 1), 1e30, "f"))
    leaves([t.binary("mul", y, 1e30)], "Convolution+mul")


def test_a_scale_beside_a_large_bias_does_not_fold(t, leaves):
    y = t.conv(t.input(1, 2, 3, 3), 2)
    leaves([t.binary("div", t.binary("sub", y, 100), 1e-3)], "Convolution+div")


def test_a_scale_before_a_step_function_does_not_fold(t, leaves):
    y = t.transpose(t.binary("div", t.conv(t.input(1, 2, 3, 3), 2), 41), 0, 1, 3, 2)
    leaves([t.unary("floor", y)], "Convolution+div", "Transpose", "Map+floor")


def spellings(t, x, times):
    u, b = t.unary, t.binary
    cubic = times(b("mul", times(x, x), 0.044715), x)
    erf = b("add", u("erf", b("div", x, math.sqrt(2))), 1)
    relu6 = u("clip", b("add", x, 3), 0, 6)

    def tanh(cube):
        return b("add", u("tanh", b("mul", b("add", x, cube), math.sqrt(2 / math.pi))), 1)

    return [
        ("swish", times(x, u("sigmoid", x))),
        ("hardswish", times(x, u("hardsigmoid", x, 0.1666667, 0.5))),
        ("hardswish", b("div", times(x, relu6), 6)),
        ("hardswish", times(x, b("div", relu6, 6))),
        ("gelu", b("mul", times(x, erf), 0.5)),
        ("gelu", times(b("mul", x, 0.5), erf)),
        ("gelu_tanh", times(b("mul", x, 0.5), tanh(b("mul", u("pow", x, 3), 0.044715)))),
        ("gelu_tanh", times(x, b("mul", tanh(cubic), 0.5))),
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("index", range(8))
def test_activations_are_recognised(t, leaves, order, index):
    x = t.input(1, 11, values=[-INF, -1e30, -4, -2, -0.5, 0, 1, 3.5, 1e30, INF, NAN])
    x = t.unary("linear", x, 2, 1)
    kind, y = spellings(t, x, lambda *pair: t.binary("mul", *pair[::order]))[index]
    leaves([y], f"Map+linear+{kind}")
    t.check()


def test_near_misses_are_no_activations(t, leaves):
    x, other = t.input(1, 9), t.input(1, 9)
    gates = [
        t.unary("sigmoid", other),
        t.unary("sigmoid", t.binary("mul", x, 1.702)),
        t.unary("hardsigmoid", x, 0.2, 0.5),
        t.unary("tanh", x),
    ]
    nodes = "sigmoid", "mul+sigmoid", "hardsigmoid", "tanh"
    leaves([t.binary("mul", x, gate) for gate in gates], *(f"Map+{n}+mul" for n in nodes))


def test_a_detour_through_a_large_number_is_no_activation(t, leaves):
    x = t.input(1, 9)
    rounded = t.binary("sub", t.binary("add", x, 3 << 22), 3 << 22)
    y = t.binary("mul", rounded, t.unary("sigmoid", x))
    leaves([y], "Map+add+sub+sigmoid+mul")


@pytest.mark.parametrize("order", [1, -1])
def test_a_residual_goes_into_the_later_convolution(t, order):
    x = t.input(1, 4, 5, 5)
    pair = t.conv(x, 4, name="early"), t.conv(x, 4, 3, 1, name="late")
    net = t.output(t.unary("relu", t.binary("sub", *pair[::order]))).check()
    assert operations(net) == ["convolution", "convolution+sub+relu"]
    assert net.profile(*t.inputs)[1].name.startswith("late + ")


def test_nothing_is_fused_into_a_result_that_is_read_again_or_broadcast(t, leaves):
    x = t.input(1, 2, 3, 3)
    y, gate = t.conv(x, 2), t.conv(t.pool(x, "max", 3), 2)
    nodes = "Convolution", "Pool", "Convolution", "Map+mul"
    leaves([y, t.binary("mul", y, gate)], *nodes)


@pytest.mark.parametrize(
    ("alg", "stride", "padding", "moves"),
    [
        ("avg_include_padding", 2, 0, True),
        ("avg_exclude_padding", 2, 1, True),
        ("avg_include_padding", 2, 1, False),
        ("avg_exclude_padding", 1, 1, False),
        ("max", 2, 0, False),
    ],
)
def test_an_average_moves_before_a_pointwise_convolution(t, leaves, alg, stride, padding, moves):
    y = t.pool(t.conv(t.input(1, 4, 7, 7), 2), alg, 3, stride, padding)
    leaves([y], *["Pool", "Convolution"][:: 1 if moves else -1])


def test_an_average_stays_after_a_wider_convolution(t, leaves):
    y = t.pool(t.conv(t.input(1, 4, 6, 6), 2, 3, 1), "avg_include_padding", 2)
    leaves([y], "Convolution", "Pool")


def test_ten_thousand_nodes_need_no_recursion_and_linear_time():
    def seconds(count):
        graph = dnn.Graph()
        x = graph.input("x", (1, 4), "f32")
        relu = dnn.EltwiseDesc(x.desc, attr=dnn.Attributes(post_ops=[dnn.post_op.relu()]))
        for index in range(count):
            x = graph.add(relu, x) if index % 8 == 0 else graph.transpose(x, (1, 0))
            x = graph.reshape(x, (1, 4)) if index % 8 == 7 else x
        graph.output("y", x)
        started = time.process_time()
        assert passes.optimize(program_of_graph(graph), passes.Settings()).nodes
        return time.process_time() - started

    assert seconds(10_000) < 40 * max(seconds(1000), 0.02)


def inverted_residual(t, x, kernel, stride):
    wide = t.unary("relu", t.conv(x, 48))
    y = t.conv(t.conv(wide, 48, kernel, kernel // 2, groups=48, stride=stride), x.shape[1])
    return wide, t.binary("add", y, x) if stride == 1 else y


@pytest.mark.parametrize(("kernel", "stride", "height"), [(3, 1, 97), (5, 2, 101), (7, 1, 6)])
def test_wide_tensors_run_in_bands_with_the_same_bits(t, kernel, stride, height):
    _, y = inverted_residual(t, t.input(1, 8, height, 8000 // height), kernel, stride)
    banded = t.output(y).check(dnn.Engine(threads=1))
    whole = dnn.Network(t.graph, dnn.Engine(threads=2))
    assert t.nodes().count("Convolution+relu") > 1 and len(operations(whole)) == 3
    np.testing.assert_array_equal(banded(*t.inputs), whole(*t.inputs))


def test_a_wide_tensor_that_another_reads_is_made_whole(t):
    t.output(*inverted_residual(t, t.input(1, 8, 90, 90), 3, 2))
    assert t.nodes() == ["Convolution+relu", "Convolution", "Convolution"]


def test_a_wide_tensor_that_its_reader_also_adds_is_made_whole(t):
    wide = t.conv(t.input(1, 8, 90, 90), 48)
    y = t.binary("add", t.conv(wide, 48, 3, 1, groups=48), wide)
    t.output(y).check(dnn.Engine(isa="any", threads=1))
    assert t.nodes() == ["Convolution", "Convolution+add"]
