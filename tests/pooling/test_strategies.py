"""One problem for each way of walking a tensor, which random problems reach only now and then."""

import re

import numpy as np
import pytest
from pooling_checks import BEST_ISA, assert_gives, check_on_random_data, tensor

import pooldnn as dnn
from pooldnn.codegen.permute import can_permute
from pooldnn.codegen.values import I32
from pooldnn.kernel.view import CHANNELS, HEIGHT, WIDTH
from pooldnn.pooling import problem, registry, strips
from tools.bench import choices
from tools.fuzz import pooling
from tools.fuzz.pooling_oracle import Oracle
from tools.fuzz.problem import Dice, Problem
from tools.fuzz.running import ISAS, engine_for, exercise, forced_strategies
from tools.fuzz.tensors import random_values

# name: the strategy, spatial sizes, channels, kernel, stride
WINDOWS = {
    "registers": ("sweep", (9, 70), 19, 3, 2),
    "staged": ("sweep", (12, 70), 19, 5, 1),
    "wide": ("wide", (45, 70), 9, 17, 1),
    "wide_in_depth": ("wide", (23, 9, 21), 9, (8, 5, 3), 1),
    "wide_in_depth_with_a_stride": ("wide", (40, 4, 10), 9, (15, 3, 2), (2, 1, 2)),
    "direct": ("direct", (7, 7), 70, 7, 7),
    "strips": ("strips", (5, 37), 19, 3, 1),
}


def described(window, alg, layout):
    _, sizes, channels, kernel, stride = WINDOWS[window]
    src = tensor((1, channels, *sizes), "f32", layout)
    return dnn.PoolingDesc(alg=alg, src=src, kernel=kernel, stride=stride, padding="same")


def program(desc, isa, strategy=None):
    return dnn.PrimitiveDesc(desc, engine_for(isa), strategy=strategy)._program


def walk_of(plan):
    if plan.name == "sweep":
        return "staged" if plan.stage else "registers"
    return "wide_in_depth" if plan.name == "wide" and plan.slabs > 1 else plan.name


@pytest.mark.parametrize(
    ("alg", "layout", "family"),
    [("min", "planar", "jit_planar"), ("avg_exclude_padding", "channels_last", "jit_blocked")],
)
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("isa", ISAS)
def test_each_walk(isa, window, alg, layout, family):
    desc, strategy = described(window, alg, layout), WINDOWS[window][0]
    assert walk_of(program(desc, isa, strategy).plan) == window.partition("_with")[0]
    check_on_random_data(desc, isa, family, strategy)


@pytest.mark.parametrize(
    ("alg", "dtype", "dims", "fields"),
    [
        ("max", "f32", (1, 197, 9, 7), {"stride": 1, "padding": 1}),
        ("max", "f32", (2, 35, 7, 1500), {"padding": 1, "prop": "forward_training"}),
        ("min", "u8", (1, 130, 5, 6, 9), {"padding": 2, "ceil_mode": True}),
        ("avg_exclude_padding", "bf16", (1, 40, 11, 40), {"kernel": 5, "stride": 3, "padding": 2}),
        ("var", "f32", (1, 20, 8, 9), {"padding": 1, "dilation": (2, 1)}),
    ],
)
@pytest.mark.parametrize("isa", ISAS)
def test_wide_pixels_leave_their_columns_for_the_next(isa, alg, dtype, dims, fields):
    src, fields = tensor(dims, dtype, "channels_last"), {"kernel": 3, "stride": 2} | fields
    desc = dnn.PoolingDesc(alg=alg, src=src, **fields)
    assert program(desc, isa, "sweep").plan.kept_taps
    check_on_random_data(desc, isa, "jit_blocked", "sweep")


