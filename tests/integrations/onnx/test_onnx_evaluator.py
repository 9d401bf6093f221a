"""What runs on ONNX's evaluator agrees with ONNX Runtime, or is refused.

Each case runs inside a branch, since there no node goes to a network, and again on constants.
"""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import assert_close, floats, ints, normal, onnx_runtime, parsed

import pooldnn as dnn
from pooldnn.integrations import onnx as backend

YES, NO = np.array(True), np.array(False)
X = normal(2, 3, 4)


def strings(*values):
    return np.array(values, object)


def model_of(body, inputs, constants=(), opset=21, outputs="y"):
    model = parsed(body, inputs, dict(constants), opset, outputs)
    model.ir_version = 11
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    for output in model.graph.output:
        output.ClearField("type")
    return model


def in_a_branch(model):
    inner, outer = onnx.GraphProto(), onnx.ModelProto()
    outer.CopyFrom(model)
    inner.node.extend(model.graph.node)
    inner.output.extend(model.graph.output)
    for output in outer.graph.output:
        output.name += "'"
    results = [output.name for output in outer.graph.output]
    del outer.graph.node[:]
    outer.graph.node.append(
        helper.make_node("If", ["?"], results, then_branch=inner, else_branch=inner)
    )
    outer.graph.input.append(helper.make_tensor_value_info("?", onnx.TensorProto.BOOL, []))
    return outer


@pytest.fixture(autouse=True)
def _branches_on_the_evaluator(lacking):
    lacking("If")


def check(body, inputs, expected=None, **options):
    """Against ONNX Runtime, unless it lacks the case and `expected` is given."""
    inputs = {name: np.asarray(x) for name, x in inputs.items()}
    model = model_of(body, inputs, **options)
    expected = expected or onnx_runtime(model, inputs)
    branched = backend.run_model(in_a_branch(model), inputs | {"?": YES})
    for results in branched, backend.run_model(model_of(body, {}, inputs, **options), []):
        for ours, theirs in zip(results, expected, strict=True):
            if theirs.dtype.kind == "f":
                assert_close(ours, [theirs])
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {
    "RNN": '["Relu", "LeakyRelu"], activation_alpha=[0.5, 0.1], activation_beta=[0.0, 0.0]',
    "GRU": """["HardSigmoid", "Softsign", "Sigmoid", "ScaledTanh"],
        activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.7]""",
    "LSTM": """["HardSigmoid", "Elu", "Affine", "Sigmoid", "ThresholdedRelu", "Softplus"],
        activation_alpha=[0.2, 0.8, 0.5, 0.1], activation_beta=[0.5, -0.2]""",
}
BOTH_WAYS = 'direction="bidirectional"'


def recurrent_inputs(kind, sides):
    rows = 3 * GATES[kind]
    inputs = {"x": normal(5, 4, 2), "w": normal(sides, rows, 2), "r": normal(sides, rows, 3) / 2}
    inputs |= {"b": normal(sides, 2 * rows), "n": np.int32([4, 1, 5, 0]), "h0": normal(sides, 4, 3)}
    return inputs | ({"c0": normal(sides, 4, 3), "p": normal(sides, 9)} if kind == "LSTM" else {})


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        *product(GATES, ['direction="forward"', 'direction="reverse"', BOTH_WAYS, "clip=0.4"]),
        *((kind, f"{BOTH_WAYS}, activations={each}") for kind, each in ACTIVATIONS.items()),
        ("GRU", "linear_before_reset=1, clip=0.7"),
        ("LSTM", "input_forget=1"),
        ("LSTM", 'activations=["HardSigmoid", "LeakyRelu", "Elu"]'),
    ],
)
def test_recurrent_layers(kind, attributes):
    inputs = recurrent_inputs(kind, 1 + (BOTH_WAYS in attributes))
    outputs = ["y", "h", "c"][: 2 + (kind == "LSTM")]
    for given in inputs, {name: inputs[name] for name in "xwr"}:
        body = f"{', '.join(outputs)} = {kind}<hidden_size=3, {attributes}>({', '.join(given)})"
        check(body, given, opset=14, outputs=" ".join(outputs))


