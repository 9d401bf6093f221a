"""Seeded problems against PyTorch in float64: between guard pages, whole, in shares, misaligned."""

import pytest
from convolution_cases import LAYOUTS, describe, normal

import pooldnn as dnn
from tools.fuzz import convolution
from tools.fuzz.convolution_oracle import Oracle
from tools.fuzz.problem import Problem
from tools.fuzz.running import ISAS, engine_for, exercise, tuned_acceptors

pytest.importorskip("torch")

# src's shape, the weights' shape, options, and the family or the strategy that runs it.
EDGES = {
    "first layer": ((1, 3, 21, 70), (20, 3, 7, 7), {"stride": 2, "padding": 3}, "direct"),
    "pointwise, ragged panel": ((2, 19, 23, 31), (77, 19, 1, 1), {}, "direct"),
    "pointwise, strided": ((1, 40, 29, 15), (24, 40, 1, 1), {"stride": 2}, "direct"),
    "pixels a page apart": ((1, 1024, 3, 5), (16, 1024, 1, 1), {}, "direct"),
    "small groups": ((1, 24, 9, 35), (36, 2, 3, 3), {"groups": 12, "dilation": 2}, "direct"),
    "many tiles": ((1, 20, 45, 47), (70, 20, 3, 3), {"padding": 1, "alg": "winograd"}, "winograd"),
    "depthwise": ((1, 21, 17, 37), (21, 1, 3, 3), {"groups": 21, "padding": 1}, "depthwise"),
    "depthwise, strided": (
        (1, 18, 19, 70),
        (18, 1, 5, 5),
        {"groups": 18, "stride": 2, "padding": 2},
        "depthwise",
    ),
    "depthwise, colliding pixels": (
        (1, 128, 6, 13),
        (384, 1, 5, 5),
        {"groups": 128, "padding": 2},
        "depthwise",
    ),
    "depthwise, long blocks": (
        (1, 21, 6, 41),
        (21, 1, 7, 7),
        {"groups": 21, "padding": 3},
        "depthwise",
    ),
    "depthwise, one block": (
        (1, 21, 5, 14),
        (21, 1, 3, 3),
        {"groups": 21, "padding": 1},
        "depthwise",
    ),
    "depthwise, global": ((2, 37, 7, 7), (37, 1, 7, 7), {"groups": 37}, "depthwise"),
    "depthwise phases": (
        (1, 47, 16, 5),
        (47, 1, 4, 4),
        {"transposed": True, "groups": 47, "stride": 2, "padding": 1},
        "phases",
    ),
    "taps in padding": ((1, 130, 9, 17), (20, 130, 3, 3), {"dilation": 8, "padding": 9}, "direct"),
    "taps past src": ((2, 40, 1, 2), (40, 9, 4, 9), {"transposed": True}, "direct"),
    "one tap a phase": ((1, 12, 7, 9), (12, 20, 2, 2), {"transposed": True, "stride": 2}, "direct"),
    "empty phases": (
        (1, 5, 9),
        (5, 7, 2),
        {"transposed": True, "stride": 3, "output_padding": 2},
        "direct",
    ),
    "few outputs, ragged phases": (
        (1, 33, 5, 41),
        (33, 2, 5, 7),
        {"transposed": True, "stride": 3, "padding": 2, "output_padding": 1},
        "direct",
    ),
    "one output, long stride": (
        (1, 48, 70),
        (48, 1, 40),
        {"transposed": True, "stride": 20, "padding": 7},
        "overlap_add",
    ),
    "dilated past src": (
        (1, 6, 5, 7),
        (6, 9, 3, 3),
        {"transposed": True, "stride": 2, "dilation": 9},
        "overlap_add",
    ),
    "dilated over whole items": (
        (1, 3, 2, 3),
        (3, 17, 2, 2),
        {"transposed": True, "stride": 2, "dilation": 150},
        "overlap_add",
    ),
    "few outputs": ((1, 44, 9, 19), (2, 44, 3, 3), {"alg": "direct"}, "direct"),
    "groups of four": ((1, 24, 9, 19), (24, 4, 3, 3), {"groups": 6, "padding": 1}, "direct"),
    "few outputs in tiles": ((1, 28, 13, 19), (3, 28, 3, 3), {"alg": "winograd"}, "winograd"),
    "planes a page apart": ((1, 9, 32, 32), (2, 9, 1, 1), {}, "direct"),
    "square phases": (
        (1, 9, 7, 8),
        (9, 17, 4, 4),
        {"transposed": True, "stride": 2, "padding": 1, "alg": "winograd"},
        "winograd",
    ),
}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", convolution.KINDS)
def test_random_problem(kind, seed):
    problem = convolution.generate(100 * list(convolution.KINDS).index(kind) + seed, kind)
    oracle, isa = Oracle(problem), list(ISAS)[seed % len(ISAS)]
    acceptors = tuned_acceptors(problem.desc, engine_for(isa, threads=1 + seed % 2))
    assert acceptors, problem.summary()
    for pd in acceptors:
        exercise(pd, problem, oracle)
        for other, its in convolution.other_sizes(problem, pd, kind) if seed < 3 else ():
            exercise(its, other, Oracle(other))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("edge", EDGES)
def test_edge(edge, layout, isa):
    shape, weights_shape, fields, family = EDGES[edge]
    x, w = normal(*shape), normal(*weights_shape)
    desc = describe(x, w, layout, **fields)
    problem = Problem(0, desc, {"src": x, "weights": w, "bias": normal(desc.out_channels)})
    engine = engine_for(isa, 2)
    if family in ("phases", "overlap_add"):
        pd = dnn.PrimitiveDesc(desc, engine, strategy=family)
    else:
        (pd,) = (pd for pd in tuned_acceptors(desc, engine) if family in pd.impl_name)
    exercise(pd, problem, Oracle(problem))
