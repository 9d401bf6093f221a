from dataclasses import replace

import numpy as np
import pytest
from guard import guarded_bytes
from numpy.testing import assert_allclose, assert_array_equal

import pooldnn as dnn
from pooldnn.codegen.isa import at_or_below
from pooldnn.compat import arm
from pooldnn.compat.arm import PaddingValues, PoolingConfig, PoolingMethod, Requantize32

AVERAGE, MAX = arm.PoolingType
BASE = arm.PoolingArgs(
    AVERAGE,
    arm.PoolingWindow(3, 3),
    arm.PoolingStride(2, 2),
    False,
    2,
    8,
    8,
    5,
    4,
    4,
    PaddingValues(1, 1, 1, 1),
)
STAGE = Requantize32(3, 7, 1, 0, 0x50000000)
RECIPROCALS = {
    **{2**k: (0x40000000, 1 - k) for k in (1, 2, 3)},
    **{3: (0x55555556, -1), 5: (0x66666666, -2), 6: (0x55555556, -2)},
    **{7: (0x49249249, -2), 9: (0x71C71C72, -3)},
}


def saturate(x):
    return np.clip(x, -(2**31), 2**31 - 1)


def q(a, b):
    return saturate((a * b + 2**30) >> 31)


def s(x, e):
    return saturate(x << e) if e >= 0 else (x + (1 << -e - 1)) >> -e


def reciprocal(n):
    fraction, exponent = np.frexp(np.float32(1 / n))
    return RECIPROCALS.get(n, (round(float(fraction) * 2**31), int(exponent)))


def window_model(cells, n, pool_type, stage):
    """Arm's arithmetic for one window's cells, along axis 1."""
    if cells.dtype.kind == "f":
        return cells.max(1) if pool_type == MAX else cells.sum(1) / n
    m, e = reciprocal(n)
    if stage is None:
        return cells.max(1) if pool_type == MAX else s(cells.sum(1) * m >> 31, e)
    cells, left, right = (
        cells - stage.input_offset,
        stage.per_layer_left_shift,
        stage.per_layer_right_shift,
    )
    if pool_type == MAX:
        return s(q(s(cells.max(1), left), stage.per_layer_mul), right) + stage.output_offset
    t = left - right + e
    return (
        s(q(s(cells.sum(1), max(t, 0)), q(stage.per_layer_mul, m)), min(t, 0)) + stage.output_offset
    )


def model(x, args, dtype, stage=None):
    batches, height, width, channels = x.shape
    x, pad = x.astype(np.float64 if x.dtype.kind == "f" else np.int64), args.padding
    rows, cols = args.pool_window.rows or height, args.pool_window.cols or width
    y = np.empty((batches, args.output_rows, args.output_cols, channels))
    for i, j in np.ndindex(y.shape[1:3]):
        top, left = i * args.pool_stride.rows - pad.top, j * args.pool_stride.cols - pad.left
        cells = x[:, max(top, 0) : top + rows, max(left, 0) : left + cols]
        cells = cells.reshape(batches, -1, channels)
        padded = min(rows, height + pad.bottom - top) * min(cols, width + pad.right - left)
        n = cells.shape[1] if args.exclude_padding else padded
        y[:, i, j] = window_model(cells, n, args.pool_type, stage)
    return y if np.dtype(dtype).kind == "f" else y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def noise(args, dtype):
    rng = np.random.default_rng(0)
    shape = args.n_batches, args.input_rows, args.input_cols, args.n_channels
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(0, 256, shape).astype(dtype)


def run(args, src=np.float32, dst=None, stage=None, threads=1):
    """The first form, checked against the model."""
    pool, x, dst = arm.pooling(args, src, dst, stage), noise(args, src), dst or src
    y = np.full((args.n_batches, args.output_rows, args.output_cols, args.n_channels), 99, dst)
    space = guarded_bytes(pool.get_working_size(threads))
    for thread in reversed(range(threads)):
        pool.execute(x, y, space, thread, threads)
    assert pool.impl_name.startswith(("jit_", "vec_"))
    tolerance = {"float32": 1e-6, "float16": 2e-3}.get(y.dtype.name, args.pool_type == AVERAGE)
    assert_allclose(y, model(x, args, dst, stage), rtol=0, atol=tolerance)
    return y