def test_a_recurrent_layer_with_the_batch_first():
    inputs = recurrent_inputs("GRU", 2)
    body = f"y, h = GRU<hidden_size=3, {BOTH_WAYS}, layout=%d>(x, w, r, b, n, h0)"
    y, h = onnx_runtime(model_of(body % 0, inputs, outputs="y h"), inputs)
    inputs |= {name: inputs[name].swapaxes(0, 1) for name in ("x", "h0")}
    check(body % 1, inputs, [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)], outputs="y h")


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize(
    ("limits", "n", "go"),
    [('n, ""', 2, YES), ('n, ""', 9, YES), ("n, go", 2, YES), ('"", go', 0, YES), ("n, go", 2, NO)],
)
def test_loops(shape, limits, n, go):
    """The body stops after four turns, and its `x` hides the outer one."""
    kind = f"float{list(shape) if shape else ''}"
    body = f"""y, each = Loop<body = b (int64 i, bool c, {kind} x) => (bool on, {kind} next,
        {kind} seen) {{ on = Less(i, three) next = Add(x, step) seen = Neg(x) }}>({limits}, x)"""
    inputs = {"x": normal(*shape), "step": normal(*shape), "three": 3, "n": n, "go": go}
    check(body, inputs, opset=16, outputs="y each")


@pytest.mark.parametrize(
    "attributes",
    [
        "scan_input_axes=[0, -1], scan_output_axes=[-1]",
        "scan_input_axes=[0, 1], scan_input_directions=[1, 0], scan_output_directions=[1]",
    ],
)
def test_scans(attributes):
    body = f"""y, each = Scan<num_scan_inputs=2, {attributes}, body = g (s, p, q) => (t, u) {{
        u = Mul(s, p) t = Add(u, q) }}>(first, a, b)"""
    check(body, {"first": normal(3), "a": normal(3, 3), "b": normal(3, 3)}, outputs="y each")


HALVES = np.full((3000, 2), 1.5, np.float16)
FAR = normal(1, 4, 50) + np.float32(1000)
BYTES = np.arange(9, dtype=np.uint8).reshape(3, 3)
EDGES = floats(np.inf, -np.inf, 3e9, -3e9, 0.25, 0.75, -1.25, 20007, 1e38)
ML = "y = ai.onnx.ml."
TREE = """nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0],
    nodes_modes=["BRANCH_NEQ", "LEAF", "LEAF"], nodes_values=[0.0, 0.0, 0.0],
    nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0]"""
REGRESSOR = f"""{ML}TreeEnsembleRegressor<{TREE}, n_targets=1, target_treeids=[0, 0],
    target_nodeids=[1, 2], target_ids=[0, 0], target_weights=[0.5, 1.5]>(x)"""
CLASSIFIER = f"""y, p = ai.onnx.ml.TreeEnsembleClassifier<{TREE}, classlabels_int64s=[0, 1],
    class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 0], class_weights=[%s]>(x)"""

