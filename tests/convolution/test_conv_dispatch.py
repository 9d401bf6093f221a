"""Which implementation runs, what it may depend on, and what is refused."""

import pickle
import re

import numpy as np
import pytest
from convolution_cases import LAYOUTS, assert_close, describe, memory_desc, normal
from numpy.testing import assert_array_equal

import pooldnn as dnn
from pooldnn.runtime.cache import kernels

SRC = memory_desc((1, 4, 8, 8))
LAYERS = {
    "first": ((3, 224, 224), {"out_channels": 64, "kernel": 7, "stride": 2}, "jit_winograd"),
    "pointwise": ((64, 56, 56), {"out_channels": 256, "kernel": 1}, "jit_direct"),
    "3×3": ((64, 56, 56), {"out_channels": 64, "kernel": 3}, "jit_winograd"),
    "3×3, direct": ((64, 56, 56), {"out_channels": 64, "kernel": 3, "alg": "direct"}, "jit_direct"),
    "depthwise": ((96, 56, 56), {"out_channels": 96, "kernel": 3, "groups": 96}, "jit_depthwise"),
    "volume": ((16, 9, 20, 20), {"out_channels": 32, "kernel": 3, "stride": 3}, "jit_direct"),
}


def _layer(name, layout, batch=1):
    shape, fields, _ = LAYERS[name]
    src = memory_desc((batch, *shape), layout=layout)
    return dnn.ConvolutionDesc(src=src, padding="same", **fields)


@pytest.mark.parametrize("isa", ["avx512", "avx2", "sse41", "neon"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", LAYERS)
def test_ordinary_layers_are_tuned(name, layout, isa):
    pd = dnn.PrimitiveDesc(_layer(name, layout), dnn.Engine(isa=isa))
    family = "jit_matrix" if (name, layout) == ("pointwise", "last") else LAYERS[name][2]
    assert pd.impl_name == f"{family}:{isa}"


@pytest.mark.parametrize(("isa", "fma"), [("avx512", r"vfmadd\w+\s.*zmm"), ("neon", r"fmla\s")])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["pointwise", "3×3", "depthwise"])
def test_kernels_compile_for_other_machines(name, layout, isa, fma):
    assert re.search(
        fma, dnn.PrimitiveDesc(_layer(name, layout), dnn.Engine(isa=isa)).source("asm")
    )


@pytest.mark.parametrize(("isa", "register"), [("avx512", "zmm"), ("avx2", "ymm")])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (9, 3), (16, 8)])
def test_a_planar_deconvolution_with_one_output_fills_its_vectors(kernel, stride, isa, register):
    src = memory_desc((1, 64, 60, 64))
    desc = dnn.DeconvolutionDesc(src=src, out_channels=1, kernel=kernel, stride=stride)
    asm = dnn.PrimitiveDesc(desc, dnn.Engine(isa=isa)).source("asm")
    assert set(re.findall(r"vfmadd\w+\s.*([xyz]mm)", asm)) == {register}


@pytest.mark.parametrize(("outputs", "groups"), [(2, 1), (24, 1), (128, 32), (128, 16)])
def test_few_outputs_fill_wide_vectors_and_spill_nothing(outputs, groups):
    src = memory_desc((1, 128, 56, 56), layout="last")
    desc = dnn.ConvolutionDesc(src=src, out_channels=outputs, kernel=3, stride=2, groups=groups)
    asm = dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx512")).source("asm")
    assert set(re.findall(r"vfmadd\w+\s.*([xyz]mm)", asm)) == {"zmm"}
    assert not re.search(r"zmm.*rsp", asm)


def test_a_depthwise_deconvolution_of_one_channel_runs_along_the_row():
    desc = dnn.DeconvolutionDesc(
        src=memory_desc((1, 1, 32, 32)), out_channels=1, kernel=8, stride=4
    )
    assert dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx2")).impl_name == "jit_direct:avx2"


def test_code_does_not_grow_with_the_stride_of_a_deconvolution():
    def length(stride):
        src = memory_desc((1, 512, 3001))
        desc = dnn.DeconvolutionDesc(src=src, out_channels=1, kernel=stride, stride=stride)
        return len(dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx512")).source("ir"))

    assert max(map(length, (32, 64, 1000))) < 3 * length(16)


def test_scalable_vectors_are_tuned_and_other_strategies_give_a_reason():
    pd = dnn.PrimitiveDesc(_layer("3×3", "planar"), dnn.Engine(isa="rv64gcv"), impl="jit_direct")
    assert pd.impl_name == "jit_direct:rv64gcv" and "vectors of a known length" in pd.explain()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 32])
