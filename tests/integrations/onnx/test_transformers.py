"""What the optimiser makes of a transformer's parts, and of their near misses."""

import importlib

import numpy as np
import pytest
from onnx_models import assert_close, declaration, ints, normal, onnx_runtime, parsed, with_results

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from pooldnn.graph.network import instance_of, steps_of
from pooldnn.integrations import onnx as backend

PLAIN = dnn.Engine(isa="any")
HIDDEN = normal(2, 1, 5, 5) > 0.3
HIDDEN[0, 0, 1] = True
FEED = {"q": normal(2, 4, 5, 8), "k": normal(2, 4, 5, 8), "v": normal(2, 4, 5, 8), "hidden": HIDDEN}
CONSTANTS = {
    **{f"f{n}": np.float32(n) for n in range(4)},
    **{f"i{n}": ints(n) for n in range(3)},
    **{name: normal(8, 8) for name in ("wq", "wk", "wv")},
    "never": np.float32(-np.inf),
    "eps": np.float32(0.1),
    "last": ints(-1),
    "gamma": normal(8),
    "merged": ints(8, 5, -1),
    "apart": ints(2, 4, 5, -1),
    "repeats": ints(1, 1, 2, 1, 1),
    "copies": ints(1, 2, 1, 1, 1),
}
SCORES = "t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t)"
END = "p = Softmax(m) y = MatMul(p, v)"


def shared(axis, repeats):
    return " ".join(
        f"""{x}a = Slice({x}, i0, i2, i1) {x}b = Unsqueeze({x}a, {axis})
        {x}c = Expand({x}b, {repeats}) {x}d = Reshape({x}c, apart)"""
        for x in "kv"
    ) + (" t = Transpose<perm=[0, 1, 3, 2]>(kd) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, vd)")


ATTENTIONS = {
    "a scale and a mask": f"{SCORES} d = Div(s, f3) m = Where(hidden, never, d) {END}",
    "PyTorch's scaled factors, and zeros for a hidden row": """
        a = Mul(q, f2) t = Transpose<perm=[0, 1, 3, 2]>(k) b = Mul(t, eps) s = MatMul(a, b)
        h = Where(hidden, never, f0) m = Add(s, h) p = Softmax(m) n = IsNaN(p) z = Where(n, f0, p)
        y = MatMul(z, v)""",
    "a cap": f"{SCORES} d = Div(s, f3) h = Tanh(d) m = Mul(h, f3) {END}",
    "heads in the batch": f"""{SCORES} m = Reshape(s, merged) p = Softmax(m)
        w = Reshape(v, merged) y = MatMul(p, w)""",
    "as Einsum": """s = Einsum<equation="bhqd,bhkd->bhqk">(q, k) p = Softmax(s)
        y = Einsum<equation="bhqk,bhkd->bhqd">(p, v)""",
    "heads that a group shares": shared("i2", "repeats"),
    "heads that repeat in turn": shared("i1", "copies"),
}
NO_ATTENTIONS = {
    "over the queries": f"{SCORES} p = Softmax<axis=2>(s) y = MatMul(p, v)",
    "a logarithm": f"{SCORES} p = LogSoftmax(s) y = MatMul(p, v)",
    "weights that are read again": f"""{SCORES} p = Softmax(s) a = MatMul(p, v)
        y = Concat<axis=3>(a, p)""",
    "scores that are read again": f"""{SCORES} p = Softmax(s) a = MatMul(p, v)
        y = Concat<axis=3>(a, s)""",
    "ones for a hidden row": f"""{SCORES} m = Where(hidden, never, s) p = Softmax(m) n = IsNaN(p)
        z = Where(n, f1, p) y = MatMul(z, v)""",
}
SPREAD = "s = Mul(d, d) n = ReduceMean(s, last) e = Add(n, eps) r = Sqrt(e)"
NORMS = {
    "layer": f"m = ReduceMean(q, last) d = Sub(q, m) {SPREAD} z = Div(d, r) y = Mul(z, gamma)",
    "RMS, of a sum": f"d = Add(q, k) {SPREAD} i = Reciprocal(r) z = Mul(d, i) y = Mul(gamma, z)",
}
NO_NORMS = {
    "another tensor is divided": f"d = Relu(q) {SPREAD} y = Div(k, r)",
    "epsilon after the root": """s = Mul(q, q) n = ReduceMean(s, last) r = Sqrt(n) e = Add(r, eps)
        y = Div(q, e)""",
    "a product": "s = Mul(q, k) a = Abs(s) n = ReduceMean(a, last) r = Sqrt(n) y = Div(q, r)",
}


