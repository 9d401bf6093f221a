"""Random eltwise problems, and what they must give."""

import numpy as np

import pooldnn as dnn
from pooldnn.core.attributes import operand_descs
from pooldnn.core.dtypes import DType
from tools.fuzz import tensors
from tools.fuzz.output_stage import OutputStage, Range, scale_and_zero_point
from tools.fuzz.problem import Dice, Problem

_DTYPES = tensors.FLOATS | tensors.INTEGERS | tensors.RARE


def filled(label, desc):
    dice = Dice(f"values {label}")
    operands = {k: tensors.random_operand(dice, md) for k, md in operand_descs(desc.attr).items()}
    src = tensors.random_values(dice, desc.src, summed=bool(desc.attr.post_ops))
    return Problem(label, desc, {"src": src, **operands})


def generate(seed):
    dice = Dice(f"eltwise {seed}")
    order = tensors.random_order(dice)
    dst_order = order if dice.chance(0.5) else tensors.random_order(dice)
    rank = dice.choice([0, 1, 2, 2, 2, 3])
    if not rank:
        order, dst_order = "planar", dice.choice(["planar", "fortran"])
    longest = [0, dice.choice([40, 5000]), 24, 8][rank]
    channels = tensors.random_channels(dice, dice.choice([order, dst_order]))
    spatial = [dice.randint(1, longest if channels < 8 else min(longest, 90)) for _ in range(rank)]
    dims = [dice.choice([1, 1, 2, 3]), channels, *spatial]
    dtype = dice.weighted(_DTYPES)
    src = tensors.random_layout(dice, dims, dtype, order)
    dst_dtype = dtype if dice.chance(0.4) else dice.weighted(_DTYPES)
    dst = tensors.random_layout(dice, dims, dst_dtype, dst_order, output=True)
    attr = tensors.random_attributes(dice, dtype, dst, order, fixed_point=False)
    if dice.chance(0.5):
        post_ops = [tensors.random_post_op(dice, dims, order) for _ in range(dice.randint(1, 3))]
        attr = attr.model_copy(update={"post_ops": post_ops})
    return filled(seed, dnn.EltwiseDesc(src, dst, attr))


class Oracle:
    def __init__(self, problem, use_torch=False):
        desc, x, attr = problem.desc, problem.inputs["src"], problem.desc.attr
        src, dst = desc.src.dtype, desc.dst_desc.dtype
        stage = OutputStage(dst, attr, None if dst.is_float else attr.dst_quant or attr.src_quant)
        scale, zero_point = scale_and_zero_point(attr.src_quant)
        is_unscaled = scale == scale_and_zero_point(stage.quant)[0] and not attr.post_ops
        if not src.is_float:
            x = x.astype(object) - zero_point
        if is_unscaled and not (src.is_float or dst.is_float):
            whole = x + scale_and_zero_point(stage.quant)[1]
            stored = np.clip(whole, *dst.bounds).astype(dst.numpy)
            self.range = Range(stored, stored)
            return
        arithmetic = np.float64 if DType.f64 in (src, dst) else np.float32
        with np.errstate(all="ignore"):
            real = x.astype(np.float64) * scale
        self.range = stage.of_reals(real, 0, problem.inputs, arithmetic)

    def check(self, outputs, name):
        self.range.check(f"dst of {name}", outputs["dst"])
