"""Eltwise and the post-ops on the ISAs that run under QEMU."""

import numpy as np
import pytest
from eltwise_cases import UNARY, sweep
from linked import check, engine_for

import pooldnn as dnn
from tools.fuzz import eltwise
from tools.fuzz.problem import Problem
from tools.fuzz.running import forced_strategies, tuned_acceptors


def swept(op, dtype):
    x = sweep(dtype, 100)[None]
    src = dnn.MemoryDesc(x.shape, dtype, "nc")
    return Problem(op.kind, dnn.EltwiseDesc(src, attr=dnn.Attributes(post_ops=[op])), {"src": x})


def tabulated(count):
    x, quant = np.arange(count).astype(np.int8)[None], dnn.Quantization(0.02, 3)
    attr = dnn.Attributes(src_quant=quant, post_ops=[dnn.post_op.gelu()])
    desc = dnn.EltwiseDesc(dnn.MemoryDesc(x.shape, "s8", "nc"), attr=attr)
    return Problem("table", desc, {"src": x})


@pytest.mark.parametrize("isa", ["rv64gcv", "neon"])
def test_every_function_and_random_problems(isa, tmp_path):
    problems = [*(swept(op, np.float32) for op in UNARY), *map(eltwise.generate, range(20))]
    problems += map(tabulated, (5, 300))
    cases = [
        (forced, problem, eltwise.Oracle(problem))
        for problem in problems
        for pd in tuned_acceptors(problem.desc, engine_for(isa))
        for forced in forced_strategies(pd).values()
    ]
    assert len(cases) > 40
    check(isa, cases, tmp_path)