CASES = [
    *(
        ("y = QuantizeLinear(x, s, z)", {"x": EDGES, "s": np.float32(0.5), "z": z})
        for z in (np.uint8(3), np.int8(-1), np.uint16(9), np.int16(0))
    ),
    (
        "y = QuantizeLinear(x, s, z)",
        {"x": HALVES[0] * 999, "s": np.float16(0.07), "z": np.int16(1)},
    ),
    ("y = QuantizeLinear<axis=0>(x, s)", {"x": EDGES.reshape(3, 3), "s": floats(1, 0.1, 9)}),
    (
        """q = QuantizeLinear<output_dtype=22, block_size=2>(x, s)
        y = DequantizeLinear<block_size=2>(q, s)""",
        {"x": floats([1, 3e9, -3e9, 2.6]), "s": floats([1, 0.5])},
    ),
    ("y = Slice(x, a, b, c, c)", {"x": X, "a": ints(-9), "b": ints(-99), "c": ints(-1)}),
    ("y = Flatten(x)", {"x": X[:0]}),
    ("y = OneHot(x, n, v)", {"x": floats(1.7, -1.2), "n": np.float32(3.5), "v": floats(2, 5)}),
    ("v, y = TopK(x, k)", {"x": X, "k": ints(0)}),
    ("y = CumSum(x, a)", {"x": X, "a": ints(1)}),
    ("y = Pow(x, e)", {"x": ints(2, 1, -1), "e": ints(-1, -2, -3)}),
    ("y = Softsign(x)", {"x": np.float32(3)}),
    ("y = ReduceLogSumExp(x)", {"x": np.float32(3)}),
    ("y = ReduceSumSquare(x)", {"x": np.int32([3, 4])}),
    ("y = ReduceL2(x)", {"x": np.int32([300000, 400000])}),
    ("y = ReduceMean(x)", {"x": np.int32([2**30] * 4)}),
    ("y = ReduceSum(x, a)", {"x": HALVES, "a": ints(0)}),
    ("y = ReduceMean(x, a)", {"x": HALVES, "a": ints(0)}),
    ("y = CumSum(x, a)", {"x": HALVES, "a": 0}),
    ("s = Softmax<axis=0>(x) y = Div(x, s)", {"x": HALVES}),
    ("y = Mean(x, x)", {"x": np.float16([6e4])}),
    ("y = Gemm<alpha=0.001, transA=1>(x, x)", {"x": HALVES * 9}),
    ("y = LayerNormalization(x, g)", {"x": np.full((1, 768), 777.7, "f"), "g": normal(768)}),
    ("y = GroupNormalization<num_groups=2>(x, g, g)", {"x": normal(2, 4, 5), "g": normal(4)}),
    ('y = Gelu<approximate="tanh">(x)', {"x": X}),
    ("y = MeanVarianceNormalization<axes=[1]>(x)", {"x": X}),
    ("y = Cast<to=8>(x)", {"x": floats(1, 0.1, 1e20, np.nan, -np.inf)}),
    ("y = Cast<to=8>(x)", {"x": np.array([True, False])}),
    ("y = Cast<to=9>(x)", {"x": strings("0", "2")}),
    ("s = Cast<to=8>(x) y = Where(c, s, t)", {"x": np.int8([1]), "c": NO, "t": strings("longer")}),
    (
        'y = StringNormalizer<stopwords=["The"], locale="C">(x)',
        {"x": strings("the", "the end", "")},
    ),
    ("y, n = StringSplit<maxsplit=1>(x)", {"x": strings(" a b c ")}),
    ("o = Optional(x) y = OptionalGetElement(o)", {"x": X}),
    ("o = Optional<type=float[2]>() p = Identity(o) y = OptionalHasElement(p)", {}),
    (
        "s = SequenceConstruct(x) t = SequenceInsert(s, z, n) y = ConcatFromSequence<axis=0>(t)",
        {"x": floats(1), "z": floats(2), "n": 1},
    ),
    (
        """s = SplitToSequence(x) t = SequenceMap<body = g (float[1, 3, 4] a, float[1] b,
        float[1, 3, 4] c) => (float[1, 3, 4] d) { d = Sum(a, b, c, z) }>
        (s, z, s) y = ConcatFromSequence<axis=0>(t)""",
        {"x": X, "z": floats(2)},
    ),
    (ML + "Scaler<offset=[0.5], scale=[0.1]>(x)", {"x": ints([1, 7])}),
    (ML + 'Normalizer<norm="MAX">(x)', {"x": floats([-5, 2], [0, 0])}),
    (ML + 'Normalizer<norm="L2">(x)', {"x": ints(3, 4)}),
    (ML + "OneHotEncoder<cats_int64s=[0, 1]>(x)", {"x": floats(1.5, 0.2)}),
    (ML + "LinearRegressor<coefficients=[0.5, 2.0], intercepts=[1.0]>(x)", {"x": floats(1, 7)}),
    (REGRESSOR, {"x": np.float64([[0], [2]])}),
    (CLASSIFIER % "0.2, 0.7", {"x": floats([0], [2])}),
]


@pytest.mark.parametrize(
    ("body", "inputs"), CASES, ids=[" ".join(c[0].split())[:40] for c in CASES]
)
def test_edges(body, inputs):
    check(body, inputs)


def test_a_function_in_a_model_is_corrected_too():
    model = model_of("y = local.f(x, s)", feed := {"x": EDGES, "s": floats(0.1)})
    text = '<domain: "local", opset_import: ["": 21]> f (a, b) => (q) { q = QuantizeLinear(a, b) }'
    model.functions.append(onnx.parser.parse_function(text))
    np.testing.assert_array_equal(backend.run_model(model, feed), onnx_runtime(model, feed))


@pytest.mark.parametrize("heads", [1, 2])
def test_causal_attention_with_one_row_of_mask(heads):
    q, mask = normal(1, 2, 3, 4), normal(1, heads, 1, 3)
    body, full = "y = Attention<is_causal=1>(q, q, q, m)", {"q": q, "m": mask.repeat(3, 2)}
    check(body, {"q": q, "m": mask}, onnx_runtime(model_of(body, full, opset=23), full), opset=23)


def test_group_statistics_far_from_zero():
    groups = FAR.astype(np.float64).reshape(2, -1)
    right = (groups - groups.mean(1, keepdims=True)) / groups.std(1, keepdims=True)
    inputs = {"x": FAR, "g": floats(1, 1, 1, 1), "b": floats(0, 0, 0, 0)}
    right = right.astype(np.float32).reshape(FAR.shape)
    check("y = GroupNormalization<num_groups=2>(x, g, b)", inputs, [right])


