"""Scenarios for whole networks."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser

# NumPy would import these on first use, which a fork could catch half done.
from numpy.random import default_rng
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

import pooldnn as dnn
from pooldnn.integrations import onnx as backend
from tools.stress.harness import (
    in_forked_child,
    interrupted,
    meanwhile,
    require_level,
    scenario,
)

_CHANNELS = 16
_ONE_HOT = np.eye(_CHANNELS, dtype=np.float32)[..., None, None] * np.pad([[1]], 1).astype("f")


def _model(factor=1.0):
    """y = maxpool(relu(factor x) + x). The bound is part of the code, so each factor compiles."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        block (float[1, {_CHANNELS}, H, W] x) => (float[1, {_CHANNELS}, h, w] y) {{
            c = Conv<pads = [1, 1, 1, 1]>(x, weights)
            r = Clip(c, zero, bound)
            s = Add(r, x)
            y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)
        }}""")
    constants = {"weights": _ONE_HOT * factor, "zero": 0, "bound": 10 * factor}
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return model


def _load(factor=1.0):
    return backend.load(_model(factor), dnn.Engine(threads=3))


def _check(net, factor=1.0, size=(64, 64), seed=0):
    x = default_rng(seed).uniform(-1, 1, (1, _CHANNELS, *size)).astype(np.float32)
    rows, columns = (side // 2 for side in size)
    s = (np.maximum(factor * x, 0) + x)[..., : 2 * rows, : 2 * columns]
    expected = s.reshape(1, _CHANNELS, rows, 2, columns, 2).max((3, 5))
    assert_allclose(net(x), expected, atol=1e-3 * factor)


@scenario
def eight_threads_on_one_network():
    """They meet new sizes together, too."""
    net, start = _load(), threading.Barrier(8)

    def work(thread):
        start.wait()
        for step in range(20):
            _check(net, size=(64, 64 + 2 * (step % 3)), seed=thread)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@scenario
def fork_during_a_load_and_a_run():
    net, factors = _load(), itertools.count(2)

    def loads():
        _check(_load(factor := next(factors)), factor)

    for step in loads, lambda: _check(net):
        with meanwhile(step):
            for _ in range(3):
                time.sleep(0.03)
                in_forked_child(lambda: (_check(net), _check(_load(0.5), 0.5)))


@scenario
def ctrl_c_during_a_load_and_a_run():
    net, factors = _load(), itertools.count(2)

    def loads():
        _check(_load(factor := next(factors)), factor)

    for attempt in range(8):
        interrupted(loads if attempt % 2 else lambda: _check(net), 0.02 * attempt)
        _check(net)
    loads()


@scenario
def many_loads(count=500):
    require_level(lambda _: _check(_load()), count, 16)


@scenario
def many_sizes(count=2000):
    net = _load()
    require_level(lambda n: _check(net, size=(20 + n % 47, 20 + n // 47)), count, 16)


def _chain(nodes):
    """Convolutions, activations and residual sums, none of which changes a positive input."""
    steps, name = [], "x"
    for block in range(nodes // 4):
        c, r, s, y = (f"{letter}{block}" for letter in "crsy")
        steps += [
            helper.make_node("Conv", [name, "weights"], [c]),
            helper.make_node("Relu", [c], [r]),
            helper.make_node("Add", [r, name], [s]),
            helper.make_node("Mul", [s, "half"], [name := y]),
        ]
    constants = {"weights": _ONE_HOT[..., 1:2, 1:2], "half": np.float32(0.5)}
    x, y = (helper.make_tensor_value_info(n, 1, (1, _CHANNELS, 4, 4)) for n in ("x", name))
    tensors = [numpy_helper.from_array(value, key) for key, value in constants.items()]
    graph = helper.make_graph(steps, "chain", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


@scenario
def long_graph(nodes=10_000, *, timed=True):
    """It overflows no stack, and ten times the nodes take about ten times as long."""
    x, seconds = default_rng(0).random((1, _CHANNELS, 4, 4), np.float32), []
    for model in map(_chain, (8, nodes // 10, nodes)):
        started = time.process_time()
        assert np.array_equal(backend.load(model)(x), x)
        seconds.append(time.process_time() - started)
    print(f"{nodes // 10} nodes: {seconds[1]:.1f} s, {nodes} nodes: {seconds[2]:.1f} s")
    assert not timed or seconds[2] < 15 * seconds[1]
