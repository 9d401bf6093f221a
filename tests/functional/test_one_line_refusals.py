import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

import pooldnn as dnn

IMAGE = np.ones((4, 6), np.float32)
POOLS = [
    dnn.max_pool,
    dnn.min_pool,
    dnn.avg_pool,
    dnn.sum_pool,
    dnn.lp_pool,
    dnn.adaptive_max_pool,
    dnn.adaptive_avg_pool,
]
NO_NUMBERS = {
    "complex": np.ones(4, complex),
    "U1": ["a", "b"],
    "U4": "text",
    "'O'": np.array([1, None]),
    "M8": np.zeros(4, "datetime64[s]"),
    "x is a masked": [np.ma.array([1, 2], mask=[0, 1])] * 2,
    "ragged": [[1, 2], [3]],
    "scalar": 3.0,
    "DLPack.*grad": torch.ones(4, requires_grad=True),
    "no output window": np.ones((4, 0)),
}


@pytest.mark.parametrize("cause", NO_NUMBERS)
def test_input_that_is_no_array_of_numbers(cause):
    for pool in POOLS:
        with pytest.raises(dnn.InvalidArguments, match=cause):
            pool(NO_NUMBERS[cause], 2)


@pytest.mark.parametrize("size", [2, (2, 2)])
@pytest.mark.parametrize("pool", POOLS)
def test_a_photograph_is_never_pooled_across_its_colours_in_silence(pool, size):
    with pytest.raises(dnn.InvalidArguments, match=r"axes=\(0, 1\)"):
        pool(np.ones((8, 8, 3), np.uint8), size)


@pytest.mark.parametrize(
    ("pool", "arguments", "message"),
    [
        (dnn.max_pool, {"kernel": None}, "kernel=None"),
        (dnn.max_pool, {"kernel": ()}, r"kernel=\(\)"),
        (dnn.max_pool, {"kernel": (2, 2, 2)}, r"kernel=\(2, 2, 2\)"),
        (dnn.max_pool, {"kernel": 5}, "kernel=5.*no output window"),
        (dnn.max_pool, {"kernel": 2, "stride": (1,)}, r"stride=\(1,\)"),
        (dnn.max_pool, {"kernel": 2, "axes": 2}, "axes=2"),
        (dnn.max_pool, {"kernel": 2, "axes": (0, -2)}, "axes=.*twice"),
        (dnn.max_pool, {"kernel": 2, "axes": ()}, r"axes=\(\)"),
        (dnn.max_pool, {"kernel": 2, "engine": "cpu"}, "engine='cpu'"),
        (dnn.max_pool, {"kernel": 2, "return_indices": "yes"}, "return_indices='yes'"),
        (dnn.avg_pool, {"kernel": 2, "divisor_override": 0}, "divisor_override=0"),
        (dnn.avg_pool, {"kernel": 2, "rounding": "up"}, "rounding='up'"),
        (dnn.sum_pool, {"kernel": 2, "dtype": "i8"}, "dtype='i8'"),
        (dnn.lp_pool, {"kernel": 2, "p": 0}, "p=0"),
        (dnn.adaptive_avg_pool, {"output_size": []}, r"output_size=(\(\)|\[\])"),
        (dnn.adaptive_avg_pool, {"output_size": 2**62}, "output_size=4611686018427387904"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(pool, arguments, message):
    out = np.zeros((2, 3), np.float32)
    with pytest.raises(dnn.InvalidArguments, match=message):
        pool(IMAGE, out=out, **arguments)
    assert not out.any()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"kernel": 1}, {"kernel": True}),
        ({"kernel": (2, 2)}, {"kernel": (2, 2.0)}),
        ({"kernel": [2, 2]}, {"kernel": np.array([2.0, 2.0])}),
        ({"kernel": 2, "padding": (0, (0, 1))}, {"kernel": 2, "padding": (0, (0, 1.0))}),
        ({"kernel": 2, "axes": (0, 1)}, {"kernel": 2, "axes": (False, True)}),
    ],
)
def test_a_refusal_does_not_depend_on_earlier_calls(right, wrong):
    dnn.max_pool(IMAGE, **right)
    with pytest.raises(dnn.InvalidArguments, match="must be an integer"):
        dnn.max_pool(IMAGE, **wrong)


WRONG_OUTS = {
    r"out has shape \(3, 2\)": lambda x, y: y.reshape(3, 2),
    "out has .* dtype int32": lambda x, y: y.view(np.int32),
    "out is read-only": lambda x, y: np.broadcast_to(y, y.shape),
    "out overlaps x": lambda x, y: x[::2, ::2],
    "overlap its elements": lambda x, y: as_strided(y, strides=(4, 4)),
    "out is a masked": lambda x, y: np.ma.array(y),
    "out=": lambda x, y: y.tolist(),
}


@pytest.mark.parametrize("message", WRONG_OUTS)
def test_a_wrong_out_is_refused_and_nothing_is_written(message):
    x, y = np.arange(24, dtype=np.float32).reshape(4, 6), np.zeros((2, 3), np.float32)
    with pytest.raises(dnn.InvalidArguments, match=message):
        dnn.max_pool(x, 2, out=WRONG_OUTS[message](x, y))
    assert x.ravel().tolist() == list(range(24)) and not y.any()


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([0, 4], "indices holds 4"),
        ([-1, 2], "indices holds -1"),
        (np.uint64([0, 2**64 - 1]), "indices holds 18446744073709551615"),
        ([0.0, 2.0], "indices has .* float64"),
        ([0], r"indices has shape \(1,\)"),
    ],
)
def test_wrong_unpool_indices_are_refused_and_nothing_is_written(indices, message):
    out = np.ones(4)
    with pytest.raises(dnn.InvalidArguments, match=message):
        dnn.max_unpool([5.0, 6.0], indices, 4, out=out)
    assert out.all()


@pytest.mark.parametrize("side", [2**24, 2**31 - 1])
def test_an_output_too_large_to_allocate_is_out_of_memory(side):
    calls = [
        lambda: dnn.adaptive_avg_pool(IMAGE, side),
        lambda: dnn.sum_pool(IMAGE, 1, padding=side // 2 - 9),
        lambda: dnn.max_unpool(IMAGE, np.zeros(IMAGE.shape, int), side),
    ]
    for call in calls:
        with pytest.raises(dnn.Error) as caught:
            call()
        assert caught.value.status == dnn.Status.out_of_memory


def test_a_convolution_names_the_dtype_of_a_narrow_out():
    x, w = np.ones((1, 2, 5, 5), np.float32), np.ones((3, 2, 3, 3), np.float32)
    with pytest.raises(dnn.InvalidArguments, match="dtype float16, but the result has"):
        dnn.conv(x, w, out=np.empty((1, 3, 3, 3), np.float16))
