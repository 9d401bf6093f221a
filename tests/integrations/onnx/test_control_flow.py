"""Branches and loops: inside one network where their shapes allow, and else between networks."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, declaration, ints, normal, onnx_runtime, parsed, with_results

import pooldnn as dnn
from pooldnn.graph.variants import Variants
from pooldnn.integrations.onnx import load
from pooldnn.integrations.onnx.model import MOST_NESTING

CONSTANTS = {"w": normal(4, 4) / 2, "one": np.int64(1), "five": np.int64(5), "axes": ints(0)}
CONSTANTS |= {"line": ints(-1), "wrong": normal(7, 7), "yes": np.True_}


def branch(first, second, flag="c"):
    return f"""If<then_branch = t () => (p) {{ {first} }},
        else_branch = e () => (q) {{ {second} }}>({flag})"""


def loop(states, results, nodes, inputs):
    return f"""Loop<body = b (int64 i, bool go, {states}) => (bool on, {results})
        {{ {nodes} }}>({inputs})"""


def listing(join, nodes, count, condition="Identity(go)"):
    """As PyTorch exports a loop that appends to a list."""
    body = f"on = {condition} {nodes} more = SequenceInsert(items, r)"
    looped = loop("items, s", "more, t", body, f"{count}, yes, none, x")
    return f"none = SequenceEmpty() all, y = {looped} z = ConcatFromSequence<{join}>(all)"


COUNTED = "on = Identity(go) "
# Each reads x, and some read the condition c and the count n. Its outputs are y, and perhaps z.
IN_ONE_NETWORK = {
    "a list that is stacked": listing("axis=-2, new_axis=1", "r = Add(s, x) t = Neg(r)", "five"),
    "a list that is joined": listing("axis=1", "r = Add(s, x) t = Neg(r)", "five"),
    "branch": "r = Relu(x) y = " + branch("p = MatMul(r, w)", "q = Neg(x)"),
    "branch that passes a value on": "y = " + branch("p = Identity(x)", "q = Tanh(x)"),
    "branch on a size": "s = Size(x) big = Greater(s, five) y = "
    + branch("p = Reshape(x, line)", "q = Relu(x)", "big"),
    "loop": "y = " + loop("s", "t", COUNTED + "m = MatMul(s, w) t = Add(m, x)", "n, , x"),
    "while": "y = " + loop("s", "t", "on = Less(i, n) t = Add(s, x)", ", c, x"),
    "swapped states": "r = Relu(x) y, z = "
    + loop("s, u", "t, v", COUNTED + "t = Identity(u) v = Identity(s)", "n, , x, r"),
    "weights as a state": "y, z = "
    + loop("s, u", "t, v", COUNTED + "t = MatMul(s, u) v = Identity(u)", "n, , x, w"),
    "rows": "y, z = " + loop("s", "t, u", COUNTED + "t = Add(s, x) u = Tanh(t)", "five, yes, x"),
    "a value that outlives each turn": "r = Tanh(x) y = "
    + loop("s", "t", COUNTED + "a = Add(s, r) b = MatMul(a, w) t = MatMul(b, w)", "n, , x"),
    "nested": "y = "
    + loop(
        "s",
        "t",
        COUNTED
        + "t = "
        + branch(
            """p = Loop<body = d (int64 j, bool g, k) => (bool h, l)
            { h = Identity(g) l = Add(k, x) }>(i, , s)""",
            "q = Neg(s)",
        ),
        "n, , x",
    ),
    "scan": """f = ReduceMax<keepdims=0>(x, axes)
        y, z = Scan<num_scan_inputs=1, scan_input_directions=[1],
        body = b (s, r) => (t, u) { t = Add(s, r) u = Mul(t, r) }>(f, x)""",
}
IN_STAGES = {
    "a list of unequal rows": listing("axis=0", "r = Concat<axis=0>(s, x) t = Identity(r)", "n"),
    "a list until a condition": listing(
        "axis=-1", "r = Add(s, x) t = Neg(r)", "five", "Less(i, n)"
    ),
    "unlike branches": "a = "
    + branch("p = Concat<axis=0>(x, x)", "q = Neg(x)")
    + " y = MatMul(a, w)",
    "a state that grows": "y = " + loop("s", "t", COUNTED + "t = Concat<axis=0>(s, x)", "n, , x"),
    "rows that are counted by data": "y, z = "
    + loop("s", "t, float[N, 4] u", COUNTED + "t = Add(s, x) u = Neg(t)", "n, , x"),
    "rows until a condition": "y, z = "
    + loop("s", "t, u", "on = Less(i, n) t = Add(s, x) u = Neg(t)", "five, yes, x"),
    "rows with no count": "y, z = "
    + loop("s", "t, u", "on = Less(i, n) t = Add(s, x) u = Neg(t)", ", yes, x"),
    "a search in a branch": "y = " + branch("r = Relu(x) p = NonZero(r)", "q = NonZero(x)"),
}


def feed_of(rows=3, c=True, n=3):
    return {"x": normal(rows, 4), "c": np.array(c), "n": np.array(n)}


def model_of(body):
    model = parsed(body, feed_of(), CONSTANTS, outputs="y z" if " z =" in body else "y")
    model.graph.input[0].CopyFrom(declaration("x", normal(1), ["N", 4]))
    for output in model.graph.output:
        output.ClearField("type")
    return model


@pytest.mark.parametrize("isa", [None, "any"])
@pytest.mark.parametrize("name", [*IN_ONE_NETWORK, *IN_STAGES])
def test_against_onnx_runtime(name, isa):
    model = model_of((IN_ONE_NETWORK | IN_STAGES)[name])
    net = load(model, dnn.Engine(isa=isa))
    for feed in feed_of(), feed_of(1, False, 1), feed_of(9, True, 4), feed_of(2, False, 2):
        assert_close(net(**feed), onnx_runtime(model, feed))
        assert ("network of" in net.explain() or "between" in net.explain()) == (name in IN_STAGES)


@pytest.mark.parametrize("turns", [0, -3])
def test_a_loop_of_no_turns(turns):
    y, z = load(model_of(IN_STAGES["rows that are counted by data"]))(**(feed := feed_of(n=turns)))
    np.testing.assert_array_equal(y, feed["x"])
    assert z.shape == (0, 3, 4)


def test_a_branch_that_does_not_fit_fails_only_when_it_is_taken():
    net = load(
        model_of("y = " + branch("p = MatMul(x, wrong)", "q = Relu(x)")), shapes={"x": (3, 4)}
    )
    assert isinstance(net, dnn.Network)
    with pytest.raises(dnn.InvalidArguments, match="'y'.*MatMul node 'p'.*do not multiply"):
        net(**feed_of())
    np.testing.assert_array_equal(net(**(feed := feed_of(c=False))), np.maximum(feed["x"], 0))


def test_an_index_out_of_range_ends_a_loop():
    net = load(
        model_of("y = " + loop("s", "t", COUNTED + "g = Gather(x, i) t = Add(s, g)", "n, , x"))
    )
    with pytest.raises(dnn.InvalidArguments, match="'g'.*index 3 is out of range"):
        net(**feed_of(n=2**62))


def test_a_long_loop_pauses_and_goes_on():
    net = load(model_of("y = " + loop("s", "t", COUNTED + "t = Add(s, one)", "n, , n")))
    assert net(**feed_of(n=2_000_000)) == 4_000_000


def test_a_profile_adds_up_the_turns_of_each_step():
    net = load(model_of(IN_ONE_NETWORK["branch"]))
    seconds = {step.name: step.seconds for step in net.profile(**feed_of(c=False))}
    assert seconds["p"] == 0 < seconds["q"]


@pytest.mark.parametrize("name", ["a state that grows", "unlike branches", "rows with no count"])
def test_new_sizes_import_nothing(name, monkeypatch):
    net = load(model_of(IN_STAGES[name]))
    net(**feed_of(4))
    monkeypatch.delattr(Variants, "_add")
    assert net(**feed_of(7, n=6)) is not None


def test_threads_share_a_model_in_stages():
    net = load(model := model_of(IN_STAGES["unlike branches"]))
    feeds = [feed_of(2 + n % 7, n % 2 == 0) for n in range(40)]
    with ThreadPoolExecutor(4) as threads:
        for feed, y in zip(feeds, threads.map(lambda feed: net(**feed), feeds), strict=True):
            assert_close(y, onnx_runtime(model, feed))


def test_rows_count_against_the_memory_limit():
    for name in "rows that are counted by data", "rows with no count":
        with pytest.raises(MemoryError, match="memory_limit"):
            load(model_of(IN_STAGES[name]), memory_limit=100_000)(**feed_of(n=2**40))
    scan = """y = Scan<num_scan_inputs=1,
        body = b (r) => (u) { k = NonZero(x) u = Concat<axis=0>(k, k) }>(x)"""
    with pytest.raises(MemoryError, match="Scan node 'y'.*memory_limit"):
        net = load(model_of(scan), memory_limit=1_000_000)
        net(**feed_of(rows=300))


@pytest.mark.skipif(sys.platform == "win32", reason="the host has no such signal")
@pytest.mark.parametrize("following", ["t = Neg(s)", "m = Reshape(s, line) t = Unique(m)"])
def test_ctrl_c_ends_an_endless_loop(following, tmp_path):
    onnx.save(model_of("y = " + loop("s", "t", COUNTED + following, ", c, x")), tmp_path / "m.onnx")
    script = f"""if True:
        import os, signal, threading, numpy as np
        from pooldnn.integrations.onnx import load
        net, x, n = load({str(tmp_path / "m.onnx")!r}), np.ones((3, 4), "f"), np.array(0)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.5, os.kill, (os.getpid(), {int(signal.SIGINT)})).start()
        try:
            net(x, np.array(True), n)
        except KeyboardInterrupt:
            print(net(x, np.array(False), n).sum())"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60).split() == [b"12.0"]


