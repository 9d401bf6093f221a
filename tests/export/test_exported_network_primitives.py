"""Softmax, resampling and inner product on NEON and RVV, under QEMU."""

import os

import pytest
from linked import check, engine_for

from tools.fuzz.running import every_strategy

pytest.importorskip("torch")

from tools.fuzz import inner_product, resampling, softmax

SEEDS = range(*map(int, os.environ.get("POOLDNN_EXPORT_SEEDS", "0:4").split(":")))


@pytest.mark.parametrize("isa", ["neon", "rv64gcv"])
def test_random_problems(isa, tmp_path):
    cases = [
        (pd, problem, oracle)
        for primitive in (softmax, resampling, inner_product)
        for problem, oracle in map(primitive.case, SEEDS)
        for pd in every_strategy(problem.desc, engine_for(isa))
    ]
    names = {pd._program.plan.name for pd, _, _ in cases}
    assert names >= {"along", "across", "along_channels", "along_rows"}
    check(isa, cases, tmp_path)
