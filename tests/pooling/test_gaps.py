"""The rules for gaps, borders and statistics, through the one-line calls."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pooling_checks import tensor
from window_oracle import REDUCERS, expected

import pooldnn as dnn

MODES = "constant", "edge", "reflect", "symmetric", "wrap"
REFERENCE = dnn.Engine(isa="any")
nan = np.nan


def call(name):
    return getattr(dnn, f"{name}_pool")


@pytest.mark.parametrize("name", REDUCERS)
def test_the_reference_agrees_with_numpy(name):
    rng = np.random.default_rng(list(name.encode()))
    for mode in MODES * 3:
        x = rng.integers(0, 6, (2, *rng.integers(1, 7, 2))).astype(float)
        x[rng.random(x.shape) < 0.3] = nan
        padding = rng.integers(0, 9, (2, 2)).tolist()
        kernel = [int(rng.integers(n + sum(pad)) + 1) for n, pad in zip(x.shape[1:], padding)]  # noqa: B905
        window, count = (kernel, rng.integers(1, 4, 2).tolist(), padding), int(rng.integers(4))
        options = {"ddof": int(rng.integers(3))} if name in ("var", "std") else {}
        wanted = expected(name, x, *window, mode, count, **options)
        options |= {"axes": (1, 2), "padding_mode": mode, "min_count": count, "engine": REFERENCE}
        pool = call(name)
        assert_allclose(pool(x, *window, skipna=True, **options), wanted, atol=1e-12)
        marked = pool(np.nan_to_num(x, nan=-9), *window, nodata=-9, **options)
        assert_allclose(marked, np.nan_to_num(wanted, nan=-9), atol=1e-12)
        masked = pool(np.ma.masked_invalid(x), *window, **options)
        assert_array_equal(masked.mask, np.isnan(wanted))
        assert_allclose(masked.filled(nan), wanted, atol=1e-12)


def test_masked_blocks():
    x = np.ma.masked_equal(np.int16([4, -999, -999, -999, 6, 8]), -999)
    assert dnn.avg_pool(x, 2).tolist() == [4, None, 7]
    assert dnn.avg_pool(x, 2).filled().tolist() == [4, -999, 7]
    assert dnn.avg_pool(x.data, 2, nodata=-999).tolist() == [4, -999, 7]
    assert dnn.sum_pool(x, 2, min_count=0).tolist() == [4, 0, 14]
    assert dnn.adaptive_max_pool(x, 3).tolist() == [4, None, 8]
    out = np.ma.zeros(3, np.int16)
    assert dnn.min_pool(x, 2, out=out) is out
    assert out.tolist() == [4, None, 6]


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", "u8", "f2", "f4"])
def test_a_masked_array_may_hold_any_value(dtype):
    kind = np.dtype(dtype).kind
    top = True if kind == "b" else (np.finfo if kind == "f" else np.iinfo)(dtype).max
    x = np.ma.array(np.array([top, 0, top, 0, 1, 1], dtype), mask=[0, 0, 1, 0, 1, 1])
    got = dnn.max_pool(x, 2)
    assert (got.tolist(), got.dtype) == ([top, 0, None], x.dtype)


def test_nan_is_a_value_unless_it_is_skipped():
    x = np.ma.array([1, nan, 5, 2], mask=[0, 0, 1, 0])
    for name in REDUCERS:
        assert np.isnan(call(name)(x, 2, engine=REFERENCE).data).tolist() == [True, False]
    assert dnn.max_pool(x, 2, skipna=True).tolist() == [1, 2]
    assert dnn.max_pool(x.data, 2, nodata=nan).tolist() == [1, 5]


def test_indices():
    x = np.float32([nan, -np.inf, nan, nan, 3, 7])
    assert dnn.max_pool(x, 2, skipna=True, return_indices=True)[1].tolist() == [1, -1, 5]
    wrapped = dnn.max_pool(x, 3, 3, 2, padding_mode="wrap", skipna=True, return_indices=True)
    assert wrapped[1].tolist() == [5, 1, 5]


def test_too_few_values_without_gaps():
    x = np.arange(4.0)
    assert_array_equal(dnn.sum_pool(x, 3, 1, [(2, 0)], min_count=3), [nan, nan, 3, 6])
    assert_array_equal(dnn.var_pool(x, 2, 1, [(1, 0)], ddof=1), [nan, 0.5, 0.5, 0.5])
    assert_array_equal(dnn.sum_pool(x, 2, 2, 2), [0, 1, 5, 0])


def test_dtypes_of_statistics():
    x = np.int8([100, 120, 1, 2])
    assert dnn.median_pool(x, 2).tolist() == [110, 2]
    assert dnn.median_pool(x, 2, dtype="f32").tolist() == [110, 1.5]
    assert dnn.var_pool(x, 2).dtype == np.float64
    assert dnn.mode_pool(x > 1, 4).tolist() == [True]
    assert dnn.median_pool(np.float32([3e38, 3e38]), 2) == np.float32(3e38)


@pytest.mark.parametrize(
    ("dtype", "options", "cause"),
    [
        ("u1", {"nodata": -1}, "nodata=-1.*uint8"),
        ("i2", {"nodata": 0.5}, "nodata=0.5"),
        ("i2", {"nodata": nan}, "nodata=nan"),
        ("f2", {"nodata": 1e9}, "nodata=.*float16"),
        ("f4", {"nodata": "0"}, "nodata="),
        ("i2", {"nodata": -999, "dtype": "uint8"}, "nodata=-999.*uint8"),
        ("f4", {"min_count": -1}, "min_count=-1"),
        ("i2", {"min_count": 3}, "min_count=3.*no NaN"),
        ("f4", {"skipna": "yes"}, "skipna="),
        ("f4", {"padding_mode": "mirror"}, "padding_mode=.*symmetric"),
    ],
)
def test_bad_options(dtype, options, cause):
    with pytest.raises(dnn.InvalidArguments, match=cause):
        dnn.avg_pool(np.ones(4, dtype), 2, **options)


def test_only_what_is_new_needs_the_second_format():
    plain = dnn.PoolingDesc(alg="max", src=tensor((1, 1, 4), "s64"), kernel=2, skipna=False)
    assert (plain.format_version, "skipna" in json.loads(plain.model_dump_json())) == (1, False)
    for update in {"nodata": 2**63 - 1}, {"alg": "var", "ddof": 1}, {"padding_mode": "wrap"}:
        desc = plain.model_copy(update=update)
        assert desc.format_version == 2
        assert desc == dnn.PoolingDesc.model_validate_json(desc.model_dump_json())
        assert desc == pickle.loads(pickle.dumps(desc))


def test_gradients_return_from_the_padding():
    window = {"kernel": 3, "stride": 1, "padding": 1, "padding_mode": "edge"}
    desc = dnn.PoolingDesc(alg="sum", src=tensor((1, 1, 3)), prop="backward_data", **window)
    dx = np.empty((1, 1, 3), np.float32)
    dnn.Primitive(dnn.PrimitiveDesc(desc)).bind(
        diff_dst=np.float32([[[1, 10, 100]]]), diff_src=dx
    )()
    assert dx.ravel().tolist() == [12, 111, 210]
