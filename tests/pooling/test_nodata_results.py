"""A window with values never comes out as `nodata`."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from window_oracle import expected

import pooldnn as dnn

pytestmark = pytest.mark.parametrize(
    "engine", [dnn.Engine(), dnn.Engine(isa="any")], ids=["tuned", "reference"]
)


@pytest.mark.parametrize(
    ("name", "dtype", "nodata", "window"),
    [
        ("avg", "i2", 0, ((2, 2), (2, 2))),
        ("avg", "u1", 100, ((1, 40), (1, 1))),
        ("avg", "i8", -9999, ((2, 2), (2, 2))),
        ("sum", "i1", 0, ((2, 2), (1, 1))),
        ("median", "u2", 7, ((2, 2), (1, 1))),
        ("median", "u1", 7, ((12, 20), (1, 1))),
    ],
)
def test_an_integer_moves_to_the_nearest_other(engine, name, dtype, nodata, window):
    x = (nodata + np.random.default_rng(0).integers(-2, 3, (16, 70))).astype(dtype)
    x[:8, :40] = nodata
    exact = expected(name, np.where(x == nodata, np.nan, x), *window, [(0, 0)] * 2)
    lands = np.rint(exact) == nodata
    assert lands.any()
    moved = np.where(lands, np.where(exact < nodata, nodata - 1, nodata + 1), np.rint(exact))
    got = getattr(dnn, f"{name}_pool")(x, *window, nodata=nodata, engine=engine)
    assert_array_equal(got, np.nan_to_num(moved, nan=nodata))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_float_moves_by_one_step(engine, dtype):
    x, least = np.array([-1, 1, 0, 0], dtype), ml_dtypes.finfo(dtype).smallest_subnormal
    assert dnn.avg_pool(x, 2, nodata=0, engine=engine).tolist() == [least, 0]
    near = np.nextafter(dtype(8), dtype(0))
    assert dnn.median_pool(x + dtype(8), 2, nodata=8, engine=engine).tolist() == [near, 8]


def test_a_saturated_result_moves_inward(engine):
    x = np.uint8([200, 200, 255, 255])
    assert dnn.sum_pool(x, 2, nodata=255, dtype="u8", engine=engine).tolist() == [254, 255]
    x = np.int16([-5, -5, 0, 0])
    assert dnn.avg_pool(x, 2, nodata=0, dtype="u8", engine=engine).tolist() == [1, 0]


def test_no_spread_and_an_empty_sum(engine):
    x = np.int16([4, 4, 0, 0, -1, 1])
    assert dnn.std_pool(x, 2, nodata=0, engine=engine).tolist() == [5e-324, 0, 1]
    assert dnn.sum_pool(x, 2, nodata=0, min_count=0, engine=engine).tolist() == [8, 0, 1]


def test_nothing_moves_where_something_else_marks_the_gaps(engine):
    x = np.int16([-1, 1, 0, 0])
    assert dnn.avg_pool(np.ma.masked_equal(x, 0), 2, engine=engine).tolist() == [0, None]
    src = dnn.MemoryDesc((1, 1, 4), "s16", "ncw")
    desc = dnn.PoolingDesc(alg="sum", src=src, kernel=2, nodata=0, fill_value=9)
    assert dnn.Primitive(dnn.PrimitiveDesc(desc, engine))(x[None, None]).tolist() == [[[0, 9]]]
