"""One kernel serves many pictures, and no problem makes its code or its weights explode."""

import contextlib
import itertools

import numpy as np
import pytest
from convolution_cases import LAYOUTS, assert_close, describe, normal

import pooldnn as dnn
from pooldnn.convolution.desc import weights_shape
from pooldnn.convolution.registry import FAMILIES
from pooldnn.runtime.cache import kernels
from pooldnn.runtime.weights import array_of
from tools.fuzz.running import engine_for, forced_strategies, run_once, run_reference

# The call, the inputs, the weights' shape and the options.
CALLS = {
    "dense": (dnn.conv, 16, (16, 16, 3, 3), {"padding": 1}),
    "depthwise": (dnn.conv, 8, (8, 1, 3, 3), {"groups": 8, "padding": 1}),
    "filter": (dnn.conv, 1, (1, 1, 5, 5), {"padding": 2}),
    "dense, transposed": (dnn.conv_transpose, 8, (8, 4, 2, 2), {"stride": 2}),
    "depthwise, transposed": (dnn.conv_transpose, 8, (8, 1, 4, 4), {"stride": 2, "groups": 8}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", CALLS)
def test_one_call_on_200_pictures_compiles_at_most_8_kernels(name, layout):
    call, channels, weights_shape, options = CALLS[name]
    w, before = normal(*weights_shape), kernels.compilations
    for height, width in np.random.default_rng(0).integers(33, 140, (200, 2)):
        x = np.zeros((1, height, width, channels), np.float32).transpose(0, 3, 1, 2)
        call(x if layout == "last" else x.copy(), w, **options)
    assert kernels.compilations - before <= 8


@pytest.mark.parametrize(
    ("strategy", "w_shape", "fields"),
    [
        ("planar", (22, 5, 3, 3), {}),
        ("along_rows", (5, 1, 3, 3), {"groups": 5}),
        ("phases", (5, 1, 3, 3), {"groups": 5, "transposed": True, "stride": 2}),
        ("overlap_add", (5, 3, 3, 3), {"transposed": True, "stride": 2}),
    ],
)
def test_one_packing_serves_any_picture(strategy, w_shape, fields):
    w, packed = normal(*w_shape), None
    for side in 57, 5, 130:
        x = normal(1, 5, side, side)
        pd = dnn.PrimitiveDesc(describe(x, w, **fields), strategy=strategy)
        packed = packed or pd.pack_weights(w)
        expected = run_reference(pd.desc, {"src": x, "weights": w, "bias": None})["dst"]
        assert_close(dnn.Primitive(pd)(x, weights=packed), expected)


@pytest.mark.parametrize("kind", [dnn.ConvolutionDesc, dnn.DeconvolutionDesc])
@pytest.mark.parametrize(("channels", "outputs", "groups"), [(8, 20, 1), (5, 5, 5)])
def test_pictures_that_share_weights_pack_them_alike(kind, channels, outputs, groups):
    """An axis of one element is dropped, so a column's taps become a row's."""
    packed, engine = {}, dnn.Engine(isa="avx2")
    for width, stride, tag in itertools.product([1, 40], [1, 2], ["nchw", "nhwc"]):
        src = dnn.MemoryDesc((1, channels, 9, width), "f32", tag)
        desc = kind(src=src, out_channels=outputs, groups=groups, kernel=(3, 1), stride=(stride, 1))
        weights = np.random.default_rng(0).random(weights_shape(desc), np.float32)
        for strategy in {strategy.name for family in FAMILIES for strategy in family.strategies}:
            with contextlib.suppress(dnn.Unimplemented):
                own = dnn.PrimitiveDesc(desc, engine, strategy=strategy).pack_weights(weights)
                packed.setdefault(own._key, []).append(array_of(own).tobytes())
    assert max(map(len, packed.values())) > 1
    assert all(len(set(forms)) == 1 for forms in packed.values())


def test_a_long_stride_does_not_multiply_the_weights():
    x, w = normal(1, 21, 16, 16), normal(21, 21, 64, 64)
    pd = dnn.PrimitiveDesc(describe(x, w, transposed=True, stride=32))
    assert array_of(pd.pack_weights(w)).nbytes < 2 * w.nbytes


@pytest.mark.parametrize("stride", [1, 2, 7])
def test_a_deconvolution_spreads_a_nan_over_its_taps_alone(stride):
    x, w = normal(1, 4, 6, 20), normal(4, 3, 3, 5)
    x[0, 1, 2, 9] = np.nan
    expected = np.zeros((1, 3, 5 * stride + 3, 19 * stride + 5), bool)
    expected[..., 2 * stride :, 9 * stride :][..., :3, :5] = True
    pd = dnn.PrimitiveDesc(describe(x, w, transposed=True, stride=stride))
    for name, forced in forced_strategies(pd).items():
        y = run_once(forced, {"src": x, "weights": w, "bias": None})["dst"]
        assert np.array_equal(np.isnan(y), expected), name


@pytest.mark.parametrize(("tag", "channels", "groups"), [("nChw8c", 21, 1), ("nChw16c", 32, 32)])
def test_blocked_layouts_are_tuned(tag, channels, groups, isa):
    """`run_once` also checks that dst's tail is zero."""
    md = dnn.MemoryDesc((2, channels, 9, 11), "f32", tag)
    attr = dnn.Attributes(post_ops=[dnn.post_op.add(md)])
    desc = dnn.ConvolutionDesc(
        src=md, out_channels=channels, kernel=3, padding=1, groups=groups, attr=attr
    )
    inputs = {"src": normal(*md.dims), "operands[0]": normal(*md.dims, seed=1), "bias": None}
    inputs["weights"] = normal(channels, channels // groups, 3, 3)
    pd = dnn.PrimitiveDesc(desc, engine_for(isa))
    assert pd.impl_name.startswith("jit_") and pd.dst_desc.block == md.block
    assert_close(run_once(pd, inputs)["dst"], run_reference(desc, inputs)["dst"])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", [(175, 3), (3, 300), (31, 31)])
@pytest.mark.parametrize("fields", [{"groups": 32}, {"transposed": True, "stride": (2, 1)}])
def test_a_large_window_keeps_its_code_short(fields, kernel, layout):
    x, w = np.empty((1, 32, 400, 400), np.float32), np.empty((32, 1, *kernel), np.float32)
    pd = dnn.PrimitiveDesc(describe(x, w, layout, **fields), dnn.Engine(isa="avx512"))
    assert pd.source("ir").count("\n") < 15_000
