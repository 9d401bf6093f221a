"""Softmax on the values and lengths that go wrong."""

import numpy as np
import pytest

import pooldnn as dnn
from tools.fuzz.running import ISAS, engine_for, every_strategy, run_once

special = pytest.importorskip("scipy.special")
INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("log", [False, True])
def test_infinities_nan_and_huge_values(log, isa):
    rows = [[-INF, 0, 0], [3e38, -3e38, 3e38], [-1e30] * 3, [-INF] * 3, [INF, 0, 1], [0, NAN, 1]]
    expected = np.array([[0, 0.5, 0.5], [0.5, 0, 0.5], [1 / 3] * 3, *[[NAN] * 3] * 3])
    with np.errstate(divide="ignore"):
        expected = np.log(expected) if log else expected
    desc = dnn.SoftmaxDesc(dnn.MemoryDesc((6, 3), "f32", "nc"), log=log)
    along, across = every_strategy(desc, engine_for(isa))
    for pd in along, across, dnn.PrimitiveDesc(desc, impl="ref"):
        np.testing.assert_allclose(run_once(pd, {"src": rows})["dst"], expected, rtol=2e-6)


def test_a_long_sum_keeps_its_precision():
    x = np.full((2, 300_001), -2.3, np.float32)
    x[:, 0] = 0
    desc = dnn.SoftmaxDesc(dnn.MemoryDesc(x.shape, "f32", "nc"), -1)
    along, across = every_strategy(desc, dnn.Engine())
    for pd in along, across:
        got = run_once(pd, {"src": x})["dst"]
        np.testing.assert_allclose(got, special.softmax(x.astype(float), 1), rtol=5e-6)