def nested(depth):
    model = parsed("y0 = Neg(x)", feed_of(), {}, outputs=f"y{depth}")
    for level in range(depth):
        inner = onnx.helper.make_graph(
            model.graph.node, "t", [], [onnx.ValueInfoProto(name=f"y{level}")]
        )
        other = parsed(f"q{level} = Abs(x)", {}, {}, outputs=f"q{level}").graph
        other.output[0].ClearField("type")
        node = onnx.helper.make_node(
            "If", ["c"], [f"y{level + 1}"], then_branch=inner, else_branch=other
        )
        model.graph.node[0].CopyFrom(node)
    return model


def test_nesting_has_a_limit():
    model, feed = nested(MOST_NESTING), feed_of()
    assert_close(load(model)(**feed), with_results(model, feed))
    with pytest.raises(dnn.Unimplemented, match=f"more than {MOST_NESTING} deep"):
        load(nested(MOST_NESTING + 1))


@pytest.mark.usefixtures("without_curves")
@pytest.mark.parametrize(
    "body",
    ["y = " + branch("p = Atan(x)", "q = Neg(x)"), "k = NonZero(x) f = Cast<to=1>(k) y = Atan(f)"],
)
def test_load_refuses_what_only_a_later_stage_would_meet(body):
    with pytest.raises(dnn.Unimplemented, match="Atan node"):
        load(model_of(body))
