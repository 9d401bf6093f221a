"""What an input carries beside its bytes is honoured, or refused by name."""

import collections
import itertools

import dask.array as da
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import pooldnn as dnn

MD = dnn.MemoryDesc((1, 1, 4), "f32", "ncw")
VALUES = np.float32([[[4, -9, 6, 8]]])
ONE = np.ones((1, 1, 1), np.float32)


class Variable:
    """As netCDF4's."""

    def __init__(self, array, mask=True):
        self.array, self.mask = array, mask

    def __array__(self, dtype=None, copy=None):
        return self.array


class Unversioned:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Exporter:
    def __init__(self, array, **options):
        self.array, self.options = array, options

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | self.options)


def identity(**tensors):
    desc = dnn.PoolingDesc(alg="max", src=MD, kernel=1)
    dnn.Primitive(dnn.PrimitiveDesc(desc)).bind(**tensors)()
    return tensors["dst"]


def added(operand):
    attr = dnn.Attributes(post_ops=[dnn.post_op.add(MD)])
    desc = dnn.PoolingDesc(alg="max", src=MD, kernel=1, attr=attr)
    return dnn.Primitive(dnn.PrimitiveDesc(desc))(np.zeros_like(VALUES), operands=[operand])


# Each gives back the values that it read.
READERS = {
    "pool": lambda x: dnn.max_pool(x, (1,)),
    "conv": lambda x: dnn.conv(x, ONE),
    "weights": lambda w: dnn.conv_transpose(ONE, w),
    "bias": lambda b: dnn.conv(ONE, np.zeros((4, 1, 1), np.float32), b[0][0]),
}
SHARERS = {
    "src": lambda x: identity(src=x, dst=VALUES.copy()),
    "dst": lambda y: identity(src=VALUES, dst=y),
    "operand": added,
    "pool out": lambda y: dnn.max_pool(VALUES, (1,), out=y),
    "conv out": lambda y: dnn.conv(VALUES, ONE, out=y),
    "reorder out": lambda y: dnn.reorder(VALUES, MD, MD, out=y),
}
WRITERS = [name for name in SHARERS if name not in ("src", "operand")]
MASKED = {
    "array": lambda m: m,
    "protocol": Variable,
    "nested rows": lambda m: [[m[0, 0]]],
    "nested elements": lambda m: [[list(m[0, 0])]],
    "protocol in a list": lambda m: [Variable(m[0])],
    "deque": lambda m: collections.deque([m[0]]),
    "beside the data": lambda m: Variable(m.data, m.mask),
    "dask": lambda m: da.from_array(m, asarray=False),
}


@pytest.mark.parametrize(
    ("form", "reader"), list(itertools.product(MASKED, ["pool", "weights"]))[1:]
)
def test_a_mask_is_refused(form, reader):
    """But for a masked array itself in a pooling call."""
    with pytest.raises(dnn.InvalidArguments, match="masked"):
        READERS[reader](MASKED[form](np.ma.masked_equal(VALUES, -9)))


@pytest.mark.parametrize(
    "use", [*SHARERS.values(), READERS["bias"], lambda buffer: dnn.Memory(MD, buffer)]
)
def test_a_mask_is_refused_in_every_place(use):
    with pytest.raises(dnn.InvalidArguments, match="masked"):
        use(np.ma.masked_equal(VALUES, -9))


def test_a_wrapped_mask_that_hides_nothing_is_read():
    assert np.array_equal(dnn.max_pool(Variable(np.ma.masked_equal(VALUES, 0)), (1,)), VALUES)


def test_a_list_that_holds_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(dnn.InvalidArguments, match="nested too deeply"):
        dnn.max_pool(loop, 1)


def negated():
    return torch._neg_view(torch.tensor(-VALUES))


@pytest.mark.parametrize("reader", READERS)
def test_a_lazy_negation_is_read(reader):
    for x in negated(), (torch.tensor(VALUES) * -1j).conj().imag, [list(negated()[0])]:
        assert READERS[reader](x).ravel().tolist() == VALUES.ravel().tolist()


@pytest.mark.parametrize("sharer", SHARERS)
def test_a_lazy_negation_cannot_be_shared(sharer):
    with pytest.raises(dnn.InvalidArguments, match="negated"):
        SHARERS[sharer](negated())


@pytest.mark.parametrize("use", READERS | SHARERS)
def test_a_tangent_is_refused(use):
    with forward_ad.dual_level(), pytest.raises(dnn.InvalidArguments, match="tangent"):
        (READERS | SHARERS)[use](forward_ad.make_dual(torch.tensor(VALUES), torch.ones(MD.dims)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", [READERS["pool"], SHARERS["src"], SHARERS["pool out"]])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to_sparse(), "layout"),
        (lambda x: x.to("meta"), "meta"),
        (lambda x: (x * 1j).conj(), "conjugate"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "qint8"),
        (lambda x: x.to(torch.uint8).view(torch.bits8), "bits8"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), "MaskedTensor"),
        (lambda x: torch._efficientzerotensor(x.shape), "no memory"),
        (lambda x: (x.untyped_storage().resize_(0), x)[1], "no memory"),
        (lambda x: (x.untyped_storage().resize_(4), x)[1], "no memory"),
    ],
)
def test_a_tensor_that_is_not_its_bytes_is_refused(make, message, use):
    with pytest.raises(dnn.InvalidArguments, match=message):
        use(make(torch.tensor(VALUES)))


@pytest.mark.parametrize("writer", WRITERS)
def test_an_export_without_a_version_is_written(writer):
    y = np.zeros_like(VALUES)
    SHARERS[writer](Unversioned(y))
    assert np.array_equal(y, VALUES)


def test_an_export_that_is_read_only_or_a_copy_is_only_read():
    frozen = np.broadcast_to(VALUES, VALUES.shape)
    for export, message in (Exporter(frozen), "read-only"), (Exporter(VALUES, copy=True), "copy"):
        assert np.array_equal(dnn.max_pool(export, (1,)), VALUES)
        with pytest.raises(dnn.InvalidArguments, match=message):
            dnn.max_pool(VALUES + 1, (1,), out=export)
