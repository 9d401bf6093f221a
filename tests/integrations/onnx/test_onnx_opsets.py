"""An operator means what its model's opset says. ONNX Runtime, unoptimised, is the oracle."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import (
    RNG,
    assert_close,
    declaration,
    floats,
    ints,
    normal,
    onnx_runtime,
    parsed,
    with_results,
)

import pooldnn as dnn
from pooldnn.integrations import onnx as backend
from pooldnn.integrations.onnx.old_operators import SETTLED_SINCE
from pooldnn.integrations.onnx.protos import all_nodes
from pooldnn.integrations.onnx.upgrade import OPSET, upgraded

NEWEST = 26  # that ONNX Runtime runs

X = normal(2, 4, 5, 6)
CONSTANTS = {
    "c4": normal(4),
    "v4": normal(4) ** 2 + 0.5,
    "c2": normal(2),
    "each": normal(4, 5, 6) ** 2 + 0.5,
    "w": normal(3, 4, 3, 3),
    "m": normal(120, 3),
    "c3": normal(3),
    "low": np.float32(-0.5),
    "step": np.float32(0.1),
    "zero": np.uint8(128),
    "zeros": np.uint8([128, 120, 100, 140]),
    "yes": np.array(True),
    "twice": np.int64(2),
    "none": floats(),
    "up": floats(1, 1, 2, 3),
    "uneven": floats(1, 1, 1.5, 2.5),
    "down": floats(1, 1, 0.75, 0.5),
    "inexact": floats(1, 1, 0.6, 0.7),
    "inexact_up": floats(1, 1, 1.4, 1.2),
    "mixed": floats(1, 1, 1.5, 0.75),
    "sizes": ints(2, 4, 7, 4),
    "ties": ints(1, 1, 5, 15),
    "near_ties": ints(1, 1, 14, 7),
    "pads": ints(0, 0, 1, 2, 0, 0, 2, 1),
    "crops": ints(0, 0, -1, 2, 0, 0, 2, -1),
    "one": ints(1),
    "three": ints(3),
    "last": ints(4),
    "parts": ints(1, 3),
    "axes": ints(3, 1),
    "places": RNG.permuted(np.indices(X.shape)[1], axis=1),
    "boxes": floats([0.5, 1, 4, 3], [0, 0, 2, 2]),
    "images": ints(1, 0),
    "grid": normal(2, 3, 3, 2),
    "gates": normal(1, 12, 30),
    "loops": normal(1, 12, 3),
    "rows": ints(2, 4, 30),
}


def model_of(opset, body, x=X, functions=""):
    """From `x` to `y`, with the constants that the body names. Only `x` has a known rank."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g (x) => (y) {{ {body} }} {functions}")
    graph = model.graph
    graph.input[0].CopyFrom(declaration("x", x, [None] * x.ndim))
    for name in sorted({name for node in all_nodes(graph) for name in node.input} & {*CONSTANTS}):
        graph.initializer.append(numpy_helper.from_array(np.asarray(CONSTANTS[name]), name))
    return model


def declare_output(model, y):
    model.graph.output[0].CopyFrom(declaration("y", y))
    return model


def agrees(model, x=X):
    (expected,) = onnx_runtime(model, {"x": x})
    before = declare_output(model, expected).SerializeToString()
    assert_close(backend.run_model(model, [x]), [expected])
    assert model.SerializeToString() == before


@pytest.mark.parametrize("opset", [10, 13])
@pytest.mark.parametrize("padding", range(12))
def test_the_values_that_conversion_adds_to_two_graphs_keep_apart(opset, padding):
    """The converter numbers them by each graph's count of values, which `padding` brings level."""
    chain = " ".join(f"a{n + 1} = Neg(a{n})" for n in range(padding))
    pad = "Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>" if opset < 11 else "Abs"
    body = f"""
        means = ReduceMean<axes=[1]>(x)
        peak = ReduceMax<keepdims=0>(means)
        trough = ReduceMin<keepdims=0>(means)
        differ = Greater(peak, trough)
        y = If<
            then_branch = g () => (float[?, ?, ?, ?] scaled) {{
                a0 = ReduceMean<axes=[1]>(x) {chain}
                padded = {pad}(a{padding})
                scaled = Mul(padded, peak)
            }},
            else_branch = g () => (float[?, ?, ?, ?] other) {{ other = Abs(means) }}
        >(differ)"""
    agrees(model_of(opset, body))


