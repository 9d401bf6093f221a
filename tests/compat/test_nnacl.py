import math
from dataclasses import astuple, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pooldnn as dnn
from pooldnn.compat import nnacl
from pooldnn.compat.nnacl import (
    ActType,
    Convolution,
    ConvolutionDepthwise,
    ConvParameter,
    ConvQuantArg,
    Deconvolution,
    QuantArg,
)
from pooldnn.runtime.dispatch import program_of
from tools.fuzz.running import BYTE_ISAS, engine_for

OPERATORS = Convolution, ConvolutionDepthwise, Deconvolution
QUANT = ConvQuantArg([QuantArg(0.05, 3)], [QuantArg(0.002, 0)], [QuantArg(0.1, -7)])
BASE = ConvParameter(
    conv_quant_arg=QUANT,
    kernel_h=3,
    kernel_w=3,
    pad_u=1,
    pad_d=1,
    pad_l=1,
    pad_r=1,
    input_h=7,
    input_w=6,
    input_channel=6,
    output_channel=6,
)


def groups_of(operator, p):
    return p.input_channel if operator is ConvolutionDepthwise else p.group


def tensors(operator, p, dtype):
    rng, channels = np.random.default_rng(0), [p.output_channel, p.input_channel]
    first, last = channels[::-1] if operator is Deconvolution else channels
    x_shape = p.input_batch, p.input_h, p.input_w, p.input_channel
    shapes = x_shape, (first, p.kernel_h, p.kernel_w, last // groups_of(operator, p))
    if dtype == np.int8:
        bias = rng.integers(-5000, 5000, p.output_channel, np.int32)
        return *(rng.integers(-128, 128, shape, np.int8) for shape in shapes), bias
    return [2 * rng.standard_normal(shape, np.float32) for shape in (*shapes, p.output_channel)]


def sums(operator, p, x, w, filter_zp=0):
    """Tap by tap; a deconvolution scatters where a convolution gathers."""
    groups, (n, height, width, _) = groups_of(operator, p), x.shape
    reach_h, reach_w = (p.kernel_h - 1) * p.dilation_h + 1, (p.kernel_w - 1) * p.dilation_w + 1
    zp = np.broadcast_to(filter_zp, p.output_channel).reshape(groups, -1)

    def tap(i, j, rows, cols):
        top, left = i * p.dilation_h, j * p.dilation_w
        down = slice(top, top + (rows - 1) * p.stride_h + 1, p.stride_h)
        return slice(None), down, slice(left, left + (cols - 1) * p.stride_w + 1, p.stride_w)

    def product(pixels, weights):
        grouped = pixels.reshape(*pixels.shape[:3], groups, -1)
        result = np.einsum("nhwgi,goi->nhwgo", grouped, weights - zp[..., None])
        return result.reshape(*pixels.shape[:3], -1)

    w = w.reshape(groups, -1, *w.shape[1:])
    taps = list(np.ndindex(p.kernel_h, p.kernel_w))
    if operator is not Deconvolution:
        x = np.pad(x, [(0, 0), (p.pad_u, p.pad_d), (p.pad_l, p.pad_r), (0, 0)])
        out = (x.shape[1] - reach_h) // p.stride_h + 1, (x.shape[2] - reach_w) // p.stride_w + 1
        return sum(product(x[tap(i, j, *out)], w[:, :, i, j]) for i, j in taps)
    full = (height - 1) * p.stride_h + reach_h, (width - 1) * p.stride_w + reach_w
    y = np.zeros((n, full[0] + 8, full[1] + 8, p.output_channel), x.dtype)
    for i, j in taps:
        y[tap(i, j, height, width)] += product(x, w[:, :, i, j].swapaxes(1, 2))
    rows, cols = (
        p.output_h or full[0] - p.pad_u - p.pad_d,
        p.output_w or full[1] - p.pad_l - p.pad_r,
    )
    return y[:, p.pad_u : p.pad_u + rows, p.pad_l : p.pad_l + cols]


def requantize(acc, scale_in, scale_w, scale_out):
    real = float(np.float32(scale_in) * np.float32(scale_w)) / float(np.float32(scale_out))
    fraction, e = math.frexp(real)
    m = math.floor(fraction * 2**31 + 0.5)
    m, e = (m // 2, e + 1) if m == 2**31 else (m, e)
    x, shift = (acc.astype(object) * 2 ** max(e, 0) * m + 2**30) >> 31, max(-e, 0)
    return np.sign(x) * ((abs(x) + 2**shift // 2) >> shift)


def model(operator, p, x, w, bias):
    if x.dtype == np.float32:
        y = sums(operator, p, x.astype(float), w.astype(float)) + bias
        return y.clip(*{"no": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[p.act_type])
    quant = p.conv_quant_arg
    (src,), (dst,), filters = (
        quant.input_quant_args,
        quant.output_quant_args,
        quant.filter_quant_args,
    )
    acc = sums(operator, p, x.astype(int) - src.zp, w.astype(int), [f.zp for f in filters]) + bias
    for c in range(p.output_channel):
        acc[..., c] = requantize(acc[..., c], src.scale, filters[c % len(filters)].scale, dst.scale)
    six = min(127, math.floor(6 / dst.scale + dst.zp + 0.5))
    bounds = {"no": (-128, 127), "relu": (dst.zp, 127), "relu6": (dst.zp, six)}
    return (acc + dst.zp).clip(*bounds[p.act_type])


def run(operator, p, dtype=np.float32):
    """One operator, checked against the model."""
    x, w, bias = tensors(operator, p, dtype)
    op, expected = operator(p, w, bias), model(operator, p, x, w, bias)
    y = op.run(x)
    assert (y.dtype, y.shape) == (dtype, expected.shape)
    assert_allclose(y, expected, rtol=0, atol=0 if dtype == np.int8 else 2e-3)
    assert op.impl_name.startswith("jit_")
    return y


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(seed):
    rng, operator = np.random.default_rng(seed), OPERATORS[seed % 3]
    p = replace(BASE, act_type=list(ActType)[rng.integers(3)], group=rng.choice([1, 1, 2]))
    p.kernel_h, p.kernel_w, p.stride_h, p.stride_w = rng.integers(1, [5, 5, 4, 4])
    p.dilation_h, p.dilation_w, p.input_batch, p.thread_num = rng.integers(1, 3, 4)
    p.pad_u, p.pad_d, p.pad_l, p.pad_r = rng.integers(0, 3, 4)
    p.input_h, p.input_w = rng.integers(7, 12, 2)
    p.input_channel, p.output_channel = p.group * rng.integers(1, 12, 2)
    if operator is ConvolutionDepthwise:
        p.output_channel = p.input_channel
    count = rng.choice([1, p.output_channel])
    zero_points = rng.integers(-9, 9, count) * (seed % 8 == 1)
    filters = list(map(QuantArg, rng.uniform(0.0005, 0.004, count), zero_points))
    p.conv_quant_arg = replace(QUANT, filter_quant_args=filters)
    run(operator, p, np.int8 if seed % 2 else np.float32)


@pytest.mark.parametrize("operator", [Convolution, Deconvolution])
@pytest.mark.parametrize(
    "changes",
    [
        *({f"{name}_{axis}": 2} for name in ("kernel", "stride", "dilation") for axis in "hw"),
        *({f"pad_{side}": 0} for side in "udlr"),
        *({f"input_{name}": 4} for name in ("batch", "h", "w", "channel")),
        *({name: 2} for name in ("group", "output_channel")),
        *({"act_type": act} for act in (ActType.Relu, ActType.Relu6)),
    ],
    ids=str,
)
def test_each_field_changes_the_result(operator, changes):
    assert not np.array_equal(run(operator, BASE), run(operator, replace(BASE, **changes)))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("changes", [{"output_channel": 12}, {"act_type": "relu6"}], ids=str)
def test_depthwise_runs_the_depthwise_kernel(changes, dtype):
    p = replace(BASE, **changes)
    run(ConvolutionDepthwise, p, dtype)
    op = ConvolutionDepthwise(p, tensors(ConvolutionDepthwise, p, dtype)[1])
    assert op.impl_name.startswith("jit_depthwise")


@pytest.mark.parametrize("operator", [Convolution, Deconvolution])
def test_int8_runs_the_byte_kernels(operator):
    p = replace(BASE, input_channel=32, output_channel=32)
    x, w, bias = tensors(operator, p, np.int8)
    takers = [name for name, isa in BYTE_ISAS.items() if isa.is_extension]
    if not takers:
        pytest.skip("no ISA here multiplies bytes")
    op = operator(p, w, bias, engine=engine_for(takers[0]))
    assert program_of(op._pd).plan.name == "bytes"
    assert_array_equal(op.run(x), model(operator, p, x, w, bias))


@pytest.mark.parametrize("name", ["input_quant_args", "filter_quant_args", "output_quant_args"])
@pytest.mark.parametrize("change", [{"scale": 0.004}, {"zp": 20}], ids=str)
def test_each_quantization_argument_changes_the_result(name, change):
    quant = replace(QUANT, **{name: [replace(getattr(QUANT, name)[0], **change)]})
    other = run(Convolution, replace(BASE, conv_quant_arg=quant), np.int8)
    assert (other != run(Convolution, BASE, np.int8)).any()


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "left_shift": 1,
        "right_shift": -12,
        "quant_multiplier": 2**30 + 2**29,
        "out_act_min": 0,
        "out_act_max": 0,
    }.items(),
)
def test_a_derived_value_that_is_given_is_used(name, value):
    x, w, bias = tensors(Convolution, BASE, np.int8)
    filled = nnacl.init_conv_quant_arg(BASE)
    same, other = (
        Convolution(replace(BASE, conv_quant_arg=quant), w, bias).run(x)
        for quant in (filled, replace(filled, **{name: [value]}))
    )
    assert_array_equal(same, model(Convolution, BASE, x, w, bias))
    assert (other != same).any()


def test_derived_quantization_values():
    filters = [QuantArg(0.75), QuantArg(3), QuantArg(2**-10)]
    quant = ConvQuantArg(QuantArg(0.5), filters, QuantArg(0.5, -20))
    p = replace(BASE, output_channel=3, conv_quant_arg=quant, act_type="Relu6")
    assert astuple(nnacl.init_conv_quant_arg(p))[3:] == (
        [0.75, 3, 2**-10],
        [0, 2, 0],
        [0, 0, -9],
        [3 << 29, 3 << 29, 1 << 30],
        [-20],
        [-8],
        2,
    )


@pytest.mark.parametrize(("scale", "expected"), [(0.25, [-2, -1, 1, 2]), (1e-12, [0] * 4)])
def test_ties_go_away_from_zero(scale, expected):
    quant = ConvQuantArg([QuantArg()], [QuantArg(scale)], [QuantArg()])
    p = ConvParameter(None, quant, 1, 1, input_h=1, input_w=4, input_channel=1, output_channel=1)
    y = Convolution(p, np.ones(1, np.int8)).run(np.array([-6, -2, 2, 6], np.int8))
    assert y.ravel().tolist() == expected


def test_threads_tiles_and_labels_change_no_result():
    x, w, bias = tensors(Convolution, BASE, np.float32)
    p = replace(BASE, thread_num=3, tile_num=8, op_parameter=nnacl.OpParameter("conv1", 7, 9))
    op, y = Convolution(p, w.ravel(), bias), np.full(7 * 6 * 6, np.nan, np.float32)
    for task_id in 2, 0, 1:
        assert op.run(x.ravel(), y, task_id) is y
    assert_array_equal(y, run(Convolution, BASE).ravel())
    assert_array_equal(y, op.run(x).ravel())


@pytest.mark.parametrize("units", [(4, 2), (6, 4), (0, 6), (4, 0)])
def test_winograd_units_choose_the_tile(units):
    p = replace(BASE, input_unit=units[0], output_unit=units[1])
    op = Convolution(p, tensors(Convolution, p, np.float32)[1])
    assert op.impl_name.startswith("jit_winograd")
    assert op._pd.desc.winograd_unit == (units[0] or 8)
    run(Convolution, p)


def test_a_longer_deconvolution_output():
    p = replace(BASE, stride_h=2, stride_w=3, output_h=14, output_w=18)
    assert run(Deconvolution, p).shape == (1, 14, 18, 6)


def test_sliding_window():
    p = replace(BASE, input_h=10, input_w=12, input_channel=5, output_channel=10, stride_h=2)
    p.dilation_w, p.pad_l, p.pad_r = 2, 2, 2  # the output is 5 × 12
    assert astuple(nnacl.init_sliding_param_conv(p, 8)) == (
        2,
        9,
        1,
        5,
        2,
        16,
        8,
        960,
        192,
        960,
        96,
        192,
        8,
        96,
        16,
        576,
    )
    p.input_channel = 10
    assert astuple(nnacl.init_sliding_param_conv_dw(p, 8)) == (
        2,
        9,
        1,
        5,
        2,
        16,
        12,
        960,
        192,
        1920,
        192,
        384,
        16,
        192,
        32,
        72,
    )


def test_sliding_window_does_not_clamp_its_start():
    p = replace(BASE, input_w=1, kernel_w=5, pad_l=4, pad_r=0)
    window = nnacl.init_sliding_param_conv(p)
    assert (window.left, window.right) == (4, 1)


def test_deconvolution_plan():
    p = replace(BASE, kernel_w=4, stride_h=2, stride_w=2, input_h=10, input_w=8, thread_num=4)
    p.output_channel = 9
    plan = nnacl.init_deconv_param(p)
    assert [astuple(unit) for unit in plan.compute_units] == [
        (0, 0, 2, 2, True, (4, 4, 2, 3, 4)),
        (1, 0, 2, 2, True, (4, 4, 2, 3, 4)),
        (0, 1, 2, 1, False, (0,) * 5),
        (1, 1, 2, 1, False, (0,) * 5),
    ]
    assert plan.compute_size == 4
    assert len(plan.a_buffer) == nnacl.DECONV_WINOGRAD_BUFFER_COUNT == 8
    assert astuple(plan)[3:] == (80, 19 * 16, 12, 2, 3, 8, 12, 2, 2, 4, 3, 7, 8)


@pytest.mark.parametrize(
    ("kernel", "stride", "sides"), [(11, 2, [0, 0, 0, 7]), (2, 3, [3] * 4), (1, 2, [3])]
)
def test_deconvolution_units_fit_their_buffers(kernel, stride, sides):
    p = replace(BASE, kernel_h=kernel, kernel_w=kernel, stride_h=stride, stride_w=stride)
    units = nnacl.init_deconv_param(p).compute_units
    assert [unit.winograd.o for unit in units] == sides
    assert [unit.use_winograd for unit in units] == [side > 0 for side in sides]


@pytest.mark.parametrize(
    ("changes", "unit"),
    [
        ({}, 4),  # 256 pixels allow no larger unit
        ({"op_parameter": nnacl.OpParameter(thread_num=4)}, 2),
        ({"op_parameter": nnacl.OpParameter(thread_num=1), "thread_num": 4}, 4),
        ({"thread_num": 4}, 2),  # it stands in for the operator's while that is unset
        ({"input_h": 60, "input_w": 60}, 6),
        ({"input_channel": 1, "output_channel": 1}, 1),
        ({"stride_h": 2}, 1),
        ({"dilation_w": 2}, 1),
        ({"kernel_w": 5}, 1),
        ({"kernel_h": 1, "kernel_w": 1}, 1),
    ],
)
def test_select_output_unit(changes, unit):
    p = replace(BASE, input_h=16, input_w=16, input_channel=64, output_channel=64)
    assert nnacl.select_output_unit(replace(p, **changes)) == unit


def test_select_output_unit_refuses_a_negative_thread_count():
    with pytest.raises(dnn.InvalidArguments, match="op_parameter.thread_num=-1"):
        nnacl.select_output_unit(replace(BASE, op_parameter=nnacl.OpParameter(thread_num=-1)))


def quant(**changes):
    return {"conv_quant_arg": replace(QUANT, **changes)}


@pytest.mark.parametrize(
    ("operator", "changes", "cause"),
    [
        (Convolution, {"output_h": 8}, "output_h=8: the other fields give 7"),
        (Convolution, {"output_batch": 2}, "output_batch=2"),
        (Convolution, {"stride_w": 0}, "stride_w=0"),
        (Convolution, {"pad_d": -1}, "pad_d=-1"),
        (Convolution, {"kernel_h": 10}, "no output"),
        (Convolution, {"group": 4}, "groups=4"),
        (Convolution, {"thread_num": 0}, "thread_num=0"),
        (Convolution, {"act_type": 2}, "act_type=2"),
        (Convolution, {"input_channel": 5}, "weight has shape"),
        (Deconvolution, {"output_w": 7}, "output_w=7"),
        (Convolution, quant(input_quant_args=[]), "input_quant_args"),
        (Convolution, quant(filter_quant_args=[QuantArg()] * 2), "needs 1 or 6"),
        (Convolution, quant(per_channel=2), "needs 6"),
        (Convolution, quant(per_channel=4), "per_channel=4"),
        (Convolution, quant(output_quant_args=[QuantArg(0)]), "scale=0"),
        (Convolution, quant(input_quant_args=[QuantArg(1, 128)]), "zp=128"),
        (Convolution, quant(right_shift=[3]), "right_shift=3"),
    ],
)
def test_bad_parameters(operator, changes, cause):
    with pytest.raises(dnn.InvalidArguments, match=cause):
        operator(replace(BASE, **changes), tensors(operator, BASE, np.int8)[1])


def test_bad_winograd_units():
    w = tensors(Convolution, BASE, np.float32)[1]
    for units in {"input_unit": 6, "output_unit": 2}, {"output_unit": 3}:
        with pytest.raises(dnn.InvalidArguments, match="input_unit must be"):
            Convolution(replace(BASE, **units), w)
    with pytest.raises(dnn.Unimplemented, match="stride"):
        Convolution(replace(BASE, input_unit=4, stride_h=2), w)


def test_a_refused_run_writes_nothing():
    x, w, _ = tensors(Convolution, BASE, np.float32)
    op, y = Convolution(BASE, w), np.zeros(x.size, np.float32)
    for cause, *arguments in [
        ("input has shape", x.transpose(0, 3, 1, 2).copy(), y),
        ("dtype", x.astype(np.float64), y),
        ("output is too short", x, y[1:]),
        ("task_id=1", x, y, 1),
        ("output=None", x, None, 0),
    ]:
        with pytest.raises(dnn.InvalidArguments, match=cause):
            op.run(*arguments)
    assert not y.any()
