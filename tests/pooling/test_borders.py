"""Padding that holds values, against the same pooling of `np.pad`'s array."""

import numpy as np
import pytest
from pooling_checks import tensor

import pooldnn as dnn
from tools.fuzz.comparing import require_equal
from tools.fuzz.problem import Problem
from tools.fuzz.running import ISAS, engine_for, exercise, run_once, run_reference

# The algorithm, src, the mode, and the window.
CASES = [
    ("max", ((1, 2, 300, 700), "u8", "planar"), "reflect", {"kernel": 5, "padding": 2}),
    ("sum", ((2, 3, 70, 500), "f32", "channels_last"), "wrap", {"kernel": 3, "padding": 1}),
    ("min", ((1, 16, 9, 11), "f32", "blocked"), "edge", {"kernel": 3, "padding": 2, "stride": 2}),
    ("max", ((1, 1, 70_001), "f32", "planar"), "symmetric", {"kernel": 40, "padding": [(39, 0)]}),
    (
        "avg_exclude_padding",
        ((1, 1, 2, 3), "s16", "planar"),
        "reflect",
        {"kernel": 4, "padding": 9},
    ),
    ("sum", ((1, 5, 4, 1, 6), "f64", "planar"), "symmetric", {"kernel": 2, "padding": 3}),
]


class Expected:
    def __init__(self, values):
        self.values = values

    def check(self, outputs, name):
        require_equal(name, outputs["dst"], self.values)


@pytest.mark.parametrize("turn", [0, 2, 3])
def test_tiles_save_their_parts_of_the_workspace(turn):
    alg, src, mode, window = CASES[turn]
    fields = {"alg": alg, "prop": "forward_training", "stride": 1} | window
    desc = dnn.PoolingDesc(src=tensor(*src), padding_mode=mode, **fields)
    x = np.random.default_rng(turn).integers(0, 200, desc.src.dims).astype(desc.src.dtype.numpy)
    padded = np.pad(x, [(0, 0), (0, 0), *desc.padding], mode)
    plain = dnn.PoolingDesc(src=tensor(padded.shape, x.dtype), **fields | {"padding": 0})
    got = run_once(dnn.PrimitiveDesc(desc, strategy="bordered"), {"src": x})
    for name, values in run_reference(plain, {"src": padded}).items():
        require_equal(name, got[name], values)


@pytest.mark.parametrize("turn", range(len(CASES)))
def test_a_border_is_np_pad(turn):
    alg, src, mode, window = CASES[turn]
    rng, src = np.random.default_rng(turn), tensor(*src)
    desc = dnn.PoolingDesc(alg=alg, src=src, padding_mode=mode, **{"stride": 1} | window)
    x = rng.integers(0, 200, src.dims).astype(src.dtype.numpy)
    inputs = {"src": x}
    if alg == "sum":
        row = tensor((1, src.dims[1], *[1] * (len(src.dims) - 3), desc.dst_desc.dims[-1]))
        desc = desc.model_copy(update={"attr": dnn.Attributes(post_ops=[dnn.post_op.add(row)])})
        inputs["operands[0]"] = rng.integers(0, 9, row.dims).astype(np.float32)
    padded = np.pad(x, [(0, 0), (0, 0), *desc.padding], mode)
    plain = desc.model_copy(update={"src": tensor(padded.shape, src.dtype), "padding": 0})
    expected = Expected(run_reference(plain, inputs | {"src": padded})["dst"])
    pd = dnn.PrimitiveDesc(
        desc, engine_for(list(ISAS)[turn % len(ISAS)], threads=2), strategy="bordered"
    )
    exercise(pd, Problem(turn, desc, inputs), expected)
