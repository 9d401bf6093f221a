"""Random layouts, values and attributes, for any primitive."""

import ml_dtypes
import numpy as np

import pooldnn as dnn
from pooldnn.core.attributes import FixedPoint, FixedPointAttributes, PostOp
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from pooldnn.core.numerics import cast
from pooldnn.core.post_ops import PostOpKind
from pooldnn.core.precision import Rounding
from pooldnn.core.window import PaddingMode

FLOATS = {DType.f32: 8, DType.bf16: 3, DType.f16: 2, DType.f64: 2}
INTEGERS = {DType.u8: 5, DType.s8: 4, DType.s16: 1.5, DType.u16: 1.5, DType.s32: 1.5}
RARE = {DType.s64: 0.3, DType.u64: 0.1, DType.u32: 0.1, DType.boolean: 0.3}
BORDERS = [mode for mode in PaddingMode if mode != "constant"]


def random_order(dice):
    """How channels lie: `planar`, `last`, `fortran`, `shuffled`, or the size of their block."""
    order = dice.weighted({"planar": 8, "last": 7, "block": 5, "fortran": 0.6, "shuffled": 0.6})
    if order == "block":
        return dice.weighted({2: 1, 3: 1, 4: 1, 8: 4, 16: 4, 32: 1, 64: 1})
    return order


def random_channels(dice, order):
    if order == "last":
        few, whole = dice.randint(1, 5), dice.choice([8, 16, 32, 64, 128, 256])
        return dice.choice([few, few, whole, whole + dice.choice([-1, 1]), dice.randint(6, 150)])
    if isinstance(order, int):
        return dice.choice([order, 2 * order, dice.randint(1, 3 * order)])
    return dice.choice([1, 1, 2, 3, 5, dice.randint(6, 40)])


