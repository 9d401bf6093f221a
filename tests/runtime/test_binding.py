import gc
import weakref

import numpy as np
import pytest
import torch
from guard import guarded_bytes

import pooldnn as dnn


def read_only(array):
    array.flags.writeable = False
    return array


def channels_last_pool(dims):
    desc = dnn.PoolingDesc(alg="max", src=dnn.MemoryDesc(dims, "f32", "nhwc"), kernel=(2, 1))
    return dnn.Primitive(dnn.PrimitiveDesc(desc))


@pytest.fixture
def wide(desc):
    """A primitive that needs scratch memory."""
    window = {"kernel": 21, "stride": 1, "padding": 10}
    pd = dnn.PrimitiveDesc(desc.model_copy(update=window), dnn.Engine(threads=2))
    assert pd.scratchpad_size(1) > 0
    return dnn.Primitive(pd)


def test_a_bound_primitive_reads_its_arrays_anew(pool, x, y, expected):
    run = pool.bind(src=x, dst=y)
    run()
    x *= 2
    run()
    assert np.array_equal(y, 2 * expected)


def test_a_bound_primitive_keeps_its_arrays_alive_and_no_longer(pool, x, y, expected):
    src = x.copy()
    alive, run = weakref.ref(src), pool.bind(src=src, dst=y)
    del src
    gc.collect()
    run()
    assert alive() is not None and np.array_equal(y, expected)
    del run
    assert alive() is None


def test_a_call_answers_in_the_convention_of_its_input(x):
    pool, expected = channels_last_pool(x.shape), np.maximum(x[:, :, ::2], x[:, :, 1::2])
    physical = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    assert np.array_equal(pool(physical), expected.transpose(0, 2, 3, 1))
    assert np.array_equal(pool(physical.transpose(0, 3, 1, 2)), expected)
    result = pool(dnn.Memory(pool.pd.src_desc, physical))
    assert result.desc == pool.pd.dst_desc
    assert np.array_equal(result.array, expected.transpose(0, 2, 3, 1))


def test_a_shape_that_fits_both_ways_is_physical_unless_it_comes_by_dlpack():
    cube = np.arange(64, dtype=np.float32).reshape(1, 4, 4, 4)
    pool = channels_last_pool(cube.shape)
    assert np.array_equal(pool(cube), cube[:, 1::2])
    tensor = torch.from_numpy(cube)
    assert np.array_equal(pool(tensor.to(memory_format=torch.channels_last)), cube[:, :, 1::2])
    with pytest.raises(dnn.InvalidArguments, match="strides"):
        pool(tensor)


def test_torch_tensors_are_used_in_place(pool, x, expected):
    dst = torch.zeros(expected.shape)
    pool.bind(src=torch.from_numpy(x), dst=dst)()
    assert np.array_equal(dst.numpy(), expected)


def test_the_stride_of_an_axis_of_one_is_ignored(desc, x, expected):
    src = dnn.MemoryDesc((1, 16, 64, 64), "f32", "nchw")
    pool = dnn.Primitive(dnn.PrimitiveDesc(desc.model_copy(update={"src": src})))
    assert np.array_equal(pool(x[1][None]), expected[1:])


