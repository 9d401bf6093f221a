"""The one-line calls on arrays as people have them, against NumPy and PyTorch."""

import array
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from torch.nn import functional

import pooldnn as dnn


def values(*shape, dtype=np.float32):
    """Small integers, so that there are ties and every sum is exact."""
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def by_numpy(reduce, x, kernel, axes):
    windows = sliding_window_view(np.asarray(x), kernel, axes)
    steps = [slice(None)] * np.ndim(x)
    for axis, size in zip(axes, kernel, strict=True):
        steps[axis] = slice(None, None, size)
    return reduce(windows[tuple(steps)], axis=tuple(range(-len(kernel), 0)))


def assert_same(got, expected):
    assert type(got) is np.ndarray
    np.testing.assert_array_equal(got, expected, strict=True)


class Witness:
    """Declines every problem, and notes which implementation takes it instead."""

    name = "witness:any"

    def __init__(self):
        self.engine, self.chosen = dnn.Engine(), []
        self.engine.register(self)

    def declines(self, desc):
        self.chosen.append(dnn.PrimitiveDesc(desc).impl_name)
        return "It only watches."

    def build(self, desc):
        raise AssertionError("it accepts nothing")


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


VIEWS = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "channels_last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "transposed": lambda x: x.transpose(2, 0, 3, 1),
    "crop": lambda x: x[1:, 1:, 2:-1, 3:],
    "every_other": lambda x: x[::2, :, :, ::2],
    "reversed": lambda x: x[::-1, ::-1, ::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1, :1], x.shape),
    "overlapping": lambda x: as_strided(x, x.shape, (4, 8, 4, 4)),
    "read_only_and_misaligned": misaligned,
    "big_endian": lambda x: x.astype(">f4"),
    "field_of_records": field_of_records,
}


@pytest.mark.parametrize("axes", [(2, 3), (1, 2), (3, 0)], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_and_axes_run_on_a_tuned_kernel(view, axes):
    x, witness = VIEWS[view](values(5, 4, 9, 13)), Witness()
    y = dnn.max_pool(x, (2, 3), axes=axes, engine=witness.engine)
    assert_same(y, by_numpy(np.max, x, (2, 3), axes))
    assert witness.chosen and "ref:any" not in witness.chosen


@pytest.mark.parametrize(
    ("shape", "kernel", "axes", "pooled"),
    [
        ((11,), 2, None, (0,)),
        ((6, 11), 2, None, (0, 1)),
        ((6, 11), (2,), None, (1,)),
        ((6, 11), 2, 0, (0,)),
        ((2, 6, 11), [2], None, (2,)),
        ((4, 6, 11), (2, 2, 2), None, (0, 1, 2)),
        ((6, 11, 3), 2, (0, 1), (0, 1)),
        ((6, 11, 4), np.int8(2), np.array([-3, -2]), (0, 1)),
        ((2, 3, 6, 11), 2, None, (2, 3)),
        ((2, 6, 11, 3), np.array([2, 2]), range(1, 3), (1, 2)),
        ((2, 3, 4, 6, 11), 2, None, (2, 3, 4)),
        ((2, 3, 4, 6, 11), (2, 2), None, (3, 4)),
        ((2, 4, 3, 4, 2, 5, 3), 2, [1, 3, 5], (1, 3, 5)),
        ((0, 3, 6, 11), 2, None, (2, 3)),
        ((6, 11, 0), 2, (0, 1), (0, 1)),
    ],
    ids=str,
)
def test_which_axes_are_pooled(shape, kernel, axes, pooled):
    x = values(*shape)
    assert_same(dnn.sum_pool(x, kernel, axes=axes), by_numpy(np.sum, x, [2] * len(pooled), pooled))


def test_each_per_axis_argument_follows_the_order_of_axes():
    x = values(12, 15)
    window = {"kernel": (2, 3), "stride": (1, 2), "padding": (0, (1, 2)), "dilation": (3, 1)}
    swapped = {name: value[::-1] for name, value in window.items()}
    padded = np.pad(x, [(0, 0), (1, 2)])
    expected = sliding_window_view(padded, (4, 3))[:, ::2, ::3].sum((2, 3))
    assert_same(dnn.sum_pool(x, **window), expected)
    assert_same(dnn.sum_pool(x, axes=(1, 0), **swapped), expected)
    assert_same(dnn.sum_pool(np.asfortranarray(x), **window), expected)


@pytest.mark.parametrize(
    "x",
    [
        [1.0, 5.0, 3.0, 2.0],
        (1, 5, 3, 2),
        array.array("h", [1, 5, 3, 2]),
        memoryview(bytes([1, 5, 3, 2])),
        torch.tensor([1.0, 5.0, 3.0, 2.0]),
        np.float32([1, 5, 3, 2]).view(np.recarray),
    ],
    ids=lambda x: type(x).__name__,
)
def test_array_likes(x):
    assert_same(dnn.max_pool(x, 2), np.asarray(x)[[1, 2]])


FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_results_keep_the_dtype_but_integer_sums_are_int64(dtype):
    x = values(4, 6, dtype=dtype)
    sums = by_numpy(np.sum, x.astype(np.int64), (2, 2), (0, 1))
    assert_same(dnn.min_pool(x, 2), by_numpy(np.min, x, (2, 2), (0, 1)))
    assert_same(dnn.sum_pool(x, 2), sums.astype(dtype) if dtype in FLOATS else sums)
    assert_same(
        dnn.avg_pool(x, 2), (sums / 4 if dtype in FLOATS else np.rint(sums / 4)).astype(dtype)
    )


def test_a_mask_has_a_max_and_a_min():
    mask = np.array([True, False, False, False, True, True])
    assert_same(dnn.max_pool(mask, 2), np.array([True, False, True]))
    assert_same(dnn.min_pool(mask, 2), np.array([False, False, True]))


@pytest.mark.parametrize("dtype", ["f64", "float64", np.float64, np.dtype("d"), float])
def test_dtype_asks_for_another_result(dtype):
    assert_same(dnn.avg_pool(np.uint8([1, 2, 255, 254]), 2, dtype=dtype), np.array([1.5, 254.5]))


WINDOW = {"stride": (2, 1), "padding": (1, 0), "ceil_mode": True}


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("max_pool", (3, 2), WINDOW | {"dilation": (1, 2)}),
        ("avg_pool", (3, 2), WINDOW),
        ("avg_pool", (3, 2), WINDOW | {"count_include_pad": False}),
        ("avg_pool", (3, 2), WINDOW | {"divisor_override": 5}),
        ("adaptive_max_pool", (3, 17), {}),
        ("adaptive_avg_pool", (3, 17), {}),
        ("adaptive_avg_pool", 1, {}),
    ],
)
def test_arguments_mean_what_they_do_in_pytorch(name, size, options):
    x = values(2, 3, 10, 13)
    expected = getattr(functional, f"{name}2d")(torch.from_numpy(x), size, **options)
    np.testing.assert_allclose(getattr(dnn, name)(x, size, **options), expected, 1e-6)


