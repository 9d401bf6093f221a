"""How `prepare` shares a model between networks and the evaluator, and planning by shape."""

import numpy as np
import pytest
import torch
from onnx_models import assert_close, declaration, ints, normal, onnx_runtime, parsed, with_results

import pooldnn as dnn
from pooldnn.integrations import onnx as backend

X = normal(1, 4, 6, 6)
CONSTANTS = {"w": normal(4, 4, 3, 3), "zero": ints(0), "rest": ints(-1), "one": ints(1)}


def explained(body, **options):
    model = parsed(body, {"x": X}, CONSTANTS, **options)
    expected, prepared = with_results(model, {"x": X}), backend.prepare(model)
    for _ in range(2):
        assert_close(prepared.run([X]), expected)
    lines = prepared.explain().splitlines()
    return [" ".join(line.split()[:3]) for line in lines if not line.startswith(" ")]


@pytest.mark.parametrize(
    ("body", "parts"),
    [
        ("c = Conv(x, w) y = Relu(c)", ["network of 2"]),
        (
            "a = Relu(x) s = Atan(x) b = Conv(a, w) t = Cosh(s) c = Conv(t, w) y = Add(b, c)",
            ["evaluator: Atan node", "evaluator: Cosh node", "network of 4"],
        ),
        (
            "a = Relu(x) s = Atan(a) b = Neg(a) t = Cosh(b) y = Add(s, t)",
            ["network of 2", "evaluator: Atan node", "evaluator: Cosh node", "network of 1"],
        ),
        ("a = Relu(x) y = Det(a)", ["network of 1", "between networks: Det"]),
        (
            "a = Relu(x) n = NonZero(a) f = Cast<to=1>(n) y = Neg(f)",
            ["network of 1", "between networks: NonZero", "network of 2"],
        ),
        (
            """a = Relu(x) m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m) y = If<
            then_branch = t () => (p) { p = Neg(a) },
            else_branch = e () => (q) { q = Atan(x) }>(c)""",
            ["network of 3", "evaluator: If node"],
        ),
    ],
)
@pytest.mark.usefixtures("without_curves")
def test_networks_are_few_and_large(body, parts):
    assert explained(body) == parts


@pytest.mark.usefixtures("without_curves")
def test_a_model_is_explained_before_it_runs():
    text = backend.prepare(parsed("c = Conv(x, w) y = Atan(c)", {"x": X}, CONSTANTS)).explain()
    assert "convolution" in text
    assert "evaluator: Atan node 'y': networks have no such operator" in text


def test_random_numbers_are_not_folded():
    prepared = backend.prepare(parsed("r = RandomNormal<shape=[6]>() y = Add(x, r)", {"x": X}, {}))
    assert (prepared.run([X]).y != prepared.run([X]).y).any()


def test_another_librarys_tensor_as_an_input():
    prepared = backend.prepare(parsed("y = Neg(x)", {"x": X}, {}))
    np.testing.assert_array_equal(prepared.run([torch.tensor(X)]).y, -X)


def test_a_constant_output_is_a_new_array():
    prepared = backend.prepare(parsed("y = Neg(w)", {}, CONSTANTS))
    prepared.run([]).y[...] = 0
    np.testing.assert_array_equal(prepared.run([]).y, -CONSTANTS["w"])


def test_large_default_weights_can_be_overridden():
    model = parsed("y = Conv(x, w)", {"x": X, "w": CONSTANTS["w"]}, CONSTANTS)
    expected, prepared = with_results(model, {"x": X}), backend.prepare(model)
    assert_close(prepared.run({"x": X, "w": -CONSTANTS["w"]}), [-expected[0]])
    assert_close(prepared.run([X]), expected)
    with pytest.raises(dnn.InvalidArguments, match="'w' has shape"):
        prepared.run({"x": X, "w": X})


@pytest.fixture
def symbolic():
    body = """c = Conv(x, w) s = Shape(c) n = Slice(s, zero, one) z = Concat<axis=0>(n, rest)
        y = Reshape(c, z)"""
    model = parsed(body, {}, CONSTANTS)
    model.graph.input.append(declaration("x", X, ["N", 4, 6, "W"]))
    model.graph.output[0].CopyFrom(declaration("y", X, ["N", "M"]))
    return model


def test_an_open_network_has_the_members_of_a_fixed_one(symbolic):
    network = backend.load(symbolic)
    assert "'x' ('N', 4, 6, 'W')" in network.explain()
    for x in X, normal(2, 4, 6, 5), X:
        assert_close(network(x=x), onnx_runtime(symbolic, {"x": x}))
    y = np.empty((1, 64), np.float32)
    network.bind(x=X, y=y)()
    np.testing.assert_array_equal(y, network(X))
    assert len(network.profile(X)) == len(network.explain().splitlines()) - 1


def test_shapes_close_symbolic_sizes(symbolic):
    network = backend.load(symbolic, shapes={"x": X.shape})
    assert isinstance(network, dnn.Network)
    assert_close(network(X), onnx_runtime(symbolic, {"x": X}))


def test_direct_keeps_winograd_out():
    x, w = normal(1, 64, 28, 28), normal(64, 64, 3, 3)
    model = parsed("y = Conv(x, w)", {"x": x}, {"w": w})
    if "winograd" not in backend.load(model).explain():
        pytest.skip("this CPU does not choose Winograd here")
    assert "winograd" not in backend.load(model, alg="direct").explain()
    assert "winograd" not in backend.prepare(model, alg="direct").explain()
