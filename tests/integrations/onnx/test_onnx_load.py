"""`load` takes each operator and each exporter's spelling, and gives ONNX Runtime's results."""

import copy
import pickle

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser
from onnx_models import assert_close, declaration, floats, ints, normal, parsed, with_results

import pooldnn as dnn
from pooldnn.integrations import onnx as backend
from pooldnn.integrations.onnx.importer import (
    IMPORTERS,
    control,
    integers,
    quantized,
    random,
    recurrent,
    sampling,
    selection,
    spectra,
)

X = normal(2, 4, 5, 6)
CONSTANTS = {
    **{f"i{n}": ints(n) for n in range(7)},
    **{f"f{n}": np.float32(n) for n in range(7)},
    "back": ints(-1),
    "far": ints(-99),
    **{f"at{n}": np.int64(n) for n in range(4)},
    "huge": ints(2**55),
    "half": np.float32(0.5),
    "large": np.float32(1e5),
    "vast": np.float32(1e30),
    "root2": np.float32(2**0.5),
    "eps": np.float32(1e-6),
    "c3": normal(3),
    "c4": normal(4),
    "v4": normal(4) ** 2 + 0.5,
    "c6": normal(6),
    "planes": normal(4, 1, 1),
    "deep": normal(3, 1, 1, 1, 1, 1),
    "w": normal(4, 4, 3, 3) / 6,
    "w1": normal(4, 4, 1, 1),
    "dw": normal(4, 1, 3, 3),
    "line": normal(3, 4, 2),
    "cube": normal(3, 4, 2, 2, 2),
    "m44": normal(4, 4),
    "m34": normal(3, 4),
    "m35": normal(3, 5),
    "m63": normal(6, 3),
    "m120": normal(120, 3),
    "pixels": ints(2, 3),
    "corners": ints(-1, -2),
    "apart": ints(0, 3),
    "parts": ints(1, 3),
    "picks": ints(3, 0, 0, -1, 1, 2).reshape(2, 3),
    "pads": ints(0, 0, 1, 2, 0, 0, 2, 1),
    "frame": ints(0, 0, 1, 1, 0, 0, 1, 1),
    "crops": ints(0, 1, -1, 2, 1, 0, 2, -1),
    "rows": ints(0, 4, -1),
    "halves": ints(0, 2, -1),
    "volume": ints(2, 4, 5, 2, 3),
    "shuffle": ints(2, 2, 2, 5, 6),
    "whole": ints(2, 4, 5, 6),
    "flat": ints(-1, 4),
    "seven": ints(2, 2, 2, 5, 2, 3, 1),
    "odd": normal(2, 1, 2, 1, 2, 1, 1),
    "twice": floats(1, 1, 2, 2),
    "uneven": floats(1, 1, 1.4, 0.75),
    "size": ints(7, 9),
    "angles": normal(2, 5, 3),
}
PLAIN = "Abs Ceil Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Selu Sigmoid"
UNARY = [
    *PLAIN.split(),
    *["Round", "Sign", "Sin", "Cos", "Tan"],
    "Softplus",
    "Softsign",
    "Tanh",
    "Celu<alpha=2.0>",
    "Swish<alpha=0.5>",
]
LAST = "c = Conv(x, w1) t = Transpose<perm=[0, 2, 3, 1]>(c)"
WHOLE = "m = Mul(x, f6) n = Cast<to=7>(m)"