@pytest.mark.parametrize(("p", "norm"), [(1, 7), (2, 5), (3, 91 ** (1 / 3)), (np.inf, 4)])
def test_lp_is_the_norm_of_magnitudes(p, norm):
    np.testing.assert_allclose(dnn.lp_pool(np.float32([-4, 3]), 2, p=p), [norm], 1e-6)


@pytest.mark.parametrize("view", ["dense", "fortran", "channels_last", "reversed", "broadcast"])
def test_indices_and_unpooling_match_pytorch_whatever_the_strides(view):
    x = VIEWS[view](values(2, 3, 10, 13) // 20)
    tensor, window = torch.from_numpy(x.copy()), (3, 2, 1)
    y, indices = dnn.max_pool(x, *window, return_indices=True)
    their_y, their_indices = functional.max_pool2d(tensor, *window, return_indices=True)
    assert_same(y, their_y.numpy())
    assert_same(indices, their_indices.numpy())
    assert_same(dnn.min_pool(-x, *window, return_indices=True)[1], indices)
    unpooled = functional.max_unpool2d(their_y, their_indices, *window, x.shape).numpy()
    for size in x.shape, x.shape[2:]:
        assert_same(dnn.max_unpool(y, indices, size), unpooled)
    theirs = functional.adaptive_max_pool2d(tensor, (4, 5), return_indices=True)[1]
    assert_same(dnn.adaptive_max_pool(x, (4, 5), return_indices=True)[1], theirs.numpy())


def test_indices_count_within_the_pooled_axes_alone():
    image = values(6, 8, 3)
    y, indices = dnn.max_pool(image, 2, axes=(0, 1), return_indices=True)
    assert_same(
        np.take_along_axis(image.reshape(48, 3), indices.reshape(12, 3), 0), y.reshape(12, 3)
    )
    back = dnn.max_unpool(y, indices, (6, 8), axes=(0, 1))
    assert_same(dnn.sum_pool(back, 2, axes=(0, 1)), y)
    assert np.all((back == image) | (back == 0))


@pytest.mark.parametrize("view", ["dense", "fortran", "channels_last", "reversed"])
@pytest.mark.parametrize("axes", [(2, 3), (1, 2)], ids=str)
def test_out_may_be_any_view_and_only_it_is_written(view, axes):
    x = values(2, 4, 6, 8)
    expected = by_numpy(np.max, x, (2, 2), axes)
    canvas = VIEWS[view](np.zeros(np.add(expected.shape, 2), np.float32))
    out = canvas[1:-1, 1:-1, 1:-1, 1:-1]
    assert dnn.max_pool(x, 2, axes=axes, out=out) is out
    assert_same(canvas, np.pad(expected, 1))


def test_out_may_be_a_tensor():
    out = torch.zeros(2, dtype=torch.bfloat16)
    assert dnn.max_pool(torch.tensor([1, 5, 3, 2]).bfloat16(), 2, out=out) is out
    assert out.tolist() == [5, 3]


def test_repeated_calls_return_new_arrays_and_read_the_input_anew():
    x = values(4, 4)
    first = dnn.max_pool(x, 2)
    x += 1
    assert_same(dnn.max_pool(x, 2), first + 1)


@pytest.mark.parametrize("view", ["dense", "fortran", "crop", "reversed"])
def test_the_input_is_not_copied(view):
    x = VIEWS[view](np.ones((2, 3, 512, 512), np.float32))
    dnn.avg_pool(x, 8)
    tracemalloc.start()
    dnn.avg_pool(x, 8)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 16


@pytest.mark.parametrize("shape", [(2**31 + 2**20,), (2**15 + 8, 2**16)], ids=["signal", "image"])
def test_the_far_end_of_a_mapped_file_past_2_to_the_31(tmp_path, shape):
    """The file is sparse, and the stride leaves most of it unread."""
    path, corner = tmp_path / "large.u8", (slice(-2, None),) * len(shape)
    written = np.memmap(path, np.uint8, "w+", shape=shape)
    written[corner] = values(*written[corner].shape, dtype=np.uint8) + 1
    x = np.memmap(path, np.uint8, "r", shape=shape)
    stride = [{2**15 + 8: 16387, 2**16: 2}.get(n, (n - 2) // 2) for n in shape]
    y, indices = dnn.max_pool(x, 2, stride, return_indices=True)
    assert y.ravel()[-1] == x[corner].max() and np.count_nonzero(y) == 1
    assert indices.ravel()[-1] > 2**31 and x.ravel()[indices.ravel()[-1]] == x[corner].max()
    assert_same(dnn.max_pool(x, 2, stride), y)
    assert dnn.sum_pool(x, 2, stride).ravel()[-1] == x[corner].sum()
    del x, written  # Windows cannot delete a mapped file
    path.unlink()


def test_axes_that_fold_into_no_n_and_c_are_looped_over():
    x = values(3, 4, 3, 5, 8)[:, :3, :2, :4]
    for axes in (0,), (2,), (4,):
        y, indices = dnn.max_pool(x, 2, axes=axes, return_indices=True)
        assert_same(y, by_numpy(np.max, x, (2,), axes))
        assert_same(np.take_along_axis(x, indices, axes[0]), y)


def random_view(rng, shape):
    """Zeros of `shape`, cut with random steps from an array in a random axis order."""
    steps, order = rng.choice([1, 1, 1, -1, 2], len(shape)), rng.permutation(len(shape))
    sizes = np.array(shape) * abs(steps) + (rng.random(len(shape)) < 0.2)
    base = np.zeros(sizes[order], np.int32).transpose(np.argsort(order))
    return base[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]


@pytest.mark.parametrize("seed", range(40))
def test_random_views_of_the_input_and_of_out(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 1, 2, 3, 4, 7], rng.integers(1, 7)).tolist()
    axes = rng.permutation(len(shape))[: rng.integers(1, 4)].tolist()
    kernel = [int(rng.integers(1, min(shape[axis], 3) + 1)) for axis in axes]
    x = random_view(rng, shape)
    x[...] = rng.permutation(x.size).reshape(shape)
    expected = by_numpy(np.max, x, kernel, axes)
    out = random_view(rng, expected.shape) if seed % 2 else None
    result = dnn.max_pool(x, kernel, axes=axes, out=out, return_indices=seed % 4 > 1)
    assert_same(result[0] if seed % 4 > 1 else result, expected)
    if seed % 4 > 1:
        unpooled = dnn.max_unpool(*result, [shape[axis] for axis in axes], axes=axes)
        assert_same(unpooled, np.where(np.isin(x, expected), x, 0))


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
def test_a_memory_counts_in_its_logical_order(tag):
    x = values(1, 12, 8, 8)
    src = dnn.Memory(dnn.MemoryDesc(x.shape, "f32", tag))
    dnn.reorder(x, dnn.MemoryDesc(x.shape, "f32", "nchw"), src.desc, out=src)
    out = dnn.Memory(dnn.MemoryDesc((1, 12, 4, 4), "f32", "nhwc"))
    dnn.max_pool(src, 2, out=out)
    assert_same(out.array.transpose(0, 3, 1, 2), by_numpy(np.max, x, (2, 2), (2, 3)))


def test_an_input_too_large_to_copy_is_out_of_memory():
    with pytest.raises(dnn.Error) as caught:
        dnn.max_pool(np.broadcast_to(np.zeros(1, ">f4"), (2**24, 2**24)), 2**24)
    assert caught.value.status == dnn.Status.out_of_memory
