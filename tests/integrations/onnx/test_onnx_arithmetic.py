"""A network keeps its model's arithmetic wherever another order or rounding would show."""

import numpy as np
import pytest

import pooldnn as dnn

pytest.importorskip("onnxruntime")

from onnx_models import floats, normal, parsed, with_results

from pooldnn.integrations.onnx import load

f16, f32, f64 = np.float16, np.float32, np.float64
MEAN, SPREAD = floats(48.8566, 101325, 1.7e6), floats(1e-4, 0.3, 0.7)
FEATURES = MEAN + normal(50, 3) * SPREAD
MASK = np.tril(np.ones((6, 6), f32))
WHOLE = np.arange(2000, dtype=f32).reshape(-1, 2)
ZEROS = floats(-0.0, 0.0) * np.ones((10, 1), f32)
CONSTANTS = {
    "mean": MEAN,
    "spread": SPREAD,
    "bias": normal(6, 6),
    "low": f32(-1e9),
    "eye": np.eye(6, dtype=f32),
    "swap": np.eye(3, dtype=f32)[::-1],
    "pairs": floats(1, 1, 0, 1).reshape(2, 2),
    "magic": f32(3 << 22),
    "zero": f32(0),
    "minus_zero": f32(-0.0),
    "one": f32(1),
    "two": f32(2),
    "ten": f32(10),
    "width": f32(41),
    "fine": f32(1 / 32),
    "scales": floats(2, 4),
    "odd": np.uint8(3),
    "odds": np.uint8([3, 5]),
    "middle": np.uint8(128),
}


@pytest.fixture(params=["any", None], ids=["reference", "compiled"])
def engine(request):
    return dnn.Engine(isa=request.param, threads=1)


def run(body, x, engine, opset=21, **constants):
    """For a model that ONNX Runtime does not take, or gets wrong."""
    model = parsed(body, {"x": x}, constants, opset)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    return load(model, engine)(x)


