"""Calling a network, and what it refuses."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from twins import torch

import pooldnn as dnn
from pooldnn.graph.graph import program_of_graph
from pooldnn.graph.ir import descriptors
from pooldnn.graph.ir.kernels import descriptor_fields
from pooldnn.graph.network import steps_of


@pytest.fixture
def net(t):
    x, y = t.input(1, 3, 20, 20), t.input(1, 8, 20, 20)
    hidden = t.conv(x, 8, name="first\n\x1b[2J")
    return t.output(t.binary("add", t.conv(hidden, 8), y)).check()


def identity(md):
    graph = dnn.Graph()
    graph.output("y", graph.input("x", md))
    return dnn.Network(graph)


def test_inputs_go_by_order_or_name_and_results_are_new(t, net):
    x, y = t.inputs
    first = net(x, y)
    others = net(x, x2=y), net(x2=y, x1=x), net(np.asfortranarray(x), torch.tensor(y))
    for other in others:
        assert np.array_equal(first, other)
        assert not np.shares_memory(first, other)


def test_a_call_allocates_only_its_result(t, net):
    tracemalloc.start()
    result = net(*t.inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 4000


def test_threads_call_one_network_at_once(t, net):
    inputs = [[t.normal(*x.shape) for x in t.inputs] for _ in range(8)] * 50
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: net(*pair), inputs))
    assert np.array_equal(results, [net(*pair) for pair in inputs])


def test_a_bound_run_reads_anew(t, net):
    (x, y), result = t.inputs, np.empty_like(t.expected[0])
    run = net.bind(x1=x, x2=y, y0=result)
    x *= 2
    run()
    assert np.array_equal(result, net(x, y))


def test_wrong_tensors_are_named(t, net):
    x, y = t.inputs
    calls = {
        "'x2' is missing": lambda: net(x),
        "too many": lambda: net(x, y, y),
        "'z' is unknown": lambda: net(x, z=y),
        "'x1' is given twice": lambda: net(x, y, x1=x),
        "'x1' has dtype float64": lambda: net(x.astype(float), y),
        "'x2' has shape": lambda: net(x, x),
        "'x1' has shape .* strides": lambda: net.bind(x1=x[..., ::-1], x2=y, y0=y.copy()),
        "'y0' overlaps 'x2'": lambda: net.bind(x1=x, x2=y, y0=y),
        "'y0' is read-only": lambda: net.bind(x1=x, x2=y, y0=np.broadcast_to(y.copy(), y.shape)),
    }
    for message, call in calls.items():
        with pytest.raises(dnn.InvalidArguments, match=message):
            call()


def test_wrong_graphs_are_refused_as_they_are_built(t):
    graph, x = t.graph, t.input(1, 2, 3, 3).value
    conv = dnn.ConvolutionDesc(src=x.desc, out_channels=2, kernel=1)
    dense = dnn.InnerProductDesc(src=x.desc, out_channels=2)
    calls = {
        "another graph": lambda: dnn.Graph().output("y", x),
        "already": lambda: graph.output("x1", x),
        "weights is missing": lambda: graph.add(conv, x),
        "weights has shape": lambda: graph.add(conv, x, weights=t.normal(2, 2)),
        "weights.shape": lambda: graph.add(dense, x, weights=t.normal(2, 2)),
        "must be a constant": lambda: graph.add(conv, x, weights=x),
        "needs dims": lambda: graph.add(conv, t.normal(1, 2, 3, 4)),
        "does not join": lambda: graph.concat([x, t.normal(1, 2, 3, 4)]),
        "do not hold": lambda: graph.reshape(x, (4, -1)),
        "each axis": lambda: graph.transpose(x, (0, 1, 2, 2)),
        "step=0": lambda: graph.slice(x, 1, 0, 1, 0),
        "no output": lambda: dnn.Network(graph),
        "alg=": lambda: dnn.Network(graph, alg="fast"),
    }
    for message, call in calls.items():
        with pytest.raises(dnn.InvalidArguments, match=message):
            call()


@pytest.mark.parametrize("side", [1 << 17, 1 << 30])
def test_a_network_above_the_limit_is_refused(side):
    graph = dnn.Graph()
    x = graph.input("x", (1, 1, 1, 1), "f32")
    y = graph.add(dnn.ResamplingDesc(src=x.desc, output_size=side), x)
    graph.output("y", graph.add(dnn.PoolingDesc(alg="max", src=y.desc, kernel=1, stride=side), y))
    with pytest.raises(dnn.Error, match="memory_limit") as caught:
        dnn.Network(graph)
    assert caught.value.status == "out_of_memory"


@pytest.mark.parametrize(
    "layout", [{"tag": "nhwc"}, {"tag": "nChw8c"}, {"strides": (100, -1, 20, 4)}]
)
def test_inputs_and_outputs_keep_their_layouts(layout):
    md = dnn.MemoryDesc((2, 3, 4, 5), "s16", **layout)
    values = np.arange(120, dtype=np.int16).reshape(md.dims)
    laid_out = dnn.reorder(values, dnn.MemoryDesc(md.dims, "s16", "nchw"), md)
    net = identity(md)
    result = net(laid_out)
    assert np.array_equal(result, laid_out)
    assert result.strides == laid_out.strides
    assert np.array_equal(net(values), laid_out if md.block else values)
    assert net(dnn.Memory(md)).desc == md


@pytest.mark.parametrize("shape", [(), (3,), (0, 2), (2, 1, 2, 1, 2, 1, 2)])
def test_any_rank_and_the_same_value_twice(t, plain, shape):
    x = t.input(*shape)
    net = t.output(x, x, t.reshape(x, x.value.size)).check(plain)
    assert [y.shape for y in net(*t.inputs)] == [shape, shape, (x.value.size,)]


def test_constants_are_copied_and_plain_weights_are_not_kept():
    graph, weights = dnn.Graph(), np.ones((2, 4), np.float32)
    x = graph.input("x", (1, 4), "f32")
    desc = dnn.InnerProductDesc(src=x.desc, out_channels=2)
    graph.output("y", graph.add(desc, x, weights=weights))
    weights[...] = 0
    net, kept = (
        dnn.Network(graph),
        weakref.ref(program_of_graph(graph).nodes[0].inputs[1].constant.base),
    )
    del graph
    gc.collect()
    assert kept() is None
    assert net(np.ones((1, 4), np.float32)).tolist() == [[4, 4]]


def test_explain_and_profile_show_each_step(t, net):
    heading, first, second = net.explain().splitlines()
    assert "implementation" in heading
    assert r"first\n\x1b[2J" in first
    assert "convolution+add" in second
    assert [seconds > 0 for _, seconds in net.profile(*t.inputs)] == [True, True]


def test_direct_keeps_winograd_out(t):
    x = t.input(1, 16, 12, 12).value
    desc = dnn.ConvolutionDesc(src=x.desc, out_channels=16, kernel=3, alg="winograd")
    t.graph.output("y", t.graph.add(desc, x, weights=t.normal(16, 16, 3, 3)))
    assert "winograd" in dnn.Network(t.graph).explain()
    assert "winograd" not in dnn.Network(t.graph, alg="direct").explain()


def test_a_users_step_runs_between_generated_ones(t):
    class Halving:
        name = "halving:python"

        def declines(self, desc):
            return None if isinstance(desc, dnn.PoolingDesc) else "It only pools."

        def build(self, desc):
            def kernel(tensors, thread_id, num_threads):
                tensors["dst"][...] = tensors["src"][:, ::2, ::2]

            return kernel

    engine = dnn.Engine()
    engine.register(Halving())
    y = t.pool(t.conv(t.input(1, 3, 6, 6), 8), "max", 1, 2)
    net = t.output(t.conv(y, 4)).check(engine)
    assert "halving:python" in net.explain().splitlines()[2]


def alone(desc, engine, **tensors):
    graph = dnn.Graph()
    graph.output("y", graph.add(desc, graph.input("x", desc.src_desc), **tensors))
    return dnn.Network(graph, engine)


def test_an_op_holds_every_field_of_its_descriptor():
    elsewhere = {"src", "dst", "attr", "format_version", "prop", "fault", "complaint", "mask"}
    for desc, op in descriptors._OPS.items():
        assert desc.model_fields.keys() <= {*descriptor_fields(op), *op.other_tensors, *elsewhere}


def test_a_quantile_is_no_median(plain):
    src = dnn.MemoryDesc((1, 1, 5), "f32", "ncw")
    net = alone(dnn.PoolingDesc(alg="median", src=src, kernel=5, quantile=0.25), plain)
    assert net(np.float32([[[4, 0, 3, 1, 2]]])).item() == 1


def test_float_weights_between_quantized_bytes(plain):
    src = dnn.MemoryDesc((1, 1, 2), "u8", "ncw")
    attr = dnn.Attributes(src_quant=dnn.Quantization(2, 1), dst_quant=dnn.Quantization(0.5, 3))
    desc = dnn.ConvolutionDesc(
        src=src, dst=src, out_channels=1, kernel=1, weights_dtype="f32", attr=attr
    )
    net = alone(desc, plain, weights=np.float32([[[1.5]]]), bias=np.float32([4]))
    assert net(np.uint8([[[1, 11]]])).tolist() == [[[19, 79]]]  # the bias is in src's units


@pytest.mark.parametrize(("dims", "tag"), [((3, 4), "nc"), ((1, 3, 4), "ncw")])
def test_a_product_with_packed_weights_keeps_its_precision(plain, dims, tag):
    src, weights = (
        dnn.MemoryDesc(dims, "f32", tag),
        dnn.MemoryDesc((*dims[:-2], 4, 2), "f32", "any"),
    )
    desc = dnn.MatMulDesc(src=src, weights=weights, attr=dnn.Attributes(precision="fast"))
    net = alone(desc, plain, weights=np.ones(weights.dims, np.float32))
    assert "fast" in [getattr(step.op, "precision", None) for step in steps_of(net)]


def test_an_input_that_no_array_can_be_is_refused():
    graph = dnn.Graph()
    x = graph.input("x", (1 << 40, 1 << 40), "f32")
    graph.output("y", graph.slice(graph.slice(x, 0, -2, None), 1, 0, 2))
    with pytest.raises(dnn.Error, match="'x' is too large"):
        dnn.Network(graph)


def test_a_shift_after_float_weights_on_quantized_bytes(plain):
    graph, src = dnn.Graph(), dnn.MemoryDesc((1, 1, 2), "u8", "ncw")
    dst, attr = (
        dnn.MemoryDesc(src.dims, "f32", "ncw"),
        dnn.Attributes(src_quant=dnn.Quantization(2)),
    )
    desc = dnn.ConvolutionDesc(
        src=src, dst=dst, out_channels=1, kernel=1, weights_dtype="f32", attr=attr
    )
    y = graph.add(desc, graph.input("x", src), weights=np.float32([[[1.5]]]))
    line = dnn.Attributes(post_ops=[dnn.post_op.linear(3, 5)])
    graph.output("y", graph.add(dnn.EltwiseDesc(dst, attr=line), y))
    assert dnn.Network(graph, plain)(np.uint8([[[0, 10]]])).tolist() == [[[5, 95]]]