def test_a_fourier_transform_with_empty_names_for_its_options():
    right = np.fft.fft(X).astype(np.complex64)[..., None].view(np.float32)
    check('y = DFT(x, "", "")', {"x": X[..., None]}, [right])


def test_zero_points_by_row():
    right = (BYTES.astype(np.int32) - BYTES[0, :, None]) @ BYTES
    check("y = MatMulInteger(a, a, z)", {"a": BYTES, "z": BYTES[0]}, [right])


def test_small_f16_scales_of_a_product():
    small = {"s": np.float16(2**-13), "t": np.float16(2**-24), "z": np.uint8(0)}
    right = np.rint(BYTES @ BYTES / 4).astype(np.uint8)
    check("y = QLinearMatMul(a, s, z, a, s, z, t, z)", {"a": BYTES} | small, [right])


@pytest.mark.parametrize(
    ("precision", "dtype"), [(10, np.float16), (1, np.float32), (11, np.float64)]
)
@pytest.mark.parametrize("scale", [floats(0.3), floats(1, 0.3, 0.7)])
def test_quantization_divides_in_the_named_precision(precision, dtype, scale):
    x, zero = floats([20007, 9000.15, -1e5], [0.45, 0.75, 1.05]), np.ones(scale.shape, np.int16)
    with np.errstate(over="ignore"):
        units = np.rint(x.astype(dtype) / scale.astype(dtype)).astype(float)
    right = (units + 1).clip(-(2**15), 2**15 - 1).astype(np.int16)
    body, constants = f"y = QuantizeLinear<precision={precision}>(x, s, z)", {"s": scale, "z": zero}
    check(body, {"x": x} | constants, [right], opset=23)
    network = backend.load(model_of(body, {"x": x}, constants, 23))
    np.testing.assert_array_equal(network(x), right)


@pytest.mark.parametrize(("channels_last", "count"), list(product([0, 1], [0, 1])))
def test_what_a_quantized_average_overhangs(channels_last, count):
    body = f"""y = com.microsoft.QLinearAveragePool<kernel_shape=[3, 3], strides=[2, 2],
        pads=[1, 0, 1, 0], ceil_mode=1, channels_last={channels_last}, count_include_pad={count}>
        (x, s, z, s, z)"""
    feed = {"x": np.full((1, 4, 4, 4), 183, np.uint8)}
    model = model_of(body, feed, {"s": np.float32(1), "z": np.uint8(3)})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    np.testing.assert_array_equal([backend.load(model)(**feed)], onnx_runtime(model, feed))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (ML + "LinearRegressor<coefficients=[1.0]>(x)", "without intercepts"),
        (ML + "LabelEncoder<keys_floats=[nan], values_int64s=[1]>(x)", "NaN"),
        (CLASSIFIER % "-0.2, 0.3", "one score for two classes"),
        (REGRESSOR, "NaN"),
        (
            """a = Constant<value_ints=[0, 1]>() q = Unsqueeze(x, a)
            [y] o, "", "", y = Attention<softcap=0.5>(q, q, q)""",
            "softcap",
        ),
        ("y, p = ai.onnx.ml.SVMClassifier<coefficients=[1.0], rho=[0.0]>(x)", "support vectors"),
        ('s = Cast<to=8>(x) y = RegexFullMatch<pattern="[[:alpha:]]+">(s)', "classes such as"),
        (
            """y = Scan<num_scan_inputs=1, body = g (a) => (b) {
            b = RandomNormalLike<seed=1.0>(a) }>(x)""",
            "same numbers",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_refusals_name_the_node_and_the_reason(body, reason, lacking):
    lacking("Scan")
    feed = {"x": floats([np.nan])}
    branched, constant = in_a_branch(model_of(body, feed, opset=23)), model_of(body, {}, feed, 23)
    for model, inputs in (branched, feed | {"?": YES}), (constant, {}):
        with pytest.raises(dnn.Unimplemented, match=f"node 'y'.*{reason}"):
            backend.run_model(model, inputs)


def test_writing_to_a_result_leaves_the_model_alone():
    model = model_of("w = Neg(x) y = Reshape(w, s)", {"s": ints(-1)}, {"x": X})
    prepared = backend.prepare(model)
    prepared.run([ints(-1)]).y[:] = 0
    np.testing.assert_array_equal(prepared.run([ints(-1)]).y, -X.ravel())