REFUSALS = {
    "src has shape \\(1, 16": lambda x, y: {"src": x[:1]},
    "dst has shape \\(2, 16, 1024": lambda x, y: {"dst": y.reshape(2, 16, -1)},
    "src has dtype float64": lambda x, y: {"src": x.astype(np.float64)},
    "src has dtype [<>]f4": lambda x, y: {"src": x.astype(x.dtype.newbyteorder())},
    "dst has dtype int32": lambda x, y: {"dst": y.view(np.int32)},
    "src has .* strides \\(1, 2, 32": lambda x, y: {"src": np.asfortranarray(x)},
    "dst has .* strides .*-1\\)": lambda x, y: {"dst": y[..., ::-1]},
    "dst is read-only": lambda x, y: {"dst": read_only(y[:])},
    "dst overlaps src": lambda x, y: {"dst": x.ravel()[-y.size :].reshape(y.shape)},
    "src is a masked array": lambda x, y: {"src": np.ma.array(x)},
    "src=.*must be a Memory": lambda x, y: {"src": [1.0]},
    "src=.*DLPack": lambda x, y: {"src": torch.from_numpy(x).requires_grad_()},
    "dst is missing": lambda x, y: {"dst": None},
    "weights is no argument": lambda x, y: {"weights": x},
    "operands\\[0\\] is no argument": lambda x, y: {"operands": [x]},
    "scratchpad overlaps dst": lambda x, y: {"scratchpad": y},
    "scratchpad is read-only": lambda x, y: {"scratchpad": bytes(64)},
    "scratchpad=3": lambda x, y: {"scratchpad": 3},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_wrong_tensor_is_refused_and_nothing_is_written(pool, x, y, message):
    original, tensors = x.copy(), {"src": x, "dst": y} | REFUSALS[message](x, y)
    with pytest.raises(dnn.InvalidArguments, match=message):
        pool.execute(dnn.Stream(pool.pd.engine), **tensors)
    assert np.array_equal(x, original) and not y.any()


def test_views_that_interleave_do_not_overlap():
    both = np.float32([[[1, 0, 2, 0, 3, 0]]])
    md = dnn.MemoryDesc((1, 1, 3), "f32", strides=(6, 6, 2))
    desc = dnn.PoolingDesc(alg="sum", src=md, dst=md, kernel=3, stride=1, padding=1)
    dnn.Primitive(dnn.PrimitiveDesc(desc)).bind(src=both[..., ::2], dst=both[..., 1::2])()
    assert both.ravel().tolist() == [1, 3, 2, 6, 3, 5]


@pytest.mark.parametrize(
    ("share", "message"),
    [
        ((2, 2), "thread_id=2"),
        ((-1, 2), "thread_id=-1"),
        ((0.0, 2), "thread_id=0.0"),
        ((0, 0), "num_threads=0"),
        ((0, 2**32 + 1), "num_threads=4294967297"),
        ((0,), "num_threads=None"),
    ],
)
def test_a_share_out_of_range_is_refused(pool, x, y, share, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        pool.bind(src=x, dst=y)(*share)
    assert not y.any()


def test_the_users_scratchpad_is_the_one_used(wide, x):
    scratchpad, y = guarded_bytes(wide.pd.scratchpad_size(3)), np.zeros_like(x)
    slices, run = scratchpad.reshape(3, -1), wide.bind(src=x, dst=y, scratchpad=scratchpad)
    for thread_id in range(3):
        before = slices.copy()
        run(thread_id, 3)
        assert (slices != before).any(axis=1).nonzero()[0].tolist() == [thread_id]
    assert np.array_equal(y, wide(x))


def test_a_short_scratchpad_is_refused(wide, x):
    one, y = wide.pd.scratchpad_size(1), np.zeros_like(x)
    with pytest.raises(dnn.InvalidArguments, match=f"scratchpad has {one - 1} bytes.*needs {one}"):
        wide.bind(src=x, dst=y, scratchpad=bytearray(one - 1))
    run = wide.bind(src=x, dst=y, scratchpad=bytearray(one))
    for share in (), (0, 2):
        with pytest.raises(dnn.InvalidArguments, match=f"num_threads=2 needs {2 * one}"):
            run(*share)
    assert not y.any()


@pytest.mark.parametrize("impl", ["vec_nchw", "ref"])
def test_the_c_function_runs_a_share(desc, x, y, expected, impl):
    run = dnn.Primitive(dnn.PrimitiveDesc(desc, impl=impl)).bind(src=x, dst=y)
    for out_of_range in (-1, 3), (3, 3), (0, 0):
        run.c_function(run.c_argument, *out_of_range)
    assert not y.any()
    for thread_id in 2, 0, 1:
        assert not np.array_equal(y, expected)
        run.c_function(run.c_argument, thread_id, 3)
    assert np.array_equal(y, expected)


def test_the_c_function_stays_inside_a_short_scratchpad(wide, x):
    y = np.zeros_like(x)
    run = wide.bind(src=x, dst=y, scratchpad=guarded_bytes(wide.pd.scratchpad_size(1)))
    for thread_id in range(4):
        run.c_function(run.c_argument, thread_id, 4)
    assert np.array_equal(y, wide(x))


def test_an_output_too_large_to_allocate_is_out_of_memory():
    src = dnn.MemoryDesc((1, 1, 1, 1), "f32", "nchw")
    pd = dnn.PrimitiveDesc(dnn.PoolingDesc(alg="max", src=src, output_size=2**28))
    with pytest.raises(dnn.Error) as caught:
        dnn.Primitive(pd)(np.ones(src.shape, np.float32))
    assert caught.value.status == dnn.Status.out_of_memory


def test_a_plane_too_large_for_the_reference_is_out_of_memory():
    src = dnn.MemoryDesc((1, 1, 2**28, 2**28), "f32", strides=(0, 0, 0, 0))
    pd = dnn.PrimitiveDesc(dnn.PoolingDesc(alg="max", src=src, output_size=1), impl="ref")
    with pytest.raises(dnn.Error) as caught:
        dnn.Primitive(pd)(dnn.Memory(src))
    assert caught.value.status == dnn.Status.out_of_memory


def test_a_strided_src_keeps_its_axis_order_in_the_result():
    x = np.random.default_rng(0).random((1, 8, 8, 4), np.float32).transpose(0, 3, 1, 2)
    src = dnn.MemoryDesc(x.shape, "f32", strides=[step // 4 for step in x.strides])
    y = dnn.Primitive(dnn.PrimitiveDesc(dnn.PoolingDesc(alg="max", src=src, kernel=2)))(x)
    assert np.array_equal(y, x.reshape(1, 4, 4, 2, 4, 2).max(axis=(3, 5)))


def test_a_primitive_cannot_be_given_another_problem(pool):
    for holder, name in (pool, "pd"), (pool.pd, "desc"), (pool.pd, "engine"):
        with pytest.raises(AttributeError):
            setattr(holder, name, getattr(holder, name))
