"""Exported kernels give the reference's results: natively on x86, and under QEMU elsewhere.

POOLDNN_EXPORT_SEEDS=first:stop runs other random problems, or more of them, on every CPU.
"""

import itertools
import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from linked import check, engine_for

import pooldnn as dnn
from pooldnn.core.dtypes import parse_dtype
from pooldnn.core.layouts import format_tag
from pooldnn.core.precision import Rounding
from pooldnn.kernel.view import CHANNELS, DEPTH, HEIGHT, WIDTH
from pooldnn.pooling.registry import STRATEGIES
from pooldnn.pooling.strips import TAPS
from tools.fuzz import convolution, convolution_oracle, gaps_oracle, pooling, tensors
from tools.fuzz.pooling_oracle import Oracle
from tools.fuzz.problem import Dice, Problem
from tools.fuzz.running import ISAS, forced_strategies, tuned_acceptors

EMULATED = ["rv64gcv", "neon"]
NATIVE = [isa for isa in ISAS if isa not in EMULATED]
# A CPU's own kernels meet the edge cases in memory too, so one ISA shows that exporting keeps them.
SAMPLE = EMULATED + NATIVE[:1]
TURNS = 1 if "POOLDNN_EXPORT_SEEDS" in os.environ else 3
FAMILIES = {"vec_nchw", "jit_blocked", "jit_planar"}
DTYPES = ["f64", "f32", "f16", "bf16", "s32", "s16", "u16", "s8", "u8"]
EDGE_CASES = json.loads((Path(__file__).parents[1] / "data/edge_cases.json").read_text())


def with_oracles(problems):
    return [(problem, Oracle(problem, use_torch=False)) for problem in problems]


def filled(label, desc):
    values = tensors.random_values(Dice(label), desc.src, summed=not desc.alg.is_extremum)
    return Problem(label, desc, {"src": values})


def dispatched(isa, problems):
    engine = engine_for(isa)
    return [
        (pd, problem, oracle)
        for problem, oracle in problems
        for pd in tuned_acceptors(problem.desc, engine)[:1]
    ]


@cache
def random_problems(first, stop):
    return with_oracles(map(pooling.generate, range(first, stop)))


@pytest.mark.parametrize("isa", EMULATED + NATIVE)
def test_random_problems(isa, tmp_path):
    seeds = os.environ.get("POOLDNN_EXPORT_SEEDS", "0:30" if isa in EMULATED else "0:12")
    problems = random_problems(*map(int, seeds.split(":")))
    cases = dispatched(isa, problems)
    assert len(cases) > len(problems) / 2
    check(isa, cases, tmp_path, TURNS)


def test_every_strategy_on_neon(tmp_path):
    window = {"kernel": (5, 7), "stride": (1, 2), "padding": 2}
    problems = []
    for alg, tag in itertools.product(["max", "avg_exclude_padding"], ["nchw", "nhwc"]):
        desc = dnn.PoolingDesc(alg=alg, src=dnn.MemoryDesc((1, 9, 8, 21), "f32", tag), **window)
        backward, dice = desc.model_copy(update={"prop": "backward_data"}), Dice(tag)
        inputs = {"diff_dst": tensors.random_values(dice, desc.dst_desc)}
        if backward.workspace_desc:
            inputs["workspace"] = pooling.valid_workspace(dice, backward)
        problems += [filled(f"{alg} {tag}", desc), Problem(f"{alg} {tag}", backward, inputs)]
    picture = dnn.MemoryDesc((1, 3, 9, 77), "u8", "nhwc")
    thumbnail = dnn.PoolingDesc(alg="avg_exclude_padding", src=picture, output_size=(4, 18))
    long, same = {"kernel": 40, "stride": 1}, {"kernel": 5, "stride": 1, "padding": "same"}
    series = dnn.PoolingDesc(alg="max", src=dnn.MemoryDesc((1, 1, 900), "f32", "ncw"), **long)
    small = dnn.PoolingDesc(alg="max", src=dnn.MemoryDesc((1, 3, 9, 11), "f32", "nchw"), **same)
    problems += [filled("thumbnail", thumbnail), filled("series", series), filled("small", small)]
    cases = [
        (forced, problem, oracle)
        for pd, problem, oracle in dispatched("neon", with_oracles(problems))
        for forced in forced_strategies(pd).values()
    ]
    assert {type(pd._program.plan) for pd, _, _ in cases} == set(STRATEGIES)
    check("neon", cases, tmp_path)


