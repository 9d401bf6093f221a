"""Resampling beside ONNX Runtime and PyTorch, and pictures in one run with their channels."""

import itertools

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.resampling.geometry import Coordinates, NearestMode
from tools.fuzz.running import ISAS, engine_for, every_strategy, run_once

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def resized(x, size, impl=None, **options):
    desc = dnn.ResamplingDesc(dnn.MemoryDesc(x.shape, x.dtype, "nchw"), size, **options)
    return dnn.Primitive(dnn.PrimitiveDesc(desc, impl=impl))(x)


def by_onnxruntime(x, scales, alg, coordinates, nearest_mode):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 19]>
        resize (float[1, 1, h, w] x, float[4] s) => (float[1, 1, i, j] y) {{
            y = Resize<mode = "{alg}", nearest_mode = "{nearest_mode}",
                       coordinate_transformation_mode = "{coordinates}">(x, , s)
        }}""")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": x, "s": np.float32([1, 1, *scales])})[0]


@pytest.mark.parametrize("coordinates", Coordinates)
@pytest.mark.parametrize("mode", [*NearestMode, "linear"])
def test_scales_give_onnx_runtimes_pixels(mode, coordinates):
    x = np.arange(65 * 20, dtype=np.float32).reshape(1, 1, 65, 20)
    alg, mode = ("linear", "floor") if mode == "linear" else ("nearest", mode)
    options = {"alg": alg, "coordinates": coordinates, "nearest_mode": mode}
    for scales in np.float32([(5 / 65, 1.4), (0.6, 2), (1.01, 0.5), (2.5, 0.06)]):
        expected = by_onnxruntime(x, scales, **options)
        for impl in "jit", "ref":
            got = resized(x, expected.shape[2:], impl, scales=scales, **options)
            np.testing.assert_allclose(got, expected, atol=2e-3 if alg == "linear" else 0)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"mode": "nearest"}, {"coordinates": "asymmetric", "nearest_mode": "floor"}),
        ({"mode": "nearest-exact"}, {"nearest_mode": "round_prefer_ceil"}),
        ({"mode": "bilinear"}, {"alg": "linear"}),
        (
            {"mode": "bilinear", "align_corners": True},
            {"alg": "linear", "coordinates": "align_corners"},
        ),
    ],
)
def test_sizes_give_pytorchs_pixels(theirs, ours):
    x = np.random.default_rng(0).random((2, 3, 6, 20), np.float32)
    for size in itertools.product([1, 3, 4, 9, 12], [10, 30, 50]):
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), size, **theirs)
        np.testing.assert_allclose(resized(x, size, **ours), expected, atol=1e-5)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("alg", "mode"), [("linear", "bilinear"), ("nearest", "nearest-exact")])
def test_interleaved_pictures(alg, mode, isa):
    """Rows of 3 channels cross from one table to the next within a pixel."""
    x = np.random.default_rng(0).random((1, 3, 4, 400), np.float32)
    for size in (8, 800), (2, 200), (8, 400), (2, 25):
        md = dnn.MemoryDesc(x.shape, "f32", "nhwc")
        desc = dnn.ResamplingDesc(md, size, alg, nearest_mode="round_prefer_ceil")
        pd = every_strategy(desc, engine_for(isa))[-1]
        assert pd._program.plan.name == "interleaved"
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), size, mode=mode)
        got = run_once(pd, {"src": x}, scratch_threads=1)["dst"]
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_nearest_keeps_every_bit_of_wide_integers():
    x = np.array([[[[2**63 - 1, -(2**62) - 1]]]])
    for impl in "jit", "ref":
        np.testing.assert_array_equal(resized(x, (1, 4), impl), x.repeat(2, -1))
