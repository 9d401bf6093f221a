"""The primitives of networks, other than convolution, on NEON and RVV, under QEMU."""

import os

import pytest
from linked import check, engine_for

from tools.fuzz.running import every_strategy

pytest.importorskip("torch")

from tools.fuzz import (
    attention,
    few_bits,
    inner_product,
    matmul,
    normalization,
    recurrent,
    reduction,
    resampling,
    softmax,
)

SEEDS = range(*map(int, os.environ.get("POOLDNN_EXPORT_SEEDS", "0:4").split(":")))
# The cases, and strategies that they must reach.
KINDS = {
    "rows": ([softmax.case, normalization.case, reduction.case], {"along", "across"}),
    "moves": ([resampling.case, reduction.gather_case], {"along_channels", "along_rows"}),
    "recurrent": ([recurrent.case], {"steps"}),
    "products": ([inner_product.case, matmul.case, attention.case], {"tiles", "panels", "dots"}),
}


@pytest.mark.parametrize("isa", ["neon", "rv64gcv"])
@pytest.mark.parametrize("kind", KINDS)
def test_random_problems(kind, isa, tmp_path):
    makers, strategies = KINDS[kind]
    cases = [
        (pd, problem, oracle)
        for make in makers
        for problem, oracle in map(make, SEEDS)
        for pd in every_strategy(problem.desc, engine_for(isa))
    ]
    assert {pd._program.plan.name for pd, _, _ in cases} >= strategies
    check(isa, cases, tmp_path)


@pytest.mark.parametrize("isa", ["neon", "neon_dotprod", "rv64gcv", "rv64gc"])
def test_products_in_few_bits(isa, tmp_path):
    cases = few_bits.cases_for(engine_for(isa), SEEDS.start + len(isa), len(SEEDS) // 2)
    check(isa, list(cases), tmp_path, turns=2)