@pytest.mark.parametrize(
    ("channels", "kernel", "dilation"), [(1, 1500, 1), (3, 700, 1), (17, 1100, 1), (16, 40, 3)]
)
@pytest.mark.parametrize("alg", ["min", "avg_exclude_padding"])
def test_a_ladder_takes_long_windows_in_blocks(alg, channels, kernel, dilation):
    src = tensor((1, channels, 2 * kernel * dilation + 37), "f32", "channels_last")
    desc = dnn.PoolingDesc(alg=alg, src=src, kernel=kernel, stride=3, dilation=dilation, padding=9)
    spans = program(desc, BEST_ISA, "wide").plan.ladder.spans
    assert max(np.divide(spans[1:], spans[:-1])) > 4
    check_on_random_data(desc, BEST_ISA, "jit_blocked", "wide")


@pytest.mark.parametrize("isa", ISAS)
def test_every_strategy_forced_on_random_problems(isa):
    runs, seeds = {strategy.name: 0 for strategy in registry.STRATEGIES}, iter(range(1000, 2000))
    # Few problems suit it, and `test_run_time_sizes` has more. Split vectors cannot be permuted.
    runs["bins"] = 4 if can_permute(ISAS[isa], I32) else 5
    runs["flat"] = 5  # fewer still, so it has a test of its own
    while min(runs.values()) < 5:
        case = pooling.generate(next(seeds) + 1000 * list(ISAS).index(isa))
        forced = forced_strategies(dnn.PrimitiveDesc(case.desc, engine_for(isa, threads=2)))
        for name in (name for name in forced if runs[name] < 5):
            assert forced[name]._program.plan.name == name
            exercise(forced[name], case, Oracle(case))
            runs[name] += 1


@pytest.mark.parametrize(
    ("alg", "dtype", "sizes", "kernel"),
    [
        ("max", "f32", (9, 11), (6, 13)),
        ("min", "bf16", (3, 5, 7), 3),
        ("max", "u8", (13, 10), 5),
        ("avg_exclude_padding", "f32", (7, 17), (3, 4)),
        ("avg_include_padding", "s8", (9, 9), 3),
    ],
)
@pytest.mark.parametrize("isa", ISAS)
def test_a_small_picture_as_one_row(isa, alg, dtype, sizes, kernel):
    src = tensor((2, 3, *sizes), dtype)
    desc = dnn.PoolingDesc(alg=alg, src=src, kernel=kernel, stride=1, padding="same")
    check_on_random_data(desc, isa, "vec_nchw" if alg == "max" else "jit_planar", "flat")


@pytest.mark.parametrize(
    ("along", "dims", "window"),
    [
        (WIDTH, (1, 2, 2, 1101), {"kernel": 3, "stride": 1, "padding": 1}),
        (HEIGHT, (1, 2, 70, 3), {"kernel": 3, "stride": 2, "padding": 1}),
        (CHANNELS, (2, 35, 3, 3), {"output_size": 1}),
        (strips.TAPS, (1, 2, 3, 301), {"output_size": (2, 2)}),
    ],
)
@pytest.mark.parametrize("isa", ISAS)
def test_fixed_strips_along_each_kind_of_axis(isa, along, dims, window):
    desc = dnn.PoolingDesc(alg="avg_exclude_padding", src=tensor(dims), **window)
    assert program(desc, isa, "strips").plan.along == along
    check_on_random_data(desc, isa, "jit_planar", "strips")


@pytest.mark.parametrize(
    ("strategy", "dims", "layout", "fields"),
    [
        ("sweep", (1, 64, 112, 112), "planar", {"kernel": 3, "stride": 2}),
        ("sweep", (1, 512, 28, 28), "channels_last", {"kernel": 2}),
        ("wide", (1, 3, 300, 300), "planar", {"kernel": 51, "stride": 1}),
        ("direct", (1, 2048, 7, 7), "channels_last", {"output_size": 1}),
        ("direct", (1, 144, 56, 56), "planar", {"output_size": 1}),
        ("gather", (1, 64, 56, 56), "planar", {"kernel": 2, "prop": "backward_data"}),
        ("scatter", (1, 8, 56, 56), "planar", {"kernel": 13, "stride": 1, "prop": "backward_data"}),
    ],
)
@pytest.mark.parametrize("isa", ["avx512", "avx2", "sse41", "neon"])
def test_the_estimates_pick_a_clear_winner(isa, strategy, dims, layout, fields):
    desc = dnn.PoolingDesc(alg="max", src=tensor(dims, "f32", layout), **fields)
    assert dnn.PrimitiveDesc(desc, dnn.Engine(isa=isa))._program.plan.name == strategy