# Each statement list makes `y`. Those of one entry go into one model, to save compilations.
OPERATORS = {
    "of matrices": [
        "y = Hardmax<axis=2>(x)",
        "m = Flatten(x) y = EyeLike<k=1>(m)",
        """a = Abs(x) u = Cast<to=12>(a) s = BitShift<direction="LEFT">(u, u)
        y = BitShift<direction="RIGHT">(s, u)""",
        """s = Shape<end=1>(x) o = Constant<value_int=2>() n = Expand(o, s)
        y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)""",
    ],
    "activations": [f"y = {name}(x)" for name in UNARY],
    "of positives": [f"a = Abs(x) y = {name}(a)" for name in ("Log", "Sqrt", "Reciprocal")],
    "bounds": [
        *(f"y = Clip(x, {bounds})" for bounds in ("f0, half", ", half", "f1", "f1, f0")),
        "m = ReduceMean<keepdims=0>(x) y = Clip(x, m)",
        "y = PRelu(x, planes)",
        "y = Pow(x, f3)",
        "a = Abs(x) y = Pow(a, c6)",
        "a = Round(x) y = Pow(x, a)",
    ],
    "either order": [
        f"y = {name}({operands})"
        for name in ("Sub", "Div")
        for operands in ("x, f3", "f3, x", "x, planes", "c6, x")
    ],
    "broadcasting": [
        "y = Max(x, f0, planes)",
        "y = Min(half, x)",
        "y = Mean(x, c6, x)",
        "y = Sum(x)",
        "a = ReduceMax(x, i2) b = ReduceMin(x, i3) y = Sub(a, b)",
        "y = Mul(x, deep)",
        "a = Reshape(x, seven) y = Add(odd, a)",
        "a = ReduceSum<keepdims=0>(x) y = Div(c3, a)",
        "a = ReduceMax(x, i1) y = Expand(a, whole)",
    ],
    "casts": ["a = Cast<to=11>(x) b = Mul(a, a) y = CastLike(b, x)", "y = Cast<to=10>(x)"],
    "far angles": [
        f"a = Mul(x, {n}) y = {f}(a)" for n in ("large", "vast") for f in ("Sin", "Cos")
    ],
    "integers": [
        *(f"{WHOLE} y = {name}(n, i3)" for name in ("Add", "Sub", "Mul", "Div", "Mod", "Max")),
        f"{WHOLE} a = Neg(n) y = Abs(a)",
        f"{WHOLE} a = Cast<to=6>(n) y = Relu(a)",
        f"{WHOLE} a = Cast<to=6>(n) b = Cast<to=6>(i4) y = Mod<fmod=1>(a, b)",
        f"{WHOLE} a = Mul(n, huge) b = Add(a, i1) y = Clip(b, far)",
        f"{WHOLE} a = Mul(n, far) y = Cast<to=3>(a)",
        *(f"{WHOLE} y = Bitwise{name}(n, i5)" for name in ("And", "Or", "Xor")),
        f"{WHOLE} y = BitwiseNot(n)",
        f"{WHOLE} y = Pow(n, i3)",
        "y = Cast<to=9>(x)",
    ],
    "logic": [
        *(
            f"y = {name}(x, planes)"
            for name in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual")
        ),
        f"{WHOLE} y = Equal(n, i2)",
        *(f"a = Less(x, c6) b = Less(f0, x) y = {name}(a, b)" for name in ("And", "Or", "Xor")),
        "a = Less(x, c6) b = Not(a) y = Where(b, planes, x)",
        "a = Log(x) y = IsNaN(a)",
        "a = Round(x) b = Div(c6, a) y = IsInf<detect_negative=0>(b)",
    ],
    "sizes": [
        "s = Shape(x) n = ReduceProd(s) f = Cast<to=1>(n) y = Div(x, f)",
        "s = Shape(x) n = Gather(s, at3) r = Range(at0, n, at1) f = Cast<to=1>(r) y = Add(x, f)",
        "s = Shape(x) z = ConstantOfShape<value=float[1] {2}>(s) y = Concat<axis=2>(x, z)",
        "s = Shape(x) a = Mod(s, i4) b = Div(s, i2) c = Sub(a, b) y = Mul(c, s)",
        "s = Shape(x) e = Equal(s, back) t = Where(e, i1, s) y = Expand(planes, t)",
        "s = Shape<start=2>(x) f = Cast<to=1>(s) g = Div(f, root2) h = Floor(g) y = Cast<to=7>(h)",
        "s = Shape<start=3>(x) h = Div(s, i2) y = Slice(x, h, s, i3)",
    ],
    "layers": [
        "y = Conv<strides=[2, 1], pads=[1, 0, 1, 2]>(x, w, c4)",
        "y = ConvTranspose<strides=[2, 2], group=4>(x, dw)",
        "a = Reshape(x, rows) y = Conv(a, line, c3)",
        "a = Reshape(x, volume) y = Conv(a, cube)",
    ],
    "pooling": [
        *(f"y = {name}Pool<kernel_shape=[2, 3]>(x)" for name in ("Max", "Average", "Lp")),
        *(f"y = Global{name}Pool(x)" for name in ("Max", "Average", "Lp")),
    ],
    "products": [
        "y = MatMul(x, m63)",
        "y = MatMul(x, c6)",
        "y = MatMul(m35, x)",
        "a = Reshape(x, back) b = Slice(a, i0, i6) y = MatMul(b, m63)",
        "a = Flatten(x) y = Gemm<alpha=0.5, beta=2.0>(a, m120, c3)",
        "a = Flatten(x) b = Transpose(a) y = Gemm<transA=1>(b, m120, half)",
        "a = Reshape(x, flat) y = Gemm<transB=1>(m34, a)",
        "t = Transpose<perm=[0, 1, 3, 2]>(x) y = MatMul(x, t)",
        'y = Einsum<equation="bhqd,bhkd->bqhk">(x, x)',
        'y = Einsum<equation="...ij,jk,ki">(x, m63, m35)',
        'y = Einsum<equation="bhqd,hh->db">(x, m44)',
    ],
    "attention": [
        "y = Attention<is_causal=1>(x, x, x)",
        "y = RotaryEmbedding(x, angles, angles)",
    ],
    "indices that are data": [
        f"{WHOLE} i = Mod(n, i6) y = Gather(m63, i)",
        f"{WHOLE} i = Mod(n, i4) j = Sub(i, i2) y = GatherElements<axis=2>(x, j)",
        f"{WHOLE} i = Mod(n, i3) j = Slice(i, i0, i2, i3) y = GatherND(m35, j)",
        f"{WHOLE} i = Mod(n, i4) j = Slice(i, i0, i1, i3) y = GatherND<batch_dims=1>(x, j)",
    ],
    "reductions": [
        "y = ReduceMean<keepdims=0>(x, apart)",
        "y = ReduceSum(x, i1)",
        "y = ReduceMax(x, corners)",
        "y = ReduceL1(x, parts)",
        "y = ReduceL2<keepdims=0>(x)",
        "y = ReduceSum<noop_with_empty_axes=1>(x)",
        "a = Reshape(x, seven) y = ReduceMax(a, parts)",
        "y = ReduceSumSquare(x, back)",
        "a = Abs(x) y = ReduceLogSum(a, i1)",
        "a = Mul(x, large) y = ReduceLogSumExp(a, corners)",
        "a = Round(x) y = ArgMax<axis=-1>(a)",
        "a = Round(x) y = ArgMin<axis=1, keepdims=0, select_last_index=1>(a)",
        "y = CumSum(x, at3)",
        f"{WHOLE} y = CumSum<exclusive=1, reverse=1>(n, at1)",
    ],
    "normalisations": [
        "y = BatchNormalization(x, c4, v4, c4, v4)",
        "y = InstanceNormalization(x, c4, v4)",
        "y = GroupNormalization<num_groups=2>(x, c4, v4)",
        "y = LayerNormalization(x, c6, c6)",
        "y = LRN<size=3, alpha=0.5>(x)",
        "y = RMSNormalization(x, c6)",
        "y = LpNormalization<axis=1>(x)",
    ],
    "softmax": [
        "y = Softmax<axis=1>(x)",
        "y = LogSoftmax(x)",
        "a = Reshape(x, seven) y = Softmax<axis=3>(a)",
        f"{LAST} y = Softmax(t)",
    ],
    "resizing": [
        "y = Resize(x, , twice)",
        'y = Resize<mode="linear">(x, , uneven)',
        "y = Resize<axes=[2, 3]>(x, , , size)",
    ],
    "padding": [
        *(f'y = Pad<mode="{mode}">(x, pads)' for mode in ("edge", "reflect", "wrap")),
        "y = Pad(x, crops, f3)",
        "y = Pad(x, parts, , back)",
    ],
    "movement": [
        "a, y = Split<axis=1>(x, parts)",
        "a, y = Split<axis=2, num_outputs=2>(x)",
        "y = Slice(x, back, far, i3, back)",
        "y = Slice(x, i1, i6, i2, i2)",
        "y = Gather<axis=1>(x, picks)",
        "a = Unsqueeze(x, apart) y = Squeeze(a, i3)",
        "a = Dropout(x) y = Identity(a)",
        "y = Concat<axis=-1>(x, x)",
        "y = Tile(x, whole)",
        "y = Trilu<upper=0>(x, at1)",
        *(f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)' for mode in ("DCR", "CRD")),
        "a = Slice(x, i1, i5, i2) y = SpaceToDepth<blocksize=2>(a)",
    ],
}
SPELLINGS = {
    "TorchScript's GELU and layer norm, on channels last": (
        14,
        f"""{LAST} m = ReduceMean<axes=[-1]>(t) d = Sub(t, m) s = Pow(d, f2)
        v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Sqrt(e) n = Div(d, r) p = MatMul(n, m44)
        b = Add(c4, p) q = Div(b, root2) f = Erf(q) g = Add(f, f1) h = Mul(b, g) k = Mul(h, half)
        u = Transpose<perm=[0, 3, 1, 2]>(k) y = Add(u, x)""",
    ),
    "TorchScript's view, with a computed shape": (
        11,
        """p = GlobalAveragePool(x) s = Shape(p) n = Gather(s, at0) u = Unsqueeze<axes=[0]>(n)
        c = Concat<axis=0>(u, back) r = Reshape(p, c) y = Gemm<transB=1>(r, m34, c3)""",
    ),
    "TorchScript's group norm": (
        13,
        """r = Reshape(x, halves) o = Constant<value=float[2] {1, 1}>()
        z = Constant<value=float[2] {0, 0}>() n = InstanceNormalization(r, o, z) s = Shape(x)
        b = Reshape(n, s) y = Mul(b, planes)""",
    ),
    "TorchScript's channel shuffle and interpolation": (
        13,
        """r = Reshape(x, shuffle) t = Transpose<perm=[0, 2, 1, 3, 4]>(r) b = Reshape(t, whole)
        s = Shape(b) h = Slice(s, i0, i2) z = Concat<axis=0>(h, size)
        y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(b, , , z)""",
    ),
    "Dynamo's ConvNeXt block and head": (
        20,
        f"""{LAST} n = LayerNormalization(t, v4, c4) p = MatMul(n, m44) b = Add(p, c4) g = Gelu(b)
        u = Transpose<perm=[0, 3, 1, 2]>(g) k = Mul(u, planes) a = Add(k, x)
        m = ReduceMean(a, corners) r = Reshape<allowzero=1>(m, flat) y = Gemm<transB=1>(r, m34)""",
    ),
    "Paddle's hard swish and bias": (
        11,
        """c = Conv(x, w) s = Constant<value=int64[4] {1, 4, 1, 1}>() r = Reshape(c4, s)
        b = Add(c, r) a = Add(b, f3) l = Clip(a, f0, f6) m = Mul(b, l) d = Div(m, f6)
        y = Identity(d)""",
    ),
    "the zoo's scale layer, dropout and upsampling": (
        7,
        """n = BatchNormalization<spatial=1>(x, c4, v4, c4, v4) u = Unsqueeze<axes=[1, 2]>(c4)
        m = Mul(n, u) s = Sum(m, x) d, mask = Dropout(s)
        p = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(d) y = Softmax(p)""",
    ),
    "TensorFlow's padding before a stride": (11, "p = Pad(x, pads) y = Conv<strides=[2, 2]>(p, w)"),
    # Rewrites that other runtimes got wrong.
    "zeros before a maximum": (
        17,
        "a = Abs(x) n = Neg(a) p = Pad(n, frame) y = MaxPool<kernel_shape=[3, 3]>(p)",
    ),
    "weights that two convolutions share": (
        17,
        """c = Conv(x, w) n = BatchNormalization(c, v4, v4, v4, v4) z = Conv(x, w)
        y = Concat<axis=0>(n, z, c)""",
    ),
    "a tensor joined with itself": (
        17,
        """r = Conv(x, w1) c = Concat<axis=1>(r, x, r) s = Add(r, x) p = Relu(c) z = Mul(s, r)
        y = Concat<axis=1>(p, z)""",
    ),
    "the first linear resize": (10, 'y = Resize<mode="linear">(x, twice)'),
}


