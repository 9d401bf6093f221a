"""What the primitives on real numbers share: tensors, and the way from reals to dst."""

from dataclasses import dataclass, replace

import numpy as np

import pooldnn as dnn
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import DType
from tools.fuzz import tensors
from tools.fuzz.output_stage import OutputStage, Range, scale_and_zero_point
from tools.fuzz.problem import Problem

_DTYPES = tensors.FLOATS | {DType.u8: 3, DType.s8: 2, DType.s16: 0.5, DType.s32: 0.5}


@dataclass(frozen=True)
class Oracle:
    dst: Range

    def check(self, outputs, name):
        self.dst.check(name, outputs["dst"])

    def open_where(self, mask):
        """With any value allowed there."""
        return Oracle(replace(self.dst, is_open=self.dst.is_open | mask))


def random_dims(dice):
    """Two of them may be long."""
    dims = [dice.randint(1, 4) for _ in range(dice.randint(2, 5))]
    for axis in dice.sample(range(len(dims)), 2):
        dims[axis] = dice.choice([2, 3, 16, 21, dice.randint(1, 150)])
    if len(dims) < 4 and dice.chance(0.1):
        dims = [min(n, 3) for n in dims[:-1]] + [dice.choice([300, 4200])]
    return dims


def order_for(dice, dims):
    order = tensors.random_order(dice)
    return "planar" if len(dims) == 2 and isinstance(order, int) else order


def random_fields(dice, src_dims, dst_dims, order, dtypes=_DTYPES):
    """The fields `src`, `dst` and `attr`."""
    src = tensors.random_layout(dice, src_dims, dice.weighted(dtypes), order)
    dtype = src.dtype if dice.chance(0.7) else dice.weighted(dtypes)
    if dice.chance(0.25) or len(dst_dims) == 2:
        order = order_for(dice, dst_dims)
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


def random_inputs(dice, desc):
    operands = {k: tensors.random_operand(dice, md) for k, md in operand_descs(desc.attr).items()}
    return {"src": tensors.random_values(dice, desc.src), **operands}


def real_src(desc, inputs):
    scale, zero_point = scale_and_zero_point(desc.attr.src_quant)
    with np.errstate(invalid="ignore"):
        return (inputs["src"].astype(np.float64) - zero_point) * scale


def with_oracle(seed, desc, inputs, real, error):
    """`error` counts the roundings of the kernel's own float type."""
    arithmetic = stage_of(desc).real.numpy
    stage = OutputStage(desc.dst_desc.dtype, desc.attr, desc.attr.dst_quant)
    error = np.nan_to_num(error * np.finfo(arithmetic).eps, posinf=0)
    allowed = stage.of_reals(real, error, inputs, arithmetic)
    return Problem(seed, desc, inputs), Oracle(allowed)