@pytest.mark.parametrize("isa", ["rv64gcv", "rv64gc", "neon", "neon_dotprod"])
def test_convolution(isa, tmp_path):
    seeds = range(*map(int, os.environ.get("POOLDNN_EXPORT_SEEDS", "15:25").split(":")))
    problems = list(map(convolution.generate, seeds, itertools.cycle(convolution.KINDS)))
    oracles = (convolution_oracle.Oracle(problem, use_torch=False) for problem in problems)
    cases = dispatched(isa, zip(problems, oracles, strict=True))
    families = {pd.impl_name for pd, _, _ in cases}
    if isa == "neon_dotprod":
        cases = [case for case in cases if case[0].impl_name.endswith(isa)]
    else:
        assert families >= {f"jit_{name}:{isa}" for name in ("direct", "depthwise", "winograd")}
    assert cases
    check(isa, cases, tmp_path, TURNS)


def edge_problem(case, channels_last):
    arguments, dtype = dict(case["args"]), parse_dtype(case["dtype"])
    alg = case["op"].removeprefix("adaptive_").removesuffix("_pool")
    if alg == "avg":
        alg = f"avg_{'in' if arguments.pop('count_include_pad', True) else 'ex'}clude_padding"
    arguments.pop("return_indices", None)
    tag = format_tag(len(case["shape"]) - 2, channels_last=channels_last)
    desc = dnn.PoolingDesc(alg=alg, src=dnn.MemoryDesc(case["shape"], dtype, tag), **arguments)
    x = case["x"]
    if isinstance(x, dict):
        x = [x["fill"]] * int(np.prod(case["shape"]))
    values = np.array(list(map(float, x))).astype(dtype.numpy).reshape(case["shape"])
    return Problem(case["id"], desc, {"src": values})


@cache
def edge_problems():
    """With one channel, the two layouts are the same."""
    return with_oracles(
        edge_problem(case, channels_last)
        for case in EDGE_CASES
        for channels_last in (False, True)[: 1 + (case["shape"][1] > 1)]
        if "error" not in case
    )


@pytest.mark.parametrize("isa", SAMPLE)
def test_edge_cases(isa, tmp_path):
    problems = edge_problems()
    cases = dispatched(isa, problems)
    assert len(cases) == sum(problem.desc.p == 2 for problem, _ in problems)
    check(isa, cases, tmp_path, turns=2)


@cache
def family_problems():
    layers = [("max", "nchw", 3), ("avg_exclude_padding", "nchw", 3)]
    turns = itertools.cycle(itertools.product(["nhwc", "nChw8c"], ["max", "avg_include_padding"]))
    return with_oracles(
        filled(
            f"{alg} {dtype} {tag}",
            dnn.PoolingDesc(
                alg=alg,
                src=dnn.MemoryDesc((2, channels, 5, 75), dtype, tag),
                kernel=3,
                stride=2,
                padding=1,
            ),
        )
        for dtype, (last, reduction) in zip(DTYPES, turns, strict=False)
        for alg, tag, channels in [*layers, (reduction, last, 43)]
    )


@pytest.mark.parametrize("isa", SAMPLE)
def test_every_family_and_dtype(isa, tmp_path):
    cases = dispatched(isa, family_problems())
    reached = {(pd.impl_name.split(":")[0], pd.src_desc.dtype) for pd, _, _ in cases}
    assert reached == set(itertools.product(FAMILIES, DTYPES))
    check(isa, cases, tmp_path, turns=2)


