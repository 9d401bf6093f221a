"""Bad input, storing, and what new sizes compile."""

import pickle

import numpy as np
import pytest

import pooldnn as dnn

MD = dnn.MemoryDesc((2, 3, 4, 5), "f32", "nchw")
FLAGS, FLAT = dnn.MemoryDesc(MD.dims, "bool", "nchw"), dnn.MemoryDesc((2, 3), "f32", "nc")
TALL, PAIR = (dnn.MemoryDesc(dims, "f32", "nchw") for dims in ((1, 1, 5, 7), (2, 2, 4, 5)))
STEPS = dnn.MemoryDesc((5, 2, 12), "f32", "ncw")
QUANT = dnn.Quantization(0.5)
GOOD = {
    dnn.SoftmaxDesc: {"src": MD},
    dnn.ResamplingDesc: {"src": MD, "output_size": 7},
    dnn.InnerProductDesc: {"src": MD, "out_channels": 6},
    dnn.MatMulDesc: {"src": MD, "weights": TALL},
    dnn.AttentionDesc: {"src": MD, "key": MD, "value": MD, "causal": True, "past": 2},
    dnn.NormalizationDesc: {"src": MD, "axes": (1, 3)},
    dnn.RnnDesc: {"src": STEPS, "cell": "gru", "activations": ["relu", ("elu", 0.5)], "clip": 3},
}
BAD_FOR_ALL = [
    ({"src": None}, "src"),
    ({"src": dnn.MemoryDesc(MD.dims, "f32", "any")}, "any"),
    ({"dst": dnn.MemoryDesc((2, 9, 9), "f32", "ncw")}, "dims"),
    ({"attr": dnn.Attributes(src_quant=QUANT)}, "src_quant"),
    ({"attr": dnn.Attributes(dst_quant=QUANT)}, "dst_quant"),
    ({"attr": dnn.Attributes(weights_quant=QUANT)}, "weights_quant"),
    ({"attr": dnn.Attributes(post_ops=[dnn.post_op.add(FLAT)])}, "broadcast"),
]
BAD = [
    *((kind, *case) for kind in GOOD for case in BAD_FOR_ALL),
    *((dnn.SoftmaxDesc, {"axis": axis}, "axis") for axis in (4, -5, 1.0, None)),
    (dnn.SoftmaxDesc, {"log": "yes"}, "log"),
    (dnn.SoftmaxDesc, {"src": FLAGS}, "bool"),
    *((dnn.ResamplingDesc, {"output_size": n}, "output_size") for n in (0, 2**31, 2.5, (1, 2, 3))),
    *((dnn.ResamplingDesc, {"scales": s}, "scales") for s in (0, -1, np.nan, np.inf, [2], "2")),
    (dnn.ResamplingDesc, {"alg": "cubic"}, "nearest, linear"),
    (dnn.ResamplingDesc, {"coordinates": "tf_crop_and_resize"}, "coordinates"),
    (dnn.ResamplingDesc, {"nearest_mode": "round"}, "nearest_mode"),
    (dnn.ResamplingDesc, {"src": FLAT}, "spatial"),
    (dnn.ResamplingDesc, {"src": dnn.MemoryDesc((1, 1, 0), "f32", "ncw")}, "spatial"),
    (dnn.ResamplingDesc, {"src": FLAGS, "alg": "linear"}, "bool"),
    (dnn.InnerProductDesc, {"out_channels": -1}, "out_channels"),
    (dnn.InnerProductDesc, {"src": FLAGS}, "bool"),
    (dnn.MatMulDesc, {"weights": MD}, "do not multiply"),
    (dnn.MatMulDesc, {"weights": dnn.MemoryDesc((2, 2, 5, 1), "f32", "nchw")}, "broadcast"),
    (dnn.MatMulDesc, {"weights": dnn.MemoryDesc((2, 3, 5, 1), "f32", "any")}, "one matrix"),
    (dnn.MatMulDesc, {"src": FLAGS}, "float"),
    (dnn.AttentionDesc, {"key": TALL}, "features"),
    (dnn.AttentionDesc, {"value": TALL}, "each of the 4 keys"),
    (dnn.AttentionDesc, {"key": PAIR, "value": PAIR}, "heads"),
    (dnn.AttentionDesc, {"mask": FLAGS}, "broadcast"),
    (dnn.AttentionDesc, {"causal": False}, "past"),
    (dnn.AttentionDesc, {"scale": np.inf}, "scale"),
    *((dnn.NormalizationDesc, {"axes": axes}, "ax[ei]s") for axes in ((4,), (1, -3), ())),
    *((dnn.NormalizationDesc, {"epsilon": n}, "epsilon") for n in (-1, np.nan)),
    (dnn.NormalizationDesc, {"alg": "group", "axes": None, "groups": 2}, "groups"),
    (dnn.NormalizationDesc, {"src": FLAGS}, "bool"),
    (dnn.RnnDesc, {"cell": "lstm"}, "needs 3"),
    (dnn.RnnDesc, {"cell": "peephole"}, "rnn, gru, lstm"),
    (dnn.RnnDesc, {"src": MD}, "steps, batch"),
    (dnn.RnnDesc, {"states": STEPS}, r"\(1, 2, 4\)"),
    (dnn.RnnDesc, {"lengths": dnn.MemoryDesc((1, 2), "f32", "nc")}, "integers"),
    (dnn.RnnDesc, {"activations": ["relu", "gelu"]}, "among"),
    (dnn.RnnDesc, {"peepholes": True}, "lstm"),
    (dnn.RnnDesc, {"linear_before_reset": "no"}, "True or False"),
    (dnn.RnnDesc, {"activations": ["relu", np.array(["elu", "x"])]}, "must be a number"),
    *((dnn.RnnDesc, {"clip": n}, "clip") for n in (0, np.nan, "1")),
]