def side_by_side(bodies, opset=24):
    """One model with each body's `y` as an output."""
    model = parsed("", {"x": X}, {}, opset, outputs="")
    for index, body in enumerate(bodies):
        for node in parsed(body, {}, {}).graph.node:
            for names in node.input, node.output:
                names[:] = [n if n in ("", "x", *CONSTANTS) else f"{n}.{index}" for n in names]
            model.graph.node.append(node)
        model.graph.output.add(name=f"y.{index}")
    read = {name for node in model.graph.node for name in node.input}
    for name in sorted(read & {*CONSTANTS}):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(CONSTANTS[name]), name))
    return model


def agrees(model, x=X):
    expected = with_results(model, {"x": x})
    network = backend.load(model)
    assert isinstance(network, dnn.Network)
    assert_close(network(x), expected)
    return network


def test_every_importer_has_a_case():
    models = map(side_by_side, OPERATORS.values())
    found = {node.op_type for model in models for node in model.graph.node} - {"Shape"}
    own = {name for name in IMPORTERS if not name.startswith("com.microsoft.")}
    elsewhere = control, integers, quantized, random, recurrent, sampling, selection, spectra
    own -= {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Expm1", "Log1p"}
    own -= {"Det", "MaxUnpool", "ScatterElements", "ScatterND", "TensorScatter"}
    own -= {"Col2Im", "DeformConv"}
    assert found >= own.difference(*(family.IMPORTERS for family in elsewhere))


@pytest.mark.parametrize("topic", OPERATORS)
def test_operators(topic):
    opset = 21 if topic == "pooling" else 24  # ONNX Runtime lacks a later GlobalLpPool
    agrees(side_by_side(OPERATORS[topic], opset))


@pytest.mark.parametrize("topic", OPERATORS)
def test_operators_on_open_sizes(topic):
    """The reference runs them, since what matters is the sizes that importing works out."""
    model = side_by_side(OPERATORS[topic], 21 if topic == "pooling" else 24)
    expected = with_results(model, {"x": X})
    model.graph.input[0].CopyFrom(declaration("x", X, list("NCHW")))
    assert_close(backend.load(model, dnn.Engine(isa="any"))(X), expected)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling):
    opset, body = SPELLINGS[spelling]
    agrees(parsed(body, {"x": X}, CONSTANTS, opset))


