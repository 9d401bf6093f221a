"""Gaps, variance, 64-bit sums and rolling windows in generated kernels."""

import itertools

import bottleneck
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from pooling_checks import BEST_ISA, tensor

import pooldnn as dnn
from pooldnn.pooling import registry
from tools.fuzz import gaps
from tools.fuzz.gaps_oracle import Oracle
from tools.fuzz.problem import Dice
from tools.fuzz.running import ISAS, engine_for, exercise, forced_strategies, run_once

rng = np.random.default_rng(16)
# One problem for each reduction.
REDUCTIONS = {
    "counted sum": ("f32", {"alg": "avg_include_padding", "skipna": True}),
    "counted max": ("f16", {"alg": "max", "nodata": 1, "min_count": 3}),
    "skipping min": ("s16", {"alg": "min", "nodata": 0}),
    "variance": ("f64", {"alg": "std", "skipna": True, "ddof": 1}),
    "long sum": ("s64", {"alg": "avg_exclude_padding"}),
}


def forced(desc, isa=BEST_ISA):
    return forced_strategies(dnn.PrimitiveDesc(desc, engine_for(isa, threads=2)))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_each_reduction_on_each_strategy(reduction):
    dtype, fields = REDUCTIONS[reduction]
    window = {"kernel": 11, "stride": 1, "padding": [(10, 2)]}
    desc = dnn.PoolingDesc(src=tensor((1, 2, 150), dtype), **window, **fields)
    problem = gaps.with_gaps(1, Dice(reduction), desc)
    oracle, names = Oracle(problem), list(forced(desc))
    assert set(names) >= {"sweep", "wide", "rolling", "direct", "strips"}
    # Over all the reductions, each strategy meets each ISA.
    isas = itertools.islice(itertools.cycle(ISAS), list(REDUCTIONS).index(reduction), None)
    for name, isa in zip(names, isas, strict=False):
        exercise(forced(desc, isa)[name], problem, oracle)


@pytest.mark.parametrize("isa", ISAS)
def test_random_problems(isa):
    unmet = {each.name for each in registry.STRATEGIES if not each.is_backward} - {"bins"}
    seeds = iter(range(100 * list(ISAS).index(isa), 1000))
    while unmet:
        problem = gaps.generate(next(seeds))
        plans = forced(problem.desc, isa)
        for name in sorted(unmet & set(plans))[:1]:
            exercise(plans[name], problem, Oracle(problem))
            unmet.remove(name)


@pytest.mark.parametrize(
    ("shape", "window"), [((150_001,), 1000), ((30_000,), 20_000), ((9001, 19), 365)]
)
@pytest.mark.parametrize("name", ["avg", "max", "std"])
def test_rolling_agrees_with_bottleneck(name, shape, window):
    x = rng.standard_normal(shape)
    x[rng.random(shape) < 0.1] = x[2000:3500] = np.nan
    expected = getattr(bottleneck, f"move_{name}".replace("avg", "mean"))(x, window, 9, axis=0)
    options = {"axes": 0, "skipna": True, "min_count": 9}
    got = getattr(dnn, f"{name}_pool")(x, window, 1, [(window - 1, 0)], **options)
    assert_allclose(got, expected, atol=1e-9)


@pytest.mark.parametrize(("channels", "layout"), [(1, "planar"), (32, "channels_last")])
@pytest.mark.parametrize("alg", ["sum", "max", "var"])
def test_a_window_100_times_as_long_costs_the_same(alg, channels, layout):
    src = tensor((1, channels, 2_000_000), "f64", layout)
    short, long = (
        dnn.PrimitiveDesc(dnn.PoolingDesc(alg=alg, src=src, kernel=kernel, stride=1))
        for kernel in (1000, 100_000)
    )
    assert long._program.nanoseconds < 1.5 * short._program.nanoseconds
    assert long.scratchpad_size(1) < 100_000 * 8 * channels


def test_variance_is_robust_on_every_strategy():
    x = (1e4 + rng.standard_normal(600) / 10).astype(np.float32)
    x[100], x[200], x[300:400] = 3e30, np.inf, 1e4 + 0.1
    with np.errstate(invalid="ignore"):
        expected = sliding_window_view(x.astype(float), 20).std(axis=1)
    desc = dnn.PoolingDesc(alg="std", src=tensor((1, 1, 600)), kernel=20, stride=1)
    for name, pd in forced(desc).items():
        got = run_once(pd, {"src": x[None, None]})["dst"].ravel()
        assert_allclose(got, expected, rtol=1e-6, err_msg=name)  # so exactly 0 on equal values


def test_a_deviation_forgets_a_large_value():
    assert dnn.std_pool(np.array([3e16, 10, 12, 12, 12]), 2, 1)[1:].tolist() == [1, 0, 0]


def test_64_bit_sums_are_exact_and_saturate():
    low, high = -(2**63), 2**63 - 1
    x = np.int64([high, high, low, high, low, low, high - 1, high - 4])
    assert dnn.sum_pool(x, 2).tolist() == [high, -1, low, high]
    assert dnn.avg_pool(x, 2, rounding="half_away").tolist() == [high, -1, low, high - 2]
    assert dnn.avg_pool(np.uint64([2**64 - 1, 2**64 - 4]), 2).tolist() == [2**64 - 2]