@pytest.mark.parametrize("window", ["registers", "staged"])
def test_a_problem_that_outgrows_the_caches_runs_the_same_kernel(window, monkeypatch):
    desc, isa = described(window, "max", "channels_last"), BEST_ISA
    near = program(desc, isa)
    monkeypatch.setattr(problem, "CACHED_BYTES", 0)
    far = program(desc.model_copy(), isa)  # a descriptor remembers its plan
    assert far.code == near.code and far.sizes != near.sizes
    check_on_random_data(desc, isa, "jit_blocked")


@pytest.mark.parametrize("layout", ["planar", "channels_last", "blocked"])
@pytest.mark.parametrize("prop", ["forward_inference", "backward_data"])
def test_a_batch_too_large_for_the_caches_compiles_nothing_new(prop, layout):
    sources = (tensor((batch, 64, 56, 56), "f32", layout) for batch in (2, 200))
    descs = (dnn.PoolingDesc(alg="max", prop=prop, src=src, kernel=2) for src in sources)
    near, far = (dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx512"))._program for desc in descs)
    assert far.code == near.code and far.plan.problem.is_far and not near.plan.problem.is_far


@pytest.mark.parametrize("prop", ["forward_inference", "backward_data"])
@pytest.mark.parametrize(
    ("alg", "dtype", "tag", "channels", "kernel"),
    [
        ("max", "f32", "nhwc", 48, 3),
        ("max", "f32", "nChw32c", 40, 5),
        ("avg_exclude_padding", "f32", "nhwc", 32, 5),
        ("avg_include_padding", "f64", "nhwc", 16, 2),
    ],
)
def test_large_results_go_past_the_caches(prop, alg, dtype, tag, channels, kernel, monkeypatch):
    monkeypatch.setattr(problem, "CACHED_BYTES", 0)
    src = dnn.MemoryDesc((2, channels, 9, 37), dtype, tag)
    desc = dnn.PoolingDesc(alg=alg, prop=prop, src=src, kernel=kernel, stride=2, padding=1)
    assert dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx512"))._program.plan.problem.streams
    assert "vmovnt" in dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx512")).source("asm")
    check_on_random_data(desc, "avx512" if "avx512" in ISAS else "avx512-split", "jit_blocked")


@pytest.mark.parametrize("window", WINDOWS)
def test_avx2_has_no_masked_store(window):
    """It is microcoded on AMD, and LLVM makes one of any running maximum in memory."""
    desc, strategy = described(window, "max", "channels_last"), WINDOWS[window][0]
    pd = dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx2"), strategy=strategy)
    assert not re.search(r"maskmov\w+\s+%[xy]mm", pd.source("asm"))


@pytest.mark.parametrize("window", ["registers", "wide", "direct", "strips"])
@pytest.mark.parametrize(
    ("src", "dst", "family"),
    [
        ("blocked", "planar", "jit_blocked"),
        ("channels_last", "blocked", "jit_blocked"),
        ("planar", "blocked", "jit_planar"),
    ],
)
def test_between_plain_and_blocked_layouts(src, dst, family, window):
    plain = described(window, "max", "planar")
    src, dst = (
        tensor((2, 16, *md.dims[2:]), "f32", layout)
        for md, layout in ((plain.src, src), (plain.dst_desc, dst))
    )
    desc = plain.model_copy(update={"src": src, "dst": dst})
    check_on_random_data(desc, BEST_ISA, family, WINDOWS[window][0])


@pytest.mark.parametrize("garbage", [False, True])
@pytest.mark.parametrize(
    ("dims", "dtype", "layout", "window"),
    [
        ((1, 2, 140, 270), "f32", "planar", {"kernel": 7}),  # several bands and strips
        ((1, 3, 9, 21), "bf16", "channels_last", {"kernel": (7, 15), "stride": (1, 2)}),
        ((1, 19, 3, 9, 11), "f32", "blocked", {"kernel": (2, 7, 7)}),
        ((2, 2, 300), "f32", "planar", {"kernel": 301}),  # an s32 workspace
    ],
)
@pytest.mark.parametrize("isa", ISAS)
def test_scattered_gradients(isa, dims, dtype, layout, window, garbage):
    fields = {"alg": "max", "stride": 1, "padding": "same", "prop": "backward_data"} | window
    desc = dnn.PoolingDesc(src=tensor(dims, dtype, layout), **fields)
    dice = Dice(0)
    inputs = {"diff_dst": random_values(dice, desc.dst_desc)}
    inputs["workspace"] = (
        random_values(dice, desc.workspace_desc) if garbage else pooling.valid_workspace(dice, desc)
    )
    case = Problem(0, desc, inputs, has_answer=not garbage)
    pd = dnn.PrimitiveDesc(desc, engine_for(isa, threads=2), strategy="scatter")
    exercise(pd, case, Oracle(case))


@pytest.mark.parametrize(
    ("label", "rivals"), [("global3 last f32", {"direct", "strips"}), ("3x3.thin last", {"direct"})]
)
def test_the_choices_benchmark_times_the_rivals(label, rivals):
    (desc,) = (desc for name, desc in choices.problems() if name.startswith(label))
    outcome = choices.outcome_of(desc)
    assert outcome.seconds.keys() > rivals and outcome.chosen in outcome.seconds


def test_scratch_is_a_few_rows_whatever_the_strides():
    transposed = dnn.MemoryDesc((1, 1, 2000, 2000), "f32", strides=(0, 0, 1, 2000))
    desc = dnn.PoolingDesc(alg="avg_include_padding", src=transposed, kernel=3, padding=1)
    assert dnn.PrimitiveDesc(desc).scratchpad_size(1) <= 16 * 2000 * 4


def test_a_dilated_window_with_a_tap_for_each_element_is_not_global():
    x, window = np.float32([1, 8, 2]), {"kernel": 3, "dilation": 2, "padding": [(0, 2)]}
    assert_gives([2], x, alg="max", **window)
    assert_gives([1.5], x, alg="avg_exclude_padding", **window)


def test_staged_channels_are_cut_into_even_slices():
    src = tensor((1, 515, 19, 19), "f32", "channels_last")
    desc = dnn.PoolingDesc(alg="max", src=src, kernel=13, stride=1, padding=6)
    _, channels = program(desc, BEST_ISA).plan.stage
    assert channels < 515 and -515 % channels < 64
    check_on_random_data(desc, BEST_ISA, "jit_blocked")


@pytest.mark.parametrize("alg", ["max", "avg_exclude_padding"])
@pytest.mark.parametrize(
    ("dims", "layout", "family"),
    [
        ((1, 2, 101, 103), "planar", "jit_planar"),
        ((1, 3, 61, 67), "channels_last", "jit_blocked"),
        ((1, 45, 9, 11), "channels_last", "jit_blocked"),
    ],
)
@pytest.mark.parametrize("isa", ISAS)
def test_a_global_window_read_in_streams(isa, dims, layout, family, alg):
    src = tensor(dims, "f32", layout)
    desc = dnn.PoolingDesc(alg=alg, src=src, output_size=1, prop="forward_training")
    check_on_random_data(desc, isa, family, "direct")
