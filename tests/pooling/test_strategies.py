"""One problem for each way of walking a tensor, which random problems reach only now and then."""

import re

import numpy as np
import pytest
from pooling_checks import BEST_ISA, assert_gives, check_on_random_data, tensor

import pooldnn as dnn
from pooldnn.pooling.kernels import problem
from tools.fuzz import pooling
from tools.fuzz.pooling_oracle import Oracle
from tools.fuzz.problem import Dice, Problem
from tools.fuzz.running import ISAS, engine_for, exercise
from tools.fuzz.tensors import random_values

# name: spatial sizes, channels, kernel, stride
WINDOWS = {
    "registers": ((9, 70), 19, 3, 2),
    "staged": ((12, 70), 19, 5, 1),
    "wide": ((45, 70), 9, 17, 1),
    "wide_in_depth": ((23, 9, 21), 9, (8, 5, 3), 1),
    "wide_in_depth_with_a_stride": ((40, 4, 10), 9, (15, 3, 2), (2, 1, 2)),
    "direct": ((7, 7), 70, 7, 7),
}


def described(window, alg, layout):
    sizes, channels, kernel, stride = WINDOWS[window]
    src = tensor((1, channels, *sizes), "f32", layout)
    return dnn.PoolingDesc(alg=alg, src=src, kernel=kernel, stride=stride, padding="same")


def program(desc, isa):
    return dnn.PrimitiveDesc(desc, engine_for(isa))._program


def walk_of(code):
    if hasattr(code, "tiling"):
        return "staged" if code.tiling.stage else "registers"
    if hasattr(code, "blocking"):
        return "wide_in_depth" if code.blocking.slabs > 1 else "wide"
    return type(code).__name__.lower()


@pytest.mark.parametrize(
    ("alg", "layout", "family"),
    [("min", "planar", "jit_planar"), ("avg_exclude_padding", "channels_last", "jit_blocked")],
)
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("isa", ISAS)
def test_each_walk(isa, window, alg, layout, family):
    desc = described(window, alg, layout)
    assert walk_of(program(desc, isa).code) == window.partition("_with")[0]
    check_on_random_data(desc, isa, family)


@pytest.mark.parametrize("window", ["registers", "staged"])
def test_a_problem_that_outgrows_the_caches_runs_the_same_kernel(window, monkeypatch):
    desc, isa = described(window, "max", "channels_last"), BEST_ISA
    near = program(desc, isa)
    monkeypatch.setattr(problem, "_CACHED_BYTES", 0)
    far = program(desc, isa)
    assert far.code == near.code and far.sizes != near.sizes
    check_on_random_data(desc, isa, "jit_blocked")


@pytest.mark.parametrize("window", WINDOWS)
def test_avx2_has_no_masked_store(window):
    """It is microcoded on AMD, and LLVM makes one of any running maximum in memory."""
    pd = dnn.PrimitiveDesc(described(window, "max", "channels_last"), dnn.Engine(isa="avx2"))
    assert not re.search(r"maskmov\w+\s+%[xy]mm", pd.source("asm"))


@pytest.mark.parametrize("window", ["registers", "wide", "direct"])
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
    check_on_random_data(plain.model_copy(update={"src": src, "dst": dst}), BEST_ISA, family)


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
    assert walk_of(program(desc, isa).code) == "scatter"
    dice = Dice(0)
    inputs = {"diff_dst": random_values(dice, desc.dst_desc)}
    inputs["workspace"] = (
        random_values(dice, desc.workspace_desc) if garbage else pooling.valid_workspace(dice, desc)
    )
    case = Problem(0, desc, inputs, has_answer=not garbage)
    exercise(dnn.PrimitiveDesc(desc, engine_for(isa, threads=2)), case, Oracle(case))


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
    _, channels = program(desc, BEST_ISA).code.tiling.stage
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
    check_on_random_data(desc, isa, family)
