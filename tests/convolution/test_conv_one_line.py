import numpy as np
import pytest
from convolution_cases import assert_close, normal
from numpy.testing import assert_array_equal

import pooldnn as dnn
from pooldnn.core.cache import Cache
from pooldnn.functional import packing

torch = pytest.importorskip("torch")

VIEWS = {
    "C order": lambda x: x,
    "channels last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "Fortran order": np.asfortranarray,
    "reversed": lambda x: x[:, ::-1, ::-1, ::-1],
    "every other": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1, :, :1], x.shape),
    "big-endian": lambda x: x.astype(">f4"),
}


def _torch(name, *arrays, **options):
    function = getattr(torch.nn.functional, f"{name}{arrays[0].ndim - 2}d")
    return function(*(torch.from_numpy(a.astype(np.float64)) for a in arrays), **options).numpy()


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_matches_pytorch(name, rank):
    x, w, bias = normal(2, 6, *(7, 8, 9)[:rank]), normal(6, 3, *(3, 2, 4)[:rank]), normal(6)
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    options |= {"output_padding": 1} if name == "conv_transpose" else {}
    y = getattr(dnn, name)(x, w, bias, **options)
    assert y.dtype == x.dtype
    assert_close(y, _torch(name, x, w, bias, **options))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("groups", [1, 10])
def test_any_strides(view, groups):
    x, w = VIEWS[view](normal(2, 10, 9, 20)), VIEWS[view](normal(10, 10 // groups, 3, 3))
    for _ in "packing", "again":
        assert_close(dnn.conv(x, w, groups=groups), _torch("conv", x, w, groups=groups))


def test_lists_and_out():
    out = np.zeros((1, 1, 6))
    dnn.conv([[[1.0, 2, 3, 4]]], [[[1, 10]]], [100], out=out[..., ::2])
    assert_array_equal(out, [[[121, 0, 132, 0, 143, 0]]])


def test_an_empty_batch():
    assert dnn.conv(normal(0, 3, 5), normal(4, 3, 2)).shape == (0, 4, 4)
    assert dnn.conv_transpose(normal(0, 3, 5), normal(3, 4, 2), stride=2).shape == (0, 4, 10)


def test_weights_too_large_to_keep_live_through_their_run(monkeypatch):
    monkeypatch.setattr(packing._kept, "capacity", 0)
    x, w = normal(1, 512, 3), normal(512, 512, 3)
    assert_close(dnn.conv(x, w), _torch("conv", x, w))


def test_no_channels():
    assert dnn.conv(normal(1, 3, 5), normal(0, 3, 2)).shape == (1, 0, 4)
    assert_array_equal(dnn.conv(normal(1, 0, 3), normal(1, 0, 2), [7]), [[[7, 7]]])


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_weights_changed_in_place_are_seen(name):
    x, w, bias = normal(1, 16, 12, 12), normal(16, 16, 3, 3), normal(16)
    for changed, index in (w, 0), (w, -1), (bias, 3), (w, 1000):
        assert_close(getattr(dnn, name)(x, w, bias), _torch(name, x, w, bias))
        changed.flat[index] += 10
    assert_close(getattr(dnn, name)(x, w), _torch(name, x, w))


def test_unchanged_weights_are_packed_once_within_a_memory_limit(monkeypatch):
    packings, pack = [], dnn.PrimitiveDesc.pack_weights
    monkeypatch.setattr(
        dnn.PrimitiveDesc, "pack_weights", lambda *a: packings.append(a) or pack(*a)
    )
    monkeypatch.setattr(packing, "_kept", Cache(100_000))
    monkeypatch.setattr(packing, "_MOST_BYTES", 100_000)
    x, layers = normal(1, 64, 5), [normal(64, 64, 1, seed=seed) for seed in range(9)]
    for w in layers[:2] * 3:
        dnn.conv(x, w)
    assert len(packings) == 2
    for w in layers:
        dnn.conv(x, w)
    assert 0 < sum(entry.weight for entry in packing._kept._entries.values()) <= 100_000


@pytest.mark.parametrize(
    ("x", "w", "complaint"),
    [
        (normal(4, 4), normal(2, 2), "two leading axes"),
        (normal(1, 3, 8), normal(2, 3, 3, 3), "two leading axes"),
        (normal(1, 3, 8), normal(2, 4, 3), "weights has shape"),
        (normal(1, 3, 8), np.ones((2, 3, 3)), "weights has dtype"),
        (normal(1, 3, 8), normal(2, 3, 2), "out has shape"),
    ],
)
def test_bad_input_writes_nothing(x, w, complaint):
    out = np.zeros((1, 2, 6), np.float32)
    with pytest.raises(dnn.InvalidArguments, match=complaint):
        dnn.conv(x, w, out=out)
    assert not out.any()