def test_an_old_loop_reads_a_value_whose_type_is_unknown():
    body = """
        curved = com.microsoft.Gelu(x)
        turns = Constant<value = int64 {2}>()
        always = Constant<value = bool {1}>()
        y = Loop<body = g (int64 turn, bool going, float[?, ?, ?, ?] old)
            => (bool still, float[?, ?, ?, ?] new) {
                still = Identity(going)
                means = ReduceMean<axes=[1]>(curved)
                again = com.microsoft.Gelu(means)
                new = Add(old, again)
            }
        >(turns, always, x)"""
    (model := model_of(13, body)).opset_import.add(domain="com.microsoft", version=1)
    agrees(model)


def resizes():
    for mode in "nearest", "linear":
        yield 7, 8, f'y = Upsample<mode="{mode}", scales=[1.0, 1.0, 1.5, 2.0]>(x)'
        for scales in "up", "uneven", "inexact_up":
            yield 9, 9, f'y = Upsample<mode="{mode}">(x, {scales})'
        for scales in "up", "uneven", "down", "mixed", "inexact", "inexact_up":
            yield 10, 10, f'y = Resize<mode="{mode}">(x, {scales})'
            yield 11, NEWEST, f'y = Resize<mode="{mode}">(x, none, {scales})'
        yield 10, 10, f's = Abs(mixed) y = Resize<mode="{mode}">(x, s)'
    for mode in "nearest", "linear", "cubic":
        for origin in "asymmetric", "align_corners", "pytorch_half_pixel":
            resize = f'Resize<mode="{mode}", coordinate_transformation_mode="{origin}">'
            yield 11, 12, f"y = {resize}(x, none, none, sizes)"
            yield 13, NEWEST, f"y = {resize}(x, , uneven)"
    resize = 'Resize<nearest_mode="floor", coordinate_transformation_mode="tf_half_pixel_for_nn">'
    yield 11, 12, f"y = {resize}(x, none, mixed)"
    yield 11, 12, f"y = {resize}(x, none, none, sizes)"


def reductions():
    for name in [
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    ]:
        moved = 13 if name == "Sum" else 18
        yield 7, moved - 1, f"a = Abs(x) y = Reduce{name}<axes=[3, 1], keepdims=0>(a)"
        yield moved, NEWEST, f"a = Abs(x) y = Reduce{name}(a, axes)"
    yield 7, NEWEST, "y = ReduceMean(x)"
    yield 7, NEWEST, "a = Abs(x) i = Cast<to=6>(a) y = ReduceLogSum(i)"


def branch(body):
    then, otherwise = f"t () => (a) {{ {body} }}", "e () => (b) { b = Identity(x) }"
    return f"y = If<then_branch = {then}, else_branch = {otherwise}>(yes)"