@pytest.mark.parametrize(("kind", "fields", "cause"), BAD)
def test_bad_fields(kind, fields, cause):
    with pytest.raises(dnn.InvalidArguments, match=cause):
        kind(**GOOD[kind] | fields)


def test_fields_by_position():
    assert dnn.SoftmaxDesc(MD, -1, True) == dnn.SoftmaxDesc(src=MD, axis=3, log=True)
    with pytest.raises(dnn.InvalidArguments, match="also given by position"):
        dnn.SoftmaxDesc(MD, 2, axis=1)
    with pytest.raises(dnn.InvalidArguments, match="by keyword"):
        dnn.InnerProductDesc(MD, 2, FLAT)


@pytest.mark.parametrize("kind", GOOD)
def test_they_can_be_stored(kind):
    desc = kind(**GOOD[kind])
    assert kind.model_validate_json(desc.model_dump_json()) == desc
    assert pickle.loads(pickle.dumps(desc)) == desc


@pytest.mark.parametrize(
    "kind", [k for k in GOOD if k not in (dnn.MatMulDesc, dnn.AttentionDesc, dnn.RnnDesc)]
)
def test_an_empty_batch(kind):
    src = dnn.MemoryDesc((0, 3, 4, 5), "f32", "nchw")
    pd = dnn.PrimitiveDesc(kind(**GOOD[kind] | {"src": src}))
    weights = pd.pack_weights(np.ones((6, 60), "f4")) if kind is dnn.InnerProductDesc else None
    assert dnn.Primitive(pd)(np.ones(src.dims, "f4"), weights=weights).shape == pd.dst_desc.dims


@pytest.mark.parametrize("impl", ["jit", "ref"])
def test_bad_weights(impl):
    pd, w = dnn.PrimitiveDesc(dnn.InnerProductDesc(MD, 6), impl=impl), np.ones((6, 60), "f4")
    for arguments, cause in (
        ((w.T,), r"\(6, 60\)"),
        ((w.astype("f8"),), "dtype"),
        ((w, w[0]), "bias"),
    ):
        with pytest.raises(dnn.InvalidArguments, match=cause):
            pd.pack_weights(*arguments)