def ops_of(body, engine=PLAIN, feed=FEED, constants=CONSTANTS):
    """The steps of a network that gives ONNX Runtime's results."""
    model = parsed(body, feed, constants)
    expected = with_results(model, feed)
    network = backend.load(model, engine)
    assert_close(network(**feed), expected)
    return [type(step.op).__name__ for step in steps_of(network)]


@pytest.mark.parametrize("engine", [PLAIN, None], ids=["reference", "generated"])
@pytest.mark.parametrize("spelling", ATTENTIONS)
def test_attention_is_one_step(spelling, engine):
    ops = ops_of(ATTENTIONS[spelling], engine)
    assert ops[-1] == "Attention" and set(ops[:-1]) <= {"Map"} and len(ops) <= 2


@pytest.mark.parametrize("miss", NO_ATTENTIONS)
def test_near_misses_of_attention(miss):
    assert "Attention" not in ops_of(NO_ATTENTIONS[miss])


@pytest.mark.parametrize("spelling", NORMS)
def test_a_norm_is_one_step(spelling):
    assert ops_of(NORMS[spelling]) == ["Normalize"]


@pytest.mark.parametrize("miss", NO_NORMS)
def test_near_misses_of_norms(miss):
    assert "Normalize" not in ops_of(NO_NORMS[miss])


def test_a_mean_over_other_axes_stays():
    body = f"m = ReduceMean(q, i2) d = Sub(q, m) {SPREAD} y = Div(d, r)"
    assert ops_of(body) == ["Reduce", "Normalize"]


def test_three_projections_are_one_product():
    body = """a = MatMul(q, wq) b = MatMul(q, wk) c = MatMul(q, wv)
        t = Transpose<perm=[0, 1, 3, 2]>(b) s = MatMul(a, t) p = Softmax(s) y = MatMul(p, c)"""
    assert len(ops_of(body)) == 2


def test_projections_that_inputs_of_two_ranks_share():
    weights = {name: normal(160, 160) / 12 for name in ("wq", "wk", "wv")}
    body = " ".join(
        f"""a{x} = MatMul({x}, wq) b{x} = MatMul({x}, wk) c{x} = MatMul({x}, wv)
        t{x} = Transpose<perm={perm}>(b{x}) s{x} = MatMul(a{x}, t{x}) p{x} = Softmax(s{x})
        y{x} = MatMul(p{x}, c{x})"""
        for x, perm in (("m", [1, 0]), ("n", [0, 2, 1]))
    )
    feed = {"m": normal(3, 160), "n": normal(2, 3, 160)}
    assert ops_of(f"{body} y = Add(ym, yn)", PLAIN, feed, weights).count("Attention") == 2


@pytest.mark.parametrize("last", ["Softmax(m)", "LayerNormalization(m, gamma)", "ReduceMax(m)"])
def test_a_mask_of_the_whole_shape_fuses(last):
    assert len(ops_of(f"m = Where(h, f3, q) y = {last}", feed=FEED | {"h": FEED["k"] > 0})) == 1


def test_powers_of_integers_are_exact():
    feed = {"x": ints(10, 3, 2, -3, -1, 0, 5, -1), "n": ints(14, 39, 62, 5, 1001, 0, -1, -3)}
    with_results(model := parsed("y = Pow(x, n)", feed, {}), feed)
    assert backend.load(model)(**feed).tolist() == [10**14, 3**39, 2**62, -243, -1, 1, 0, -1]


def bytes_held(network):
    return sum(each.array.nbytes for each in instance_of(network).timetable.lineup.constants)


def test_weights_that_two_layers_share_are_packed_once():
    def held(body):
        feed, weights = {"x": normal(3, 64)}, {"w": normal(64, 64), "u": normal(64, 64)}
        with_results(model := parsed(body, feed, weights), feed)
        return bytes_held(backend.load(model))

    shared, apart = (held(f"a = MatMul(x, w) b = Tanh(a) y = MatMul(b, {w})") for w in "wu")
    assert apart - shared >= 4 * 64 * 64


