"""Whole networks, and primitives with their weights, as object files."""

import ctypes as ct
import re
import subprocess

import numpy as np
import pytest
from linked import STRICT_C, target_for
from onnx_models import RNG, assert_close, normal, onnx_runtime, parsed, with_results
from small_networks import STACK_BYTES, guarded, small_model

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument
from pooldnn.core.memory import aligned_bytes
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.picking import Suppress
from pooldnn.graph.ir.values import Value
from pooldnn.graph.network import instance_of, network_of
from pooldnn.graph.options import Options
from pooldnn.graph.template import Template
from pooldnn.integrations import onnx as backend
from tools.fuzz import dynamic_models, narrow_models
from tools.targets import riscv_cpu

HOST = llvm.host_isas()[0].name
CPUS = {
    "rv64gcv": [riscv_cpu(128), riscv_cpu(512, agnostic_ones=True)],
    "rv64gc": [("-cpu", "rv64,v=false")],
    "neon": [("-cpu", "cortex-a53")],
    "neon_dotprod": [("-cpu", "cortex-a76")],
} | {HOST: [()]}
NETWORKS = [(isa, precision) for isa in CPUS for precision in ("f32", "int8")]
NETWORKS.remove(("neon_dotprod", "f32"))  # it is neon's


@pytest.mark.parametrize(("isa", "precision"), NETWORKS)
def test_a_network_matches_onnx_runtime_whole_and_in_shares(isa, precision, tmp_path):
    model, x, expected = small_model(precision)
    network = backend.load(model, dnn.Engine(isa=isa))
    assert f":{isa} " in network.explain() or isa == HOST
    assert (" u8 " in network.explain()) == (precision == "int8")
    run = guarded(network, target_for(isa), tmp_path)
    for cpu in CPUS[isa]:
        whole, stack = run([x], expected, cpu)
        shared, _ = run([x], expected, cpu, threads=3, at_end=False)
        assert 0 < stack < STACK_BYTES
        for ours, again, theirs in zip(whole, shared, expected, strict=True):
            step = np.ptp(np.append(theirs, 0)) / 255
            np.testing.assert_allclose(ours, theirs, atol=3 * step if precision == "int8" else 2e-5)
            np.testing.assert_array_equal(again, ours)


TYPED = """
    m = Mul(x, large)  long = Cast<to=7>(m)  q = Div(long, odd)  r = Mod(long, odd)
    n = Neg(q)  a = Abs(r)  wide = Max(n, a)
    k = Mul(x, small)  word = Cast<to=6>(k)  square = Mul(word, word)  byte = Cast<to=3>(square)
    low = Less(x, small)  same = Equal(q, r)  other = Not(same)  flags = And(low, other)
    back = Cast<to=1>(q)  chosen = Where(flags, x, back)
    d = Cast<to=11>(wide)  h = Cast<to=10>(word)  set = Cast<to=9>(h)
"""