EXACT = {
    "mask": ("n = Sub(one, x) m = Mul(n, low) y = Add(m, bias)", MASK),
    "mask after a layer": (
        "p = MatMul(x, eye) n = Sub(one, p) m = Mul(n, low) y = Add(m, ten)",
        MASK,
    ),
    "centring": ("c = Sub(x, mean) y = Div(c, spread)", FEATURES),
    "centring after a layer": (
        "p = MatMul(x, swap) c = Sub(p, mean) y = Div(c, spread)",
        FEATURES[:, ::-1].copy(),
    ),
    "centring into bytes": (
        "c = Sub(x, mean) d = Div(c, spread) y = QuantizeLinear(d, fine)",
        FEATURES,
    ),
    "bins": ("c = Sub(x, ten) d = Div(c, width) y = Floor(d)", WHOLE),
    "bins after a layer": (
        "p = MatMul(x, pairs) c = Sub(p, ten) d = Div(c, width) y = Ceil(d)",
        WHOLE,
    ),
    "rounding by a sum": ("s = Add(x, magic) y = Sub(s, magic)", normal(4, 9) * 9),
    "plus zero": ("s = Add(x, zero) y = Reciprocal(s)", ZEROS),
    "plus minus zero": ("s = Add(x, minus_zero) y = Reciprocal(s)", ZEROS),
    "less minus zero": ("s = Sub(x, minus_zero) y = Reciprocal(s)", ZEROS),
    "from zero": ("s = Sub(zero, x) y = Reciprocal(s)", ZEROS),
    "negated": ("s = Neg(x) y = Reciprocal(s)", ZEROS),
    "doubled zero": ("s = Mul(x, two) y = Reciprocal(s)", ZEROS),
    "times zero": ("s = Mul(x, zero) y = Reciprocal(s)", normal(3, 5)),
    "times minus zero": ("s = Mul(x, minus_zero) y = Reciprocal(s)", normal(3, 5)),
    "ties with an odd zero point": ("y = QuantizeLinear(x, two, odd)", WHOLE[:200]),
    "ties along an axis": ("y = QuantizeLinear(x, scales, odds)", WHOLE[:200]),
    "just past a tie": ("y = QuantizeLinear(x, one, middle)", floats(0.500001, -0.500001)),
    "ties on the way through bytes": (
        "q = QuantizeLinear(x, width) d = DequantizeLinear(q, width) y = Neg(d)",
        WHOLE * 20.5,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_operators_give_onnx_runtimes_bits(name, engine):
    body, x = EXACT[name]
    model = parsed(body, {"x": x}, CONSTANTS)
    (expected,) = with_results(model, {"x": x})
    np.testing.assert_array_equal(load(model, engine)(x), expected, strict=True)


def test_a_large_shift_between_bytes_cancels_before_it_is_scaled(engine):
    body = """d = DequantizeLinear(x, one) up = Add(d, far) down = Sub(up, far)
        y = QuantizeLinear(down, scale)"""
    x = np.arange(240, dtype=np.uint8).reshape(1, 3, 80) // 4
    for far in f32(1.6e7), floats(1.6e7, 1e7, 9e6).reshape(3, 1):
        model = parsed(body, {"x": x}, CONSTANTS | {"far": far, "scale": f32(0.3)})
        (expected,) = with_results(model, {"x": x})
        np.testing.assert_array_equal(load(model, engine)(x), expected)


def test_batch_norm_subtracts_a_distant_mean_first(engine):
    numbers = {"g": floats(1, 2, 3), "b": floats(0, 1, -1), "m": MEAN, "v": SPREAD**2}
    y = run("y = BatchNormalization<epsilon=0.0>(x, g, b, m, v)", FEATURES, engine, **numbers)
    expected = (FEATURES.astype(f64) - MEAN) / SPREAD * numbers["g"] + numbers["b"]
    np.testing.assert_allclose(y, expected, atol=1e-5)


NORMS = {
    "y = LayerNormalization<axis=1>(x, one)": 1,
    "y = InstanceNormalization(x, ones, zeros)": 4,
    "y = GroupNormalization<num_groups=2>(x, ones, zeros)": 2,
}


@pytest.mark.parametrize("body", NORMS)
@pytest.mark.parametrize("spread", [0, 0.2])
def test_a_norm_follows_the_variation_and_not_the_offset(body, spread, engine):
    x = floats(777.7, 1234.567, -9000.1, 1.7e6).reshape(4, 1, 1) + spread * normal(4, 4, 192)
    numbers = {"one": floats(1), "ones": np.ones(4, f32), "zeros": np.zeros(4, f32)}
    rows = x.astype(f64).reshape(4, NORMS[body], -1)
    expected = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    y = run(body, x, engine, **numbers)
    np.testing.assert_allclose(y, expected.reshape(x.shape), atol=1e-5 * spread * 5)


def test_a_norm_of_huge_numbers_does_not_overflow(engine):
    y = run("y = LayerNormalization(x, g)", floats(1e30, -1e30)[None], engine, g=floats(1, 1))
    np.testing.assert_allclose(y, [[1, -1]], 1e-6)


@pytest.mark.parametrize("alpha", [1.0, 0.3, 7.0, -2.0])
def test_celu_keeps_small_values(alpha, engine):
    x = floats(-1e-20, -1e-8, -1e-6, -1e-3, -0.5, -20, 0, 1e-8, 3)
    expected = np.where(x < 0, alpha * np.expm1(x.astype(f64) / alpha), x)
    np.testing.assert_allclose(run(f"y = Celu<alpha={alpha}>(x)", x, engine), expected, 1e-5)


def halves(*values):
    return np.array(values, f16)


# The result fits f16, but something on the way to it does not.
ROUNDED_ONCE = {
    "ReduceSum<keepdims=0>(x)": (halves(100, -99).repeat(1024).reshape(1, 2, 32, 32), 1024),
    "ReduceMean<keepdims=0>(x)": (halves(2048, 2050, -2048, -2048).reshape(1, 2, 2), 0.5),
    "Sum(x, x, less)": (halves(60000), 60000),
    "Sum(x, one, less)": (halves(60000), 1),
    "Mean(x, x)": (halves(60000), 60000),
    "Gemm(x, w, less)": (halves(60000, 60000)[None], 60000),
    "Gemm<alpha=0.25>(x, w)": (halves(60000, 60000)[None], 30000),
    "Gemm<alpha=1e-8>(x, w)": (halves(50000, 50000)[None], 1e-3),
    "Gemm<beta=2.0>(x, w, less)": (halves(60000, 60032)[None], 32),
}


@pytest.mark.parametrize("node", ROUNDED_ONCE)
def test_an_operator_on_halves_rounds_once(node, engine):
    x, expected = ROUNDED_ONCE[node]
    numbers = {"less": halves(-60000), "one": halves(1), "w": np.ones((2, 1), f16)}
    if node.startswith("Gemm("):
        numbers["less"] = numbers["less"][None]  # which is no layer's bias
    y = run(f"y = {node}", x, engine, **numbers)
    assert y.dtype == f16 and y.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("given", "abc")
@pytest.mark.parametrize(("alpha", "beta"), [(0.25, 1.0), (1.0, -3.0), (2.0, 0.0)])
def test_gemm_applies_each_factor_once(given, alpha, beta):
    arrays = {"a": normal(4, 2), "b": normal(2, 5), "c": normal(4, 5)}
    feed = {given: arrays.pop(given)}
    model = parsed(f"y = Gemm<alpha={alpha}, beta={beta}>(a, b, c)", feed, arrays)
    (expected,) = with_results(model, feed)
    np.testing.assert_allclose(load(model, dnn.Engine(isa="any"))(**feed), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3,), (2, 3, 3), (2, 1, 2, 2, 3, 3)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_takes_any_batch(shape, transposed, engine):
    x, w, c = normal(*shape), normal(3, 5), normal(5)
    y = run(f"y = Gemm<transA={transposed}>(x, w, c)", x, engine, opset=29, w=w, c=c)
    a = x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x
    np.testing.assert_allclose(y, a @ w + c, atol=1e-5, strict=True)
