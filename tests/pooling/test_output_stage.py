"""Quantization, rounding and post-ops, against values worked out by hand and against LiteRT."""

from dataclasses import replace

import numpy as np
import pytest
from pooling_checks import BEST_ISA, LAYOUTS, acceptors, assert_gives, tensor

import pooldnn as dnn
from pooldnn import post_op
from pooldnn.core.attributes import FixedPoint, FixedPointAttributes
from tools.bench.cases import AVG_EX, LAST, layer
from tools.fuzz.running import run_once

MEAN_OF_TWO = {"alg": "avg_include_padding", "kernel": 2}
# Pairs whose means are −2.5, −1.5, −0.5, 0.5, 1.5 and 2.5.
TIES = np.int8([-2, -3, -1, -2, 0, -1, 0, 1, 1, 2, 2, 3])
ROUNDED = {
    "half_even": [-2, -2, 0, 0, 2, 2],
    "half_away": [-3, -2, -1, 1, 2, 3],
    "half_up": [-2, -1, 0, 1, 2, 3],
    "floor": [-3, -2, -1, 0, 1, 2],
}


@pytest.mark.parametrize("src", ["int8", "float32"])
@pytest.mark.parametrize("rounding", ROUNDED)
def test_rounding_of_ties(rounding, src):
    attr = dnn.Attributes(rounding=rounding)
    assert_gives(ROUNDED[rounding], TIES.astype(src), dst="s8", attr=attr, **MEAN_OF_TWO)


def test_the_zero_point_goes_in_before_the_rounding():
    attr = dnn.Attributes(dst_quant=dnn.Quantization(1, 11))
    assert_gives([8, 10, 10, 12, 12, 14], TIES, dst="u8", attr=attr, **MEAN_OF_TWO)


def test_padding_is_a_real_zero():
    attr = dnn.Attributes(src_quant=dnn.Quantization(0.1, 100))
    assert_gives([110, 90], np.uint8([120, 80]), padding=1, attr=attr, **MEAN_OF_TWO)


def test_requantizing_saturates():
    attr = dnn.Attributes(src_quant=dnn.Quantization(2, 100), dst_quant=dnn.Quantization(0.5, -3))
    assert_gives([-128, 5, 127], np.uint8([0, 102, 255]), dst="s8", alg="max", kernel=1, attr=attr)


def test_a_float_dst_holds_the_real_value():
    attr = dnn.Attributes(src_quant=dnn.Quantization(0.25, 10))
    assert_gives([-2.375], np.uint8([0, 1]), dst="f32", attr=attr, **MEAN_OF_TWO)


def test_the_fixed_point_stage():
    stage = FixedPoint(left_shift=2, multiplier=3 << 29, right_shift=1, high=100)  # × 1.5
    attr = FixedPointAttributes(fixed_point=stage, rounding="half_away")
    assert_gives([-5, 2, 15, 100], np.int8([-3, 1, 10, 90]), alg="max", kernel=1, attr=attr)


@pytest.mark.parametrize(
    ("post_ops", "expected"),
    [
        ([post_op.relu()], [0, 1, 8, np.nan]),
        ([post_op.relu(0.5)], [-2, 1, 8, np.nan]),
        ([post_op.clip(-1, 6)], [-1, 1, 6, np.nan]),
        ([post_op.linear(-2, 1), post_op.relu()], [9, 0, 0, np.nan]),
        ([post_op.relu(), post_op.linear(-2, 1)], [1, -1, -15, np.nan]),
    ],
)
def test_post_ops_run_in_order_and_keep_nan(post_ops, expected):
    x = np.float32([-4, -5, 1, 0, 7, 8, np.nan, 1])
    assert_gives(expected, x, alg="max", kernel=2, attr=dnn.Attributes(post_ops=post_ops))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dims", [(1, 1, 1, 1), (1, 11, 1, 1), (2, 1, 1, 9), (2, 11, 3, 9)])
def test_operands_broadcast(layout, dims):
    rng = np.random.default_rng(0)
    x, a, b = (rng.standard_normal(shape, np.float32) for shape in [(2, 11, 6, 9), dims, dims])
    ops = [post_op.mul(tensor(dims)), post_op.add(tensor(dims, layout=layout))]
    src, attr = tensor(x.shape, layout=layout), dnn.Attributes(post_ops=ops)
    for pd in acceptors(dnn.PoolingDesc(alg="max", src=src, kernel=(2, 1), attr=attr), [BEST_ISA]):
        y = run_once(pd, {"src": x, "operands[0]": a, "operands[1]": b})["dst"]
        assert np.array_equal(y, np.maximum(x[:, :, ::2], x[:, :, 1::2]) * a + b), pd.impl_name


def test_an_operand_must_be_given_and_must_not_overlap_part_of_dst():
    md = tensor((1, 2, 3))
    attr = dnn.Attributes(post_ops=[post_op.add(md)])
    pool = dnn.Primitive(dnn.PrimitiveDesc(dnn.PoolingDesc(alg="max", src=md, kernel=1, attr=attr)))
    x, y = dnn.Memory(md), dnn.Memory(md)
    with pytest.raises(dnn.InvalidArguments, match=r"operands\[0\] is missing"):
        pool.bind(src=x, dst=y)
    shared = np.zeros(md.nbytes + 4, np.uint8)
    with pytest.raises(dnn.InvalidArguments, match=r"dst overlaps operands\[0\]"):
        pool.bind(src=x, dst=dnn.Memory(md, shared), operands=[dnn.Memory(md, shared[4:])])


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 1, 1), (4, 3, 0), (14, 1, 0)])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_half_away_is_litert_bit_for_bit(dtype, kernel, stride, pad):
    pytest.importorskip("ai_edge_litert")
    from tools.bench.runners.litert import litert

    case = layer("", AVG_EX, (35, 14, 14), kernel, stride, pad)
    case = replace(case, layout=LAST, dtype=dtype)
    x = np.random.default_rng(0).integers(0, 256, case.shape).astype(dtype)
    invoke, read = litert(case, x, threads=1)
    invoke()
    window = {"kernel": kernel, "stride": stride, "padding": pad}
    attr = dnn.Attributes(rounding="half_away")
    for layout in "planar", "channels_last":
        desc = dnn.PoolingDesc(alg=AVG_EX, src=tensor(x.shape, dtype, layout), attr=attr, **window)
        for pd in acceptors(desc, [BEST_ISA]):
            assert np.array_equal(run_once(pd, {"src": x})["dst"], read()), pd.impl_name
