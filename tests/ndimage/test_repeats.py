"""A repeated call skips reading its arguments, and must not differ from a first one for that."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import pooldnn as dnn
from pooldnn import ndimage
from pooldnn.ndimage import arguments

RNG = np.random.default_rng(0)
CROSS = scipy.ndimage.generate_binary_structure(2, 1)
CALLS = [
    ("maximum_filter", "u1", (3,)),
    ("median_filter", "u1", (None, CROSS)),
    ("gaussian_filter", "f8", ((1, 2.0),)),
    ("correlate", "f4", (RNG.random((5, 5)),)),
    ("sobel", "f4", (0, np.float64)),
    ("binary_dilation", "?", ()),
]


def picture(dtype, order="C"):
    return np.asarray(RNG.integers(0, 9 if dtype != "?" else 2, (70, 90)), dtype, order)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("name", "dtype", "given"), CALLS)
def test_a_repeat_reads_no_argument_and_gives_a_new_array(name, dtype, given, order, monkeypatch):
    first = getattr(ndimage, name)(picture(dtype, order), *given)
    monkeypatch.delattr(arguments, "real_array")
    again = getattr(ndimage, name)(x := picture(dtype, order), *given)
    assert_allclose(again, getattr(scipy.ndimage, name)(x, *given), rtol=1e-6, strict=True)
    assert again.strides == first.strides
    assert not np.shares_memory(again, first)


def test_a_tensor_that_was_changed_in_place_counts():
    x, weights = picture("f4"), pytest.importorskip("torch").ones(3, 3)
    first = ndimage.correlate(x, weights)
    weights *= 2
    assert_array_equal(ndimage.correlate(x, weights), 2 * first)


def test_weights_that_were_changed_in_place_count():
    x, weights = picture("f4"), np.ones((3, 3))
    for centre in 1, 5:
        weights[1, 1] = centre
        assert_array_equal(ndimage.correlate(x, weights), scipy.ndimage.correlate(x, weights))


def test_a_small_output_is_written_each_time():
    x = picture("u1")[:8].copy()
    for _ in range(2):
        out = np.zeros_like(x)
        assert ndimage.maximum_filter(x, 3, output=out) is out


def test_an_equal_number_of_the_wrong_type_is_still_refused():
    ndimage.rank_filter(x := picture("u1"), 2, 3)
    with pytest.raises(dnn.InvalidArguments, match="rank"):
        ndimage.rank_filter(x, 2.0, 3)


def test_a_repeat_that_overflows_is_mended():
    ndimage.uniform_filter(x := picture("f8"), 3)
    assert_allclose(ndimage.uniform_filter(x * 0 + 1e308, 3), 1e308)


@pytest.mark.parametrize("name", ["median_filter", "grey_erosion", "grey_opening"])
def test_each_call_warns_at_the_callers_line(name):
    for _ in range(2):
        with pytest.warns(UserWarning, match="ignoring size") as caught:
            getattr(ndimage, name)(picture("u1"), 3, CROSS)
        assert {each.filename for each in caught} == {__file__}