def test_one_kernel_and_one_packing_serve_any_batch_and_thread_count(groups, layout):
    x, w, results = normal(3, 32, 20, 20), normal(32, 32 // groups, 3, 3), []
    first = dnn.PrimitiveDesc(describe(x[:1], w, layout, groups=groups), dnn.Engine(threads=1))
    packed, _, compilations = first.pack_weights(w), dnn.Primitive(first), kernels.compilations
    for batch, threads in (1, 1), (3, 2), (2, 5), (0, 2):
        desc = describe(x[:batch], w, layout, groups=groups)
        src = x[:batch] if layout == "planar" else np.moveaxis(x[:batch], 1, -1).copy()
        primitive = dnn.Primitive(dnn.PrimitiveDesc(desc, dnn.Engine(threads=threads)))
        results.append(primitive(src, weights=packed))
    assert kernels.compilations == compilations
    for y in results:
        assert_array_equal(y, results[1][: len(y)])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 16])
def test_code_and_scratch_do_not_grow_with_the_image(groups, layout):
    def primitive_desc(side):
        src = memory_desc((1, 16, side, side), layout=layout)
        desc = dnn.ConvolutionDesc(src=src, out_channels=16, kernel=3, padding=1, groups=groups)
        return dnn.PrimitiveDesc(desc)

    small, large = primitive_desc(1000), primitive_desc(100_000_000)
    assert large.scratchpad_size(1) < 1 << 20
    assert len(large.source("ir")) < 3 * len(small.source("ir"))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"groups": 0}, "groups"),
        ({"groups": 3}, "groups=3.*4 channels"),
        ({"groups": 4}, "groups=4.*6 channels"),
        ({"kernel": 9}, "kernel"),
        ({"stride": 0}, "stride"),
        ({"alg": "fft"}, "alg"),
        ({"winograd_unit": 5}, "winograd_unit"),
        ({"attr": dnn.Attributes(weights_quant=dnn.Quantization(0.5))}, "weights_quant"),
        ({"output_padding": 2, "stride": 2}, "output_padding"),
        ({"output_padding": 0, "padding": 5}, "output size 0"),
    ],
)
def test_a_wrong_problem_is_refused(fields, complaint):
    kind = dnn.DeconvolutionDesc if "output_padding" in fields else dnn.ConvolutionDesc
    with pytest.raises(dnn.InvalidArguments, match=complaint):
        kind(**{"src": SRC, "out_channels": 6, "kernel": 3} | fields)


@pytest.mark.parametrize(
    ("w", "bias", "complaint"),
    [
        (normal(4, 6, 3, 3), None, "weights has shape"),
        (np.ones((6, 4, 3, 3)), None, "weights has dtype float64"),
        (normal(6, 4, 3, 3), normal(4), "bias has shape"),
        (normal(6, 4, 3, 3), np.ones(6, np.int32), "bias has dtype int32"),
    ],
)
def test_wrong_weights_are_refused(w, bias, complaint):
    pd = dnn.PrimitiveDesc(dnn.ConvolutionDesc(src=SRC, out_channels=6, kernel=3))
    with pytest.raises(dnn.InvalidArguments, match=complaint):
        pd.pack_weights(w, bias)


def test_weights_must_be_packed_for_this_problem():
    x, w, y = normal(1, 4, 8, 8), normal(4, 4, 3, 3), np.zeros((1, 4, 6, 6), np.float32)
    pd = dnn.PrimitiveDesc(describe(x, w))
    others = [
        dnn.PrimitiveDesc(describe(x, w, "last")),
        dnn.PrimitiveDesc(describe(x, w, transposed=True)),
        dnn.PrimitiveDesc(pd.desc, impl="ref"),
        # A long output stage runs on another plan, whose panels differ.
        dnn.PrimitiveDesc(describe(x, w, attr={"post_ops": [dnn.post_op.relu()] * 9})),
    ]
    for weights in w, *(other.pack_weights(w) for other in others):
        with pytest.raises(dnn.InvalidArguments, match="pack"):
            dnn.Primitive(pd).bind(src=x, weights=weights, dst=y)()
    assert not y.any()


@pytest.mark.parametrize("kind", [dnn.ConvolutionDesc, dnn.DeconvolutionDesc])
def test_descriptors_round_trip_and_have_no_backward(kind):
    desc = kind(src=SRC, out_channels=6, kernel=(3, 2), stride=2, padding=[(1, 0), 2], groups=2)
    assert kind.model_validate_json(desc.model_dump_json()) == desc
    assert pickle.loads(pickle.dumps(desc)) == desc
    with pytest.raises(dnn.Unimplemented, match="backward"):
        dnn.PrimitiveDesc(desc).backward()


def test_a_registered_implementation_gets_plain_weights():
    class Pointwise:
        name = "mine:any"

        def declines(self, desc):
            return None

        def build(self, desc):
            def kernel(tensors, thread_id, num_threads):
                w = tensors["weights"]
                tensors["dst"][...] = w[..., 0] @ tensors["src"] + w.bias[:, None]

            return kernel

    x, w, bias, engine = normal(2, 3, 9), normal(5, 3, 1), normal(5), dnn.Engine()
    engine.register(Pointwise())
    pd = dnn.PrimitiveDesc(describe(x, w), engine)
    assert pd.impl_name == "mine:any"
    assert_close(dnn.Primitive(pd)(x, weights=pd.pack_weights(w, bias)), dnn.conv(x, w, bias))