LOOP = "b (int64 i, bool go, float[2,4,5,6] s) => (bool on, float[2,4,5,6] t)"
CASES = [
    *(
        (7, NEWEST, f"y = {name}{axis}(x)")
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis=0>", "<axis=2>", "<axis=3>", "<axis=-2>")
    ),
    *resizes(),
    *reductions(),
    (7, NEWEST, "y = BatchNormalization<epsilon=0.1>(x, c4, v4, c4, v4)"),
    (7, 8, "y = BatchNormalization<spatial=0>(x, each, each, each, each)"),
    (7, NEWEST, "y = InstanceNormalization(x, c4, v4)"),
    (18, 20, "y = GroupNormalization<num_groups=2>(x, c2, c2)"),
    (21, NEWEST, "y = GroupNormalization<num_groups=2>(x, c4, v4)"),
    (17, NEWEST, "y = LayerNormalization<axis=1>(x, each)"),
    (9, NEWEST, "y = MeanVarianceNormalization(x)"),
    (7, NEWEST, "y = LpNormalization<axis=1, p=1>(x)"),
    (7, NEWEST, "y = LRN<size=3, alpha=0.5>(x)"),
    (7, 10, "y = Clip<min=-0.5, max=0.25>(x)"),
    (7, 10, "y = Clip<max=0.25>(x)"),
    (7, 10, "y = Clip(x)"),
    (11, NEWEST, "y = Clip(x, , low)"),
    (7, 10, "y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], value=1.5>(x)"),
    (7, 10, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect">(x)'),
    (7, 10, "y = Pad<pads=[0, 0, -1, 2, 0, 0, 2, -1]>(x)"),
    (11, NEWEST, "y = Pad(x, pads, low)"),
    (11, NEWEST, 'y = Pad<mode="edge">(x, crops)'),
    (7, 11, "y, mask = Dropout<ratio=0.3>(x)"),
    (12, NEWEST, "a, y = Dropout(x, step)"),
    (7, 12, "a = Unsqueeze<axes=[3, 1]>(x) y = Squeeze<axes=[1]>(a)"),
    (7, 12, "a = Unsqueeze<axes=[0, 5]>(x) y = Squeeze(a)"),
    (13, NEWEST, "a = Unsqueeze(x, axes) y = Squeeze(a, axes)"),
    (7, 12, "a, y = Split<axis=1, split=[1, 3]>(x)"),
    (7, 17, "a, y = Split<axis=3>(x)"),
    (13, NEWEST, "a, y = Split<axis=1>(x, parts)"),
    (18, NEWEST, "a, y = Split<axis=2, num_outputs=2>(x)"),
    (7, 9, "y = Slice<starts=[1, -3], ends=[99, -1], axes=[1, 3]>(x)"),
    (7, 9, "y = Slice<starts=[1], ends=[2]>(x)"),
    (10, NEWEST, "y = Slice(x, one, three, three)"),
    (7, 9, "a, y = TopK<k=3>(x)"),
    (10, NEWEST, "y, i = TopK<axis=1>(x, three)"),
    (7, NEWEST, "y = ArgMax<axis=1>(x)"),
    (7, NEWEST, "a = Flatten(x) y = Gemm<alpha=0.5, beta=2.0>(a, m, c3)"),
    (11, NEWEST, "a = Flatten(x) y = Gemm(a, m)"),
    (7, NEWEST, "y = PRelu(x, each)"),
    (7, NEWEST, "y = Selu(x)"),
    (7, NEWEST, "a = SpaceToDepth<blocksize=1>(x) y = DepthToSpace<blocksize=2>(a)"),
    (9, 10, "y = Scatter<axis=1>(x, places, x)"),
    (10, 21, "y = RoiAlign<output_height=2, output_width=2>(x, boxes, images)"),
    (16, 19, 'y = GridSample<mode="bicubic">(x, grid)'),
    (16, NEWEST, "y = GridSample(x, grid)"),
    (17, NEWEST, "a = ReduceMax<keepdims=1>(x) b = Mul(x, a) c = Unsqueeze(b, last) y = DFT(c)"),
    (7, NEWEST, "a = Reshape(x, rows) y = LSTM<hidden_size=3>(a, gates, loops)"),
    (10, NEWEST, "q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero)"),
    (13, NEWEST, "q = QuantizeLinear(x, v4, zeros) y = DequantizeLinear(q, v4, zeros)"),
    (7, NEWEST, "a = Conv(x, w, c3) y = AveragePool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(a)"),
    *(
        (first, NEWEST, f"y = {pool} kernel_shape=[2, 3], strides=[2, 2], {valid}>(x)")
        for valid in ['auto_pad="VALID", ceil_mode=1']
        for first, pool in [
            (10, "MaxPool<"),
            (10, "AveragePool<"),
            (10, "AveragePool<count_include_pad=1,"),
            (18, "LpPool<"),
        ]
    ),
    (7, NEWEST, branch("a = Softmax(x)")),
    (7, NEWEST, "s = Softmax(x) " + branch("a = Neg(s)")),
    (9, 9, "s = Upsample(x, up) " + branch("a = Neg(s)")),
    (10, 10, branch("a = Resize(x, down)")),
    (7, 9, "s = Slice<starts=[1], ends=[2]>(x) " + branch("a = Slice<starts=[0], ends=[1]>(s)")),
    (7, 12, "s = ReduceSum<axes=[1]>(x) " + branch("a = ReduceSum<axes=[2]>(s)")),
    (7, NEWEST, f"y = Loop<body = {LOOP} {{ on = Identity(go) t = Softmax(s) }}>(twice, yes, x)"),
    (9, NEWEST, "y = Scan<num_scan_inputs=1, body = b (float[4,5,6] s) => (t) {t=Softmax(s)}>(x)"),
]


def opsets_that_differ(first, last, body):
    """The first, and each that changes the operator under test or one in its subgraphs."""
    used = {node.op_type for node in all_nodes(model_of(first, body).graph)} - SCAFFOLDING
    changes = {s.since_version for s in SCHEMAS if s.name in used}
    return [n for n in range(first, last + 1) if n == first or n in changes]


SCAFFOLDING = {"Abs", "Cast", "Flatten", "Identity", "If", "Neg", "Reshape"}
SCHEMAS = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]


@pytest.mark.parametrize(("first", "last", "body"), CASES)
def test_agrees_with_onnx_runtime(first, last, body):
    for opset in opsets_that_differ(first, last, body):
        agrees(model_of(opset, body))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("body", ["y = Pad<pads=[0, 1, 1, 0], value=1.5>(x)", "y = Softmax(x)"])
