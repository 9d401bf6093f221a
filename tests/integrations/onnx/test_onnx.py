import importlib

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import pooldnn as dnn
from pooldnn.convolution import tables
from pooldnn.integrations import onnx as backend

OPERATORS = {op.__name__ for op in backend.ops()}
RNG = np.random.default_rng(0)


def onnx_node_tests(operators):
    """Importing a module makes its cases. Loading those of every operator takes far longer."""
    for name in sorted(operators):
        importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    return [c for c in node_cases._NodeTestCases if c.model.graph.node[0].op_type in operators]


NODE_TESTS, RESIZE_TESTS = onnx_node_tests(OPERATORS), onnx_node_tests({"Resize"})
LOG_SOFTMAX_TESTS = [c for c in onnx_node_tests({"LogSoftmax"}) if "small_log" in c.name]


def test_every_operator_has_node_tests():
    assert len(OPERATORS) == 11
    assert {case.model.graph.node[0].op_type for case in NODE_TESTS} == OPERATORS
    assert len(NODE_TESTS) >= 83
    assert len(RESIZE_TESTS) >= 39
    assert len(LOG_SOFTMAX_TESTS) >= 6


@pytest.mark.parametrize("case", NODE_TESTS, ids=lambda case: case.name)
def test_onnx_node_test(case, monkeypatch):
    monkeypatch.delattr("onnx.reference.ops.load_op")  # it finds ONNX's own
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for got, expected in zip(prepared.run(inputs), outputs, strict=True):
            np.testing.assert_allclose(got, expected, case.rtol, case.atol, strict=True)


@pytest.mark.parametrize("case", RESIZE_TESTS + LOG_SOFTMAX_TESTS, ids=lambda case: case.name)
def test_onnx_node_test_of_other_operators(case):
    ((inputs, (expected,)),) = case.data_sets
    (got,) = backend.run_model(case.model, inputs)
    np.testing.assert_allclose(got, expected, case.rtol, case.atol, strict=True)


def run(op_type, *inputs, outputs=("y",), **attributes):
    node = helper.make_node(op_type, [f"x{i}" for i in range(len(inputs))], outputs, **attributes)
    return backend.run_node(node, inputs)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_count_through_the_whole_tensor(storage_order):
    x = RNG.standard_normal((2, 3, 4, 7), np.float32)
    y, indices = run("MaxPool", x, outputs="yi", kernel_shape=[2, 3], storage_order=storage_order)
    np.testing.assert_array_equal(y, torch.max_pool2d(torch.tensor(x), (2, 3), 1))
    np.testing.assert_array_equal((x.swapaxes(2, 3) if storage_order else x).flat[indices], y)


@pytest.mark.parametrize(("dilation", "last"), [(1, 3), (2, 2)])
def test_ceil_mode_overhang_counts_only_in_dilated_averages(dilation, last):
    window = {"kernel_shape": [3], "strides": [2], "dilations": [dilation], "ceil_mode": 1}
    (y,) = run("AveragePool", np.full((1, 1, 8), 3, np.float32), count_include_pad=1, **window)
    assert y[0, 0, -1] == pytest.approx(last)


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(
    "padding", [{}, {"pads": [1, 0, 1, 1]}, {"auto_pad": "SAME_LOWER"}], ids=str
)
def test_dense_averages_in_ceil_mode_match_onnx_runtime(count_include_pad, padding):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1} | padding
    node = helper.make_node("AveragePool", "x", "y", count_include_pad=count_include_pad, **window)
    model = model_of([node], [], ir_version=10, opset_imports=[helper.make_opsetid("", 22)])
    feed = {"x": RNG.standard_normal((1, 2, 8, 9), np.float32)}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(backend.run_model(model, feed), expected, atol=1e-6)


def test_global_pooling_of_any_rank():
    x = RNG.standard_normal((2, 3, 2, 3, 2, 3), np.float32)
    np.testing.assert_array_equal(run("GlobalMaxPool", x).y, x.max((2, 3, 4, 5), keepdims=True))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"output_shape": [4]}, [2, 13, 20, 30]),
        ({"output_shape": [4], "auto_pad": "SAME_UPPER"}, [1, 2, 13, 20]),
        ({"output_shape": [1, 1, 6]}, [1, 2, 13, 20, 30, 0]),
        ({"auto_pad": "SAME_LOWER"}, [2, 13, 20, 30]),
    ],
)
def test_conv_transpose_derives_its_padding(attributes, expected):
    x, w = np.float32([[[1, 10]]]), np.float32([[[1, 2, 3]]])
    assert run("ConvTranspose", x, w, strides=[2], **attributes).y.ravel().tolist() == expected


def test_convolution_in_either_byte_order():
    x, w = np.array([[[1, 2, 3]]], ">f4"), np.array([[[10, 1]]], ">f4")
    assert run("Conv", x, w).y.tolist() == [[[12, 23]]]


