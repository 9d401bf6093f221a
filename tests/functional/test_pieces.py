"""Arrays that kernels cannot read in place."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pooldnn as dnn
from pooldnn.functional import pieces

REFERENCE = dnn.Engine(isa="any")
X = np.random.default_rng(0).integers(0, 9, (2, 41, 37), np.int16)


def peak_bytes(call, *arguments):
    call(*arguments)  # compiles
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_a_record(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


@pytest.mark.parametrize("x", [X.astype(">i2"), X.astype(">i2", order="F"), in_a_record(X)])
@pytest.mark.parametrize(
    ("call", "options"),
    [
        (dnn.median_pool, {"kernel": 3, "stride": 1, "padding": 5, "padding_mode": "wrap"}),
        (dnn.avg_pool, {"kernel": (4, 3), "padding": 1, "ceil_mode": True}),
        (dnn.max_pool, {"kernel": 2, "nodata": 8, "min_count": 4, "return_indices": True}),
        (dnn.adaptive_avg_pool, {"output_size": (7, 5)}),
        (dnn.adaptive_max_pool, {"output_size": (41, 1), "return_indices": True}),
    ],
)
def test_pieces_make_the_whole(monkeypatch, x, call, options):
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 400)
    options = options | {"axes": (1, 2), "engine": REFERENCE}
    assert_array_equal(call(x, **options), call(X, **options), strict=True)


@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_masked_pieces_make_the_whole(monkeypatch, mode):
    x = np.ma.masked_equal(X, 3)
    options = {"axes": (1, 2), "padding_mode": mode, "min_count": 4, "return_indices": True}
    whole, indices = dnn.max_pool(x, 2, 1, 3, engine=REFERENCE, **options)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 1000)
    got, its_indices = dnn.max_pool(x, 2, 1, 3, engine=REFERENCE, **options)
    assert (got.tolist(), got.fill_value) == (whole.tolist(), 3)
    assert_array_equal(its_indices, indices)


def test_a_masked_array_is_not_filled_whole(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 1 << 18)
    x = np.ma.array(np.zeros((2048, 2048), np.int16), mask=np.eye(2048))
    assert peak_bytes(dnn.avg_pool, x, 8) < x.nbytes / 4


def test_out_is_checked_and_filled(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 400)
    x, out = X[0].astype(">i2"), np.zeros((20, 18), np.int16)
    with pytest.raises(dnn.InvalidArguments, match="out has shape"):
        dnn.max_pool(x, 3, out=out)
    assert dnn.max_pool(x, 2, out=out, engine=REFERENCE) is out
    assert_array_equal(out, x[:40, :36].reshape(20, 2, 18, 2).max((1, 3)))


@pytest.mark.parametrize("dtype", [">i2", "<i2"])
def test_a_mapped_file_is_not_copied_whole(tmp_path, dtype):
    x = np.memmap(tmp_path / "frame.raw", dtype, "w+", shape=(4096, 4096))
    assert peak_bytes(dnn.max_pool, x, 8) < x.nbytes / 4


@pytest.mark.parametrize("ceil_mode", [True, 1, np.True_, np.array(True)])
def test_a_border_is_read_for_the_kernels_however_ceil_mode_is_spelt(monkeypatch, ceil_mode):
    options = {"padding_mode": "edge", "axes": (1, 2), "engine": REFERENCE}
    expected = dnn.max_pool(X, 3, 3, 1, ceil_mode=True, **options)
    monkeypatch.delattr(pieces, "pool_whole")  # which would run on the slow reference
    assert_array_equal(dnn.max_pool(X, 3, 3, 1, ceil_mode=ceil_mode, **options), expected)
