"""Random problems of softmax, resampling and inner product, and their oracles."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.numerics import cast
from pooldnn.resampling.geometry import Coordinates, NearestMode
from pooldnn.runtime.tuned import Tuned
from tools.fuzz import tensors
from tools.fuzz.output_stage import OutputStage, Range, scale_and_zero_point
from tools.fuzz.problem import Dice, Problem

_DTYPES = tensors.FLOATS | {DType.u8: 3, DType.s8: 2, DType.s16: 0.5, DType.s32: 0.5}
_HALF = Fraction(1, 2)
_NEAREST = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda position: math.ceil(position - _HALF),
    "round_prefer_ceil": lambda position: math.floor(position + _HALF),
}


@dataclass(frozen=True)
class Oracle:
    dst: Range

    def check(self, outputs, name):
        self.dst.check(name, outputs["dst"])


def every_strategy(desc, engine):
    """A `PrimitiveDesc` for each strategy of the engine's first ISA that takes the problem."""
    tuned = dnn.PrimitiveDesc(desc, engine)._ranking[0]
    assert isinstance(tuned, Tuned)
    if tuned.declines(desc):
        return []
    names = [name for name, plan in tuned.answers(desc).items() if not isinstance(plan, str)]
    return [dnn.PrimitiveDesc(desc, engine, impl=tuned.name, strategy=name) for name in names]


def _order(dice, dims):
    order = tensors.random_order(dice)
    return "planar" if len(dims) == 2 and isinstance(order, int) else order


def _tensors(dice, src_dims, dst_dims, order, dtypes=_DTYPES):
    """The fields `src`, `dst` and `attr`."""
    src = tensors.random_layout(dice, src_dims, dice.weighted(dtypes), order)
    dtype = src.dtype if dice.chance(0.7) else dice.weighted(dtypes)
    if dice.chance(0.25) or len(dst_dims) == 2:
        order = _order(dice, dst_dims)
    dst = tensors.random_layout(dice, dst_dims, dtype, order, output=True)
    post_ops = []
    if dice.chance(0.3):
        dims = [extent if dice.chance(0.7) else 1 for extent in dst_dims]
        operand = tensors.random_layout(dice, dims, DType.f32, order)
        post_ops = [dnn.post_op.add(operand), dnn.post_op.relu(0.5)]
    quants = {
        name: dnn.Quantization(dice.choice([1 / 256, 0.05, 0.3]), dice.randint(0, 100))
        for name, md in (("src_quant", src), ("dst_quant", dst))
        if not md.dtype.is_float
    }
    if len(quants) == 2 and src.dtype == dtype and dice.chance(0.5):
        quants["dst_quant"] = quants["src_quant"]
    return {"src": src, "dst": dst, "attr": dnn.Attributes(post_ops=post_ops, **quants)}


def _inputs(dice, desc):
    operands = {k: tensors.random_operand(dice, md) for k, md in operand_descs(desc.attr).items()}
    return {"src": tensors.random_values(dice, desc.src), **operands}


def _real(desc, inputs):
    scale, zero_point = scale_and_zero_point(desc.attr.src_quant)
    with np.errstate(invalid="ignore"):
        return (inputs["src"].astype(np.float64) - zero_point) * scale


def _case(seed, desc, inputs, real, error):
    """`error` counts the roundings of the kernel's own float type."""
    arithmetic = stage_of(desc).real.numpy
    stage = OutputStage(desc.dst_desc.dtype, desc.attr, desc.attr.dst_quant)
    error = np.nan_to_num(error * np.finfo(arithmetic).eps, posinf=0)
    allowed = stage.of_reals(real, error, inputs, arithmetic)
    return Problem(seed, desc, inputs), Oracle(allowed)


@np.errstate(all="ignore")
def softmax_case(seed):
    torch, dice = pytest.importorskip("torch"), Dice(f"softmax {seed}")
    dims = [dice.randint(1, 4) for _ in range(dice.randint(2, 5))]
    for axis in dice.sample(range(len(dims)), 2):
        dims[axis] = dice.choice([2, 3, 16, 21, dice.randint(1, 150)])
    axis = 1 if dice.chance(0.4) else dice.randrange(len(dims))
    fields = _tensors(dice, dims, dims, _order(dice, dims))
    desc = dnn.SoftmaxDesc(axis=axis, log=dice.chance(0.4), **fields)
    inputs = _inputs(dice, desc)
    x = _real(desc, inputs)
    y = (torch.log_softmax if desc.log else torch.softmax)(torch.from_numpy(x), axis).numpy()
    peak = x.max(axis, keepdims=True)
    error = 60 + 4 * np.abs(x - peak) + 4 * np.abs(peak) * (not desc.src.dtype.is_float)
    return _case(seed, desc, inputs, y, error if desc.log else error * y + 1e-30)


