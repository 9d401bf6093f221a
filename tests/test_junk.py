"""Whatever goes into a public call, out comes a right result or a `dnn.Error`."""

import decimal
import fractions
import inspect
import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pooldnn as dnn

X = np.random.default_rng(0).integers(-9, 9, (1, 2, 4, 4)).astype(np.float32)
W = X.reshape(2, 2, 2, 4)[..., :2]
MD = dnn.MemoryDesc(X.shape, "f32", "nchw")
BYTES = dnn.MemoryDesc(X.shape, "u8", "nhwc")
DESC = dnn.PoolingDesc(alg="max", src=MD, kernel=2)
ENGINE, REFERENCE = dnn.Engine(), dnn.Engine(isa="any")
UNPRINTABLE = 10**5000
CYCLE = []
CYCLE.append(CYCLE)

SCALARS = [
    None, True, -1, 0, 1, 3, 2**31, 2**62, -(2**64), UNPRINTABLE, 2.0, 1e-320, 1e308, math.inf,
    math.nan, 1j, "", "2", "same", "max", "u8", "any", "\0\ud800", b"2", np.uint8(2),
    np.uint64(2**64 - 1), np.float32("nan"), np.True_, np.timedelta64(2), decimal.Decimal(2),
    fractions.Fraction(1, 3), ..., object(), int, np.floating, np.dtype("f4,i1"), len,
]  # fmt: skip
JUNK = [
    *SCALARS, (), [], [[]], {}, {2}, {1: 2}, {"dims": 1}, {"self": 1}, [None, None], (2, "2"),
    (1, 2), [(0, 1), 1], [[1], [2, 3]], range(2), range(10**12), range(10**30), CYCLE, slice(2),
    bytearray(2), memoryview(b"ab"), np.array(2), np.array([]), np.ones((2, 2), int),
    np.array(["a", "b"]), np.array([None, 1]), np.ma.array([1, 2], mask=[0, 1]), X, MD, DESC,
    dnn.MemoryDesc(X.shape, "f32", "any"), dnn.MemoryDesc((2**62,) * 4, "f64", "nChw8c"),
    dnn.Quantization([]), dnn.Attributes(), dnn.post_op.relu(), dnn.Memory(MD), ENGINE,
]  # fmt: skip

FILTER = {"src": MD, "out_channels": 2, "kernel": 2}
DESCRIPTORS = {
    "tag": (dnn.MemoryDesc, {"dims": X.shape, "dtype": "f32", "tag": "nchw"}),
    "strides": (dnn.MemoryDesc, {"dims": (1, 2, 3), "dtype": "f32", "strides": (6, 3, 1)}),
    "quantization": (dnn.Quantization, {"scale": 0.5}),
    "attributes": (dnn.Attributes, {}),
    "sliding": (dnn.PoolingDesc, {"alg": "avg_include_padding", "src": BYTES, "kernel": 2}),
    "adaptive": (dnn.PoolingDesc, {"alg": "lp", "src": MD, "output_size": 3}),
    "convolution": (dnn.ConvolutionDesc, FILTER),
    "deconvolution": (dnn.DeconvolutionDesc, FILTER),
}
ONE_LINE_CALLS = {
    **{pool: {"x": X, "kernel": 2} for pool in (dnn.max_pool, dnn.min_pool, dnn.avg_pool)},
    **{pool: {"x": X, "kernel": 2} for pool in (dnn.sum_pool, dnn.lp_pool)},
    dnn.adaptive_max_pool: {"x": X, "output_size": 2},
    dnn.adaptive_avg_pool: {"x": X, "output_size": 2},
    dnn.max_unpool: {"y": X, "indices": np.arange(32).reshape(X.shape), "output_size": 6},
    dnn.conv: {"x": X, "w": W},
    dnn.conv_transpose: {"x": X, "w": W},
}
PD = dnn.PrimitiveDesc(DESC)
OTHER_CALLS = {
    dnn.Engine: {},
    dnn.Stream: {"engine": ENGINE},
    dnn.Memory: {"desc": MD},
    dnn.PrimitiveDesc: {"desc": DESC},
    dnn.Primitive: {"pd": PD},
    dnn.candidates: {"desc": DESC},
    dnn.reorder: {"x": X, "src_desc": MD, "dst_desc": BYTES},
    dnn.post_op.relu: {},
    dnn.post_op.clip: {"low": 0, "high": 6},
    dnn.post_op.linear: {"alpha": 2, "beta": 1},
    dnn.post_op.add: {"md": MD},
    dnn.PoolingDesc.model_validate: {"obj": DESC},
    dnn.PoolingDesc.model_validate_json: {"json_data": DESC.model_dump_json()},
    DESC.model_copy: {},
    PD.scratchpad_size: {},
    PD.source: {},
    PD.pack_weights: {"weights": W},
    dnn.PrimitiveDesc(dnn.ConvolutionDesc(**FILTER)).pack_weights: {"weights": W},
}