def test_paddles_weights_in_nodes_and_sizes_of_minus_one():
    model = parsed("y = Conv(x, w)", {"x": X}, {}, 11)
    weights = helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(CONSTANTS["w"]))
    model.graph.node.insert(0, weights)
    expected = with_results(model, {"x": X})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert_close(backend.load(model)(X), expected)


def test_the_zoo_lists_its_weights_as_inputs():
    model = parsed(
        "y = Conv(x, w, c4)", {"x": X, "w": CONSTANTS["w"], "c4": CONSTANTS["c4"]}, CONSTANTS, 7
    )
    model.ir_version = 3
    agrees(model)


def test_an_image_of_bytes():
    image = np.arange(120, dtype=np.uint8).reshape(1, 5, 6, 4)
    body = "t = Transpose<perm=[0, 3, 1, 2]>(x) f = Cast<to=1>(t) d = Div(f, f6) y = Conv(d, w)"
    agrees(parsed(body, {"x": image}, CONSTANTS), image)


def test_outputs_that_are_inputs_constants_or_repeats():
    agrees(parsed("y = Relu(x) s = Shape(x) z = Identity(y)", {"x": X}, {}, outputs="y s x z"))


@pytest.mark.parametrize("size", [1, "N"])
@pytest.mark.parametrize("make", [backend.load, backend.prepare])
def test_a_network_is_its_own_copy_and_a_prepared_one_is_not_pickled(make, size):
    text = f"g (float[{size}, 2] x) => (float[{size}, 2] y) {{ y = Relu(x) }}"
    net = make(parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> {text}'))
    assert copy.copy(net) is copy.deepcopy([net])[0] is net
    if make is backend.prepare:
        with pytest.raises(dnn.Unimplemented, match="prepared model cannot be pickled"):
            pickle.dumps(net)


def test_open_sizes_change_no_name():
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["": 22]>
        echo (float[N, 2] x) => (float[N, 2] y, float[N, 2] x) { y = Relu(x) }
    """)
    for net in backend.load(model), backend.load(model, shapes={"x": (1, 2)}):
        assert (net.input_names, net.output_names) == (["x"], ["y", "x'"])
        x, y, echo = np.float32([[[-1, 2]], [[9, 9]], [[9, 9]]])
        net.bind(x=x, y=y, **{"x'": echo})()
        assert (y.tolist(), echo.tolist()) == ([[0, 2]], [[-1, 2]])


@pytest.mark.parametrize(("dtype", "mean", "deviation"), [("f4", 1e4, 1), ("f2", 0, 1e3)])
def test_normalisation_neither_cancels_nor_overflows(dtype, mean, deviation):
    x = (normal(2, 3, 64) * deviation + mean).astype(dtype)
    model = parsed("y = LayerNormalization(x, one)", {"x": x}, {"one": np.ones(64, dtype)})
    with_results(model, {"x": x})
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    np.testing.assert_allclose(backend.load(model)(x), expected, atol=5e-3)
