import math

import pytest
from pooling_checks import tensor

import pooldnn as dnn

DIMS = (2, 6, 9, 10)
BYTES = tensor(DIMS, "u8")
LIMIT = 2**31 - 1


def pooling(**fields):
    return dnn.PoolingDesc(**{"alg": "max", "src": tensor(DIMS), "kernel": 3} | fields)


def quantized(**attr):
    return {"src": BYTES, "attr": dnn.Attributes(**attr)}


def with_operand(*dims):
    return {"attr": dnn.Attributes(post_ops=[dnn.post_op.add(tensor(dims))])}


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ({}, (3, 3)),
        ({"stride": 1}, (7, 8)),
        ({"stride": 1, "padding": (1, 2)}, (9, 12)),
        ({"stride": 1, "padding": [(1, 2), (0, -3)]}, (10, 5)),
        ({"stride": 2, "padding": "same", "dilation": 2}, (5, 5)),
        ({"stride": 2, "padding": "valid", "dilation": (1, 3)}, (4, 2)),
        ({"ceil_mode": True}, (3, 4)),
        ({"kernel": None, "output_size": (1, 20)}, (1, 20)),
    ],
)
def test_output_size(fields, size):
    assert pooling(**fields).dst_desc.dims == (2, 6, *size)


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw16c"])
def test_an_open_dst_follows_src(tag):
    src, dims = dnn.MemoryDesc(DIMS, "f16", tag), (2, 6, 3, 3)
    assert pooling(src=src).dst_desc == dnn.MemoryDesc(dims, "f16", tag)
    open_dst = dnn.MemoryDesc(dims, "f32", "any")
    assert pooling(src=src, dst=open_dst).dst_desc == dnn.MemoryDesc(dims, "f32", tag)


