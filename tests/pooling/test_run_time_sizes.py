"""Long axes are run-time numbers: many sizes share a kernel, and it is right for each of them."""

import numpy as np
import pytest
import torch
from pooling_checks import BEST_ISA, tensor

import pooldnn as dnn
from pooldnn.integrations.torch import convert
from pooldnn.runtime.cache import kernels
from tools.fuzz import pooling
from tools.fuzz.pooling_oracle import Oracle
from tools.fuzz.pooling_sizes import other_sizes
from tools.fuzz.problem import Dice
from tools.fuzz.running import engine_for, exercise, forced_strategies

SIZES = np.random.default_rng(0).integers(130, 900, (200, 2)).tolist()
STEM = {"alg": "max", "kernel": 3, "stride": 2, "padding": 1}
MEAN = {"alg": "avg_exclude_padding"}
SAME = {"stride": 1, "padding": "same"}


@pytest.fixture
def loaded(monkeypatch):
    """Every kernel that is asked for, whether or not an earlier test has compiled it."""
    codes, libraries = set(), kernels.libraries

    def counting(programs):
        codes.update(program.code for program in programs)
        return libraries(programs)

    monkeypatch.setattr(kernels, "libraries", counting)
    return codes


@pytest.mark.parametrize(
    "call",
    [
        lambda x: dnn.max_pool(x, 3, 2, 1, axes=(0, 1)),
        lambda x: dnn.adaptive_avg_pool(x, 64, axes=(0, 1)),
    ],
    ids=["stem", "thumbnail"],
)
def test_a_call_on_200_photographs_compiles_at_most_8_kernels(call, loaded):
    before = kernels.compilations
    for height, width in SIZES:
        assert (call(np.full((height, width, 3), 7, np.uint8)) == 7).all()
    assert kernels.compilations - before <= len(loaded) <= 8 and loaded


def test_a_converted_model_on_60_lengths_compiles_at_most_8_kernels(loaded):
    layers = torch.nn.MaxPool1d(3, 2, 1), torch.nn.AvgPool1d(4), torch.nn.AdaptiveAvgPool1d(1)
    model, converted = torch.nn.Sequential(*layers), convert(torch.nn.Sequential(*layers))
    for length in range(600, 600 + 60 * 37, 37):
        x = torch.randn(1, 4, length)
        torch.testing.assert_close(converted(x), model(x))
    assert 3 <= len(loaded) <= 8


