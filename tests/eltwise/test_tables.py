"""From bytes to bytes by a table: every entry, at every width of vector and in every strategy."""

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn import post_op
from pooldnn.codegen.permute import can_look_up
from pooldnn.runtime.dispatch import program_of
from tools.fuzz.running import ISAS, engine_for, run_once

WITH_TABLES = [name for name, isa in ISAS.items() if can_look_up(isa)]


def problem(src, dst, *post_ops):
    quants = {"src_quant": dnn.Quantization(0.03, 7), "dst_quant": dnn.Quantization(0.01, 100)}
    return dnn.EltwiseDesc(src, dst, dnn.Attributes(post_ops=post_ops, **quants))


@pytest.mark.parametrize("isa", WITH_TABLES)
@pytest.mark.parametrize(
    ("dims", "layout"),
    [
        ((1, 1, 1, 301), "nchw"),
        ((1, 1, 1, 5), "nchw"),
        ((1, 20, 1, 19), "nhwc"),
        ((1, 3, 1, 99), "nhwc"),
    ],
)
def test_a_table_gives_the_function(isa, dims, layout):
    src, dst = dnn.MemoryDesc(dims, "s8", "nchw"), dnn.MemoryDesc(dims, "u8", layout)
    pd = dnn.PrimitiveDesc(problem(src, dst, post_op.tanh()), engine_for(isa), impl="jit")
    assert program_of(pd).plan.problem.table
    x = (np.arange(np.prod(dims)) * 37).astype(np.int8).reshape(dims)
    y = run_once(pd, {"src": x})["dst"]
    expected = np.rint(np.tanh((x - 7.0) * 0.03) / 0.01 + 100)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("isa", WITH_TABLES[:1])
@pytest.mark.parametrize(("width", "has_table"), [(64, True), (8, False)])
def test_a_requantization_takes_a_table_only_for_whole_vectors(isa, width, has_table):
    md = dnn.MemoryDesc((1, width), "u8", "nc")
    pd = dnn.PrimitiveDesc(problem(md, md), engine_for(isa), impl="jit")
    assert bool(program_of(pd).plan.problem.table) == has_table