@pytest.mark.parametrize(
    ("fields", "dtype"),
    [
        ({"kernel": 16}, "u8"),
        ({"kernel": (1, 257), "padding": 0, "alg": "min"}, "s32"),
        ({"kernel": None, "output_size": (1, 100)}, "u8"),
        ({"kernel": None, "output_size": (1, 7)}, "s32"),
        ({"alg": "sum"}, None),
        ({"prop": "forward_inference"}, None),
    ],
)
def test_the_workspace_is_bytes_up_to_256_taps(fields, dtype):
    src = tensor((1, 3, 16, 300), layout="blocked")
    desc = pooling(**{"src": src, "prop": "forward_training"} | fields)
    assert desc.workspace_desc == (dtype and tensor(desc.dst_desc.dims, dtype, "blocked"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"alg": "mean"}, "alg='mean'"),
        ({"prop": "backward"}, "prop='backward'"),
        ({"src": (1, 2, 3)}, r"src=\(1, 2, 3\)"),
        ({"src": dnn.MemoryDesc(DIMS, "f32", "any")}, "src=.*any"),
        ({"src": tensor((1, 1, 0, 4)), "padding": 2}, "src=.*no output window"),
        ({"dst": tensor(DIMS)}, r"dst=.*dims \(2, 6, 3, 3\)"),
        ({"dst": dnn.MemoryDesc((2, 6, 3, 3), "f32", strides=(54, 9, 2, 1))}, "dst=.*overlap"),
        ({"kernel": 0}, "kernel=0"),
        ({"kernel": (2, -1)}, "kernel=-1"),
        ({"kernel": 2.5}, "kernel=2.5"),
        ({"kernel": (2, 2, 2)}, r"kernel=\(2, 2, 2\)"),
        ({"kernel": 10}, "kernel=10.*no output window"),
        ({"kernel": None}, "kernel=None, output_size=None"),
        ({"stride": 0}, "stride=0"),
        ({"stride": -2}, "stride=-2"),
        ({"stride": LIMIT + 1}, "stride=2147483648"),
        ({"dilation": 0}, "dilation=0"),
        ({"padding": -1}, "padding=-1"),
        ({"padding": "full"}, "padding='full'"),
        ({"padding": 3}, "padding=.*only padding"),
        ({"ceil_mode": "yes"}, "ceil_mode='yes'"),
        ({"output_size": 2}, "exactly one"),
        ({"kernel": None, "output_size": ()}, r"output_size=\(\)"),
        ({"kernel": None, "output_size": 0}, "output_size=0"),
        ({"kernel": None, "output_size": 2**62}, "output_size=4611686018427387904"),
        ({"kernel": None, "output_size": 2, "padding": 1}, "padding=.*output_size"),
        ({"alg": "lp", "p": 0}, "p=0"),
        ({"alg": "lp", "p": -2}, "p=-2"),
        ({"alg": "lp", "p": math.nan}, "p=nan"),
        ({"alg": "avg_include_padding", "divisor_override": 0}, "divisor_override=0"),
        ({"divisor_override": 2}, "divisor_override=2"),
        ({"alg": "sum", "src": tensor(DIMS, "bool")}, "dtype='bool'"),
        ({"prop": "backward_data", "src": BYTES}, "dtype='u8'.*no gradient"),
        ({"kernel": 2**16, "padding": "same", "prop": "forward_training"}, "kernel=.*taps"),
        ({"kernal": 3}, "kernal=3"),
        (quantized(src_quant=dnn.Quantization(1, 256)), "src_quant.zero_point=256"),
        (quantized(dst_quant=dnn.Quantization(1, -1)), "dst_quant.zero_point=-1"),
        (quantized(src_quant=dnn.Quantization([1, 2])), "src_quant=.*one scale"),
        (quantized(weights_quant=dnn.Quantization(1)), "weights_quant="),
        ({"attr": dnn.Attributes(src_quant=dnn.Quantization(1))}, "src_quant=.*f32"),
        (with_operand(1, 5, 1, 1), r"operands\[0\]=.*does not broadcast"),
        (with_operand(1, 6, 1), r"operands\[0\]=.*does not broadcast"),
    ],
)
def test_a_wrong_field_is_named_with_its_value(fields, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        pooling(**fields)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        *((dnn.Quantization, [bad], "scale=") for bad in (0, -1, math.inf, math.nan, 1e-60, 1e60)),
        (dnn.Quantization, [1, 0.5], "zero_point=0.5"),
        (dnn.post_op.clip, [2, 1], "low=2"),
        (dnn.post_op.relu, [math.nan], "alpha=nan"),
        (dnn.post_op.linear, [1, math.inf], "beta=inf"),
        (dnn.post_op.add, [3], "operand=3"),
        (lambda mode: dnn.Attributes(rounding=mode), ["up"], "rounding='up'"),
        (lambda ops: dnn.Attributes(post_ops=ops), [["relu"]], "post_ops.0='relu'"),
    ],
)
def test_a_wrong_attribute_is_named_with_its_value(make, arguments, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        make(*arguments)


def test_only_forward_training_has_a_backward():
    with pytest.raises(dnn.InvalidArguments, match="prop='forward_inference'"):
        dnn.PrimitiveDesc(pooling()).backward()


@pytest.mark.parametrize("layout", ["planar", "channels_last", "blocked"])
@pytest.mark.parametrize(
    "fields",
    [
        {"kernel": 3, "stride": 2, "padding": 1},
        {"kernel": LIMIT, "stride": 1, "padding": "same"},
        {"kernel": 2, "stride": LIMIT - 1, "dilation": LIMIT - 2, "padding": LIMIT, "alg": "sum"},
        {"kernel": 3, "stride": 1, "padding": 10**8, "alg": "avg_include_padding"},
        {"kernel": 3, "stride": 1, "dilation": 10**8, "padding": "same"},
        {"kernel": None, "output_size": 10**9 + 7},
        {"kernel": None, "output_size": 1, "alg": "avg_exclude_padding"},
    ],
)
def test_a_kernels_length_does_not_grow_with_the_sizes(layout, fields):
    pd = dnn.PrimitiveDesc(pooling(src=tensor((1, 24, 10**9), layout=layout), **fields))
    assert pd.source("ir").count("\n") < 20_000