def exact_position(output, size, out, coordinates):
    """ONNX's definition, in fractions."""
    if coordinates == "align_corners":
        return Fraction(output * (size - 1), max(out - 1, 1))
    if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and out == 1):
        return Fraction(output * size, out)
    return (output + _HALF) * size / out - _HALF


def _resized(desc, x):
    for axis, (size, out) in enumerate(zip(x.shape[2:], desc.output_size, strict=True), 2):
        if size == out:
            continue
        at = [
            min(max(exact_position(i, size, out, desc.coordinates), 0), size - 1)
            for i in range(out)
        ]
        if desc.alg == "nearest":
            x = x.take([_NEAREST[desc.nearest_mode](position) for position in at], axis)
            continue
        below = np.array([math.floor(position) for position in at])
        weight = np.array([float(p % 1) for p in at]).reshape(-1, *(1,) * (x.ndim - 1 - axis))
        x = x.take(below, axis) * (1 - weight) + x.take(below + 1, axis, mode="clip") * weight
    return x


@np.errstate(all="ignore")
def resampling_case(seed):
    dice, sizes, outs = Dice(f"resampling {seed}"), [], []
    for most in [4, 9, 70][-dice.choice([1, 2, 2, 2, 3]) :]:
        sizes.append(size := dice.randint(1, most))
        outs.append(
            dice.choice([size, 2 * size, -(-size // 2), *dice.sample(range(1, 2 * most), 3)])
        )
    if dice.chance(0.15):  # more than one table
        axis = dice.randrange(len(sizes))
        sizes, outs = ([min(n, 3) for n in each] for each in (sizes, outs))
        sizes[axis], outs[axis] = dice.randint(1, 3000), dice.randint(1025, 2100)
    order = tensors.random_order(dice)
    lead = dice.randint(1, 2), min(tensors.random_channels(dice, order), 67)
    desc = dnn.ResamplingDesc(
        output_size=outs,
        alg=dice.choice(["nearest", "linear"]),
        coordinates=dice.choice(list(Coordinates)),
        nearest_mode=dice.choice(list(NearestMode)),
        **_tensors(dice, (*lead, *sizes), (*lead, *outs), order),
    )
    inputs = _inputs(dice, desc)
    x = _real(desc, inputs)
    largest = np.abs(x, where=np.isfinite(x), out=np.zeros_like(x)).max()
    # An f64 position is itself rounded, by up to the size of its axis.
    roundings = 8 + 2 * max(sizes) * (stage_of(desc).real == DType.f64)
    error = roundings * largest if desc.alg == "linear" else 0
    return _case(seed, desc, inputs, _resized(desc, x), error)


@np.errstate(all="ignore")
def inner_product_case(seed):
    torch, dice = pytest.importorskip("torch"), Dice(f"inner product {seed}")
    spatial = [dice.randint(1, 3) for _ in range(dice.choice([0, 0, 1, 2, 2, 3]))]
    dims = dice.choice([1, 1, 2, 7, 33]), dice.choice([1, 16, 32, dice.randint(2, 70)]), *spatial
    outputs, dtypes = dice.randint(1, 90), tensors.FLOATS | {DType.u8: 4, DType.s8: 3}
    fields = _tensors(dice, dims, (dims[0], outputs), _order(dice, dims), dtypes)
    dtype, shape, scales = fields["src"].dtype, (outputs, math.prod(dims[1:])), 1.0
    w, bias = (cast(dice.arrays.standard_normal(each), dtype) for each in (shape, outputs))
    if not dtype.is_float:
        w = dice.arrays.integers(-128, 128, shape, np.int8)
        bias = dice.arrays.integers(-999, 999, outputs, np.int32)
        scales = dice.arrays.uniform(1e-4, 1e-3, outputs)
        quant = {"weights_quant": dnn.Quantization(scales)}
        fields["attr"] = fields["attr"].model_copy(update=quant)
    desc = dnn.InnerProductDesc(out_channels=outputs, **fields)
    inputs = _inputs(dice, desc) | {"weights": w, "bias": bias}
    unit = scales * scale_and_zero_point(desc.attr.src_quant)[0]
    terms = (
        torch.from_numpy(_real(desc, inputs)).flatten(1),
        torch.from_numpy((w.astype(np.float64).T * scales).T),
        torch.from_numpy(bias.astype(np.float64) * unit),
    )
    y = torch.nn.functional.linear(*terms).numpy()
    error = 16 * torch.nn.functional.linear(*map(abs, terms)).numpy()
    return _case(seed, desc, inputs, y, error)


CASES = {"softmax": softmax_case, "resampling": resampling_case, "inner": inner_product_case}
