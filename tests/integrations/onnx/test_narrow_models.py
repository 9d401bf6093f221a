"""Models in few bits: dynamic quantization, weights in blocks, f16, and `precision="fast"`."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import RNG, normal, parsed, with_results

import pooldnn as dnn
from pooldnn.graph.network import instance_of, steps_of
from pooldnn.graph.report import operation_of
from pooldnn.integrations.onnx import load, prepare
from pooldnn.integrations.onnx.importer import blocks, integers
from tools.fuzz import narrow_models
from tools.fuzz.running import BYTE_ISAS, engine_for

COUNT = len(narrow_models.FAMILIES)
needs_avx2 = pytest.mark.skipif("avx2" not in BYTE_ISAS, reason="integers may not repay here")


def some_bytes(*shape, dtype=np.uint8):
    return RNG.integers(0, 64, shape).astype(dtype)


def loaded(body, feed, constants, **options):
    """The network, and ONNX Runtime's result."""
    model = parsed(body, feed, constants, 21)
    model.ir_version = 10
    (expected,) = with_results(model, feed)
    return load(model, **options), expected


def operations(net):
    return [operation_of(step) for step in steps_of(net)]


def weight_bytes(net):
    return sum(each.nbytes for each in instance_of(net).timetable.allocations)


@pytest.mark.parametrize("isa", [*BYTE_ISAS, "any"])
def test_random_models(isa):
    first = [*BYTE_ISAS, "any"].index(isa) * COUNT
    for seed in range(first, first + COUNT):
        narrow_models.exercise(narrow_models.generate(seed), engine_for(isa, 2))


def test_every_importer_has_a_case():
    models = map(narrow_models.generate, range(4 * COUNT))
    found = {f"{node.domain}.{node.op_type}".lstrip(".") for each in models for node in each.nodes}
    assert found >= {*blocks.IMPORTERS, *integers.IMPORTERS}


# Dynamic quantization

DYNAMIC = """q, s, z = DynamicQuantizeLinear(x)  n = MatMulInteger(q, w, z)  f = Cast<to=1>(n)
    u = Mul(s, unit)  m = Mul(f, u)  y = Add(m, b)"""
DYNAMIC_CONSTANTS = {"w": some_bytes(24, 40, dtype="i1"), "unit": normal(40), "b": normal(40)}


def test_a_dynamic_layer_scales_its_sums_and_adds_its_bias_in_one_step():
    net, expected = loaded(DYNAMIC, {"x": (x := normal(2, 7, 24))}, DYNAMIC_CONSTANTS)
    np.testing.assert_allclose(net(x), expected, 1e-5, 1e-5)
    assert operations(net)[-1] == "convolution+sub+mul+add"
    assert steps_of(net)[-1].tensors[0].dtype == "u8"


def test_an_input_of_zeros_gives_the_bias():
    net, _ = loaded(DYNAMIC, {"x": (x := np.zeros((2, 24), "f"))}, DYNAMIC_CONSTANTS)
    np.testing.assert_array_equal(net(x), [DYNAMIC_CONSTANTS["b"]] * 2)


def test_sums_that_stay_integers_are_exact_past_f32s_digits():
    feed = {"x": np.full((2, 9001), 255, "u1"), "z": np.array(3, "u1")}
    w = np.full((9001, 3), 63, "i1")
    net, expected = loaded("y = MatMulInteger(x, w, z)", feed, {"w": w})
    assert expected[0, 0] == 252 * 63 * 9001 != np.float32(expected[0, 0]).item()
    np.testing.assert_array_equal(net(**feed), expected, strict=True)