@pytest.mark.parametrize("isa", [isa for isa, precision in NETWORKS if precision == "f32"])
def test_integers_logic_and_casts_match_onnx_runtime(isa, tmp_path):
    feed = {"x": 9 * normal(3, 71)}
    constants = {"large": np.float32(1e12), "small": np.float32(3.7), "odd": np.int64(-1000003)}
    model = parsed(TYPED, feed, constants, outputs="wide byte flags chosen d h set")
    expected = with_results(model, feed)
    run = guarded(backend.load(model, dnn.Engine(isa=isa)), target_for(isa), tmp_path)
    for cpu in CPUS[isa]:
        for ours, theirs in zip(run([feed["x"]], expected, cpu)[0], expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


BLOCK = """
    e = Gather(table, ids)  n = LayerNormalization(e, scale, scale)
    q = MatMul(n, wq)  k = MatMul(n, wk)  r = Sin(k)
    a = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q, r, n)
    s = Add(a, e)  m = RMSNormalization(s, scale)  h = MatMul(m, wk)  y = Gelu(h)
    best = ArgMax<axis=-1>(y)  sums = CumSum(ids, axis)
"""


@pytest.mark.parametrize("isa", [isa for isa, precision in NETWORKS if precision == "f32"])
def test_a_transformer_matches_onnx_runtime_and_stays_in_its_table(isa, tmp_path):
    ids = np.arange(-38, 38).reshape(2, 38) // 2
    constants = {name: normal(24, 24) / 5 for name in ("table", "wq", "wk")}
    for name, dtype in ("wq", DType.bf16), ("wk", DType.f16):  # so that they are stored in it
        constants[name] = np.float32(constants[name].astype(dtype.numpy))
    constants |= {"scale": normal(24), "axis": np.int64(1)}
    model = parsed(BLOCK, {"ids": ids}, constants, 23, outputs="y best sums")
    expected = with_results(model, {"ids": ids})
    run = guarded(backend.load(model, dnn.Engine(isa=isa)), target_for(isa), tmp_path)
    assert "out of range" in (tmp_path / "net.h").read_text()
    for cpu in CPUS[isa]:
        results, stack = run([ids], expected, cpu, threads=3)
        assert_close(tuple(results), expected)
        assert stack < STACK_BYTES
    (y, *_), _ = run([np.where(ids, ids, 2**40)], expected, cpu)
    np.testing.assert_allclose(y, expected[0], atol=1e-4)


def adder(names, amount, isa=HOST):
    """Its one output is its inputs joined, plus `amount`."""
    graph = dnn.Graph()
    x = graph.concat([graph.input(name, (1, 2), "f32") for name in names[:-1]], axis=1)
    row = np.arange(x.shape[1], dtype=np.float32)[None] * amount
    attr = dnn.Attributes(post_ops=[dnn.post_op.add(x.desc)])
    graph.output(names[-1], graph.add(dnn.EltwiseDesc(x.desc, attr=attr), x, operands=[row]))
    return dnn.Network(graph, dnn.Engine(isa=isa))


AWKWARD = ["a.b", "a/b", "a_b", "A B", "a_b_2", "*/x/*", "1", "é\u202e", "??/", "x\\", "x\n#error"]
AWKWARD += ["int", "class", "memory", "step", "thread_id", "FIRST_STEPS", "errno", "I", "complex"]
AWKWARD += ["uint8_t", "__x", "first", "long " * 99]
TWO_NETWORKS = """
#include <complex.h>
#include <errno.h>
#include "first.h"
#include "second.h"
#include "first.h"
static char memory[FIRST_MEMORY_BYTES(1 + 1) + SECOND_MEMORY_BYTES(1)] __attribute__((aligned(64)));
#if !(FIRST_MEMORY_BYTES(2) > 0 && SECOND_STEPS > 0)
#error
#endif
int main(void) {
    float x[2] = {5, 7}, y[99], z[2];
    first(%s y, memory);
    second(x, z, memory);
    return !(y[0] == 5 && y[3] == 7 + 3 && z[0] == 5 && z[1] == 7 + 100);
}
""" % ("x, " * (len(AWKWARD) - 1))


@pytest.mark.parametrize("language", [("c", *STRICT_C), ("c++", "-std=c++11", *STRICT_C[1:])])
def test_two_networks_with_any_tensor_names_link_into_one_program(language, tmp_path):
    first, header = dnn.export(adder(AWKWARD, 1), tmp_path, name="first")
    second, _ = dnn.export(adder(["x", "y"], 100), tmp_path, name="second")
    assert header.read_bytes().isascii() and "a_b_2 ('a/b')" in header.read_text()
    (tmp_path / "main").write_text(TWO_NETWORKS)
    sources = "-x", *language, tmp_path / "main", "-x", "none", first, second
    target_for(HOST, "g++").build(tmp_path / "both", *sources)
    subprocess.run([tmp_path / "both"], check=True)


def test_equal_kernels_are_emitted_once(tmp_path):
    layers = " ".join(f"t{n + 1} = Conv(t{n}, w{n})" for n in range(6))
    feed, weights = {"t0": normal(1, 16, 4, 4)}, {f"w{n}": normal(16, 16, 1, 1) for n in range(6)}
    with_results(model := parsed(layers, feed, weights, outputs="t6"), feed)
    network = backend.load(model, dnn.Engine(isa="neon"))
    code, header = dnn.export(network, tmp_path)
    assert header.name == "net.h" and "#define NET_STEPS 6\n" in header.read_text()
    assert 1 <= len(set(re.findall(rb"conv\w+\.\d+\0", code.read_bytes()))) <= 3
    assert code.read_bytes().count(instance_of(network).timetable.allocations[0].tobytes()) == 1


def test_for_another_cpu_constants_are_folded_here_and_nothing_runs(tmp_path):
    isa = "neon" if llvm.host_arch() != "aarch64" else "avx2"
    body = "c = Conv(k, w)  p = MaxPool<kernel_shape=[2, 2]>(c)  y = Add(x, p)"
    feed, constants = {"x": normal(1, 8, 5, 5)}, {"k": normal(1, 8, 8, 8), "w": normal(8, 8, 3, 3)}
    with_results(model := parsed(body, feed, constants), feed)
    network, expected = backend.load(model, dnn.Engine(isa=isa)), onnx_runtime(model, feed)
    (ours,), _ = guarded(network, target_for(isa), tmp_path)(feed.values(), expected)
    np.testing.assert_allclose(ours, expected[0], atol=1e-4)
    with pytest.raises(dnn.Unimplemented, match=f"this host lacks {isa}"):
        network(**feed)


SRC = dnn.MemoryDesc((2, 8, 9, 9), "f32", "nhwc")
PRIMITIVES = [
    (dnn.ConvolutionDesc(src=SRC, out_channels=5, kernel=3, padding=1), (5, 8, 3, 3)),
    (dnn.DeconvolutionDesc(src=SRC, out_channels=5, kernel=2, stride=2), (8, 5, 2, 2)),
    (dnn.InnerProductDesc(SRC, 5), (5, 648)),
    (dnn.SoftmaxDesc(SRC), None),
    (dnn.ResamplingDesc(SRC, 13, "linear"), None),
    (dnn.EltwiseDesc(SRC, attr=dnn.Attributes(post_ops=[dnn.post_op.gelu()])), None),
]


@pytest.mark.parametrize(("desc", "shape"), PRIMITIVES, ids=lambda x: type(x).__name__)
def test_any_forward_primitive_has_its_weights_inside(desc, shape, tmp_path):
    pd, ref = dnn.PrimitiveDesc(desc), dnn.PrimitiveDesc(desc, impl="ref")
    plain, x = shape and (normal(*shape), normal(5)), normal(*SRC.shape)
    code, header = dnn.export(pd, tmp_path, "layer", weights=plain and pd.pack_weights(*plain))
    assert "layer(const float *src, float *dst, void *scratch, int" in header.read_text()
    target_for(HOST).build(tmp_path / "lib.so", "-shared", "-nostdlib", "-Wl,-z,defs", code)
    expected = dnn.Primitive(ref)(x, weights=plain and ref.pack_weights(*plain))
    y, scratch = np.zeros_like(expected), aligned_bytes(pd.scratchpad_size(2))
    for share in range(2):
        ct.CDLL(tmp_path / "lib.so").layer(x.ctypes, y.ctypes, scratch.ctypes, share, 2)
    np.testing.assert_allclose(y, expected, 1e-4, 1e-4)


def test_what_is_refused_writes_nothing(tmp_path):
    (desc, shape), (other, _) = PRIMITIVES[0], PRIMITIVES[3]
    pd, w = dnn.PrimitiveDesc(desc), normal(*shape)
    packed = dnn.PrimitiveDesc(desc, impl="ref").pack_weights(w)
    feed = {"x": normal(1, 2, 4, 4)}
    with_results(model := parsed("y = Relu(x)", feed, {}), feed)
    model.graph.node[0].name = "the node"
    slow = backend.load(model, dnn.Engine(isa="any"))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for subject, weights, error, cause in [
        (pd, None, dnn.InvalidArguments, "needs weights="),
        (pd, w, dnn.InvalidArguments, "what pack_weights returns"),
        (pd, packed, dnn.InvalidArguments, "packed for another"),
        (dnn.PrimitiveDesc(other), packed, dnn.InvalidArguments, "takes no packed weights"),
        (adder("xy", 1), packed, dnn.InvalidArguments, "its own weights"),
        (slow, None, dnn.Unimplemented, "the node.*ref:any is not generated"),
        (backend.load(model), None, dnn.InvalidArguments, "'x'.*'batch'.*shapes are all given"),
    ]:
        with pytest.raises(error, match=cause):
            dnn.export(subject, tmp_path / "build", "net", weights=weights)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("isa", ["neon", "neon_dotprod", "rv64gcv"])
def test_models_of_few_bits_match_onnx_runtime(isa, tmp_path):
    """The ISAs share the families out."""
    turn = ["neon", "neon_dotprod", "rv64gcv"].index(isa)
    for seed in range(turn, 2 * len(narrow_models.FAMILIES), 3):
        model = narrow_models.generate(seed)
        expected = narrow_models.onnx_runtime(model)(feed := model.feed(1 + seed % 2 * 10))
        shapes = {name: x.shape for name, x in feed.items()}
        network = backend.load(model.proto(expected), dnn.Engine(isa=isa), shapes)
        run = guarded(network, target_for(isa), tmp_path)
        (y,), _ = run(list(feed.values()), [expected], CPUS[isa][-1])
        narrow_models.compare(model, y, expected)


def test_a_range_made_from_a_size_is_in_the_object(tmp_path):
    body = """s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)  f = Cast<to=1>(r)
        p = Mul(x, f)  y = Add(p, b)"""
    feed = {"x": normal(3, 100)}
    model = parsed(body, feed, {"zero": np.int64(0), "one": np.int64(1), "b": normal(100)})
    (expected,) = with_results(model, feed)
    run = guarded(backend.load(model, dnn.Engine(isa=HOST)), target_for(HOST), tmp_path)
    (y,), _ = run([feed["x"]], [expected])
    assert_close(y, [expected])


@pytest.mark.parametrize("isa", ["neon", "rv64gcv"])
@pytest.mark.parametrize(
    "family", ["recurrence", "top", "scatter_elements", "scatter_places", "grid_sample", "regions"]
)
def test_the_kernels_of_dynamic_models_match_onnx_runtime(family, isa, tmp_path):
    def is_whole(seed):
        model = dynamic_models.generate(seed)
        expected = narrow_models.onnx_runtime(model)(feed := model.feed(5))
        shapes = {name: x.shape for name, x in feed.items()}
        network = backend.load(model.proto(expected), dnn.Engine(isa=isa), shapes)
        return (
            isinstance(network, dnn.Network) and expected.size and (model, feed, network, expected)
        )

    names = [each.__name__ for each in dynamic_models.FAMILIES]
    seeds = range(names.index(family) + len(isa) * len(names), 999, len(names))
    model, feed, network, expected = next(filter(None, map(is_whole, seeds)))
    (y,), _ = guarded(network, target_for(isa), tmp_path)(
        list(feed.values()), [expected], CPUS[isa][-1]
    )
    narrow_models.compare(model, y, expected)


@pytest.mark.parametrize("isa", ["neon", "rv64gcv"])
def test_suppression_on_other_cpus(isa, tmp_path):
    """A model's network is not exported, since its result's size depends on data."""
    boxes = np.sort(np.float32(RNG.integers(0, 12, (2, 60, 2, 2))), 2).reshape(2, 60, 4)
    inputs = {"src": normal(2, 3, 60), "boxes": boxes, "limits": np.float32([[-1, 0.4]])}
    graph = Builder()
    graph.inputs = {name: Value(x.shape, DType.f32) for name, x in inputs.items()}
    op = Suppress(formula=Argument(0, DType.s64), count=25)
    graph.outputs["y"], (expected,) = (
        graph.add(op, *graph.inputs.values()),
        op.compute(*inputs.values()),
    )
    network = network_of(Template(graph.program, Trace(), Options(dnn.Engine(isa=isa))).at())
    run = guarded(network, target_for(isa), tmp_path)
    np.testing.assert_array_equal(
        run(list(inputs.values()), [expected], CPUS[isa][-1])[0], [expected]
    )


@pytest.mark.parametrize("isa", [HOST, "neon", "rv64gcv"])
def test_branches_and_loops_in_c(isa, tmp_path):
    body = """r = Relu(x)
        a = If<else_branch = e () => (q) { q = Neg(r) }, then_branch = t () => (p) {
        p = Loop<body = b (int64 i, bool go, s) => (bool on, u) {
            on = Identity(go)  m = MatMul(s, w)  u = Add(m, r) }>(n, , x) }>(c)  y = Tanh(a)"""
    feed = {"x": normal(9, 20), "c": np.array(True), "n": np.array(3)}
    model = parsed(body, feed, {"w": normal(20, 20) / 9})
    with_results(model, feed)
    run = guarded(backend.load(model, dnn.Engine(isa=isa)), target_for(isa), tmp_path)
    for threads, changes in (0, {}), (3, {}), (2, {"c": np.array(False)}), (0, {"n": np.array(0)}):
        expected, cpu = onnx_runtime(model, feed | changes), CPUS.get(isa, [()])[-1]
        assert_close(
            tuple(run(list((feed | changes).values()), expected, cpu, threads)[0]), expected
        )