def random_args(rng):
    window, stride = rng.integers(1, 5, 2), rng.integers(1, 4, 2)
    before, after = rng.integers(0, window), rng.integers(0, window)
    size = window + rng.integers(0, 9, 2)
    most = np.minimum(
        -((window - size - before - after) // stride) + 1, -(-(size + before) // stride)
    )
    out = np.maximum(1, most - rng.choice([0, 0, 1, 2], 2))
    return arm.PoolingArgs(
        arm.PoolingType(rng.integers(2)),
        arm.PoolingWindow(*window),
        arm.PoolingStride(*stride),
        *(rng.integers(2), rng.integers(1, 3), *size, rng.choice([1, 3, 16, 37]), *out),
        PaddingValues(*before[::-1], *after[::-1]),
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(seed):
    dtype = [np.float32, np.float16, np.int8, np.uint8][seed % 4]
    run(random_args(np.random.default_rng(seed)), dtype, threads=1 + seed % 3)


@pytest.mark.parametrize("seed", range(24))
def test_random_requantized_problems(seed):
    rng = np.random.default_rng([1, seed])
    src, dst = [np.int8, np.uint8][seed % 2], [np.int8, np.uint8][seed // 2 % 2]
    offsets, shifts = rng.integers(0, 100, 2), rng.integers(-2, 3, 2)
    stage = Requantize32(*offsets, *shifts, rng.integers(2**30, 2**31))
    run(random_args(rng), src, dst, stage, threads=1 + seed % 3)


@pytest.mark.parametrize(
    "shifts", [(0, 0), (3, -4), (-1, 0), (-3, 2), (0, 1), (31, -24), (-31, 31)]
)
def test_requantized_max_is_exact_for_shifts_in_either_direction(shifts):
    args = replace(BASE, pool_type=MAX, pool_window=arm.PoolingWindow(1, 2), n_channels=40)
    args.padding = PaddingValues()
    run(args, np.uint8, np.int8, Requantize32(128, -5, *shifts, 0x5A827999), threads=3)


@pytest.mark.parametrize(
    ("src", "dst"), [("float16", "float32"), ("float32", "float16"), ("uint8", "int8")]
)
def test_input_and_output_types_apart(src, dst):
    run(BASE, np.dtype(src), np.dtype(dst))


@pytest.mark.parametrize(
    "changes",
    [
        {"pool_type": MAX},
        {"exclude_padding": True},
        *({"pool_window": arm.PoolingWindow(*sizes)} for sizes in [(2, 3), (3, 2)]),
        *({"pool_stride": arm.PoolingStride(*steps)} for steps in [(1, 2), (2, 1)]),
        *({"padding": PaddingValues(*sides)} for sides in 1 - np.eye(4, dtype=int)),
    ],
    ids=str,
)
def test_each_field_changes_the_result(changes):
    args = replace(BASE, input_rows=7, input_cols=7)  # the last windows reach the padding
    assert not np.allclose(run(args), run(replace(args, **changes)))


@pytest.mark.parametrize("pool_type", arm.PoolingType)
@pytest.mark.parametrize("name", vars(STAGE))
def test_each_stage_field_changes_the_result(pool_type, name):
    args, stage = replace(BASE, pool_type=pool_type), replace(STAGE, **{name: -2})
    assert (run(args, np.int8, stage=STAGE) != run(args, np.int8, stage=stage)).any()


def test_a_window_of_0_is_the_whole_axis():
    whole = {"pool_window": arm.PoolingWindow(0, 0), "output_rows": 1, "output_cols": 1}
    args = replace(BASE, input_cols=5, padding=PaddingValues(), **whole)
    assert_allclose(run(args), noise(args, np.float32).mean((1, 2), keepdims=True), atol=1e-6)


def spread(shape, col, row, batch, dtype=np.float32):
    """A flat buffer of NaN that ends at a guard page, and the tensor inside it."""
    steps = np.array([batch, row, col, 1])
    size = np.dtype(dtype).itemsize
    flat = guarded_bytes(int((np.array(shape) - 1) @ steps + 1) * size).view(dtype)
    flat[:] = np.nan
    return flat, np.lib.stride_tricks.as_strided(flat, shape, steps * size)


@pytest.mark.parametrize("pool_type", arm.PoolingType)
def test_second_form_keeps_to_its_leading_dimensions(pool_type):
    args = replace(BASE, pool_type=pool_type)
    pool, expected = arm.pooling(args, "f32"), run(args)
    (src, x), (dst, y) = spread((2, 8, 8, 5), 7, 60, 500), spread(expected.shape, 6, 25, 111)
    x[...] = noise(args, np.float32)
    for pointers in (src, dst), (x, y):
        y[...] = 0
        space = bytearray(pool.get_working_size(1))
        pool.execute(pointers[0], 7, 60, 500, pointers[1], 6, 25, 111, space, 0, 1)
        assert_allclose(y, expected, atol=1e-6)
        assert np.count_nonzero(~np.isnan(dst)) == y.size


def test_third_form_overrides_shapes_and_padding():
    other = replace(BASE, n_batches=1, input_rows=12, input_cols=21, n_channels=9)
    other.padding, other.output_rows, other.output_cols = PaddingValues(2, 0, 0, 1), 6, 11
    x, y = noise(other, np.float32), np.empty((1, 6, 11, 9), np.float32)
    space = bytearray(arm.pooling(other, "f32").get_working_size(2))
    for thread in range(2):
        arm.pooling(BASE, "f32").execute(
            1,
            12,
            21,
            9,
            x,
            9,
            189,
            2268,
            other.padding,
            6,
            11,
            y,
            9,
            99,
            594,
            working_space=space,
            thread_id=thread,
            num_threads=2,
        )
    assert_allclose(y, model(x, other, np.float32), atol=1e-6)


def test_third_form_checks_its_working_space_against_its_own_shapes():
    small = arm.PoolingArgs(
        MAX, arm.PoolingWindow(21, 21), arm.PoolingStride(), False, 1, 21, 21, 16, 1, 1
    )
    large = replace(small, input_rows=28, input_cols=200, output_rows=8, output_cols=180)
    pool, needed = arm.pooling(small, "f32"), arm.pooling(large, "f32").get_working_size(2)
    assert pool.get_working_size(2) < needed
    x, y = noise(large, np.float32), np.zeros((1, 8, 180, 16), np.float32)
    shapes = 1, 28, 200, 16, x, 16, 200 * 16, x.size, (0, 0, 0, 0), 8, 180, y, 16, 180 * 16, y.size
    for space in None, bytearray(needed - 1):
        with pytest.raises(dnn.InvalidArguments, match="working_space has"):
            pool.execute(*shapes, space, 0, 2)
    assert not y.any()
    for thread in range(2):
        pool.execute(*shapes, guarded_bytes(needed), thread, 2)
    assert_array_equal(y, model(x, large, np.float32))


def chosen(channels=5, **config):
    return arm.pooling(replace(BASE, n_channels=channels, config=PoolingConfig(**config)), "f32")


def test_selection():
    assert chosen().impl_name.startswith("jit_blocked")
    assert chosen(1, method=PoolingMethod.DEPTHFIRST).impl_name.startswith("jit_blocked")
    assert chosen(1, method=PoolingMethod.PLANAR).impl_name.startswith("jit_planar")
    assert chosen(filter="ref").impl_name == "ref:any"
    isa = at_or_below(dnn.Engine().isa)[-1].name
    assert chosen(method="depthfirst", filter=isa).impl_name == f"jit_blocked:{isa}"
    run(replace(BASE, n_channels=1, config=PoolingConfig(PoolingMethod.PLANAR)))


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"method": PoolingMethod.PLANAR}, "jit_planar.*5 channels"),
        ({"filter": "sve"}, "sve"),
        ({"method": PoolingMethod.DEPTHFIRST, "filter": "ref"}, "filter='ref'"),
    ],
)
def test_an_empty_selection_gives_its_reason(config, reason):
    with pytest.raises(dnn.Unimplemented, match=reason):
        chosen(**config)


