import pickle

import ml_dtypes
import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.core.dtypes import DType

DIMS = (2, 20, 3, 5)


@pytest.mark.parametrize(
    ("dims", "tag", "shape", "strides"),
    [
        ((2, 3, 5), "ncw", (2, 3, 5), (15, 5, 1)),
        ((2, 3, 5), "nwc", (2, 5, 3), (15, 1, 3)),
        (DIMS, "nchw", DIMS, (300, 15, 5, 1)),
        (DIMS, "nhwc", (2, 3, 5, 20), (300, 1, 100, 20)),
        (DIMS, "nChw16c", (2, 2, 3, 5, 16), (480, 240, 80, 16)),
        (DIMS, "nChw3c", (2, 7, 3, 5, 3), (315, 45, 15, 3)),
        ((1, 2, 3, 4, 5), "ndhwc", (1, 3, 4, 5, 2), (120, 1, 40, 10, 2)),
    ],
)
def test_a_tag_gives_the_physical_shape_and_strides(dims, tag, shape, strides):
    md = dnn.MemoryDesc(dims, "f32", tag)
    assert (md.shape, md.strides, md.nbytes) == (shape, strides, 4 * np.prod(shape))


@pytest.mark.parametrize(
    ("strides", "elements"), [((0, 10, 1), 24), ((0, -10, 2), 27), ((0, 0, 0), 1)]
)
def test_nbytes_spans_the_lowest_address_to_the_highest(strides, elements):
    assert dnn.MemoryDesc((1, 3, 4), "s16", strides=strides).nbytes == 2 * elements


@pytest.mark.parametrize("dtype", DType)
def test_a_dtype_has_four_spellings(dtype):
    numpy = np.dtype(ml_dtypes.bfloat16 if dtype == "bf16" else dtype.long_name)
    for spelling in dtype.value, numpy.name, numpy, numpy.type:
        assert dnn.MemoryDesc(DIMS, spelling, "nchw").dtype is dtype
    assert (dtype.size, dtype.is_float) == (numpy.itemsize, numpy.kind not in "iub")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "f33"}, "dtype='f33'"),
        ({"dtype": "i8"}, "dtype='i8'"),
        ({"dtype": np.complex64}, "dtype=.*complex64"),
        ({"dtype": np.dtype("f4").newbyteorder()}, "dtype="),
        ({"tag": "nwhc"}, "tag='nwhc'"),
        ({"tag": "ncdhw"}, "tag='ncdhw'.*rank 4"),
        ({"tag": "nCw8c"}, "tag='nCw8c'.*rank 4"),
        ({"tag": "nChw0c"}, "tag='nChw0c'"),
        ({"tag": None}, "exactly one"),
        ({"strides": (1, 1, 1, 1)}, "exactly one"),
        ({"tag": None, "strides": (1, 1)}, r"strides=\(1, 1\)"),
        ({"dims": (4,)}, r"dims=\(4,\)"),
        ({"dims": (1, 1, -4, 4)}, "dims=-4"),
        ({"dims": (1, 1, 4.0, 4)}, "dims=4.0"),
        ({"layout": "nchw"}, "layout"),
    ],
)
def test_a_wrong_field_is_named_with_its_value(change, message):
    with pytest.raises(dnn.InvalidArguments, match=message) as caught:
        dnn.MemoryDesc(**{"dims": DIMS, "dtype": "f32", "tag": "nchw"} | change)
    assert isinstance(caught.value, ValueError)
    assert caught.value.status == dnn.Status.invalid_arguments


def test_it_is_a_value_whatever_was_read_from_it():
    used, fresh = (dnn.MemoryDesc(DIMS, "f32", "nChw8c") for _ in range(2))
    assert used.nbytes and used.strides
    assert used == fresh == pickle.loads(pickle.dumps(used))
    assert len({used, fresh, used.model_copy(update={"tag": "nchw"})}) == 2


def test_it_is_frozen():
    md = dnn.MemoryDesc(DIMS, "f32", "nchw")
    with pytest.raises(dnn.InvalidArguments, match="tag.*frozen"):
        md.tag = "nhwc"
    with pytest.raises(dnn.InvalidArguments, match="tag.*frozen"):
        del md.tag
    assert md.tag == "nchw"


def test_a_changed_copy_is_validated_and_keeps_nothing_stale():
    md = dnn.MemoryDesc(DIMS, "f32", "nchw")
    assert md.nbytes == 2 * md.model_copy(update={"dtype": "f16"}).nbytes
    with pytest.raises(dnn.InvalidArguments, match="tag='ncw'"):
        md.model_copy(update={"tag": "ncw"})
