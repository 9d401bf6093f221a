"""A bound call never touches memory that has gone, and copies equal their originals."""

import copy
import gc
import mmap
import pickle

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import pooldnn as dnn

MOVES = {
    "data": lambda t: setattr(t, "data", t.clone()),
    "set_": lambda t: t.set_(t.clone()),
    "resize_": lambda t: t.resize_(4 * t.numel()),
    "resize_ of an alias": lambda t: t.detach().resize_(4 * t.numel()),
    "freed": lambda t: t.untyped_storage().resize_(0),
    "share_memory_": lambda t: t.share_memory_(),
}
COPIES = [
    copy.copy,
    copy.deepcopy,
    lambda value: pickle.loads(pickle.dumps(value, 4)),
    lambda value: pickle.loads(pickle.dumps(value, 5)),
]


@pytest.mark.parametrize("impl", [None, "ref"])
@pytest.mark.parametrize("name", ["src", "dst"])
@pytest.mark.parametrize("move", MOVES)
def test_a_tensor_that_moved_is_noticed(desc, x, y, move, name, impl):
    tensors = {"src": torch.tensor(x), "dst": torch.tensor(y)}
    run = dnn.Primitive(dnn.PrimitiveDesc(desc, impl=impl)).bind(**tensors)
    MOVES[move](tensors[name])
    for share in (), (0, 2), (np.int8(0), 2):
        with pytest.raises(dnn.InvalidArguments, match=f"{name} has moved"):
            run(*share)


def test_a_tensor_behind_an_ndarray_is_watched_too(pool, x, y):
    tensor = torch.tensor(x)
    run = pool.bind(src=tensor.numpy()[:], dst=y)
    tensor.share_memory_()
    with pytest.raises(dnn.InvalidArguments, match="src has moved"):
        run()


def test_the_c_function_keeps_a_replaced_storage(pool, x, y, expected):
    tensor = torch.tensor(x)
    storage = torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
    run = pool.bind(src=tensor, dst=y)
    tensor.data = torch.zeros(x.shape)
    gc.collect()
    assert not storage.expired()
    run.c_function(run.c_argument, 0, 1)
    assert np.array_equal(y, expected)


VIEWS = {
    "ndarray": lambda owner, md: np.ndarray(md.shape, np.float32, owner),
    "frombuffer": lambda owner, md: np.frombuffer(owner, np.float32).reshape(md.shape),
    "as_strided": lambda owner, md: as_strided(np.ndarray(md.shape, np.float32, owner)),
    "memoryview": lambda owner, md: np.asarray(memoryview(owner).cast("f", md.shape)),
    "Memory": lambda owner, md: dnn.Memory(md, owner),
}
OWNERS = {
    "ndarray": (lambda n: np.zeros(n, np.uint8), lambda owner: owner.resize(1, refcheck=False)),
    "bytearray": (bytearray, bytearray.clear),
    "mmap": (lambda n: mmap.mmap(-1, n), mmap.mmap.close),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", OWNERS)
def test_an_owner_keeps_its_memory_while_it_is_bound(pool, x, y, expected, kind, view):
    allocate, free = OWNERS[kind]
    owner = allocate(y.nbytes)
    run = pool.bind(src=x, dst=VIEWS[view](owner, pool.pd.dst_desc))
    with pytest.raises((BufferError, ValueError), match="cannot"):
        free(owner)
    run()
    assert bytes(owner) == expected.tobytes()
    del run
    free(owner)


def test_a_scratchpad_is_held_too(pool, x, y):
    scratchpad = np.zeros(1 << 20, np.uint8)
    run = pool.bind(src=x, dst=y, scratchpad=scratchpad)
    with pytest.raises(ValueError, match="cannot resize"):
        scratchpad.resize(1, refcheck=False)
    run()


def test_a_closed_file_is_refused(pool, x, y, tmp_path):
    src = np.memmap(tmp_path / "x", x.dtype, "w+", shape=x.shape)
    src.base.close()
    with pytest.raises(dnn.InvalidArguments, match="src lies in memory that has gone"):
        pool.bind(src=src, dst=y)


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    "layout",
    ["nchw", "nhwc", "nChw8c", (60, 14, 6, 1), (-40, 1, 16, -4), (0, 4, 0, 1), (1, 1, 1, 1)],
)
def test_a_copy_of_memory_equals_it(layout, dtype, duplicate):
    md = dnn.MemoryDesc((2, 3, 2, 4), dtype, **{"tag" if layout[0] == "n" else "strides": layout})
    memory, planar = dnn.Memory(md), dnn.MemoryDesc(md.dims, dtype, "nchw")
    memory.array[...] = np.arange(memory.array.size).reshape(md.shape)
    twin = duplicate(memory)
    assert (twin.desc, twin.array.strides) == (md, memory.array.strides)
    assert twin.array.ctypes.data % 64 == memory.array.ctypes.data % 64
    assert np.array_equal(dnn.reorder(twin, md, planar), dnn.reorder(memory, md, planar))
    assert np.shares_memory(twin.array, memory.array) == (duplicate is copy.copy)


def test_a_broadcast_memory_pickles_each_element_once():
    memory = dnn.Memory(dnn.MemoryDesc((1, 1, 2**10, 2**10), "f32", strides=(0, 0, 0, 0)))
    assert len(pickle.dumps(memory)) < 2000


@pytest.mark.parametrize(("groups", "alg"), [(1, "direct"), (1, "winograd"), (16, "direct")])
def test_a_copy_of_packed_weights_equals_them(groups, alg):
    src = dnn.MemoryDesc((1, 16, 6, 6), "f32", "nhwc")
    desc = dnn.ConvolutionDesc(src=src, out_channels=16, kernel=3, groups=groups, alg=alg)
    normal = np.random.default_rng(0).standard_normal
    x, w, bias = (normal(shape, np.float32) for shape in (src.shape, (16, 16 // groups, 3, 3), 16))
    accepting = [c.name for c in dnn.candidates(desc) if c.reason is None]
    for name in {name.split(":")[0]: name for name in reversed(accepting)}.values():
        pd = dnn.PrimitiveDesc(desc, impl=name)
        conv, packed = dnn.Primitive(pd), pd.pack_weights(w, bias)
        for twin in (duplicate(packed) for duplicate in COPIES):
            assert twin._array.ctypes.data % 64 == 0
            assert np.array_equal(conv(x, weights=twin), conv(x, weights=packed))
