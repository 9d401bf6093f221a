"""Border modes, float weights on integers and 16-bit sums, on every strategy that takes them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pooldnn as dnn
from tools.fuzz.running import ISAS, engine_for, forced_strategies, run_once

MODES = ["edge", "reflect", "symmetric", "wrap"]
# src's shape and layout, the weights' shape, and options.
CASES = {
    "planar": ((1, 3, 9, 37), "nchw", (5, 3, 3, 3), {"padding": 1}),
    "deep": ((1, 33, 7, 9), "nhwc", (6, 33, 3, 3), {"padding": [(2, 1), (1, 3)]}),
    "strided": ((2, 2, 11, 41), "nchw", (3, 2, 3, 5), {"padding": 2, "stride": 2}),
    "depthwise": ((1, 17, 6, 21), "nhwc", (17, 1, 3, 3), {"padding": 2, "dilation": 2}),
    "long padding": ((1, 1, 2, 3), "nchw", (1, 1, 4, 5), {"padding": [(5, 7), (9, 8)]}),
    "one pixel": ((1, 4, 1, 1), "nhwc", (4, 1, 3, 3), {"padding": 1}),
}


def correlated(x, w, desc, wide=np.float64):
    padded = np.pad(x.astype(wide), [(0, 0), (0, 0), *desc.padding], str(desc.padding_mode))
    (down, right), (high, broad) = desc.stride, desc.dilation
    extents = [(taps - 1) * gap + 1 for taps, gap in zip(desc.kernel, desc.dilation, strict=True)]
    windows = sliding_window_view(padded, extents, (2, 3))[:, :, ::down, ::right, ::high, ::broad]
    windows = windows.reshape(len(x), desc.groups, -1, *windows.shape[2:])
    filters = w.astype(wide).reshape(desc.groups, -1, *w.shape[1:])
    return np.einsum("ngihwab,goiab->ngohw", windows, filters).reshape(desc.dst_desc.dims)


def described(case, dtype, dst=None, **fields):
    shape, layout, w_shape, options = CASES[case]
    fields |= {"out_channels": w_shape[0], "kernel": w_shape[2:], "groups": shape[1] // w_shape[1]}
    desc = dnn.ConvolutionDesc(src=dnn.MemoryDesc(shape, dtype, layout), **fields, **options)
    if dst:
        desc = desc.model_copy(update={"dst": dnn.MemoryDesc(desc.dst_desc.dims, dst, layout)})
    return desc, shape, w_shape


def results(desc, turn, **inputs):
    """Of the reference and of each strategy, on the ISA whose turn it is."""
    pd = dnn.PrimitiveDesc(desc, engine_for(list(ISAS)[turn % len(ISAS)]))
    assert pd.impl_name.startswith("jit")
    for name, each in (
        forced_strategies(pd) | {"ref": dnn.PrimitiveDesc(desc, impl="ref")}
    ).items():
        yield name, run_once(each, {"bias": None} | inputs, side=["start", "end"][turn % 2])["dst"]


@pytest.mark.parametrize(("turn", "case"), list(enumerate(CASES)))
def test_a_border_is_np_pad(turn, case):
    rng = np.random.default_rng(turn)
    desc, shape, w_shape = described(case, "f32", padding_mode=MODES[turn % 4])
    x, w = rng.standard_normal(shape, np.float32), rng.standard_normal(w_shape, np.float32)
    if case == "deep":
        x[0, 0, 1, 1] = np.nan  # Winograd redoes the pixels around it
    for name, got in results(desc, turn, src=x, weights=w):
        np.testing.assert_allclose(got, correlated(x, w, desc), atol=2e-3, err_msg=name)


@pytest.mark.parametrize(
    ("turn", "case", "dtype", "weights", "dst"),
    [
        (0, "planar", "int16", "int16", "int64"),
        (1, "depthwise", "uint16", "int16", "int32"),
        (2, "deep", "uint8", "int8", "int32"),
    ],
)
def test_integer_sums_are_exact(turn, case, dtype, weights, dst):
    rng = np.random.default_rng(turn)
    desc, shape, w_shape = described(case, dtype, dst, padding_mode=MODES[turn + 1])
    x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    w = rng.integers(np.iinfo(weights).min, np.iinfo(weights).max, w_shape, weights)
    bias = rng.integers(-(2**30), 2**30, len(w), np.int32)
    sums = correlated(x, w, desc, np.int64) + bias[:, None, None]
    for name, got in results(desc, turn, src=x, weights=w, bias=bias):
        assert np.array_equal(got, sums.clip(np.iinfo(dst).min, np.iinfo(dst).max)), name


@pytest.mark.parametrize(("dtype", "real"), [("uint8", "float32"), ("int32", "float64")])
def test_float_weights_on_integers_round_once(dtype, real):
    rng = np.random.default_rng(0)
    desc, shape, w_shape = described("planar", dtype, weights_dtype=real, padding_mode="reflect")
    x, w = rng.integers(0, 255, shape, dtype), (rng.integers(-9, 16, w_shape) / 64).astype(real)
    expected = np.rint(correlated(x, w, desc) + 0.25).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    got = dnn.conv(x, w, [0.25] * len(w), padding=1, padding_mode="reflect")
    assert got.dtype == dtype
    assert np.array_equal(got, expected)
    for name, got in results(desc, 0, src=x, weights=w, bias=np.full(len(w), 0.25, real)):
        assert np.array_equal(got, expected), name


def test_only_the_new_fields_need_the_new_format():
    plain, reflected = (described("planar", "f32", padding_mode=m)[0] for m in ("constant", "wrap"))
    assert "padding_mode" not in plain.model_dump_json()
    assert (plain.format_version, reflected.format_version) == (1, 2)
    assert dnn.ConvolutionDesc.model_validate_json(reflected.model_dump_json()) == reflected


def test_an_unknown_mode_is_named():
    with pytest.raises(dnn.InvalidArguments, match="padding_mode='mirror'"):
        dnn.conv(np.ones((1, 1, 4)), np.ones((1, 1, 3)), padding_mode="mirror")