@pytest.mark.parametrize(
    "window",
    [
        {"alg": "max", "kernel": 2},
        STEM | {"prop": "forward_training"},
        STEM | {"prop": "backward_data", "ceil_mode": True},
        MEAN | SAME | {"kernel": 5},
        MEAN | {"output_size": 7},
        MEAN | {"output_size": 1, "prop": "backward_data"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("channels", "layout"), [(3, "planar"), (3, "channels_last"), (24, "blocked")]
)
def test_sizes_share_at_most_8_kernels(channels, layout, window):
    tensors = (tensor((1, channels, *size), "f32", layout) for size in SIZES[:30])
    descs = (dnn.PoolingDesc(src=src, **window) for src in tensors)
    assert len({dnn.PrimitiveDesc(desc)._program.code for desc in descs}) <= 8


@pytest.mark.parametrize("alg", ["max", "avg_exclude_padding"])
@pytest.mark.parametrize("window", [(11, 3, 5), (7, 5, 3), (21, 6, 10)], ids=str)
@pytest.mark.parametrize("layout", ["planar", "channels_last"])
def test_long_strides_share_kernels_wherever_a_row_ends(layout, window, alg):
    fields = dict(zip(("kernel", "stride", "padding"), window, strict=True))
    tensors = (tensor((1, 3, *size), "u8", layout) for size in SIZES[:30])
    descs = (dnn.PoolingDesc(src=src, alg=alg, **fields) for src in tensors)
    assert len({dnn.PrimitiveDesc(desc)._program.code for desc in descs}) <= 8


@pytest.mark.parametrize("width", [200, 201, 202])
def test_a_nan_at_the_end_of_a_long_row_stays_in_its_windows(width):
    x = torch.randn(1, 2, 30, width)
    x[0, 0, 9, -1] = x[0, 1, 20, 0] = torch.nan
    expected = torch.nn.functional.max_pool2d(x, 11, 3, 5).numpy()
    np.testing.assert_array_equal(dnn.max_pool(x.numpy(), 11, 3, 5), expected)


@pytest.mark.parametrize(
    ("strategy", "src", "window"),
    [
        ("sweep", tensor((1, 3, 70, 301), "u8", "channels_last"), STEM),
        ("sweep", tensor((1, 1, 70, 203)), MEAN | SAME | {"kernel": 5}),
        ("sweep", tensor((1, 19, 40, 45), "f32", "blocked"), STEM | {"prop": "forward_training"}),
        ("sweep", tensor((1, 1, 70, 403), "u8"), MEAN | {"kernel": 7, "stride": 5, "padding": 3}),
        ("wide", tensor((1, 1, 70, 203)), MEAN | SAME | {"kernel": 17}),
        ("wide", tensor((1, 1, 16, 3, 203)), MEAN | SAME | {"kernel": (8, 2, 3)}),
        ("bins", tensor((1, 3, 70, 203), "u8", "channels_last"), MEAN | {"output_size": (9, 40)}),
        ("bins", tensor((1, 1, 9, 203), "bf16"), {"alg": "min", "output_size": (4, 150)}),
        ("direct", tensor((1, 2, 70, 203)), {"alg": "max", "output_size": (2, 3)}),
        ("strips", tensor((1, 1, 70, 203)), MEAN | SAME | {"kernel": 3}),
        ("gather", tensor((1, 1, 70, 203)), STEM | {"prop": "backward_data"}),
        ("gather", tensor((1, 1, 203)), MEAN | {"output_size": 1, "prop": "backward_data"}),
        ("scatter", tensor((1, 1, 70, 203)), STEM | {"prop": "backward_data"}),
    ],
)
def test_a_kernel_is_right_down_to_the_smallest_size_that_it_accepts(strategy, src, window):
    desc = dnn.PoolingDesc(src=src, **window)
    pd = dnn.PrimitiveDesc(desc, engine_for(BEST_ISA, threads=2), strategy=strategy)
    first = pooling.with_data(0, Dice(0), desc)
    others = list(other_sizes(first, pd))
    assert others
    for problem, each in [(first, pd), *others]:
        exercise(each, problem, Oracle(problem))


@pytest.mark.parametrize(
    "strides", [(0, -1, 1920, 3), (0, 1, 1920, -3), (0, 1, 2560, 4), (0, 6, 11520, 18)], ids=str
)
@pytest.mark.parametrize("window", [(11, 3, 5), (7, 5, 3), (21, 6, 10)], ids=str)
def test_a_view_of_a_picture_keeps_to_the_budget_of_code(window, strides):
    """LLVM takes about a second over twice as many lines."""
    fields = dict(zip(("kernel", "stride", "padding"), window, strict=True))
    src = dnn.MemoryDesc((1, 3, 480, 640), "u8", strides=strides)
    pd = dnn.PrimitiveDesc(dnn.PoolingDesc(alg="max", src=src, **fields), dnn.Engine(isa="avx512"))
    lines = pd._program.builder().definition().count("\n")
    assert lines < 6000


@pytest.mark.parametrize("prop", ["forward_training", "backward_data"])
@pytest.mark.parametrize(("alg", "layout"), [("max", "channels_last"), (MEAN["alg"], "planar")])
@pytest.mark.parametrize("outputs", [1, 5])
@pytest.mark.parametrize("axis", range(3))
def test_every_strategy_takes_a_run_time_window_on_each_axis(axis, outputs, alg, layout, prop):
    sizes, output_size = [4, 4, 4], [2, 2, 2]
    sizes[axis], output_size[axis] = 71, outputs
    src = tensor((1, 8, *sizes), "f32", layout)
    desc = dnn.PoolingDesc(alg=alg, prop=prop, src=src, output_size=output_size)
    case = pooling.with_data(0, Dice(repr(desc)), desc)
    forced = forced_strategies(dnn.PrimitiveDesc(desc, engine_for(BEST_ISA)))
    assert forced
    for pd in forced.values():
        exercise(pd, case, Oracle(case))
