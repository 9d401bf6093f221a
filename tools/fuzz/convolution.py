"""Random convolution and deconvolution problems."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

import pooldnn as dnn
from pooldnn.convolution.desc import weights_shape
from pooldnn.core.attributes import FixedPointAttributes, fixed_point_of, operand_descs
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from pooldnn.core.numerics import cast
from tools.fuzz import tensors
from tools.fuzz.problem import Dice, Problem

KINDS = {"dense": 3, "pointwise": 1.5, "grouped": 2, "depthwise": 3, "winograd": 3}
_SRC_DTYPES = {DType.f32: 10, DType.f64: 1, DType.bf16: 0.7, DType.f16: 0.7}
INT8 = {DType.u8: 2.5, DType.s8: 2.5}
INT16 = {DType.u16: 1, DType.s16: 1}
_MOST_ELEMENTS = 200_000  # the oracles must stay quick
_LONGEST_SEARCH = 40  # along an axis, for the least size that a kernel serves


@dataclass(frozen=True)
class Variant:
    """The corner that problems come from."""

    dtypes: dict | None = None  # of src, with their weights in the draw
    bordered: bool = False
    float_weights: bool = False  # on an integer src
    precision: str = "full"
    most_products: int = 30_000_000


_USUAL = Variant()


def _channels(dice, kind):
    """The groups, and the inputs and outputs of each."""

    def some():
        whole = dice.choice([8, 16, 32, 64, 128, 256])
        return dice.choice(
            [dice.randint(1, 7), whole, whole + dice.randint(-3, 3), dice.randint(8, 90)]
        )

    if kind == "depthwise":
        return some(), 1, dice.choice([1, 1, 1, 1, 2, 3, 4])
    if kind == "grouped" or dice.chance(0.15):
        each = [dice.choice([2, 4, 8, dice.randint(1, 20), dice.randint(1, 80)]) for _ in range(2)]
        return dice.choice([2, 3, dice.randint(2, 40)]), *each
    return 1, some(), some()


def _axis(dice, kind, transposed):
    """Kernel, stride, dilation and padding."""
    kernel = dice.choice([1, 2, 3, 3, 3, 4, 5, 7, dice.randint(6, 17)])
    stride = dice.choice([1, 1, 1, 2, 2, 3, dice.randint(1, 6)])
    dilation = dice.choice([1, 1, 1, 1, 2, 3, dice.randint(1, 12)])
    if kind == "pointwise":
        return 1, dice.choice([1, 1, 1, 2]), 1, dice.choice([0, 0, 0, 0, 1])
    if kind == "winograd":
        stride, dilation = dice.choice([1, 2, 2, 3] if transposed else [1, 1, 1, 2, 2, 3]), 1
        kernel = dice.choice([2, 3, 3, 3, 4, 5, 6, 7]) * stride - dice.randrange(stride)
    extent = (kernel - 1) * dilation + 1
    uneven = dice.randint(0, extent + 2), dice.randint(-2, extent + 2)
    return kernel, stride, dilation, dice.choice([0, extent // 2, extent // 2, uneven])


def _plain_problem(dice, kind, variant):
    """A dense f32 problem that is valid and not too large, found by trial."""
    transposed = dice.chance(0.3) and not variant.bordered
    rank = dice.weighted({1: 2, 2: 6, 3: 1.5})
    while True:
        groups, inputs, outputs = _channels(dice, kind)
        axes = [_axis(dice, kind, transposed) for _ in range(rank)]
        if kind == "winograd" and rank > 1:
            axes[-2] = *axes[-1][:3], axes[-2][3]
            axes[:-2] = [_axis(dice, "dense", transposed) for _ in axes[:-2]]
        names = "kernel", "stride", "dilation", "padding"
        fields = dict(zip(names, zip(*axes, strict=True), strict=True))
        if dice.chance(0.08):
            fields["padding"] = dice.choice(["same", "same_lower"])
        if transposed:
            fields["output_padding"] = [dice.randrange(max(axis[1:3])) for axis in axes]
        if kind == "winograd":
            fields |= {"alg": "winograd", "winograd_unit": dice.choice([None, 4, 6, 8])}
            if (fields["winograd_unit"] or 8) <= math.ceil(axes[-1][0] / axes[-1][1]):
                continue
        sizes = [dice.choice([dice.randint(1, 9), dice.randint(5, 40)]) for _ in range(rank)]
        if dice.chance(0.2):
            sizes[dice.choice([0, -1, -1])] = dice.choice(
                [dice.randint(40, 150), dice.randint(200, 1300)]
            )
        src = dnn.MemoryDesc(
            (dice.choice([1, 1, 2]), groups * inputs, *sizes), "f32", format_tag(rank)
        )
        describe = dnn.DeconvolutionDesc if transposed else dnn.ConvolutionDesc
        try:
            desc = describe(src=src, out_channels=groups * outputs, groups=groups, **fields)
        except dnn.InvalidArguments:  # an empty output
            continue
        elements = max(math.prod(md.dims) for md in (src, desc.dst_desc))
        products = math.prod(weights_shape(desc)) * math.prod(axis.out for axis in desc._axes)
        if (
            max(elements, math.prod(weights_shape(desc))) <= _MOST_ELEMENTS
            and products <= variant.most_products
        ):
            return desc


def _int8_attributes(dice, attr, channels, weights_dtype):
    """`attr` with quantized weights, and with a fixed-point stage for each channel."""

    def one_or_each(make):
        return [make() for _ in range(channels)] if dice.chance(0.6) else make()

    fields = dict(attr)
    if dice.chance(0.7):
        scale = one_or_each(lambda: dice.uniform(1e-4, 3e-3)) if dice.chance(0.8) else 1.0
        zero_point = one_or_each(lambda: dice.randint(*weights_dtype.bounds))
        fields["weights_quant"] = dnn.Quantization(scale, zero_point if dice.chance(0.4) else 0)
    if fixed_point_of(attr) and dice.chance(0.7):
        fields["fixed_point"] = {
            "left_shift": one_or_each(lambda: dice.randint(0, 2)),
            "multiplier": one_or_each(lambda: dice.randint(2**30, 2**31 - 1)),
            "right_shift": one_or_each(lambda: dice.randint(6, 12)),
        }
    return (FixedPointAttributes if fixed_point_of(attr) else dnn.Attributes)(**fields)


def _scatter_fill_values(dice, x, fill):
    """Small boxes of them, in one channel or in all."""
    for _ in range(dice.randint(1, 6)):
        starts = [dice.randrange(size) for size in x.shape]
        box = [slice(start, start + dice.choice([1, 1, 4])) for start in starts]
        box[1] = dice.choice([box[1], slice(None)])
        x[tuple(box)] = fill


def generate(seed, kind=None, sizes=None, variant=_USUAL):
    """Its inputs also hold `weights`, in PyTorch's order, and `bias`, which may be None.

    With `sizes` it is the same problem on another picture.
    """
    dice = Dice(seed)
    kind = kind or dice.weighted(KINDS | ({"winograd": 0} if variant.dtypes else {}))
    plain = _plain_problem(dice, kind, variant)
    while variant.precision == "fast" and plain.src.dims[1] // plain.groups < 16:
        plain = _plain_problem(
            dice, kind := dice.choice(["dense", "pointwise", "winograd"]), variant
        )
    if variant.bordered:
        plain = plain.model_copy(update={"padding_mode": dice.choice(tensors.BORDERS)})
    if sizes:
        src = dnn.MemoryDesc((*plain.src.dims[:2], *sizes), "f32", plain.src.tag)
        plain = plain.model_copy(update={"src": src})
    order = dst_order = dice.weighted(
        {"planar": 8, "last": 8, "shuffled": 1, 8: 1, 16: 0.5, 3: 0.3}
    )
    dtype = dst_dtype = dice.weighted(
        variant.dtypes
        or _SRC_DTYPES | ({} if kind == "winograd" or variant.precision == "fast" else INT8)
    )
    if dice.chance(0.1 if dtype.is_float else 0.6):
        dst_dtype = dice.weighted(_SRC_DTYPES | INT8 | {DType.s32: 10})
    if dice.chance(0.15):
        dst_order = dice.choice(["planar", "last", "fortran", 8])
    src = tensors.random_layout(dice, plain.src.dims, dtype, order)
    dst = tensors.random_layout(dice, plain.dst_desc.dims, dst_dtype, dst_order, output=True)
    integral = not (dtype.is_float or dst_dtype.is_float or variant.float_weights)
    attr = tensors.random_attributes(dice, dtype, dst, order, fixed_point=integral)

    rng, shape, channels = dice.arrays, weights_shape(plain), plain.out_channels
    fields = {}
    if variant.precision == "fast":
        attr = attr.model_copy(update={"precision": "fast"})
    if dtype.is_float:
        x, bias = tensors.random_operand(dice, src), cast(rng.standard_normal(channels), dtype)
        weights = cast(rng.standard_normal(shape), dtype)
    elif variant.float_weights:
        x, real = tensors.random_values(dice, src), dice.choice([DType.f32, DType.f64])
        weights = cast(rng.standard_normal(shape) * channels / math.prod(shape), real)
        bias, fields = cast(rng.standard_normal(channels), real), {"weights_dtype": real}
    else:
        x = tensors.random_values(dice, src)
        weights_dtype = dice.choice(
            [DType.s8, DType.s8, DType.u8] if dtype in INT8 else [DType.s16, dtype]
        )
        weights = rng.integers(*weights_dtype.bounds, shape, weights_dtype.numpy, endpoint=True)
        reach = dice.choice([5000, 5000, 2**31 - 1])
        bias = rng.integers(-reach, reach, channels, np.int32)
        attr = _int8_attributes(dice, attr, channels, weights_dtype)
    desc = plain.model_copy(update={"src": src, "dst": dst, "attr": attr, **fields})
    inputs = {"src": x, "weights": weights, "bias": bias if dice.chance(0.8) else None}
    for name, md in operand_descs(attr).items():
        inputs[name] = tensors.random_operand(dice, md)
    if kind == "winograd" and dtype.is_float and dice.chance(0.6):
        _scatter_fill_values(dice, x, -9999 if dtype == DType.f16 else dice.choice([-9999, 1e9]))
        inputs["src"] = tensors.as_held_by(src, x)
    return Problem(seed, desc, inputs)


def other_sizes(problem, pd, kind=None, variant=_USUAL):
    """Problems that run on the very kernel of `pd`, each with its own primitive descriptor.

    The picture grows a little, and then shrinks axis by axis to the least that the kernel serves.
    """
    program, sizes = pd._program, list(problem.desc.src.dims[2:])

    def sharing(sizes):
        with contextlib.suppress(dnn.InvalidArguments, dnn.Unimplemented):
            other = generate(problem.seed, kind, sizes, variant)
            its = dnn.PrimitiveDesc(
                other.desc, pd.engine, impl=pd.impl_name, strategy=program.plan.name
            )
            return (other, its) if its._program.code == program.code else None

    larger, least = sharing([size + 3 * (size > 1) for size in sizes]), None
    for axis in range(len(sizes)):
        for size in range(1, min(sizes[axis], _LONGEST_SEARCH)):
            if found := sharing([*sizes[:axis], size, *sizes[axis + 1 :]]):
                least, sizes[axis] = found, size
                break
    return [pair for pair in (larger, least) if pair]
