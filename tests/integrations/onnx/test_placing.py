"""Operators that place or move taps and rows, where ONNX Runtime is no oracle or input is bad."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_close, ints, normal, parsed

import pooldnn as dnn
from pooldnn.integrations.onnx import load


def agrees(body, feed, constants=()):
    model = parsed(body, feed, dict(constants), 24)
    assert_close(load(model)(**feed), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize("dtype", ["f2", "f8", "i4"])
def test_a_fold_of_a_volume_with_dilations(dtype):
    x = (9 * normal(2, 3 * 6, 2 * 3 * 2)).round().astype(dtype)
    window = "pads=[0, 1, 2, 1, 0, 0], strides=[1, 2, 2], dilations=[2, 1, 1]"
    body = f"y = Col2Im<{window}>(x, image, block)"
    agrees(body, {"x": x}, {"image": ints(3, 4, 3), "block": ints(2, 1, 3)})


def test_a_nan_is_folded_into_its_own_pixel_alone():
    x = np.ones((1, 2, 3), np.float32)
    x[0, 1, 1] = np.nan
    model = parsed("y = Col2Im(x, a, b)", {"x": x}, {"a": ints(1, 4), "b": ints(1, 2)}, 24)
    np.testing.assert_array_equal(load(model)(x), [[[[1, 2, np.nan, 1]]]])


def test_a_deformed_volume_with_whole_offsets_is_a_shifted_convolution():
    x, w = normal(2, 4, 5, 5, 6), normal(6, 2, 2, 1, 3)
    moves = np.zeros((2, 6, 3, 4, 5, 4), np.float32)
    moves[:, :, 2] = 2
    feed = {"x": x, "moves": moves.reshape(2, 18, 4, 5, 4)}
    net = load(parsed("y = DeformConv<group=2>(x, w, moves)", feed, {"w": w}, 24))
    shifted = np.pad(x[..., 2:], [(0, 0)] * 4 + [(0, 2)])
    assert_close(net(**feed), [dnn.conv(shifted, w, groups=2)])


@pytest.mark.parametrize("axis", [1, -2, 3])
@pytest.mark.parametrize(("mode", "starts"), [("linear", (0, 3)), ("circular", (4, 11))])
def test_each_member_writes_its_cache_from_its_own_position(axis, mode, starts):
    cache = normal(2, 5, 5, 5)
    feed = {"x": cache, "rows": np.take(cache + 9, [0, 1], axis), "at": ints(*starts)}
    agrees(f'y = TensorScatter<axis={axis}, mode="{mode}">(x, rows, at)', feed)
    del feed["at"]
    agrees(f"y = TensorScatter<axis={axis}>(x, rows)", feed)


@pytest.mark.parametrize("start", [-1, 4, 2**62])
def test_rows_beyond_the_cache_are_refused(start):
    feed = {"x": normal(2, 5, 3), "rows": normal(2, 2, 3), "at": ints(0, start)}
    with pytest.raises(dnn.InvalidArguments, match="'y'.*within the cache"):
        load(parsed("y = TensorScatter(x, rows, at)", feed, {}, 24))(**feed)


@pytest.mark.parametrize(
    ("body", "shape", "cause"),
    [
        ("y = Col2Im(x, image, block)", (1, 4, 5), "is not 9 blocks"),
        ("y = Col2Im(x, image, block)", (1, 5, 9), "is not 9 blocks"),
        ("y = DeformConv(w, w, x)", (1, 8, 1, 2), "its offset has the shape"),
        ("y = DeformConv<offset_group=2>(w, w, x)", (1, 16, 1, 1), "2 groups of offsets"),
        ("y = TensorScatter(w, x)", (1, 3, 3, 2), "do not fit axis 2"),
        ("y = TensorScatter<axis=0>(w, x)", (1, 3, 2, 2), "do not fit axis 0"),
    ],
)
def test_shapes_that_do_not_fit_are_refused_at_load(body, shape, cause):
    constants = {"image": ints(4, 4), "block": ints(2, 2), "w": normal(1, 3, 2, 2)}
    with pytest.raises(dnn.InvalidArguments, match=f"'y'.*{cause}"):
        load(parsed(body, {"x": normal(*shape)}, constants, 24))
