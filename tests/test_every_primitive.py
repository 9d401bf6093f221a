"""Every strategy at every ISA of the host, between guard pages.

POOLDNN_NETWORK_SEEDS=first:stop runs other random problems, or more of them.
"""

import os

import pytest

import pooldnn as dnn
from tools.fuzz.comparing import Mismatch
from tools.fuzz.running import ISAS, engine_for, every_strategy, exercise

pytest.importorskip("torch")

from tools.fuzz import (
    attention,
    inner_product,
    matmul,
    normalization,
    recurrent,
    reduction,
    resampling,
    softmax,
)

CASES = {
    "softmax": softmax.case,
    "resampling": resampling.case,
    "inner": inner_product.case,
    "matmul": matmul.case,
    "attention": attention.case,
    "normalization": normalization.case,
    "reduction": reduction.case,
    "recurrent": recurrent.case,
    "gather": reduction.gather_case,
}
SEEDS = range(*map(int, os.environ.get("POOLDNN_NETWORK_SEEDS", "0:18").split(":")))


def check(pds, problem, oracle):
    for pd in pds:
        try:
            exercise(pd, problem, oracle)
        except Mismatch as error:
            strategy = pd._program and pd._program.plan.name
            pytest.fail(f"seed {problem.seed}, {strategy}: {error}; {problem.summary()}")


@pytest.mark.parametrize("primitive", CASES)
def test_reference(primitive):
    for problem, oracle in map(CASES[primitive], SEEDS):
        check([dnn.PrimitiveDesc(problem.desc, impl="ref")], problem, oracle)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("primitive", CASES)
def test_every_strategy(primitive, isa):
    """The ISAs share the seeds out."""
    engine, ran = engine_for(isa, threads=2), set()
    seeds = SEEDS[list(ISAS).index(isa) :: len(ISAS) * (2 if primitive == "inner" else 1)]
    for problem, oracle in map(CASES[primitive], seeds):
        check(pds := every_strategy(problem.desc, engine), problem, oracle)
        ran |= {pd._program.plan.name for pd in pds}
    assert len(ran) >= (2 if primitive in ("softmax", "resampling") else 1)