def test_weights_packed_for_another_order_are_refused():
    last = dnn.PrimitiveDesc(dnn.InnerProductDesc(dnn.MemoryDesc(MD.dims, "f32", "nhwc"), 6))
    planar = dnn.Primitive(dnn.PrimitiveDesc(dnn.InnerProductDesc(MD, 6)))
    with pytest.raises(dnn.InvalidArguments, match="another problem"):
        planar(np.ones(MD.dims, "f4"), weights=last.pack_weights(np.ones((6, 60), "f4")))


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw16c"])
@pytest.mark.parametrize(
    "make",
    [dnn.SoftmaxDesc, lambda md: dnn.ResamplingDesc(md, [2 * n for n in md.dims[2:]], "linear")],
    ids=["softmax", "resampling"],
)
def test_picture_sizes_share_a_kernel(make, tag):
    shapes = (1, 21, 70, 90), (3, 21, 333, 517), (1, 21, 128, 1280)
    pds = (dnn.PrimitiveDesc(make(dnn.MemoryDesc(dims, "f32", tag))) for dims in shapes)
    assert len({pd._program.code for pd in pds}) == 1


def test_a_graph_takes_products_and_norms():
    rng, graph = np.random.default_rng(0), dnn.Graph()
    x, w, hidden = rng.standard_normal((2, 4, 5), "f4"), rng.random((5, 5), "f4"), np.eye(4) == 0
    given, mask = graph.input("x", x.shape, "f32"), graph.input("mask", (1, 4, 4), "bool")
    q = graph.add(dnn.NormalizationDesc(given.desc, "rms", epsilon=0), given)
    k = graph.add(
        dnn.MatMulDesc(q.desc, dnn.MemoryDesc((1, 5, 5), "f32", "any")), q, weights=w[None]
    )
    desc = dnn.AttentionDesc(q.desc, k.desc, given.desc, mask.desc, scale=1)
    graph.output("y", graph.add(desc, q, key=k, value=given, mask=mask))
    unit = x / np.sqrt((x * x).mean(-1, keepdims=True))
    weights = np.exp(unit @ (unit @ w).swapaxes(1, 2)) * hidden
    expected = weights / weights.sum(-1, keepdims=True) @ x
    np.testing.assert_allclose(dnn.Network(graph)(x, hidden[None]), expected, atol=1e-5)


@pytest.mark.parametrize("impl", ["jit", "ref"])
def test_lengths_of_any_size(impl):
    src, md = dnn.MemoryDesc((2, 3, 1), "f32", "ncw"), dnn.MemoryDesc((1, 3), "u64", "nc")
    pd = dnn.PrimitiveDesc(
        dnn.RnnDesc(src, cell="rnn", activations=["relu"], lengths=md), impl=impl
    )
    weights, lengths = pd.pack_weights(np.ones((1, 1, 1), "f")), np.uint64([[2**64 - 1, 1, 0]])
    y = dnn.Primitive(pd)(np.ones(src.dims, "f"), weights=weights, lengths=lengths)
    assert y[..., 0].tolist() == [[1, 1, 0], [2, 0, 0], [2, 1, 0]]


@pytest.mark.parametrize("name", ["states", "lengths"])
def test_a_recurrence_in_a_graph(name):
    rng, graph = np.random.default_rng(0), dnn.Graph()
    given = {"states": np.ones((1, 2, 4), "f"), "lengths": np.int32([[5, 2]])}[name]
    md = dnn.MemoryDesc(given.shape, given.dtype, "ncw"[: given.ndim])
    desc, w = dnn.RnnDesc(STEPS, cell="gru", **{name: md}), rng.random((1, 12, 4), "f")
    graph.output("y", graph.add(desc, graph.input("x", STEPS), weights=w, **{name: given}))
    pd, x = dnn.PrimitiveDesc(desc, impl="ref"), rng.random(STEPS.dims, "f")
    expected = dnn.Primitive(pd)(x, weights=pd.pack_weights(w), **{name: given})
    np.testing.assert_allclose(dnn.Network(graph)(x), expected, 1e-5)
