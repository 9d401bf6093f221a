"""An input that is dst itself gives what a separate copy of it gives, on every strategy."""

import numpy as np
import pytest

import pooldnn as dnn
from tools.fuzz.guard import Guarded
from tools.fuzz.running import ISAS, engine_for, forced_strategies


def with_residual(kind, channels, src_tag, dst_tag):
    src, dst = (dnn.MemoryDesc((2, channels, 9, 19), "f32", tag) for tag in (src_tag, dst_tag))
    common = {"src": src, "dst": dst, "attr": dnn.Attributes(post_ops=[dnn.post_op.add(dst)])}
    if kind == "pooling":
        return dnn.PoolingDesc(alg="max", kernel=3, stride=1, padding=1, **common)
    if kind == "convolution":
        return dnn.ConvolutionDesc(out_channels=channels, kernel=3, padding=1, **common)
    return dnn.EltwiseDesc(**common)


def every_way(desc, isa):
    forced = forced_strategies(dnn.PrimitiveDesc(desc, engine_for(isa, threads=2)))
    assert forced
    return [*forced.values(), dnn.PrimitiveDesc(desc, impl="ref")]


def noise(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


PROBLEMS = [
    *(
        ("eltwise", *case, isa)
        for case in [(3, "nhwc", "nhwc"), (21, "nchw", "nhwc")]
        for isa in ISAS
    ),
    *(
        (kind, 21, "nhwc", "nhwc", isa)
        for kind in ("pooling", "convolution")
        for isa in [*ISAS][:1]
    ),
]


@pytest.mark.parametrize(("kind", "channels", "src_tag", "dst_tag", "isa"), PROBLEMS)
def test_an_operand_may_be_dst(kind, channels, src_tag, dst_tag, isa):
    desc = with_residual(kind, channels, src_tag, dst_tag)
    for pd in every_way(desc, isa):
        primitive, given = dnn.Primitive(pd), {"src": Guarded(desc.src, noise(desc.src.dims, 0))}
        given["src"].array[0, 3, 1, 1] = np.nan  # Winograd redoes its tile
        if kind == "convolution":
            given["weights"] = pd.pack_weights(noise((channels, channels, 3, 3), 1))
        dst, expected = Guarded(desc.dst, noise(desc.dst.dims, 2)), dnn.Memory(desc.dst)
        run = primitive.bind(dst=dst, operands=[dst], **given)
        for shares in [()], [(2, 3), (0, 3), (1, 3)]:  # each run reads dst anew
            primitive.bind(dst=expected, operands=[dst], **given)()
            for share in shares:
                run(*share)
            np.testing.assert_array_equal(dst.array, expected.array)


@pytest.mark.parametrize("isa", ISAS)
def test_dst_may_be_src(isa):
    md = dnn.MemoryDesc((1, 3, 4111), "f32", "nwc")
    gains = dnn.MemoryDesc((1, 3, 1), "f32", "ncw")
    desc = dnn.EltwiseDesc(md, attr=dnn.Attributes(post_ops=[dnn.post_op.mul(gains)]))
    for pd in every_way(desc, isa):
        x, gain = Guarded(md, noise(md.dims, 0)), noise(gains.dims, 1)
        expected = x.values * gain
        dnn.Primitive(pd).bind(src=x, dst=x, operands=[gain])()
        np.testing.assert_array_equal(x.values, expected)


def test_any_other_overlap_is_refused():
    x, md = np.zeros(17, np.float32), dnn.MemoryDesc((4, 4), "f32", "nc")
    square, turned = x[:16].reshape(4, 4), dnn.MemoryDesc((4, 4), "f32", strides=(1, 4))
    for dst_desc, dst in (md, x[1:].reshape(4, 4)), (turned, square.T):
        primitive = dnn.Primitive(dnn.PrimitiveDesc(dnn.EltwiseDesc(md, dst_desc)))
        with pytest.raises(dnn.InvalidArguments, match="dst overlaps src"):
            primitive.bind(src=square, dst=dst)