def test_attributes_take_the_inputs_type(body, dtype):
    x = normal(2, 3, dtype=dtype)
    agrees(model_of(9, body, x), x)


@pytest.mark.parametrize(
    "mode",
    [
        'mode="linear"',
        'mode="cubic", exclude_outside=1',
        'mode="linear", antialias=1',
        'mode="cubic", antialias=1, cubic_coeff_a=-0.5',
        'nearest_mode="round_prefer_ceil"',
    ],
)
@pytest.mark.parametrize("sizes", ["ties", "near_ties"])
def test_resize_where_positions_are_almost_whole(mode, sizes):
    x = normal(1, 1, 10, 10)
    agrees(model_of(19, f"y = Resize<{mode}>(x, , , {sizes})", x), x)


def test_old_softmax_of_nothing():
    x = normal(2, 3, 0)
    agrees(model_of(11, "y = Softmax(x)", x), x)


@pytest.mark.parametrize(("opset", "own"), [(11, 11), (12, 11), (13, 13), (18, 13)])
def test_a_models_own_functions(opset, own):
    header = f'<domain: "local", opset_import: ["": {own}, "local": 1]>'
    inner = f"{header} Inner <along> (p) => (q) {{ q = Softmax<axis: int = @along>(p) }}"
    outer = f"{header} Outer (p) => (q) {{ r = local.Inner<along=2>(p) q = Softmax(r) }}"
    agrees(model_of(opset, "y = local.Outer(x)", functions=inner + outer))


@pytest.mark.parametrize("call", ["Inner", "Outer", "Outer<given=0.25>"])
def test_defaults_of_a_functions_attributes(call):
    header = '<domain: "local", opset_import: ["": 13, "local": 1]>'
    inner = f"{header} Inner <a: float = 0.5> (p) => (q) {{ q = LeakyRelu<alpha: float = @a>(p) }}"
    outer = f"{header} Outer <given> (p) => (q) {{ q = local.Inner<a: float = @given>(p) }}"
    model = declare_output(model_of(13, f"y = local.{call}(x)", functions=inner + outer), X)
    slope = 0.25 if "given" in call else 0.5
    np.testing.assert_array_equal(backend.run_model(model, [X]).y, np.maximum(X, slope * X))


def test_old_squeeze_with_an_empty_list_of_axes():
    model = model_of(11, "y = Squeeze(x)")
    model.graph.node[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    agrees(model, X[:1])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Add<broadcast=1, axis=1>(x, c4)", X + CONSTANTS["c4"][:, None, None]),
        ("y = Mul<broadcast=1>(x, each)", X * CONSTANTS["each"]),
        ("y = Less(x, x)", X < X),
        ("y = PRelu(x, c4)", np.where(X > 0, X, X * CONSTANTS["c4"][:, None, None])),
        (
            "a = Flatten(x) y = Gemm<broadcast=1>(a, m, c3)",
            X.reshape(2, -1) @ CONSTANTS["m"] + CONSTANTS["c3"],
        ),
        ("a, y = Dropout<is_test=1>(x)", np.ones_like(X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_opset_6_which_onnx_runtime_lacks(body, expected):
    (y,) = backend.run_model(declare_output(model_of(6, body), expected), [X])
    np.testing.assert_allclose(y, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (17, "a = local.Frobnicate(x) y = Neg(a)", "local.Frobnicate node 'a'"),
        (17, branch("a = local.Frobnicate(x)"), "local.Frobnicate node 'a'"),
        (9, "y, a, b, c, d = BatchNormalization(x, c4, c4, c4, v4)", "Batch.* 'y' .*training"),
        (8, "y = Scan<num_scan_inputs=1, body = b (s) => (t) { t = Neg(s) }>(, x)", "Scan node"),
        (5, "a = Neg(x) b = Tile(a, one, one) y = Neg(b)", "Tile node 'b' .* opset 5"),
        (
            11,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, up)',
            "Resize node 'y' .*tf_half_pixel_for_nn",
        ),
        (17, "y = MaxPool<kernel_shape=[1, 1, 1, 1]>(x)", "MaxPool node 'y' .*three axes"),
    ],
)
def test_what_cannot_run_is_refused_by_name(opset, body, message):
    model = declare_output(model_of(opset, body), X)
    assert not backend.is_compatible(model)
    with pytest.raises(dnn.Unimplemented, match=message):
        backend.prepare(model)


def test_compatibility():
    model = declare_output(model_of(9, "y = Softmax(x)"), X)
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, "CUDA")
    assert not backend.is_compatible(declare_output(model_of(9, "y = Softmax<axis=7>(x)"), X))
    assert not backend.is_compatible(declare_output(model_of(9, "y = Softmax(nowhere)"), X))


