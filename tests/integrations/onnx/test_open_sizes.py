"""A model with open sizes is imported, optimised and packed once, and guards what it assumes."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from onnx_models import assert_close, normal, onnx_runtime
from torch_networks import unet, with_open_sizes

import pooldnn as dnn
from pooldnn.convolution import tables
from pooldnn.core.model import Model
from pooldnn.graph import preparing
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.lowering.classes import Planner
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


@pytest.fixture
def slow_work(watching):
    """The names of what was done that a new size in a known class must be spared."""
    return watching(
        (Builder, "add"),
        (preparing, "optimize"),
        (Planner, "planned"),
        (Model, "__init__"),  # of every descriptor
        (tables.Packing, "write"),
    )


@pytest.mark.parametrize("make", [backend.load, lambda model: backend.prepare(model).run])
def test_a_new_size_builds_no_descriptor_and_runs_no_pass(model, slow_work, make):
    run = make(model)
    run(normal(1, 3, 64, 80))
    assert set(slow_work) == {"add", "optimize", "planned", "__init__", "write"}
    slow_work.clear()
    for n in range(20):
        run(normal(1, 3, 66 + 2 * n, 120 - 2 * n))
    assert not slow_work


@pytest.mark.usefixtures("without_curves")
def test_sizes_cross_the_evaluator_as_symbols(slow_work):
    model = text_model(
        "float[N, T, 8] x",
        """s = Shape<end=2>(x) t = Concat<axis=0>(s, heads) a = Relu(x) b = Atan(a)
        c = Reshape(b, t) y = Softmax(c)""",
        "<int64[2] heads = {2, 4}>",
    )
    prepared = backend.prepare(model)
    for length in 40, 41, 57:
        slow_work.clear()
        x = normal(2, length, 8)
        assert_close(prepared.run([x]), onnx_runtime(model, {"x": x}))
    assert not slow_work
    assert prepared.explain().count("evaluator") == 1


def test_threads_that_meet_a_new_class_plan_it_once(model, slow_work):
    inputs = [normal(1, 3, 64 + 2 * n, 80) for n in range(8)]
    alone = list(map(backend.load(model), inputs))
    planned, net = slow_work.count("planned"), backend.load(model)
    slow_work.clear()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(net, inputs))
    assert (slow_work.count("planned"), slow_work.count("optimize")) == (planned, 1)
    assert all(map(np.array_equal, alone, together))


def text_model(inputs, body, constants=""):
    text = f"g ({inputs}) => (y) {constants} {{ {body} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> {text}')


@pytest.mark.parametrize("names", ["AB", "NN"])
def test_lengths_that_must_agree_are_guarded_whatever_their_names(names):
    net = backend.load(text_model("float[{}] a, float[{}] b".format(*names), "y = Add(a, b)"))
    with pytest.raises(dnn.InvalidArguments, match=r"'a' \(3,\) and 'b' \(4,\).*Add node 'y'"):
        net(normal(3), normal(4))
    for sizes in (5, 5), (1, 7), (7, 1), (0, 0), (0, 1), (9, 9):
        a, b = map(normal, sizes)
        np.testing.assert_array_equal(net(a, b), a + b, strict=True)


def test_a_picture_smaller_than_a_kernel_is_named():
    net = backend.load(text_model("float[1, 1, H, W] x", "y = MaxPool<kernel_shape=[3, 3]>(x)"))
    with pytest.raises(dnn.InvalidArguments, match=r"'x' \(1, 1, 2, 9\).*MaxPool node 'y'"):
        net(normal(1, 1, 2, 9))
    assert net(normal(1, 1, 3, 9)).shape == (1, 1, 1, 7)


@pytest.mark.parametrize("length", [2**11, 2**22, 2**31 - 1])
def test_sizes_that_need_too_much_memory_are_refused_before_a_run(length):
    body = "s = Shape(x) t = Concat<axis=0>(s, s, s) a = Expand(x, t) b = Exp(a) y = Softmax(b)"
    net = backend.load(text_model("float[N] x", body), memory_limit=1 << 30)
    with pytest.raises(MemoryError, match="memory_limit") as caught:
        net(np.broadcast_to(np.float32(0), length))
    assert isinstance(caught.value, dnn.Error)
    assert np.array_equal(net(np.zeros(4, np.float32)), np.full((4, 4, 4), 0.25))


def test_an_empty_batch(model):
    assert backend.load(model)(normal(0, 3, 8, 12)).shape[::3] == (0, 12)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_an_empty_axis_is_resized_only_to_nothing(mode):
    def resize(inputs, constant):
        body = f'y = Resize<mode="{mode}">({inputs})'
        return backend.load(text_model("float[N, 2, H, W] x", body, f"<{constant}>"))

    widen = resize('x, "", s', "float[4] s = {1, 1, 1, 2}")
    assert widen(normal(1, 2, 0, 3)).shape == (1, 2, 0, 6)
    assert widen(normal(1, 2, 3, 0)).shape == (1, 2, 3, 0)
    with pytest.raises(dnn.InvalidArguments, match="axis 2 has no element"):
        resize('x, "", "", n', "int64[4] n = {1, 2, 4, 0}")(normal(1, 2, 0, 3))


@pytest.mark.usefixtures("without_curves")
def test_load_refuses_at_once_and_groups_the_nodes():
    body = """a = Atan(x) b = Atan(a) t = Transpose(b) p = Cosh(t) q = Cosh(p)
        n = NonZero(q) f = Cast<to=1>(n) y = Sinh(f)"""
    with pytest.raises(dnn.Unimplemented) as caught:
        backend.load(text_model("float[N, 4] x", body))
    assert [line.partition(":")[0].strip() for line in str(caught.value).splitlines()[1:]] == [
        "Atan nodes 'a', 'b'",
        "Cosh nodes 'p', 'q'",
        "Sinh node 'y'",
    ]


def test_load_finds_a_fault_that_no_size_avoids():
    model = text_model("float[N, 4] x", "y = Add(x, c)", "<float[3] c = {1, 2, 3}>")
    with pytest.raises(dnn.InvalidArguments, match="Add node 'y'"):
        backend.load(model)


def test_open_sizes_that_only_one_value_fits_still_load():
    model = text_model("float[N, H, W] x", "f = Flatten(x) y = MatMul(f, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w := normal(35, 2), "w"))
    x = normal(3, 5, 7)
    np.testing.assert_allclose(backend.load(model)(x), x.reshape(3, 35) @ w, atol=1e-5)


def test_inputs_outputs_and_metadata():
    model = text_model("float[batch, 3, H, ?] x", "p = Concat<axis=2>(x, x) y = Cast<to=7>(p)")
    onnx.helper.set_model_props(model, {"labels": "cat\ndog"})
    opened, fixed = backend.load(model), backend.load(model, shapes={"x": (1, 3, 4, 5)})
    assert opened.inputs == [("x", np.float32, ("batch", 3, "H", "?"))]
    assert opened.outputs == [("y", np.int64, ("batch", 3, "2 * H", "?"))]
    assert [each.shape for each in fixed.inputs + fixed.outputs] == [(1, 3, 4, 5), (1, 3, 8, 5)]
    assert opened.metadata == fixed.metadata == {"labels": "cat\ndog"}


EDGES = {
    "a range of floats": (
        "float[N] x",
        "n = Size(x) f = Cast<to=1>(n) d = Reciprocal(f) y = Range(zero, one, d)",
        "<float zero = {0}, float one = {1}>",
        [(4,), (8,), (32,)],
    ),
    "sizes that overflow 32 bits": (
        "float[N] x",
        "n = Size(x) c = Cast<to=6>(n) p = Mul(c, big) y = Div(p, seven)",
        "<int32 big = {100000}, int32 seven = {7}>",
        [(3,), (30000,), (50000,), (9,)],
    ),
    "the last token": (
        "float[2, S, 3] x",
        "s = Shape<start=1, end=2>(x) i = Sub(s, one) y = Gather<axis=1>(x, i)",
        "<int64[1] one = {1}>",
        [(2, 40, 3), (2, 1, 3), (2, 17, 3)],
    ),
    "padding around nothing": (
        "float[1, 1, S] x",
        "p = Pad(x, pads) y = Conv(p, w)",
        "<int64[6] pads = {0, 0, 2, 0, 0, 2}, float[1, 1, 3] w = {1, 2, 3}>",
        [(1, 1, 5), (1, 1, 0)],
    ),
    "a resize to nothing": (
        "float[1, 1, H, W] x",
        "y = Resize(x, , scales)",
        "<float[4] scales = {1, 1, 0.3, 0.3}>",
        [(1, 1, 10, 17), (1, 1, 2, 2)],
    ),
    "a resize whose channels are open": (
        "float[1, 2, H, W] x",
        't = Transpose<perm=[0, 2, 3, 1]>(x) y = Resize<mode="linear">(t, , scales)',
        "<float[4] scales = {1, 1, 2, 2}>",
        [(1, 2, 3, 5), (1, 2, 4, 7)],
    ),
    "six open axes": (
        "float[A, B, C, D, E, F] x",
        "y = Transpose(x)",
        "",
        [(2, 3, 2, 3, 2, 3), (3, 2, 2, 2, 3, 2)],
    ),
    "a constant that is huge at typical sizes": (
        "float[1, H, W] x",
        """n = Size(x) u = Unsqueeze(n, at) s = Concat<axis=0>(u, u) c = ConstantOfShape(s)
        y = Trilu(c)""",
        "<int64[1] at = {0}>",
        [(1, 4, 4), (1, 2, 3)],
    ),
}


@pytest.mark.parametrize("edge", EDGES)
def test_edges_of_open_sizes(edge):
    *text, shapes = EDGES[edge]
    net = backend.load(model := text_model(*text), memory_limit=1 << 20)
    for x in (normal(*shape) for shape in shapes):
        assert_close(net(x), onnx_runtime(model, {"x": x}))


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (EDGES["a range of floats"][:3], lambda n: (n,)),
        (EDGES["the last token"][:3], lambda n: (2, n, 3)),
        (
            ("float[1, S, 4, 8] x", "y = ReduceSum(x, last)", "<int64[1] last = {3}>"),
            lambda n: (1, n, 4, 8),
        ),
    ],
)
def test_ordinary_models_have_wide_classes(slow_work, text, shape):
    net = backend.load(text_model(*text))
    net(normal(*shape(100)))
    slow_work.clear()
    for length in range(101, 110):
        net(normal(*shape(length)))
    assert not slow_work


def test_sizes_that_are_tied_to_each_other_stay_open(slow_work):
    """As a language model's mask is as long as its past and its new tokens together."""
    inputs = "float[B, P] past, float[B, S] new, float[B, T] mask, float[B, U] half"
    body = """c = Concat<axis=1>(past, new) m = Mul(c, mask) h = Concat<axis=1>(half, half, half)
        y = Add(m, h)"""
    net = backend.load(model := text_model(inputs, body))
    for past, new in (100, 50), (110, 70), (200, 43):
        slow_work.clear()
        lengths = past, new, past + new, (past + new) // 3
        feed = dict(zip(net.input_names, (normal(2, n) for n in lengths), strict=True))
        assert_close(net(**feed), onnx_runtime(model, feed))
    assert not slow_work