@pytest.mark.parametrize("shape", [(5,), (2, 5, 1)])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_zero_point_for_each_row(shape, is_constant):
    x, w, z = some_bytes(2, 5, 9), some_bytes(9, 5), some_bytes(*shape)
    model = parsed(
        "y = MatMulInteger(x, w, z)",
        {"x": x} | ({} if is_constant else {"z": z}),
        {"w": w} | ({"z": z} if is_constant else {}),
    )
    model.graph.output[0].type.tensor_type.elem_type = 6
    model.graph.output[0].type.tensor_type.shape.dim.extend(
        model.graph.input[0].type.tensor_type.shape.dim[:2]
    )
    model.graph.output[0].type.tensor_type.shape.dim.add()
    y = load(model)(x, *[z] * (not is_constant))
    np.testing.assert_array_equal(y, (x.astype(int) - z.reshape(-1, 5, 1)) @ w)


# Blocks

NBITS = "y = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, b, s, z)"
NBITS_CONSTANTS = {"b": some_bytes(5, 3, 8), "s": normal(5, 3), "z": some_bytes(5, 2)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": some_bytes(5, 2, 8)}, r"its B has the shape \(5, 2, 8\), and needs \(5, 3, 8\)"),
        ({"b": normal(5, 3, 8)}, "its B cannot be float32"),
        ({"b": some_bytes(5, 3, 8, dtype="u2")}, "its B cannot be uint16"),
        ({"s": normal(5, 2)}, r"its scales has the shape \(5, 2\), and needs \(5, 3\)"),
        ({"s": normal(5, 3) * np.float32("inf")}, "its scale -?inf is not finite"),
        ({"z": some_bytes(5, 3)}, r"its zero_points has the shape \(5, 3\), and needs \(5, 2\)"),
        ({"bits=4": "bits=5"}, "bits=5"),
        ({"block_size=16": "block_size=24"}, "block_size=24"),
        ({"K=40, ": ""}, "K=None"),
        ({"K=40": "K=41"}, r"\(3, 40\).*\(41, 5\) do not multiply"),
    ],
)
def test_bad_blocks_are_named(changes, message):
    (old, new), *_ = changes.items()
    body = NBITS.replace(old, new) if isinstance(new, str) else NBITS
    with pytest.raises(dnn.InvalidArguments, match=f"MatMulNBits node 'y'.*{message}"):
        load(parsed(body, {"x": normal(3, 40)}, NBITS_CONSTANTS | changes))


WIDENED = "w = DequantizeLinear<axis=1, block_size=32>(nibbles, s)  "
PACKED = {
    "MatMulNBits": "y = com.microsoft.MatMulNBits<K=512, N=256, bits=4, block_size=32>(x, b, s)",
    "DequantizeLinear": WIDENED + "y = Gemm<transB=1>(x, w)",
    "Transpose": WIDENED + "t = Transpose(w)  y = MatMul(x, t)",
    "GatherBlockQuantized": "y = com.microsoft.GatherBlockQuantized<block_size=32>(nibbles, i, s)",
}


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("name", PACKED)
def test_weights_of_four_bits_stay_packed(name, rows):
    nibbles = RNG.integers(-8, 8, (256, 512)).astype(ml_dtypes.int4)
    constants = {"b": some_bytes(256, 16, 16), "s": normal(256, 16), "nibbles": nibbles}
    feed = {"i": np.arange(rows)} if "Gather" in name else {"x": normal(rows, 512)}
    net, expected = loaded(PACKED[name], feed, constants)
    np.testing.assert_allclose(net(**feed), expected, 1e-4, 1e-3)
    assert 4 / 8 < weight_bytes(net) / nibbles.size < 5.5 / 8


def test_an_index_outside_a_packed_table_is_an_error():
    constants = {"s": normal(6, 2), "nibbles": some_bytes(6, 64).astype(ml_dtypes.uint4)}
    net, _ = loaded(PACKED["GatherBlockQuantized"], {"i": np.arange(2)}, constants)
    with pytest.raises(dnn.InvalidArguments, match="'y'.*out of range"):
        net(np.array([0, 6]))


# 16-bit floats