def test_run_node_takes_an_opset():
    node, x = helper.make_node("Softmax", "x", "y"), np.zeros((1, 2, 4), np.float32)
    assert (backend.run_node(node, [x], opset_version=11).y == 1 / 8).all()
    assert (backend.run_node(node, [x], opset_version=13).y == 1 / 4).all()
    assert (backend.run_node(node, [x]).y == 1 / 4).all()
    clip = helper.make_node("Clip", "x", "y", min=0.5)
    assert backend.run_node(clip, [np.float64([0])], opset_version=9).y.tolist() == [0.5]
    with pytest.raises(dnn.InvalidArguments, match="min"):
        backend.run_node(clip, [x])
    with pytest.raises(dnn.InvalidArguments, match="opset_version=0"):
        backend.run_node(node, [x], opset_version=0)


def test_the_upgrade_is_valid_and_keeps_the_interface():
    model = model_of(9, "a = Conv(x, w, c3) b = Clip<min=0.0>(a) y = Softmax(b)")
    declare_output(model, normal(2, 3, 3, 4))
    model.graph.value_info.append(helper.make_tensor_value_info("b", 1, [7, 7]))  # stale
    agrees(model)
    result = upgraded(model)
    onnx.checker.check_model(result, full_check=True)
    assert {each.domain: each.version for each in result.opset_import}[""] == OPSET
    assert result.graph.input == model.graph.input
    assert [each.name for each in result.graph.output] == ["y"]
    assert upgraded(result) is result


def test_a_default_that_is_overridden():
    model = declare_output(model_of(10, "y = Resize(x, up)"), X)
    model.graph.input.append(helper.make_tensor_value_info("up", 1, [4]))
    (y,) = backend.run_model(model, {"x": X, "up": floats(1, 1, 1, 0.75)})
    np.testing.assert_array_equal(y, X[..., [0, 2, 3, 4]])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("scales", [[0.01, -0.02, 0, -0.0], [-0.01], [0]], ids=str)
@pytest.mark.parametrize(("x_scale", "y_scale"), [(0.5, 8), (-0.5, 8), (0.5, -8), (0, 8)])
def test_quantized_convolution_with_any_scales(dtype, scales, x_scale, y_scale):
    limits = np.iinfo(dtype)
    x = RNG.integers(0, 128, (1, 2, 3, 3), np.uint8)
    w = RNG.integers(limits.min, limits.max, (4, 2, 1, 1), dtype)
    w[1] = [[[limits.min]], [[limits.max]]]
    bias, w_zero = RNG.integers(-999, 999, 4, np.int32), np.full(len(scales), 3, dtype)
    inputs = [x, np.float32(x_scale), np.uint8(60), w, floats(*scales), w_zero]
    inputs += [np.float32(y_scale), np.uint8(100), bias]
    (y,) = backend.run_node(helper.make_node("QLinearConv", "abcdefghi", "y"), inputs)
    sums = np.einsum("nchw,oc->nhwo", x - 60.0, w[..., 0, 0] - 3.0) + bias
    real = (sums * floats(*scales) * x_scale / y_scale).transpose(0, 3, 1, 2)
    assert np.abs(y - (real + 100).clip(0, 255)).max() < 0.501


@pytest.mark.parametrize(("op_type", "since"), SETTLED_SINCE.items())
def test_an_operator_that_skips_the_converter_has_only_gained_options(op_type, since):
    def default(attribute):
        return attribute.default_value.SerializeToString()

    new = onnx.defs.get_schema(op_type, OPSET)
    for old in (onnx.defs.get_schema(op_type, opset) for opset in range(since, OPSET)):
        kept = old.attributes.keys()
        assert all(default(old.attributes[n]) == default(new.attributes[n]) for n in kept)
        assert not any(each.required for name, each in new.attributes.items() if name not in kept)
        assert new.min_input <= old.min_input and old.max_input <= new.max_input


def test_ceil_mode_beside_a_node_that_is_converted():
    """Before opset 22, ONNX infers a last window that lies in the padding alone."""
    body = """p = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)
        y = ReduceMin<axes=[0]>(p)"""
    model = parsed(body, feed := {"x": normal(2, 1, 5)}, {}, 17)
    assert_close(backend.load(model)(**feed), with_results(model, feed))
