"""Products of bytes are exact on every ISA, whichever way the packed weights choose."""

import re

import numpy as np
import pytest
import torch
from convolution_cases import describe
from numpy.testing import assert_array_equal

import pooldnn as dnn
from tools.fuzz.running import BYTE_ISAS, engine_for, run_once

# src's shape, dtype and zero point; the weights' shape; the descriptor's other fields.
LAYERS = {
    "in place": ((2, 64, 5, 7), np.uint8, 0, (64, 64, 1, 1), {}),
    "odd inputs at the end of src": ((1, 7, 3, 5), np.uint8, 0, (5, 7, 1, 1), {}),
    "skipped padding": ((1, 32, 5, 6), np.uint8, 131, (20, 32, 3, 3), {"padding": 2}),
    "signed photograph": ((1, 3, 9, 21), np.int8, -3, (16, 3, 3, 3), {"padding": 1, "stride": 2}),
    "slices": ((1, 1024, 3, 3), np.int8, 0, (64, 1024, 3, 3), {"padding": 1}),
    "groups": ((1, 12, 6, 6), np.uint8, 255, (18, 4, 2, 2), {"groups": 3, "padding": 1}),
    "phases": ((1, 8, 4, 5), np.uint8, 9, (8, 6, 3, 3), {"transposed": True, "stride": 2}),
}
# The values that weights take.
WEIGHTS = {
    "pairs that fit": np.int8([-64, 64]),
    "pairs that would saturate": np.int8([-128, 127]),
    "beyond signed bytes": np.uint8([0, 255]),
}


def exact_sums(x, zero_point, w, bias, *, transposed=False, **fields):
    convolve = torch.conv_transpose2d if transposed else torch.conv2d
    arrays = x.astype(float) - zero_point, w.astype(float), bias.astype(float)
    return convolve(*map(torch.from_numpy, arrays), **fields).numpy()


@pytest.mark.parametrize("isa", BYTE_ISAS)
@pytest.mark.parametrize("layer", LAYERS)
def test_extremes_are_summed_exactly(isa, layer):
    shape, dtype, zero_point, w_shape, fields = LAYERS[layer]
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    x = rng.choice(np.array([info.min, info.max], dtype), shape)
    attr = dnn.Attributes(src_quant=dnn.Quantization(1, zero_point))
    layout = "planar" if "photograph" in layer else "last"
    desc = describe(x, np.empty(w_shape), layout, dtype="s32", attr=attr, **fields)
    pd = dnn.PrimitiveDesc(desc, engine_for(isa), strategy="direct" if isa == "neon" else "bytes")
    bias = rng.integers(-1000, 1000, desc.out_channels, np.int32)
    for (name, values), side in zip(WEIGHTS.items(), ("end", "start", "end"), strict=True):
        w = rng.choice(values, w_shape)
        got = run_once(pd, {"src": x, "weights": w, "bias": bias}, side=side)["dst"]
        assert_array_equal(got, exact_sums(x, zero_point, w, bias, **fields), name)


@pytest.mark.parametrize(
    ("isa", "instruction"),
    [
        ("avx512_vnni", r"vpdpbusd\s.*zmm"),
        ("avx2_vnni", r"vpdpbusd\s.*ymm"),
        ("avx2", r"vpmaddubsw\s.*ymm"),
        ("neon_dotprod", r"sdot\s"),
    ],
)
def test_each_isa_uses_its_instruction(isa, instruction):
    x, w = np.empty((1, 64, 8, 8), np.uint8), np.empty((64, 64, 3, 3))
    pd = dnn.PrimitiveDesc(describe(x, w, "last"), dnn.Engine(isa=isa))
    assert pd.impl_name == f"jit_direct:{isa}"
    assert re.search(instruction, pd.source("asm"))


def test_what_uses_no_new_instruction_keeps_its_name():
    engine, x = dnn.Engine(isa="avx512_vnni"), np.empty((1, 32, 8, 8), np.uint8)
    dense = describe(x, np.empty((8, 32, 1, 1)))
    descs = {
        "jit_depthwise:avx512": describe(x, np.empty((32, 1, 3, 3)), "last", groups=32),
        "jit_direct:avx512": describe(x.astype(np.float32), np.empty((8, 32, 1, 1))),
        "vec_nchw:avx512": dnn.PoolingDesc(alg="max", src=dense.src, kernel=2),
    }
    assert [dnn.PrimitiveDesc(desc, engine).impl_name for desc in descs.values()] == list(descs)
    assert dnn.PrimitiveDesc(dense, engine, impl="jit_direct:avx512").impl_name.endswith("512")