def test_values_between_the_nodes_of_an_f16_model_are_not_rounded():
    x, w = normal(5, 64, dtype="f2"), normal(64, 32, dtype="f2")
    constants = {"w": w, "large": np.float16(30_000)}
    net, _ = loaded("p = MatMul(x, w)  u = Mul(p, large)  y = Div(u, large)", {"x": x}, constants)
    np.testing.assert_allclose(net(x), x.astype(float) @ w, 1e-3)
    assert net(x).dtype == "f2" and weight_bytes(net) < 2 * w.nbytes


def test_an_explicit_cast_still_rounds():
    body = "r = Relu(x)  h = Cast<to=10>(r)  n = Neg(h)  y = Cast<to=1>(n)"
    net, _ = loaded(body, {"x": (x := normal(5, 64))}, {})
    np.testing.assert_array_equal(net(x), -np.maximum(x, 0).astype("f2").astype("f"))


def test_a_graph_of_descriptors_rounds_where_they_say():
    graph, half = dnn.Graph(), dnn.MemoryDesc((1, 4), "f16", "nc")
    x = graph.input("x", half)
    for factor in 30_000, 1 / 30_000:
        x = graph.add(
            dnn.EltwiseDesc(src=half, attr={"post_ops": [dnn.post_op.linear(factor, 0)]}), x
        )
    graph.output("y", x)
    assert np.isinf(dnn.Network(graph)(np.full((1, 4), 3, "f2"))).all()


@pytest.mark.parametrize(("scale", "is_folded"), [(0.125, True), (0.3, False)])
def test_a_scale_goes_into_narrow_weights_only_if_they_stay_so(scale, is_folded):
    w = normal(256, 256).astype(ml_dtypes.bfloat16).astype("f")
    constants = {"w": w, "scale": np.float32(scale)}
    net, expected = loaded(
        "p = MatMul(x, w)  y = Mul(p, scale)", {"x": (x := normal(3, 256))}, constants
    )
    np.testing.assert_allclose(net(x), expected, 1e-4, 1e-4)
    assert operations(net) == ["innerproduct" + "+mul" * (not is_folded)]
    assert weight_bytes(net) < 0.6 * w.nbytes


# precision="fast"

LAYERS = "c = Conv(x, filters)  r = Relu(c)  y = MatMul(r, w)"
LAYER_CONSTANTS = {"filters": normal(128, 128, 3, 1), "w": normal(128, 128)}


def distance(y, expected):
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


@needs_avx2
def test_a_fast_network_is_close_and_says_which_steps_use_integers():
    feed, engine = {"x": normal(2, 128, 6, 128)}, engine_for("avx2")
    full, expected = loaded(LAYERS, feed, LAYER_CONSTANTS, engine=engine)
    fast, _ = loaded(LAYERS, feed, LAYER_CONSTANTS, engine=engine, precision="fast")
    assert "integer_" not in full.explain() and fast.explain().count(" integer_") == 2
    y = fast(**feed)
    assert distance(full(**feed), expected) < 1e-5 < distance(y, expected) < 1e-3
    feed["x"][1] *= 1e6
    np.testing.assert_array_equal(fast(**feed)[0], y[0])


@needs_avx2
@pytest.mark.parametrize("weights_are_inputs", [False, True])
def test_prepare_takes_a_precision(weights_are_inputs):
    feed, filters = {"x": normal(1, 128, 9, 9)}, {"filters": LAYER_CONSTANTS["filters"]}
    feed |= filters if weights_are_inputs else {}
    model = parsed("y = Conv(x, filters)", feed, {} if weights_are_inputs else filters)
    (expected,) = with_results(model, feed)
    (y,) = prepare(model, engine=engine_for("avx2"), alg="direct", precision="fast").run(feed)
    assert 1e-5 < distance(y, expected) < 1e-3


@pytest.mark.parametrize("make", [load, prepare])
def test_an_unknown_precision_is_named(make):
    with pytest.raises(dnn.InvalidArguments, match="precision='bf16'.*full.*fast"):
        make(parsed("y = Relu(x)", {"x": normal(2)}, {}), precision="bf16")
