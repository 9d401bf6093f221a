"""Ways of writing a call that other libraries have taught people."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import pooldnn as dnn

X = np.random.default_rng(0).standard_normal((2, 4, 6, 8), np.float32)
FLAGS = X[0, 0] > 0
ENGINES = [dnn.Engine(), dnn.Engine(isa="any")]


def blocks(x, kernel):
    """Axes that count the blocks, then one that runs through a block."""
    split = x.reshape([n for size, k in zip(x.shape, kernel, strict=True) for n in (size // k, k)])
    apart = split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2))
    return apart.reshape(*apart.shape[: x.ndim], -1)


@pytest.mark.parametrize(
    "kernel",
    [(1, 1, 2, 2), (1, 2, 2, 1), (2, 1, 1, 2), (1, 2, 3, 4), (1, 1, 1, 1), (1, 1, 2, 2, 2)],
    ids=str,
)
def test_a_kernel_or_an_output_size_for_every_axis(kernel):
    x = X.reshape(2, 2, 2, 6, 8) if len(kernel) == 5 else X
    expected = blocks(x, kernel).max(-1)
    assert_array_equal(dnn.max_pool(x, kernel), expected, strict=True)
    assert_array_equal(dnn.adaptive_max_pool(x, expected.shape), expected, strict=True)
    assert_array_equal(dnn.max_pool(x[None, None], kernel)[0, 0], expected, strict=True)


@pytest.mark.parametrize("padding", ["same", (0, 1, 1, 0), [(0, 0), (1, 1), (1, 1), (0, 0)]])
def test_tensorflows_lists_for_channels_last(padding):
    x = X[:, :3, :5]
    got = dnn.max_pool(x, [1, 3, 3, 1], [1, 2, 2, 1], padding)
    expected = functional.max_pool2d(torch.from_numpy(x).permute(0, 3, 1, 2), 3, 2, 1)
    assert_array_equal(got, expected.permute(0, 2, 3, 1))


def test_a_stride_or_padding_alone_makes_an_axis_pooled():
    assert_array_equal(dnn.max_pool(X, (1, 1, 1, 1), (2, 1, 1, 3)), X[::2, :, :, ::3])
    padded = dnn.sum_pool(X, (1, 1, 1, 1), padding=(1, 0, 0, 0))
    assert_array_equal(padded, np.pad(X, [(1, 1), (0, 0), (0, 0), (0, 0)]))


def test_indices_of_a_kernel_for_every_axis_are_pytorchs():
    expected = functional.max_pool2d(torch.from_numpy(X), (1, 2), return_indices=True)[1]
    assert_array_equal(dnn.max_pool(X, (1, 1, 1, 2), return_indices=True)[1], expected)


def test_an_empty_batch_keeps_its_size():
    assert dnn.adaptive_avg_pool(X[:0], (0, 4, 1, 1)).shape == (0, 4, 1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": (2, 2, 2, 2)}, r"axes \(0, 1, 2, 3\), and three is the most"),
        ({"kernel": (1, 1, 2, 2), "stride": 2}, "give the others a kernel and stride of 1"),
        ({"kernel": (1, 1, 2, 2), "stride": (2, 2)}, r"stride=\(2, 2\)"),
        ({"kernel": (True, 1, 2, 2)}, "kernel=True"),
        ({"kernel": (1, 1, 1, 2, 2)}, "x's 4 axes"),
    ],
)
def test_a_kernel_for_every_axis_that_has_no_meaning(options, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        dnn.max_pool(X, **options)


@pytest.mark.parametrize("engine", ENGINES, ids=["tuned", "reference"])
@pytest.mark.parametrize("true", [1, 255])
def test_bool_counts_as_zero_and_one_whatever_its_bytes(engine, true):
    x, windows = (FLAGS * np.uint8(true)).view(bool), blocks(FLAGS, (2, 2))
    assert_array_equal(dnn.sum_pool(x, 2, engine=engine), windows.sum(-1), strict=True)
    assert_array_equal(dnn.avg_pool(x, 2, engine=engine), windows.mean(-1), strict=True)
    assert_array_equal(dnn.adaptive_avg_pool(x, (3, 4), engine=engine), windows.mean(-1))
    assert_allclose(dnn.lp_pool(x, 2, engine=engine), windows.sum(-1) ** 0.5, strict=True)
    assert_array_equal(dnn.max_pool(x, 2, engine=engine), windows.any(-1), strict=True)
    counts = dnn.sum_pool(x[::-1], 2, dtype="u8", engine=engine)
    assert_array_equal(counts[::-1], windows.sum(-1, np.uint8), strict=True)


def test_a_sum_is_no_bool():
    with pytest.raises(dnn.InvalidArguments, match="dtype='bool'"):
        dnn.sum_pool(FLAGS, 2, dtype=bool)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
def test_norms_and_adaptive_means_of_integers_take_a_dtype(dtype):
    x = np.array([180, 240, 1, 2], dtype)
    assert_allclose(dnn.lp_pool(x, 2, dtype="f32"), np.float32([300, 5**0.5]), 1e-6, strict=True)
    assert dnn.adaptive_avg_pool(x, 2, dtype=float).tolist() == [210, 1.5]


@pytest.mark.parametrize("scalar", [np.array, torch.tensor])
def test_a_number_may_be_a_0d_array(scalar):
    x, size = X[0, 0], scalar(2)
    for side in 2, 1:  # the same object, so a plan must not be kept by its identity
        size[...] = side
        got = dnn.max_pool(x, size, [size, size], nodata=scalar(9.0), axes=(scalar(0), 1))
        assert_array_equal(got, blocks(x, (side, side)).max(-1))
    assert_array_equal(dnn.max_pool(np.ma.asarray(x), size, nodata=scalar(9.0)), x)