@pytest.mark.parametrize("rows", [1, 3, 70])
@pytest.mark.parametrize("dtype", [DType.bf16, DType.f16])
def test_weights_that_16_bits_hold_take_half_the_room_and_change_no_bit(dtype, rows, monkeypatch):
    def loaded(weights):
        body = "e = Gather(w, i) a = MatMul(e, u) t = Transpose(w) y = MatMul(a, t)"
        model = parsed(body, feed, weights)
        expected = with_results(model, feed)
        assert_close(y := (network := backend.load(model))(**feed), expected)
        return y, bytes_held(network)

    feed, shapes = {"i": np.arange(rows)}, {"w": (300, 200), "u": (200, 200)}
    weights = {k: np.float32((normal(*s) / 9).astype(dtype.numpy)) for k, s in shapes.items()}
    y, held = loaded(weights)
    assert held < 2.4 * 500 * 200
    for name in "narrow_weights", "share_tables":
        module = importlib.import_module(f"pooldnn.graph.passes.{name}")
        monkeypatch.setattr(module, "narrowest_float", lambda _: DType.f32)
    np.testing.assert_array_equal(y, loaded(weights)[0])
    monkeypatch.undo()
    for matrix in weights.values():
        matrix[-1, -1] = 1 + 2**-20
    assert loaded(weights)[1] > 4 * 500 * 200


def test_a_product_in_halves_is_rounded_before_it_is_widened():
    feed, weights = {"x": normal(5, 8, dtype="f2")}, {"w": normal(8, 8, dtype="f2")}
    with_results(model := parsed("h = MatMul(x, w) y = Cast<to=1>(h)", feed, weights), feed)
    exact = np.float32(feed["x"]) @ np.float32(weights["w"])
    np.testing.assert_allclose(backend.load(model)(**feed), exact, 1e-3, 1e-6)


def test_an_operator_that_is_a_function_is_inlined():
    assert ops_of("y = MeanVarianceNormalization(q)")


@pytest.mark.parametrize("engine", [PLAIN, None], ids=["reference", "generated"])
@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_names_its_node(operator, engine):
    feed = {"i": ints(7, -8, 0).reshape(3, 1)}
    model = parsed(f"g = {operator}(wq, i) y = Relu(g)", feed, CONSTANTS)
    model.graph.node[0].name = "lookup"
    expected = with_results(model, feed)
    network = backend.load(model, engine)
    for index in 8, -9, 2**32, -(2**63):
        with pytest.raises(dnn.InvalidArguments, match=f"lookup.*index {index} is out of range"):
            network(ints(0, index, 0).reshape(3, 1))
    assert_close(network(**feed), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    least = np.iinfo(dtype).min
    feed = {"a": dtype([7, least, 7]), "b": dtype([1, 1, 2])}
    with_results(model := parsed("y = Div(a, b) z = Mod(a, b)", feed, {}, outputs="y z"), feed)
    quotients, remainders = backend.load(model)(feed["a"], dtype([0, -1, 2]))
    assert (quotients.tolist(), remainders.tolist()) == ([0, least, 3], [7, 0, 1])


def test_a_cache_grows_from_nothing():
    body = """a = Concat<axis=2>(pk, k) b = Concat<axis=2>(pv, v)
        t = Transpose<perm=[0, 1, 3, 2]>(a) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, b)"""
    feed = FEED | {"pk": FEED["k"][:, :, :0], "pv": FEED["v"][:, :, :0]}
    del feed["hidden"]
    with_results(model := parsed(body, feed, {}, outputs="y a b"), feed)
    for each in *model.graph.input, *model.graph.output:
        length = {"pk": "past", "pv": "past", "a": "all", "b": "all"}.get(each.name, "new")
        each.CopyFrom(declaration(each.name, FEED["q"], [2, 4, length, 8]))
    network = backend.load(model)
    for count in 5, 1, 1, 70, 1:
        feed |= {name: normal(2, 4, count, 8) for name in "qkv"}
        assert_close(results := network(**feed), onnx_runtime(model, feed))
        _, feed["pk"], feed["pv"] = results