@pytest.mark.parametrize(
    ("changes", "types", "cause"),
    [
        ({"output_rows": 6}, ["f32"], "output_rows=6"),
        ({"output_cols": 0}, ["f32"], "output_cols=0"),
        ({"padding": (0, 0, 3, 0), "output_cols": 5}, ["f32"], "none may start past"),
        ({"input_rows": 0}, ["f32"], "input_rows=0"),
        ({"pool_stride": (0, 1)}, ["f32"], "pool_stride=0"),
        ({"pool_window": (2**32, 1)}, ["f32"], "rows=4294967296"),
        ({"pool_window": 3.0}, ["f32"], "pool_window=3.0"),
        ({"pool_type": "min"}, ["f32"], "pool_type='min'"),
        ({"pool_type": MAX, "padding": (3, 0, 0, 0)}, ["f32"], "only padding"),
        ({}, ["f64"], "input_type='f64'"),
        ({}, ["f32", "f32", STAGE], "output_stage"),
        ({}, ["u8", "s8", replace(STAGE, output_offset=128)], "output_offset=128"),
        ({}, ["u8", "u8", replace(STAGE, per_layer_left_shift=32)], "left_shift=32"),
    ],
)
def test_bad_problems(changes, types, cause):
    with pytest.raises(dnn.InvalidArguments, match=cause):
        arm.pooling(replace(BASE, **changes), *types)


def test_a_refused_execute_writes_nothing():
    pool, x, y = arm.pooling(BASE, "f32"), noise(BASE, np.float32), np.zeros(160, np.float32)
    space, before = bytearray(pool.get_working_size(2)), x.copy()
    for cause, *arguments in [
        ("input is too short", x, 6, 48, 384, y, 5, 20, 80, space, 0, 1),
        ("output is too short", x, y[:-1], space, 0, 1),
        ("ld_output=", x, 5, 40, 320, y, 4, 20, 80, space, 0, 1),
        ("ld_input=", x, 5, 39, 320, y, 5, 20, 80, space, 0, 1),
        ("ld_input_col=-5", x, -5, 40, 320, y, 5, 20, 80, space, 0, 1),
        ("input has dtype", x.astype(np.float64), y, space, 0, 1),
        ("input has shape", np.asfortranarray(x), y, space, 0, 1),
        ("output overlaps input", x, x, space, 0, 1),
        ("thread_id=2", x, y, space, 2, 2),
        ("5, 11 or 18", x, y),
    ]:
        with pytest.raises(dnn.InvalidArguments, match=cause):
            pool.execute(*arguments)
    assert not y.any()
    assert_array_equal(x, before)
