"""Whatever goes into a public call, out comes a right result or a `dnn.Error`."""

import decimal
import fractions
import inspect
import json
import math
import numbers
import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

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
    *(None, True, -1, 0, 1, 3, 2**31, 2**62, -(2**64), UNPRINTABLE),
    *(2.0, 1e-320, 1e308, math.inf, math.nan, 1j),
    *("", "2", "same", "max", "u8", "any", "\0\ud800", b"2"),
    *(np.uint8(2), np.uint64(2**64 - 1), np.float32("nan"), np.True_, np.timedelta64(2)),
    *(decimal.Decimal(2), fractions.Fraction(1, 3)),
    *(..., object(), int, np.floating, np.dtype("f4,i1"), len),
]
JUNK = [
    *SCALARS,
    *((), [], [[]], {}, {2}, {1: 2}, {"dims": 1}, {"self": 1}),
    *([None, None], (2, "2"), (1, 2), [(0, 1), 1], [[1], [2, 3]]),
    *(range(2), range(10**12), range(10**30), CYCLE, slice(2), bytearray(2), memoryview(b"ab")),
    *(np.array(2), np.array([]), np.ones((2, 2), int), np.array(["a", "b"]), np.array([None, 1])),
    *(np.ma.array([1, 2], mask=[0, 1]), X, MD, DESC),
    *(dnn.MemoryDesc(X.shape, "f32", "any"), dnn.MemoryDesc((2**62,) * 4, "f64", "nChw8c")),
    *(dnn.Quantization([]), dnn.Attributes(), dnn.post_op.relu(), dnn.Memory(MD), ENGINE),
]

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
CONVOLUTION = dnn.PrimitiveDesc(dnn.ConvolutionDesc(**FILTER))
POOLED = X.reshape(1, 2, 2, 2, 2, 2).max(axis=(3, 5))


# Each of these gets what a call returned and its arguments, of which one may be junk.


def is_count(value):
    return isinstance(value, numbers.Integral) and not isinstance(value, bool | np.timedelta64)


def assert_pools(pd):
    np.testing.assert_array_equal(dnn.Primitive(pd)(X), POOLED)


def check_engine(engine, kind="cpu", isa=None, threads=None):
    assert threads is None or is_count(threads)
    assert (engine.kind, engine.isa) == (kind, ENGINE.isa if isa is None else isa)
    assert engine.threads == (ENGINE.threads if threads is None else threads) > 0
    assert_pools(dnn.PrimitiveDesc(DESC, engine))


def check_stream(stream, engine, profile=False):
    assert stream.engine is engine is ENGINE and isinstance(profile, numbers.Integral | np.bool_)
    dnn.Primitive(PD).execute(stream, src=X, dst=np.empty_like(POOLED))
    assert len(stream.timings) == profile


def check_memory(memory, desc, buffer=None):
    assert (memory.desc, memory.array.shape, memory.array.dtype) == (desc, X.shape, X.dtype)
    if buffer is None:
        assert not memory.array.any()
    else:
        assert np.shares_memory(memory.array, buffer)


def check_primitive_desc(pd, desc, engine=None, impl=None, strategy=None):
    assert pd.desc is desc and (engine is None or pd.engine is engine is ENGINE)
    assert impl is None or impl in pd.impl_name
    assert not strategy or strategy in pd.explain()
    assert_pools(pd)


def check_primitive(primitive, pd):
    assert primitive.pd is pd
    np.testing.assert_array_equal(primitive(X), POOLED)


def check_candidates(answers, desc, engine=None):
    assert desc is DESC and (engine is None or engine is ENGINE)
    assert next(answer.name for answer in answers if answer.reason is None) == PD.impl_name
    assert answers[-1].name == "ref:any"


def check_reorder(result, x, src_desc, dst_desc, out=None):
    assert src_desc is MD and (out is None or np.shares_memory(result, out))
    x = np.asarray(x)
    expected = x if dst_desc is MD else np.moveaxis(x, 1, -1).clip(0).astype(np.uint8)
    np.testing.assert_array_equal(result, expected, strict=True)


def post_op_check(kind, *names):
    def check(op, **given):
        values = [given.get(name, 0) for name in names]
        assert all(isinstance(value, numbers.Real | decimal.Decimal) for value in values)
        assert [op.kind, op.alpha, op.beta][: 1 + len(names)] == [kind, *map(float, values)]
        assert op.operand is given.get("md")
        assert op.alpha <= op.beta if kind == "clip" else math.isfinite(op.alpha + op.beta)

    return check