def random_layout(dice, dims, dtype, order, *, output=False):
    """A dense tensor or a view of one. Only an input may repeat its elements."""
    rank, block = len(dims) - 2, order if isinstance(order, int) and len(dims) > 2 else None
    is_view = dice.chance(0.3)
    if not is_view and order not in ("fortran", "shuffled"):
        tag = format_tag(rank, channels_last=order == "last", block=block)
        return dnn.MemoryDesc(dims, dtype, tag)
    axes = list(range(len(dims)))
    outermost_first = {
        "last": [0, *axes[2:], 1],
        "fortran": axes[::-1],
        "shuffled": dice.sample(axes, len(axes)),
    }.get(order, axes)
    extents = [dims[0], -(-dims[1] // (block or 1)), *dims[2:]]
    strides, reach = [0] * len(dims), block or 1
    for axis in reversed(outermost_first):
        step = dice.choice([2, 3]) if is_view and dice.chance(0.12) else 1
        border = dice.randint(1, 5) if is_view and dice.chance(0.35) else 0
        strides[axis] = reach * step
        reach = strides[axis] * (max(extents[axis], 1) + border)
        if is_view and dice.chance(0.1):
            strides[axis] *= -1
        if is_view and not output and not (block and axis == 1) and dice.chance(0.05):
            strides[axis] = 0
    return dnn.MemoryDesc(dims, dtype, strides=strides, block=block)


def _floats(dice, dims, dtype, *, summed):
    rng = dice.arrays
    flavour = dice.weighted({"normal": 4, "ties": 3, "negative": 1, "special": 3, "extreme": 1})
    values = rng.standard_normal(dims) * dice.choice([1, 1, 100])
    if flavour == "ties":
        values = np.copysign(rng.integers(0, 3, dims), values)
    elif flavour == "negative":
        values = -np.abs(values) - 1
    elif flavour in ("special", "extreme"):
        info = ml_dtypes.finfo(dtype.numpy)
        # Whether a sum near the largest float overflows depends on its order.
        largest = min(float(info.max), 1e20) if summed else float(info.max)
        odd = [np.nan, -np.nan, np.inf, -np.inf, -np.inf]
        if flavour == "extreme":
            odd = [largest, -largest, float(info.smallest_subnormal), float(info.tiny), -0.0]
        share = dice.choice([1 / max(values.size, 1), 0.003, 0.05, 0.9])
        chosen = rng.choice(dice.sample(odd, dice.randint(1, len(odd))), dims)
        values = np.where(rng.random(dims) < share, chosen, values)
    return cast(values, dtype)


def _integers(dice, dims, dtype):
    rng, (low, high) = dice.arrays, dtype.bounds
    flavour = dice.weighted({"all": 4, "ties": 2, "extreme": 2, "constant": 1})
    if flavour == "all":
        return rng.integers(low, high, dims, dtype.numpy, endpoint=True)
    few = {
        "ties": [max(low, -1), 0, 1, min(high, 2)],
        "extreme": [low, low + 1, high - 1, high],
        "constant": [dice.choice([low, high])],
    }
    return rng.choice(np.array(few[flavour], dtype.numpy), dims)


def as_held_by(md, values):
    """An axis of stride 0 holds one value."""
    kept = tuple(slice(None if stride else 1) for stride in md.strides)
    return np.broadcast_to(values[kept], md.dims).copy()


def random_values(dice, md, *, summed=True):
    if md.dtype.is_float:
        return as_held_by(md, _floats(dice, md.dims, md.dtype, summed=summed))
    return as_held_by(md, _integers(dice, md.dims, md.dtype))


def random_operand(dice, md):
    return as_held_by(md, cast(4 * dice.arrays.standard_normal(md.dims), md.dtype))


def random_quantization(dice, dtype):
    low, high = dtype.bounds
    near_zero = dice.randint(max(low, -128), min(high, 255))
    zero_point = dice.choice([0, near_zero, near_zero, max(low, -(2**31)), min(high, 2**31 - 1)])
    scale = dice.choice([1.0, 0.5, 2.0, dice.uniform(0.01, 3), dice.uniform(0.01, 3)])
    return dnn.Quantization(scale, zero_point)


def random_post_op(dice, dst_dims, order):
    kind = dice.choice(["relu", "clip", "linear", "add", "mul"] * 4 + list(PostOpKind))
    if kind == "relu":
        return dnn.post_op.relu(dice.choice([0, 0, 0.1, -2]))
    if kind == "clip":
        return dnn.post_op.clip(*dice.choice([(0, 6), (-1.5, 0.25), (-np.inf, 1), (3, np.inf)]))
    if kind == "linear":
        return dnn.post_op.linear(dice.uniform(-3, 3), dice.uniform(-10, 10))
    if kind == "hardsigmoid":
        return dnn.post_op.hardsigmoid(dice.choice([0.2, 1 / 6]), 0.5)
    if kind == "pow":
        return dnn.post_op.pow(dice.choice([2, 3, 0.5, -0.75, -1, 0, 2.2, 9]))
    if kind == "elu":
        return dnn.post_op.elu(dice.choice([1, 0.3]))
    if not PostOpKind(kind).takes_operand:
        return PostOp(kind=kind)
    kept = dice.choice([0, 0.5, 0.5, 1])
    dims = [extent if dice.chance(kept) else 1 for extent in dst_dims]
    if dice.chance(0.3):
        dims = [1, dst_dims[1], *(1 for _ in dst_dims[2:])]
    dtype = DType.f32 if dice.chance(0.6) else dice.weighted(FLOATS | INTEGERS)
    order = order if dice.chance(0.7) else random_order(dice)
    quant = random_quantization(dice, dtype) if not dtype.is_float and dice.chance(0.6) else None
    return getattr(dnn.post_op, kind)(random_layout(dice, dims, dtype, order), quant)


def random_fixed_point(dice):
    extreme = dice.choice([-(2**31), 2**31 - 1, 0, 1])
    clamp = {"low": dice.randint(-100, 10), "high": dice.randint(10, 200)}
    return FixedPoint(
        left_shift=dice.choice([0, 0, 1, 4, dice.randint(0, 31)]),
        multiplier=dice.choice([None, extreme, *(dice.randint(2**30, 2**31 - 1),) * 3]),
        right_shift=dice.choice([0, 1, 2, 5, dice.randint(0, 31)]),
        **(clamp if dice.chance(0.3) else {}),
    )


def random_attributes(dice, src_dtype, dst, order, *, fixed_point):
    """`fixed_point` tells whether the problem could take that stage."""
    fields = {}
    if not dst.dtype.is_float and dice.chance(0.5):
        fields["rounding"] = dice.choice(list(Rounding))
    if not src_dtype.is_float and dice.chance(0.4):
        fields["src_quant"] = random_quantization(dice, src_dtype)
    must_differ = "src_quant" in fields and src_dtype != dst.dtype
    if not dst.dtype.is_float and (must_differ or dice.chance(0.25)):
        fields["dst_quant"] = random_quantization(dice, dst.dtype)
    if fixed_point and dice.chance(0.15):
        return FixedPointAttributes(fixed_point=random_fixed_point(dice), **fields)
    if dice.chance(0.22):
        count = dice.randint(1, 3)
        fields["post_ops"] = [random_post_op(dice, dst.dims, order) for _ in range(count)]
    return dnn.Attributes(**fields)
