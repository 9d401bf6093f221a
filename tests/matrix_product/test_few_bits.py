"""Products in scaled integers, on every ISA of the host: random problems and extreme values."""

from functools import partial

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.core.blocks import MOST_NORM, as_words
from tools.fuzz.running import BYTE_ISAS, engine_for, exercise, forced_strategies, run_once

pytest.importorskip("torch")

from tools.fuzz.few_bits import cases_for

RNG = np.random.default_rng(0)
FAST = dnn.Attributes(precision="fast")
every_isa = pytest.mark.parametrize("isa", BYTE_ISAS)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def matrices(x):
    return dnn.MemoryDesc(x.shape, "f32", "nc")


def forced(desc, isa, strategy):
    return forced_strategies(dnn.PrimitiveDesc(desc, engine_for(isa)))[strategy]


def product(isa, is_packed, a, b):
    weights = dnn.MemoryDesc(b.shape, "f32", "any") if is_packed else matrices(b)
    pd = forced(dnn.MatMulDesc(matrices(a), weights, attr=FAST), isa, "integer_tiles")
    return run_once(pd, {"src": a, "weights": b} | ({"bias": None} if is_packed else {}))["dst"]


@pytest.fixture(params=["packed", "at run time"])
def multiply(request, isa):
    return partial(product, isa, request.param == "packed")


def assert_within_norms(y, a, b):
    a, b = a.astype(float), b.astype(float)
    norms = np.linalg.norm(a, axis=1, keepdims=True) * np.linalg.norm(b, axis=0)
    assert (abs(y - a @ b) <= 1e-3 * norms).all()


@every_isa
def test_random_problems(isa):
    for pd, problem, oracle in cases_for(engine_for(isa, 2), list(BYTE_ISAS).index(isa)):
        exercise(pd, problem, oracle)


@every_isa
def test_no_sum_of_parallel_factors_wraps(multiply):
    lines = np.ones((20, 600), np.float32)
    lines[1::2] = np.sign(normal(10, 600))
    lines[2:6] = np.eye(4, 600) + 1e-5  # at the limit of 16 bits, and not of the norm
    lines[6] = np.eye(1, 600) + np.eye(1, 600, 1)  # one pair, which an instruction sums
    lines[7] = normal(600)
    for sign in 1, -1:
        assert_within_norms(multiply(lines, sign * lines.T.copy()), lines, sign * lines.T)


@every_isa
@pytest.mark.parametrize(
    "sizes", [(1e30, 1e-30), (1e-30, 1e30), (1e-30, 1), (1e18, 1e18), (1, 1e30)]
)
def test_factors_of_any_size(multiply, sizes):
    a, b = normal(20, 600) * np.float32(sizes[0]), normal(600, 20) * np.float32(sizes[1])
    assert_within_norms(multiply(a, b), a, b)


@every_isa
def test_an_odd_row_or_column_changes_no_other(multiply):
    a, b = normal(20, 600), normal(600, 20)
    clean = multiply(a, b)
    a[0], a[1], a[2, 5], a[3, 300], a[4, 599] = 0, 1e-42, 1e30, np.nan, -np.inf
    b[:, 0], b[7, 1], b[0, 2] = 0, np.nan, np.inf
    y = multiply(a, b)
    np.testing.assert_array_equal(y[5:, 3:], clean[5:, 3:])
    assert not y[0, 3:].any() and not y[5:, 0].any() and abs(y[1, 3:]).max() < 1e-38
    assert_within_norms(y[2:3, 3:], a[2:3], b[:, 3:])
    assert not np.isfinite(y[3:5]).any() and not np.isfinite(y[:, 1:3]).any()


@pytest.mark.parametrize("size", [8, 256, 1024])
def test_rounded_weights_keep_to_the_norm(size):
    words, _ = as_words(1 + np.outer(np.linspace(0, 1, 300, dtype="f"), normal(size)))
    norms = np.linalg.norm(words.astype(float), axis=1)
    assert 0.7 * MOST_NORM < norms.min() <= norms.max() < MOST_NORM