def check_same_problem(desc, **_):
    assert desc == DESC


def check_scratchpad_size(size, num_threads=None):
    assert num_threads is None or (is_count(num_threads) and num_threads > 0)
    assert size == int(num_threads or ENGINE.threads) * CONVOLUTION.scratchpad_size(1)


def check_source(text, kind="ir"):
    assert kind == "ir" and "define void @" in text


def check_never_returns(result, **_):
    raise AssertionError(f"it returned {result!r}")


def check_packed(packed, weights, bias=None):
    windows = np.lib.stride_tricks.sliding_window_view(X, (2, 2), axis=(2, 3))
    expected = np.einsum("nihwyx,oiyx->nohw", windows, weights)
    expected += 0 if bias is None else np.reshape(bias, (2, 1, 1))
    np.testing.assert_allclose(dnn.Primitive(CONVOLUTION)(X, weights=packed), expected, atol=1e-3)


# call: valid arguments, and the check of a result
OTHER_CALLS = {
    dnn.Engine: ({}, check_engine),
    dnn.Stream: ({"engine": ENGINE}, check_stream),
    dnn.Memory: ({"desc": MD}, check_memory),
    dnn.PrimitiveDesc: ({"desc": DESC}, check_primitive_desc),
    dnn.Primitive: ({"pd": PD}, check_primitive),
    dnn.candidates: ({"desc": DESC}, check_candidates),
    dnn.reorder: ({"x": X, "src_desc": MD, "dst_desc": BYTES}, check_reorder),
    dnn.post_op.relu: ({}, post_op_check("relu", "alpha")),
    dnn.post_op.clip: ({"low": 0, "high": 6}, post_op_check("clip", "low", "high")),
    dnn.post_op.linear: ({"alpha": 2, "beta": 1}, post_op_check("linear", "alpha", "beta")),
    dnn.post_op.add: ({"md": MD}, post_op_check("add")),
    dnn.PoolingDesc.model_validate: ({"obj": DESC}, check_same_problem),
    dnn.PoolingDesc.model_validate_json: (
        {"json_data": DESC.model_dump_json()},
        check_same_problem,
    ),
    DESC.model_copy: ({}, check_same_problem),
    CONVOLUTION.scratchpad_size: ({}, check_scratchpad_size),
    PD.source: ({}, check_source),
    PD.pack_weights: ({"weights": W}, check_never_returns),
    CONVOLUTION.pack_weights: ({"weights": W}, check_packed),
}


def parameters(call):
    found = inspect.signature(call).parameters.values()
    return [each.name for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


def fields(model):
    return [field.alias or name for name, field in model.model_fields.items()]


def assert_readable(error):
    assert 0 < len(str(error)) < 2000


def outcome(call, arguments):
    try:
        return call(**arguments)
    except dnn.Error as error:
        assert_readable(error)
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
    valid, check_result = OTHER_CALLS[call]

    def check(arguments):
        try:
            result = call(**arguments)
        except dnn.Error as error:
            assert_readable(error)
        else:
            check_result(result, **arguments)

    if check_result is not check_never_returns:
        check_result(call(**valid), **valid)
    with_each_junk(check, parameters(call), valid)


def test_junk_in_each_argument_of_an_execution():
    pool, dst = dnn.Primitive(PD), np.empty_like(POOLED)

    def check(arguments):
        dst.fill(np.nan)
        try:
            pool.execute(**arguments)
        except dnn.Error as error:
            assert_readable(error)
            assert np.isnan(dst).all()
        else:
            windows = np.asarray(arguments["src"]).reshape(1, 2, 2, 2, 2, 2)
            np.testing.assert_array_equal(arguments["dst"], windows.max(axis=(3, 5)))

    valid = {"stream": dnn.Stream(ENGINE), "src": X, "dst": dst}
    with_each_junk(check, [*valid, "workspace", "operands", "scratchpad"], valid)


def test_junk_in_each_argument_of_a_share():
    dst = np.empty_like(POOLED)
    run = dnn.Primitive(PD).bind(src=X, dst=dst)

    def check(share):
        dst.fill(np.nan)
        try:
            run(**share)
        except dnn.Error as error:
            assert_readable(error)
            assert np.isnan(dst).all()
        else:
            assert all(map(is_count, share.values()))
            for other in set(range(share["num_threads"])) - {share["thread_id"]}:
                run(other, share["num_threads"])
            np.testing.assert_array_equal(dst, POOLED)

    valid = {"thread_id": 0, "num_threads": 2}
    with_each_junk(check, valid, valid)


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
