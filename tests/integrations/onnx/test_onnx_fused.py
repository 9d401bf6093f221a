"""Attention's operators and ONNX Runtime's fused ones give ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import assert_close, declaration, ints, normal, parsed, with_results

import pooldnn as dnn
from pooldnn.integrations import onnx as backend
from pooldnn.integrations.onnx.importer import IMPORTERS, blocks, integers, quantized, recurrent

B, L, PAST = 2, 5, 3
KEPT = np.int32([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0]])
ANGLES = normal(20, 8)
# Inputs, with the names of their open sizes.
INPUTS = {
    **{name: (normal(B, L, 64), ["B", "L", 64]) for name in ("q", "k", "v")},
    **{name: (normal(B, L, 32), ["B", "L", 32]) for name in ("k2", "v2")},
    **{name: (normal(B, 4, PAST, 16), ["B", 4, "P", 16]) for name in ("pk", "pv")},
    **{name: (normal(B, 2, PAST, 16), ["B", 2, "P", 16]) for name in ("pk2", "pv2")},
    "rows": (normal(L, 64), ["L", 64]),
    "q1": (normal(B, 1, 64), ["B", 1, 64]),
    **{name: (normal(B, 1, 32), ["B", 1, 32]) for name in ("k1", "v1")},
    "qkv": (normal(B, L, 128), ["B", "L", 128]),
    "past": (normal(2, B, 4, PAST, 16), [2, "B", 4, "P", 16]),
    "kept": (KEPT, ["B", "L"]),
    "lengths": (KEPT.sum(1, np.int32), ["B"]),
    "long_lengths": (ints(4, 2), ["B"]),
    "square": (np.int32(normal(B, L, L) > -1), ["B", "L", "L"]),
    "flags": (normal(B, 1, L, L) > 0.5, ["B", 1, "L", "L"]),
    "added": (normal(B, 4, L, L), ["B", 4, "L", "L"]),
    "ids": (np.int32([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]]), ["B", "L"]),
    "places": (ints(3, 1, 4, 1, 5, 9, 2, 6, 5, 3).reshape(B, L), ["B", "L"]),
    "start": (ints(7), [1]),
    "last_of_prompt": (np.int32([L - 1, L - 1]), ["B"]),
    "last_of_step": (np.int32([PAST, PAST - 2]), ["B"]),
    "prompt_length": (np.array(L, np.int32), []),
    "step_length": (np.array(PAST + 1, np.int32), []),
}
CONSTANTS = {
    "w": normal(64, 192) / 8,
    "bias": normal(192),
    "m": normal(7, 64),
    **{name: normal(64) for name in ("gamma", "beta", "shift")},
    **{name: normal(10, 64) for name in ("words", "positions", "segments")},
    "filters": normal(4, 4, 3, 3),
    "four": normal(4),
    "bytes": np.int8(20 * normal(10, 64)),
    "gains": np.int8(20 * normal(64)),
    **{"unit": np.float32(0.1), "half": np.float32(0.05), "zero": np.int8(0), "one": np.int8(1)},
    "cos": np.cos(ANGLES),
    "sin": np.sin(ANGLES),
    "cos4": np.cos(ANGLES[:, :4]),
    "sin4": np.sin(ANGLES[:, :4]),
}
HEADS, GROUPS = "q_num_heads=4, kv_num_heads=4", "num_heads=4, kv_num_heads=2"
PROMPT, STEP = "last_of_prompt, prompt_length", "pk2, pv2, last_of_step, step_length"
ONNX = [
    f"y = Attention<{HEADS}, scale=0.1, softcap=2.0>(q, k, v, added)",
    f"y = Attention<{HEADS}, is_causal=1>(q, k, v, flags)",
    f"y, a, b = Attention<{HEADS}, is_causal=1>(q, k, v, , pk, pv)",
    f"y = Attention<{HEADS}>(q, k, v, , , , long_lengths)",
    "y = Attention<q_num_heads=4, kv_num_heads=2>(q, k2, v2)",
    "y = RotaryEmbedding<num_heads=4, interleaved=1>(q, cos, sin, places)",
    "y = RotaryEmbedding<num_heads=4, rotary_embedding_dim=8>(q, cos4, sin4, places)",
    "y = SimplifiedLayerNormalization<epsilon=0.1>(q, gamma)",
]
MICROSOFT = [
    *(f"y = Attention<num_heads=4>(q, w, bias, {mask})" for mask in ("kept", "lengths", "square")),
    "y = Attention<num_heads=4, scale=0.1>(q, w, bias, , , added)",
    "y, a = Attention<num_heads=4, unidirectional=1>(q, w, bias, , past)",
    "y = MultiHeadAttention<num_heads=4>(q, k, v, bias, kept, added)",
    "y = MultiHeadAttention<num_heads=4>(q, pk, pv)",
    "y, a, b = MultiHeadAttention<num_heads=4, unidirectional=1>(q, k, v, , , , pk, pv)",
    f"y, a, b = GroupQueryAttention<{GROUPS}, softcap=2.0>(q, k2, v2, , , {PROMPT})",
    f"y, a, b = GroupQueryAttention<{GROUPS}, local_window_size=2>(qkv, , , , , {PROMPT})",
    f"y, a, b = GroupQueryAttention<{GROUPS}, do_rotary=1>(q1, k1, v1, {STEP}, cos, sin)",
    "y = RotaryEmbedding(q, places, cos, sin)",
    "y = RotaryEmbedding<interleaved=1>(pk, start, cos, sin)",
    "y, a, b = EmbedLayerNormalization(ids, kept, words, positions, segments, gamma, beta, kept)",
    "y = SkipLayerNormalization(q, k, gamma, beta, shift)",
    "y = SkipSimplifiedLayerNormalization<epsilon=0.1>(q, k, gamma)",
    "y = BiasGelu(q, beta)",
    "y = FastGelu(q, beta)",
    "y = Gelu(q)",
    "y = QuickGelu(q)",
    "y = FusedMatMul<transB=1, alpha=0.5>(q, m)",
    "y = FusedMatMul<transA=1>(q, k2)",
    'y = FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(pk, filters, four, pv)',
    'y = FusedConv<activation="Clip", activation_params=[0.0, 6.0]>(pk, filters)',
    'y = FusedConv<activation="HardSigmoid", activation_params=[0.1, 0.4]>(pk, filters, four)',
    'y = FusedGemm<activation="LeakyRelu", activation_alpha=0.3, alpha=0.5>(rows, w, bias)',
    'y = FusedGemm<activation="Tanh", transB=1>(rows, m)',
    "y, n = QEmbedLayerNormalization(ids, ids, bytes, bytes, bytes, gains, gains, kept,"
    " unit, half, unit, unit, half, zero, one, zero, one, zero)",
]
CASES = ONNX + [body.replace(" = ", " = com.microsoft.") for body in MICROSOFT]


def model_and_feed(body):
    outputs = body.split(" = ")[0].replace(",", "")
    names = dict.fromkeys(parsed(body, {}, {}).graph.node[0].input)
    feed = {name: INPUTS[name][0] for name in names if name in INPUTS}
    return parsed(body, feed, CONSTANTS, 24, outputs), feed


def test_every_importer_has_a_case():
    nodes = (model_and_feed(body)[0].graph.node[0] for body in CASES)
    assert {f"com.microsoft.{node.op_type}" for node in nodes} >= {
        name
        for name in IMPORTERS.keys()
        - {*quantized.IMPORTERS, *integers.IMPORTERS, *blocks.IMPORTERS, *recurrent.IMPORTERS}
        if name.startswith("com.microsoft.")
    }


@pytest.mark.parametrize("body", CASES)
def test_on_open_sizes(body):
    """The reference runs those without attention, whose kernels have tests of their own."""
    model, feed = model_and_feed(body)
    expected = with_results(model, feed)
    for given in model.graph.input:
        given.CopyFrom(declaration(given.name, *INPUTS[given.name]))
    engine = None if "Attention" in body else dnn.Engine(isa="any")
    assert_close(backend.load(model, engine)(**feed), expected)


@pytest.mark.parametrize("body", [body for body in CASES if "microsoft" in body])
def test_on_constants_alone(body):
    """ONNX's evaluator, which folds the other operators, knows none of these."""
    model, feed = model_and_feed(body)
    expected = with_results(model, feed)
    del model.graph.input[:]
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feed.items())
    assert_close(backend.load(model)(), expected)


def test_a_total_length_that_is_not_the_past_and_the_new_is_refused():
    model, feed = model_and_feed(next(body for body in CASES if STEP in body))
    with_results(model, feed)
    network = backend.load(model, dnn.Engine(isa="any"))
    with pytest.raises(dnn.InvalidArguments, match="total_sequence_length"):
        network(**feed | {"step_length": np.array(9, np.int32)})