@pytest.mark.parametrize("isa", EMULATED)
def test_floats_round_and_saturate_into_integers(isa, tmp_path):
    edges = [0.5, 1.5, 2.5, 0.49999997, 127.5, 255.5, 32767.5, 2**31, 2**63, 1e30, np.inf, np.nan]
    values, problems = np.array([[edges, np.negative(edges)]]), []
    pairs = ("f32", "s64"), ("f32", "s32"), ("f32", "u8"), ("f64", "s32"), ("f64", "s16")
    for pair, rounding in itertools.product(pairs, Rounding):
        src, dst = (dnn.MemoryDesc(values.shape, dtype, "ncw") for dtype in pair)
        attr = dnn.Attributes(rounding=rounding)
        desc = dnn.PoolingDesc(alg="sum", src=src, dst=dst, kernel=1, attr=attr)
        problems.append(Problem(rounding, desc, {"src": values.astype(src.dtype.numpy)}))
    cases = dispatched(isa, with_oracles(problems))
    assert len(cases) == len(problems)
    check(isa, cases, tmp_path)


@pytest.mark.parametrize("isa", EMULATED)
def test_a_result_moves_off_nodata(isa, tmp_path):
    values, problems = np.random.default_rng(0).integers(-2, 3, (1, 1, 90)), []
    for dtype in "s16", "f16":
        src = dnn.MemoryDesc(values.shape, dtype, "ncw")
        desc = dnn.PoolingDesc(alg="avg_exclude_padding", src=src, kernel=3, nodata=0)
        problems.append(Problem(dtype, desc, {"src": values.astype(src.dtype.numpy)}))
    cases = dispatched(isa, [(problem, gaps_oracle.Oracle(problem)) for problem in problems])
    assert len(cases) == len(problems)
    check(isa, cases, tmp_path)


@pytest.mark.parametrize("isa", EMULATED)
def test_between_layouts(isa, tmp_path):
    problems = []
    for tags in itertools.permutations(["nchw", "nhwc", "nChw8c"], 2):
        src, dst = (dnn.MemoryDesc((2, 16, 4, 11), "f32", tag) for tag in tags)
        desc = dnn.PoolingDesc(alg="max", src=src, dst=dst, kernel=3, stride=1, padding=1)
        problems.append(filled(" to ".join(tags), desc))
    cases = dispatched(isa, with_oracles(problems))
    assert len(cases) == len(problems)
    check(isa, cases, tmp_path)


# What the lanes run along, and a problem that leads there. Each fills vectors at VLEN 1024.
LANES = {
    "rows": (WIDTH, (1, 2, 3, 1100), "nchw", {"kernel": 3, "stride": 1, "padding": 1}),
    "joined pixels": (WIDTH, (1, 3, 4, 99), "nhwc", {"kernel": 3, "stride": 1, "padding": 1}),
    "looped masks": (WIDTH, (1, 2, 400), "ncw", {"kernel": 41, "stride": 1, "padding": 20}),
    "tall planes": (HEIGHT, (1, 2, 600, 3), "nchw", {"kernel": 3, "stride": 2, "padding": 1}),
    "deep planes": (DEPTH, (1, 1, 600, 2, 3), "ncdhw", {"kernel": 2, "padding": 1}),
    "many channels": (CHANNELS, (1, 1100, 3, 3), "nhwc", {"kernel": 2, "padding": 1}),
    "small planes": (CHANNELS, (2, 300, 7, 7), "nchw", {"output_size": 1}),
    "large planes": (TAPS, (2, 3, 29, 31), "nchw", {"output_size": 1}),
    "large bins": (TAPS, (1, 3, 5, 901), "nhwc", {"output_size": (2, 3)}),
}


def test_scalable_lanes_along_every_axis(tmp_path):
    kinds = [("max", "f32"), ("avg_exclude_padding", "f32"), ("min", "s8"), ("sum", "s16")]
    problems = with_oracles(
        filled(label, dnn.PoolingDesc(alg=alg, src=dnn.MemoryDesc(dims, dtype, tag), **window))
        for label, (_, dims, tag, window) in LANES.items()
        for alg, dtype in kinds
    )
    cases = dispatched("rv64gcv", problems)
    assert [pd._program.code.along for pd, _, _ in cases] == [
        along for along, *_ in LANES.values() for _ in kinds
    ]
    check("rv64gcv", cases, tmp_path, turns=2)
