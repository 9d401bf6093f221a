"""JSON that users have stored must load for ever. Add samples; never change one."""

import json
import pickle
from pathlib import Path

import pytest

import pooldnn as dnn

DATA = Path(__file__).parents[1] / "data"
STORED, STORED_2 = (json.loads((DATA / f"descriptors_v{n}.json").read_text()) for n in (1, 2))
IMAGE = dnn.MemoryDesc((1, 8, 9, 9), "f32", "nhwc")
BYTES = dnn.MemoryDesc((2, 8, 9, 9), "u8", "nChw8c")
SAMPLES = {
    "tag": IMAGE,
    "strides": dnn.MemoryDesc((1, 9, 4), "bf16", strides=(200, 64, -16), block=8),
    "training": dnn.PoolingDesc(
        alg="max",
        src=IMAGE,
        prop="forward_training",
        kernel=(3, 2),
        stride=2,
        dilation=(1, 2),
        padding=[(1, 0), (2, -1)],
        ceil_mode=True,
    ),
    "adaptive": dnn.PoolingDesc(alg="lp", src=IMAGE, output_size=(1, 4), p=float("inf")),
    "quantized": dnn.PoolingDesc(
        alg="avg_exclude_padding",
        src=BYTES,
        dst=dnn.MemoryDesc((2, 8, 3, 3), "s8", "any"),
        kernel=3,
        padding="same_lower",
        divisor_override=5,
        attr=dnn.Attributes(
            src_quant=dnn.Quantization(0.1, 128),
            dst_quant=dnn.Quantization(0.25, -3),
            rounding="half_away",
            post_ops=[
                dnn.post_op.relu(0.5),
                dnn.post_op.clip(float("-inf"), 6),
                dnn.post_op.linear(2, 1),
                dnn.post_op.mul(dnn.MemoryDesc((1, 8, 1, 1), "f32", "nchw")),
            ],
        ),
    ),
    "convolution": dnn.ConvolutionDesc(
        src=BYTES,
        out_channels=2,
        kernel=3,
        padding="same",
        groups=2,
        alg="direct",
        attr=dnn.Attributes(weights_quant=dnn.Quantization([0.5, 0.25], [0, 1])),
    ),
    "deconvolution": dnn.DeconvolutionDesc(
        src=IMAGE, out_channels=4, kernel=4, stride=2, padding=1, output_padding=1
    ),
}
ROWS = dnn.MemoryDesc((2, 8), "f32", "nc")
SWISH = dnn.Attributes(post_ops=[dnn.post_op.swish(), dnn.post_op.gelu("tanh")])
RESIDUAL = dnn.Attributes(post_ops=[dnn.post_op.add(BYTES, dnn.Quantization(0.5, 7))])
LATER_POST_OPS = [
    *(getattr(dnn.post_op, name)() for name in ("sigmoid", "tanh", "hardswish", "gelu", "exp")),
    *(dnn.post_op.sqrt(), dnn.post_op.abs(), dnn.post_op.hardsigmoid(0.2, 0.5), dnn.post_op.pow(3)),
    *(getattr(dnn.post_op, name)(ROWS) for name in ("sub", "div", "maximum", "minimum", "prelu")),
]
SAMPLES_2 = {
    "rows": ROWS,
    "reorder": dnn.EltwiseDesc(IMAGE, dnn.MemoryDesc(IMAGE.dims, "bf16", "nchw")),
    "activation": dnn.ConvolutionDesc(src=IMAGE, out_channels=2, kernel=1, attr=SWISH),
    "quantized_operand": dnn.PoolingDesc(alg="max", src=BYTES, kernel=1, attr=RESIDUAL),
    "inner_product": dnn.InnerProductDesc(src=IMAGE, out_channels=3),
    "softmax": dnn.SoftmaxDesc(src=IMAGE),
    "resampling": dnn.ResamplingDesc(src=IMAGE, output_size=(4, 5)),
    "gaps": dnn.PoolingDesc(
        alg="std", src=IMAGE, kernel=3, skipna=True, nodata=-9, min_count=2, fill_value=0.5, ddof=1
    ),
    "median": dnn.PoolingDesc(alg="median", src=IMAGE, kernel=3),
    "bordered": dnn.PoolingDesc(alg="max", src=IMAGE, kernel=3, padding=1, padding_mode="wrap"),
    "float_weights": dnn.ConvolutionDesc(
        src=BYTES, out_channels=2, kernel=3, padding=1, padding_mode="reflect", weights_dtype="f32"
    ),
    "log_softmax": dnn.SoftmaxDesc(src=IMAGE, axis=3, log=True),
    "scaled": dnn.ResamplingDesc(
        IMAGE, (13, 4), coordinates="asymmetric", nearest_mode="floor", scales=(1.5, 0.5)
    ),
    "post_ops": dnn.EltwiseDesc(ROWS, attr=dnn.Attributes(post_ops=LATER_POST_OPS)),
}


@pytest.mark.parametrize("name", SAMPLES_2)
def test_what_format_1_cannot_describe_is_in_format_2(name):
    sample = SAMPLES_2[name]
    assert type(sample).model_validate_json(json.dumps(STORED_2[name])) == sample
    assert json.loads(sample.model_dump_json()) == STORED_2[name]
    assert sample.format_version == 2
    assert pickle.loads(pickle.dumps(sample)) == sample


@pytest.mark.parametrize("name", SAMPLES)
def test_what_format_1_describes_is_written_as_it_was(name):
    assert json.loads(SAMPLES[name].model_dump_json()) == STORED[name]


def test_a_copy_has_the_format_of_what_it_holds():
    old = SAMPLES_2["activation"].model_copy(update={"attr": dnn.Attributes()})
    assert (old.format_version, old.model_copy(update={"attr": SWISH}).format_version) == (1, 2)


@pytest.mark.parametrize("name", SAMPLES)
def test_stored_json_loads(name):
    sample = SAMPLES[name]
    assert type(sample).model_validate_json(json.dumps(STORED[name])) == sample


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_round_trips(sample):
    text = sample.model_dump_json()
    assert json.loads(text, parse_constant=pytest.fail)["format_version"] == 1
    copies = [
        type(sample).model_validate_json(text),
        type(sample).model_validate(sample.model_dump()),
        pickle.loads(pickle.dumps(sample)),
        sample.model_copy(),
    ]
    assert {sample, *copies} == {sample}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_newer_version_asks_for_an_upgrade(name):
    newer = json.dumps(STORED[name] | {"format_version": 4, "a_new_field": 1})
    with pytest.raises(dnn.InvalidArguments, match=r"format_version=4.*upgrade"):
        type(SAMPLES[name]).model_validate_json(newer)


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "{}", '{"alg": "max"}', b"\xff"])
def test_broken_json_is_invalid_arguments(text):
    with pytest.raises(dnn.InvalidArguments):
        dnn.PoolingDesc.model_validate_json(text)


def test_a_pickle_holds_nothing_that_was_worked_out():
    stored = pickle.dumps(dnn.PoolingDesc(alg="max", src=IMAGE, kernel=2))
    assert b"_axes" not in stored and b"dst_desc" not in stored


@pytest.mark.parametrize(("stride", "expected"), [(None, (3, 3)), (2, (2, 2))])
def test_a_default_stride_follows_the_kernel_of_a_copy(stride, expected):
    desc = dnn.PoolingDesc(alg="max", src=IMAGE, kernel=2, stride=stride)
    assert desc.model_copy(update={"kernel": 3}).stride == expected