@every_isa
@pytest.mark.parametrize(
    ("strategy", "kernel", "unit"),
    [("integer_direct", 3, None), ("integer_winograd", 3, 6), ("integer_winograd", 2, 4)],
)
def test_a_fill_value_reaches_only_its_own_windows(isa, strategy, kernel, unit):
    """Even where it meets weights of zero, and so shows in no product."""
    x, w = np.maximum(normal(1, 64, 20, 20), 0), normal(32, 64, kernel, kernel)
    w[:, 0] = 0
    src = dnn.MemoryDesc(x.shape, "f32", "nhwc")
    desc = dnn.ConvolutionDesc(
        src=src, out_channels=32, kernel=kernel, winograd_unit=unit, attr=FAST
    )
    pd = forced(desc, isa, strategy)
    clean = run_once(pd, {"src": x, "weights": w, "bias": None})["dst"]
    for fill in *np.geomspace(3, 1e4, 8), 1e30, np.nan, np.inf:
        for channels in 1, 64:
            filled, (h, column) = x.copy(), RNG.integers(3, 17, 2)
            filled[0, :channels, h, column] = -fill
            change = abs(run_once(pd, {"src": filled, "weights": w, "bias": None})["dst"] - clean)
            change[..., h - kernel + 1 : h + 1, column - kernel + 1 : column + 1] = 0
            assert change.max() <= (1e-2 * clean.std() if unit else 0), (fill, channels)


@every_isa
def test_what_a_mask_hides_costs_attention_no_digits(isa):
    q, k, v, mask = normal(40, 32), normal(150, 32), normal(150, 32), np.arange(150) % 3 > 0
    scores = np.where(mask, np.exp(q.astype(float) @ k.T / 32**0.5), 0)
    expected = scores @ v / scores.sum(1, keepdims=True)
    k[~mask], v[~mask] = 1e30, -1e30
    hiding = dnn.MemoryDesc((1, 150), "bool", "nc")
    desc = dnn.AttentionDesc(*map(matrices, (q, k, v)), hiding, attr=FAST)
    inputs = {"src": q, "key": k, "value": v, "mask": mask[None]}
    y = run_once(forced(desc, isa, "integer_panels"), inputs)["dst"]
    assert 0 < np.linalg.norm(y - expected) < 1e-3 * np.linalg.norm(expected)


CALLS = {
    "matmul": partial(dnn.matmul, normal(400, 512), normal(512, 400)),
    "attention": partial(dnn.attention, *normal(3, 2, 600, 64)),
    "conv": partial(dnn.conv, normal(1, 128, 20, 20), normal(128, 128, 3, 3), alg="direct"),
    "conv_transpose": partial(
        dnn.conv_transpose, normal(1, 256, 20, 20), normal(256, 64, 2, 2), stride=2
    ),
}


@pytest.mark.skipif("avx2" not in BYTE_ISAS, reason="integers may not repay on this CPU")
@pytest.mark.parametrize("name", CALLS)
def test_one_line_calls_round_only_when_asked(name):
    call = partial(CALLS[name], engine=engine_for("avx2"))
    full = call()
    np.testing.assert_array_equal(call(precision="full"), full)
    assert 1e-5 < np.linalg.norm(call(precision="fast") - full) / np.linalg.norm(full) < 1e-3
    with pytest.raises(dnn.InvalidArguments, match="precision='half'.*full.*fast"):
        call(precision="half")


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_where_integers_gain_nothing_floats_run(dtype):
    a, b = (normal(*shape).astype(dtype) for shape in ((300, 3), (3, 300)))
    np.testing.assert_array_equal(dnn.matmul(a, b, precision="fast"), dnn.matmul(a, b))


def test_only_fast_is_stored_and_it_needs_format_3():
    plain = dnn.ConvolutionDesc(
        src=dnn.MemoryDesc((1, 8, 9), "f32", "nwc"), out_channels=4, kernel=3
    )
    fast = plain.model_copy(update={"attr": FAST})
    assert "precision" not in plain.model_dump_json()
    assert [desc.model_dump()["format_version"] for desc in (plain, fast)] == [1, 3]
    assert dnn.ConvolutionDesc.model_validate_json(fast.model_dump_json()) == fast