def parameters(call):
    found = inspect.signature(call).parameters.values()
    return [each.name for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


def fields(model):
    return [field.alias or name for name, field in model.model_fields.items()]


def outcome(call, arguments):
    try:
        return call(**arguments)
    except dnn.Error as error:
        assert 0 < len(str(error)) < 2000
        return None


def with_each_junk(check, names, valid):
    escaped = []
    for name in names:
        for index, junk in enumerate(JUNK):
            try:
                check(valid | {name: junk.copy() if junk is X else junk})
            except Exception as error:
                escaped.append(f"{name}=JUNK[{index}], a {type(junk).__name__}: {error!r:.150}")
    assert not escaped, "\n".join(escaped)


def check_descriptor(model, arguments):
    if (desc := outcome(model, arguments)) is not None:
        assert {model.model_validate_json(desc.model_dump_json()), desc} == {desc}
        assert pickle.loads(pickle.dumps(desc)) == desc
        if hasattr(desc, "dst_desc"):
            assert dnn.candidates(desc, ENGINE)[-1].name == "ref:any"


def check_one_line_call(call, arguments):
    if (result := outcome(call, arguments)) is not None:
        expected = call(**arguments | {"engine": REFERENCE, "out": None})
        np.testing.assert_allclose(np.float64(result), np.float64(expected), 1e-5, 1e-5)


@pytest.mark.parametrize("kind", DESCRIPTORS)
def test_junk_in_each_field_of_a_descriptor(kind):
    model, valid = DESCRIPTORS[kind]
    with_each_junk(lambda arguments: check_descriptor(model, arguments), fields(model), valid)


@pytest.mark.parametrize("call", ONE_LINE_CALLS)
def test_junk_in_each_argument_of_a_one_line_call(call):
    valid = ONE_LINE_CALLS[call]
    assert outcome(call, valid) is not None
    with_each_junk(lambda arguments: check_one_line_call(call, arguments), parameters(call), valid)


@pytest.mark.parametrize("call", OTHER_CALLS)
def test_junk_in_each_argument_of_the_other_calls(call):
    with_each_junk(lambda arguments: outcome(call, arguments), parameters(call), OTHER_CALLS[call])


def test_junk_in_each_argument_of_a_run():
    pool, tensors = dnn.Primitive(PD), {"src": X, "dst": dnn.Memory(PD.dst_desc)}
    valid = tensors | {"stream": dnn.Stream(ENGINE)}
    names = [*valid, "workspace", "operands", "scratchpad"]
    with_each_junk(lambda arguments: outcome(pool.execute, arguments), names, valid)
    run, share = pool.bind(**tensors), {"thread_id": 0, "num_threads": 2}
    with_each_junk(lambda arguments: outcome(run, arguments), share, share)


def nested(leaves):
    return st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=4)


SMALL = st.integers(-1, 5)
PRINTABLE = [junk for junk in SCALARS if junk is not UNPRINTABLE]  # Hypothesis prints its draws
ANYTHING = nested(SMALL) | nested(SMALL | st.sampled_from(PRINTABLE))
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@SEEDED
@given(st.sampled_from(list(DESCRIPTORS)), st.data())
def test_junk_in_several_fields(kind, data):
    model, valid = DESCRIPTORS[kind]
    junk = data.draw(st.dictionaries(st.sampled_from(fields(model)), ANYTHING, max_size=3))
    check_descriptor(model, valid | junk)


@SEEDED
@given(st.sampled_from(list(ONE_LINE_CALLS)), st.data())
def test_junk_in_several_arguments(call, data):
    names = st.sampled_from(parameters(call)[1:])
    junk = data.draw(st.dictionaries(names, ANYTHING, min_size=1, max_size=2))
    check_one_line_call(call, ONE_LINE_CALLS[call] | junk)


@SEEDED
@given(st.sampled_from(list(DESCRIPTORS)), st.data())
def test_junk_in_stored_json(kind, data):
    model, valid = DESCRIPTORS[kind]
    stored = json.loads(model(**valid).model_dump_json())
    place = data.draw(st.sampled_from([stored, *(x for x in stored.values() if type(x) is dict)]))
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "2"])
    place[data.draw(st.sampled_from(sorted(place)))] = data.draw(nested(leaves))
    if desc := outcome(model.model_validate_json, {"json_data": json.dumps(stored)}):
        check_descriptor(model, desc.model_dump())
