"""A model with open sizes packs its weights once, and keeps a bounded number of plans."""

import gc
import tracemalloc

import numpy as np
import onnx
import pytest
import torch
from networks import unet, with_open_sizes
from onnx_models import normal, onnx_runtime

import pooldnn as dnn
from pooldnn.convolution import tables
from pooldnn.integrations import onnx as backend
from pooldnn.runtime.cache import kernels

LAYERS = 8
SIZES = [(1 + n % 2, 3, 40 + 6 * n, 100 - 2 * n) for n in range(20)]


@pytest.fixture(scope="module")
def model():
    return onnx.load_from_string(with_open_sizes(unet(width=32, depth=1)))


@pytest.fixture
def packings(monkeypatch):
    written, write = [], tables.Packing.write

    def counting(packing, out):
        written.append(packing.nbytes)
        write(packing, out)

    monkeypatch.setattr(tables.Packing, "write", counting)
    return written


def test_new_sizes_pack_nothing_and_compile_little(model, packings):
    net = backend.load(model)
    for count, size in enumerate(SIZES):
        if count == 5:
            compiled = kernels.compilations
        x = normal(*size)
        np.testing.assert_allclose(net(x), onnx_runtime(model, {"x": x})[0], atol=1e-4)
    assert len(packings) == LAYERS
    assert kernels.compilations - compiled <= 4


def test_earlier_sizes_change_no_bit(model, packings):
    x, used = normal(*SIZES[0]), backend.prepare(model)
    used.run([normal(*SIZES[-1])])
    result = used.run([x])[0]
    assert len(packings) == LAYERS
    assert np.array_equal(result, backend.load(model)(x))


def test_memory_levels_off(model):
    """Arrays only: the caches of plans have bounds of their own, which take longer to reach."""
    arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    net, held = backend.load(model), []
    tracemalloc.start()
    try:
        for sizes in [(2, 3, 64, 128)], SIZES[:4]:
            for size in sizes:
                net(normal(*size))
            gc.collect()
            held.append(
                sum(t.size for t in tracemalloc.take_snapshot().filter_traces(arrays).traces)
            )
    finally:
        tracemalloc.stop()
    assert net.memory_bytes / 2 < held[1] < 1.05 * held[0]


@pytest.mark.parametrize("enabled", [True, False])
def test_planning_leaves_the_collector_as_it_was(model, enabled):
    net = backend.load(model)
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(dnn.InvalidArguments):
            net(normal(1, 5, 8, 8))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_weights_packed_on_several_threads_are_whole():
    graph, expected = dnn.Graph(), (given := normal(1, 1024))
    x = graph.input("x", given.shape, "f32")
    for _ in range(3):
        w = normal(1024, 1024) / 32
        x, expected = graph.add(dnn.InnerProductDesc(x.desc, 1024), x, weights=w), expected @ w.T
    graph.output("y", x)
    np.testing.assert_allclose(dnn.Network(graph)(given), expected, atol=1e-4)


def test_weights_that_follow_a_size_are_not_shared():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 22]>
        scaled (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
            batch = Shape<end = 1>(x)
            factor = Cast<to = 1>(batch)
            weights = Mul(w, factor)
            y = MatMul(x, weights)
        }
    """)
    net = backend.load(model)
    for batch in 1, 2, 3:
        assert net(np.ones((batch, 2), np.float32))[0].tolist() == [4 * batch, 6 * batch]


def test_a_compiled_module_packs_once_its_sizes_are_open(packings):
    from pooldnn.integrations.torch.compiler.backend import compile_graph

    module = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3), torch.nn.ReLU()).eval()
    fast = torch.compile(module, backend=compile_graph, dynamic=True)
    with torch.no_grad():
        for side in 20, 33, 50:
            x = torch.randn(1, 16, side, side + 4)
            torch.testing.assert_close(fast(x), module(x), atol=1e-4, rtol=0)
    assert len(packings) == 1


def test_an_inner_products_weights_fit_any_batch():
    w, packed = normal(10, 48), None
    for batch in 1, 2, 7, 300:
        x = normal(batch, 48)
        pd = dnn.PrimitiveDesc(dnn.InnerProductDesc(dnn.MemoryDesc(x.shape, "f32", "nc"), 10))
        packed = packed or pd.pack_weights(w)
        np.testing.assert_allclose(dnn.Primitive(pd)(x, weights=packed), x @ w.T, atol=1e-4)


def test_a_one_line_call_packs_once_for_many_pictures(packings):
    w = normal(8, 3, 3, 3)
    for side in 90, 101, 117:
        x = normal(1, 3, side, side)
        expected = torch.conv2d(torch.from_numpy(x), torch.from_numpy(w))
        np.testing.assert_allclose(dnn.conv(x, w, alg="direct"), expected, atol=1e-4)
    assert len(packings) == 1