def test_quantized_convolution_by_channel():
    x = RNG.integers(0, 256, (2, 4, 6, 5), np.uint8)
    w, bias = RNG.integers(-127, 128, (6, 2, 3, 3), np.int8), RNG.integers(-999, 999, 6, np.int32)
    scales = 2.0 ** -np.arange(7, 13, dtype=np.float32)
    inputs = x, np.float32(0.5), np.uint8(100), w, scales, np.zeros(6, np.int8), np.float32(2)
    (y,) = run("QLinearConv", *inputs, np.int8(-5), bias, group=2, pads=[1, 1, 1, 1])
    real = (torch.tensor(array, dtype=torch.float64) for array in (x - 100.0, w, bias))
    sums = torch.conv2d(*real, padding=1, groups=2).numpy()
    expected = np.rint(sums * scales.reshape(6, 1, 1) / 4 - 5).clip(-128, 127).astype(np.int8)
    np.testing.assert_array_equal(y, expected, strict=True)


def model_of(nodes, initializers, inputs=("x",), **options):
    def tensors(names):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * 4) for n in names]

    graph = helper.make_graph(nodes, "model", tensors(inputs), tensors("y"), initializers)
    return helper.make_model(graph, **options)


@pytest.fixture
def packings(monkeypatch):
    calls, pack = [], tables.Packing.write

    def recording(*arguments):
        calls.append(arguments)
        return pack(*arguments)

    monkeypatch.setattr(tables.Packing, "write", recording)
    return calls


@pytest.mark.parametrize("raw", [True, False])
def test_constant_weights_are_packed_once(packings, raw):
    w = RNG.standard_normal((4, 3, 3, 3), np.float32)
    listed = helper.make_tensor("w", TensorProto.FLOAT, w.shape, w.ravel().tolist())
    nodes = [
        helper.make_node("Conv", "xw", "c"),
        helper.make_node("Relu", "c", "r"),
        helper.make_node("AveragePool", "r", "y", kernel_shape=[2, 2]),
    ]
    model = model_of(nodes, [numpy_helper.from_array(w, "w") if raw else listed])
    ours, theirs = ReferenceEvaluator(model, new_ops=backend.ops()), ReferenceEvaluator(model)
    for batch in 1, 1, 2:
        feed = {"x": RNG.standard_normal((batch, 3, 5, 5), np.float32)}
        np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], atol=1e-4)
    assert len(packings) == 1


def test_weights_that_change_in_place_are_seen():
    prepared = backend.prepare(model_of([helper.make_node("Conv", "xw", "y")], [], "xw"))
    x, w = np.ones((2, 1, 1, 1, 1), np.float32)
    frozen_view = w.view()
    frozen_view.flags.writeable = False
    assert prepared.run([x, frozen_view])["y"] == 1
    w *= 3
    assert prepared.run({"x": x, "w": frozen_view})["y"] == 3


def test_the_engine_reaches_a_models_own_functions():
    class Sevens:
        name = "sevens:any"

        def declines(self, desc):
            return None

        def build(self, desc):
            return lambda tensors, *share: tensors["dst"].fill(7)

    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("local", 1)]
    body = [helper.make_node("GlobalMaxPool", "a", "b")]
    function = helper.make_function("local", "Head", "a", "b", body, opsets[:1])
    call = helper.make_node("Head", "x", "y", domain="local")
    model = model_of([call], [], functions=[function], opset_imports=opsets)
    engine = dnn.Engine()
    engine.register(Sevens())
    assert backend.run_model(model, np.ones((1, 1, 2, 2), np.float32), engine=engine).y == 7


X = np.ones((1, 1, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run("MaxPool", X, kernel_shape=[2], auto_pad="SAME"), "auto_pad='SAME'"),
        (lambda: run("MaxPool", X, kernel_shape=[2], pads=[1]), "pads="),
        (lambda: run("MaxPool", X, kernel_shape=[2, 2]), "kernel="),
        (lambda: run("GlobalMaxPool", X[0]), "spatial axis"),
        (lambda: run("MaxUnpool", X, np.full(X.shape, 8), kernel_shape=[2]), "within the result"),
        (lambda: run("Conv", X, X[0]), "another rank"),
        (lambda: run("Conv", X, X, kernel_shape=[3]), "kernel_shape="),
        (lambda: backend.prepare(NODE_TESTS[0].model, "CUDA"), "device='CUDA'"),
        (lambda: backend.run_model(NODE_TESTS[0].model, [X, X]), "got 2 inputs"),
        (lambda: backend.prepare(7), "ModelProto"),
        (lambda: backend.run_model(NODE_TESTS[0].model, {}), "is missing"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        call()


def test_depthwise_convolution_along_planar_channels():
    """So short a row puts the lanes across channels, whose stride is known only at run time."""
    x, w = RNG.standard_normal((1, 2, 5), np.float32), RNG.standard_normal((2, 1, 3), np.float32)
    expected = torch.conv1d(torch.tensor(x), torch.tensor(w), dilation=2, groups=2)
    np.testing.assert_allclose(run("Conv", x, w, dilations=[2], group=2).y, expected, atol=1e-5)