def test_a_range_with_no_end_is_refused():
    body = "n = Size(x) f = Cast<to=1>(n) r = Reciprocal(f) y = Range(f, r, one)"
    net = backend.load(text_model("float[N] x", body, "<float one = {1}>"))
    with pytest.raises(dnn.InvalidArguments, match="do not lead from"):
        net(normal(0))


def test_tensors_that_follow_from_sizes_are_not_hoarded():
    body = "n = Size(x) m = Mul(n, many) y = Range(zero, m, one)"
    constants = "<int64 many = {100000}, int64 zero = {0}, int64 one = {1}>"
    net = backend.load(text_model("float[N] x", body, constants))
    net(normal(3))
    tracemalloc.start()
    for length in range(4, 24):
        net(normal(length))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3 * 23 * 100000 * 8


def test_outputs_claim_no_size_that_holds_only_for_some_inputs():
    assert backend.load(text_model("float[N, S] x", "y = Squeeze(x)")).outputs[0].shape is None


def test_an_input_of_unknown_rank():
    model = text_model("float[1] x", "y = Softmax(x)")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    net = backend.load(model)
    for x in normal(5), normal(2, 3, 4):
        assert_close(net(x), onnx_runtime(model, {"x": x}))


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


def test_earlier_sizes_change_no_choice_of_a_later_stage(lacking):
    lacking("Atan")
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        staged (float[N, S, 8] x) => (float[N, S, S] y) {
            positive = Relu(x)
            rows = Atan(positive)
            columns = Transpose<perm = [0, 2, 1]>(rows)
            y = MatMul(rows, columns)
        }""")
    explanations = set()
    for first in 2, 300:
        prepared = backend.prepare(model)
        for length in first, 5:
            prepared.run([normal(3, length, 8)])
        explanations.add(prepared.explain())
    assert len(explanations) == 1
