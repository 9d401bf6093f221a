import random

import numpy as np
import pytest
from convolution_cases import describe, normal

import pooldnn as dnn
from pooldnn.convolution.cook_toom import transforms
from tools.bench.winograd_error import error

TILES = [(tile, taps) for tile in (4, 6, 8) for taps in range(2, tile)]


@pytest.mark.parametrize(("tile", "taps"), TILES)
def test_the_transforms_correlate_exactly(tile, taps):
    dice = random.Random(tile * taps)
    d, g = ([dice.randint(-(10**9), 10**9) for _ in range(n)] for n in (tile, taps))
    inputs, weights, outputs = (np.array(matrix, object) for matrix in transforms(tile, taps))
    expected = [sum(d[i + k] * g[k] for k in range(taps)) for i in range(tile - taps + 1)]
    assert (
        list(outputs @ ((weights @ np.array(g, object)) * (inputs @ np.array(d, object))))
        == expected
    )


@pytest.mark.parametrize(("tile", "taps"), TILES)
def test_the_error_of_a_tile(tile, taps):
    assert error(taps, tile, channels=64) < {4: 2e-6, 6: 3e-5, 8: 6e-5}[tile]


@pytest.mark.parametrize(
    ("kernel", "fields", "reason"),
    [
        ((3, 3), {"stride": 2}, "stride 1"),
        ((3, 3), {"dilation": 2}, "dilation 1"),
        ((3, 5), {}, "square"),
        ((1, 1), {}, "at least 2 taps"),
        ((9, 9), {}, "too small"),
        ((5, 5), {"winograd_unit": 4}, "tile of 4 is too small"),
        ((2, 2), {"transposed": True, "stride": 2}, "phases"),
    ],
)
def test_what_winograd_cannot_do_is_unimplemented(kernel, fields, reason):
    desc = describe(normal(1, 8, 12, 12), normal(8, 8, *kernel), alg="winograd", **fields)
    with pytest.raises(dnn.Unimplemented, match=reason):
        dnn.PrimitiveDesc(desc)


def test_integers_have_no_winograd():
    desc = describe(np.ones((1, 8, 9, 9), np.int8), np.ones((8, 8, 3, 3), np.int8), alg="winograd")
    with pytest.raises(dnn.Unimplemented, match="not exact"):
        dnn.PrimitiveDesc(desc)


def test_a_nan_spreads_no_further_than_its_tiles():
    x, w = normal(1, 8, 30, 30), normal(8, 8, 3, 3)
    x[0, 2, 14, 14] = np.nan
    pd = dnn.PrimitiveDesc(describe(x, w, padding=1, alg="winograd", winograd_unit=4))
    spoiled = np.isnan(dnn.Primitive(pd)(x, weights=pd.pack_weights(w)))
    assert spoiled[..., 13:16, 13:16].all()
    assert spoiled.sum() == spoiled[..., 12:16, 12:16].sum()
