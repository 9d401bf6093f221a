import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
from guard import Guarded

import pooldnn as dnn

DIMS = (2, 5, 3, 4)
X = np.arange(120, dtype=np.float32).reshape(DIMS)
PLANAR, LAST, BLOCKED = (dnn.MemoryDesc(DIMS, "f32", tag) for tag in ("nchw", "nhwc", "nChw4c"))
VIEW = dnn.MemoryDesc(DIMS, "f32", strides=(-400, 70, 20, -2))


def test_new_memory_is_zeroed_and_aligned():
    array = dnn.Memory(BLOCKED).array
    assert (array.shape, array.ctypes.data % 64, array.any()) == ((2, 2, 3, 4, 4), 0, False)


def test_memory_over_a_buffer_shares_it():
    buffer = bytearray(LAST.nbytes)
    dnn.Memory(LAST, buffer).array[0, 0, 0, 1] = 1
    assert np.frombuffer(buffer, np.float32).nonzero()[0].tolist() == [1]


@pytest.mark.parametrize(
    ("desc", "buffer", "message"),
    [
        (PLANAR, bytes(479), "479 bytes.*needs 480"),
        (PLANAR, np.zeros(999, np.float32)[::2], "contiguous"),
        (PLANAR, np.zeros(999, object), "contiguous buffer"),
        (PLANAR, "text", "contiguous buffer"),
        (dnn.MemoryDesc(DIMS, "f32", "any"), None, "tag any"),
        (None, None, "desc=None"),
    ],
)
def test_memory_refuses(desc, buffer, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        dnn.Memory(desc, buffer)


@pytest.mark.parametrize("side", [2**26, 2**40])
def test_memory_too_large_is_out_of_memory(side):
    with pytest.raises(dnn.Error) as caught:
        dnn.Memory(dnn.MemoryDesc((1, 1, side, side), "f32", "nchw"))
    assert caught.value.status == dnn.Status.out_of_memory


def test_reorder_puts_each_element_where_the_tag_says():
    assert np.array_equal(dnn.reorder(X, PLANAR, LAST), X.transpose(0, 2, 3, 1))
    padded = np.pad(X, [(0, 0), (0, 3), (0, 0), (0, 0)]).reshape(2, 2, 4, 3, 4)
    assert np.array_equal(dnn.reorder(X, PLANAR, BLOCKED), padded.transpose(0, 1, 3, 4, 2))


@pytest.mark.parametrize(("src", "dst"), list(itertools.product([LAST, BLOCKED, VIEW], repeat=2)))
def test_reorder_writes_the_elements_and_a_zero_tail_only(src, dst):
    out = Guarded(dst)
    assert dnn.reorder(Guarded(src, X), src, dst, out=out) is out
    assert np.array_equal(out.values, X)
    assert out.tail_is_zero() and out.gaps_are_untouched()


@pytest.mark.parametrize(
    ("values", "src", "dst", "expected"),
    [
        ([0.5, 1.5, 2.5, -3, 300, np.nan, np.inf], "float32", "uint8", [0, 2, 2, 0, 255, 0, 255]),
        ([3e9, -3e9], "float32", "int32", [2**31 - 1, -(2**31)]),
        ([1e19, -1e19], "float64", "int64", [2**63 - 1, -(2**63)]),
        ([-200, 200], "int16", "int8", [-128, 127]),
        ([-1, 5], "int8", "uint64", [0, 5]),
        ([2**64 - 1], "uint64", "int64", [2**63 - 1]),
        ([257, 259], "float32", ml_dtypes.bfloat16, [256, 260]),
        ([257 + 1e-9], "float64", ml_dtypes.bfloat16, [258]),  # through f32 it would tie
        ([2049 + 1e-9, 1e6], "float64", "float16", [2050, np.inf]),
    ],
)
def test_reorder_rounds_once_and_saturates(values, src, dst, expected):
    x = np.array([[values]], src)
    descs = (dnn.MemoryDesc(x.shape, dtype, "ncw") for dtype in (src, dst))
    assert dnn.reorder(x, *descs).ravel().tolist() == expected


def test_reorder_reads_a_bfloat16_torch_tensor_and_leaves_it_as_it_was():
    tensor = torch.from_numpy(X).bfloat16()
    assert np.array_equal(dnn.reorder(tensor, dnn.MemoryDesc(DIMS, "bf16", "nchw"), PLANAR), X)
    assert tensor.dtype == torch.bfloat16


def test_reorder_refuses_other_dims_and_overlap():
    with pytest.raises(dnn.InvalidArguments, match="dst_desc=.*dims"):
        dnn.reorder(X, PLANAR, dnn.MemoryDesc((2, 5, 4, 3), "f32", "nchw"))
    with pytest.raises(dnn.InvalidArguments, match="out overlaps x"):
        dnn.reorder(X, PLANAR, LAST, out=X.reshape(LAST.shape))


def test_an_empty_tensor_reorders_at_once_into_a_huge_block():
    plain, blocked = (dnn.MemoryDesc((0, 1, 1), "f32", tag) for tag in ("ncw", "nCw999999999c"))
    assert dnn.reorder(np.zeros(plain.dims, np.float32), plain, blocked).shape == blocked.shape
