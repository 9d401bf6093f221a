"""Random pooling problems."""

import math

import numpy as np

import pooldnn as dnn
from pooldnn.core.attributes import operand_descs
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from tools.fuzz import tensors
from tools.fuzz.problem import Dice, Problem

_ALGORITHMS = {
    "max": 7,
    "min": 1.5,
    "avg_include_padding": 3,
    "avg_exclude_padding": 3,
    "sum": 1.5,
    "lp": 1.5,
}
_WINDOWS = {
    "usual": 4,
    "small": 4,
    "odd": 4,
    "tiny": 4,
    "wide": 2.5,
    "sparse": 1.5,
    "whole": 1,
    "bins": 1.5,
}
_PROPAGATIONS = {"forward_inference": 6, "forward_training": 1.5, "backward_data": 2.5}
# The reference must stay quick.
_MOST_ELEMENTS, _MOST_READS = 150_000, 3_000_000


def _outputs(dice, is_row):
    """Rows end around the length of a vector, or far beyond it."""
    if not is_row:
        return dice.choice([1, 2, 3, dice.randint(1, 9), dice.randint(1, 9), dice.randint(10, 70)])
    around_a_vector = dice.choice([4, 8, 16, 32, 64, 128]) + dice.randint(-2, 2)
    long = dice.randint(1000, 6000) if dice.chance(0.3) else dice.randint(100, 300)
    narrow, middling = dice.randint(1, 9), dice.randint(10, 70)
    return dice.choice([narrow, narrow, middling, around_a_vector, around_a_vector, long])


def _sliding_axis(dice, window):
    """Kernel, stride, dilation and padding."""
    kernel, stride, dilation = dice.randint(1, 5), dice.randint(1, 3), 1
    if window == "usual":
        kernel, stride = dice.choice([(2, 2), (3, 2), (3, 1), (2, 1), (3, 3), (4, 4), (5, 1)])
    elif window == "wide":
        kernel = dice.choice([dice.randint(6, 16), dice.randint(15, 40), dice.randint(15, 120)])
        stride = dice.choice([1, 1, 1, 2, 3, kernel, dice.randint(1, kernel)])
        dilation = dice.choice([1, 1, 1, 1, 1, 2, 3])
    elif window == "sparse":
        stride = dice.choice([dice.randint(4, 9), dice.randint(4, 70)])
        kernel = dice.choice([kernel, stride, dice.randint(1, stride + 3)])
    padding = (dice.choice([0, kernel // 2, dice.randint(0, kernel // 2)]),) * 2
    if window == "odd" or (window == "wide" and dice.chance(0.2)):
        dilation = dice.choice([1, 1, 2, 3, dice.randint(2, 20)])
        extent = (kernel - 1) * dilation + 1
        most = dice.choice([extent - 1, extent - 1, extent + 3, extent + 40])
        padding = dice.randint(0, most), dice.randint(-3, most)
    return kernel, stride, dilation, padding


def _geometry(dice, window, rank):
    """The spatial sizes, and the descriptor's fields for its window."""
    if window == "tiny":  # where sizes, kernels and paddings coincide

        def each(low, high):
            return [dice.randint(low, high) for _ in range(rank)]

        padding = list(zip(each(0, 2), each(-1, 3), strict=True))
        steps = {"stride": each(1, 3), "dilation": each(1, 2), "ceil_mode": dice.chance(0.25)}
        return each(1, 4), {"kernel": each(1, 4), "padding": padding, **steps}
    longest = dice.randrange(rank) if dice.chance(0.3) else rank - 1
    outputs = [_outputs(dice, axis == longest) for axis in range(rank)]
    if window == "whole":
        return outputs, dice.choice([{"output_size": 1}, {"kernel": outputs}])
    if window == "bins":
        bins = [dice.choice([dice.randint(1, 8), dice.randint(1, n + 3)]) for n in outputs]
        if dice.chance(0.4):  # a thumbnail
            outputs[longest] = dice.randint(65, 400)
            bins[longest] = dice.choice(
                [dice.randint(4, 40), dice.randint(16, 2 * outputs[longest])]
            )
        return outputs, {"output_size": bins}
    axes = [_sliding_axis(dice, window if dice.chance(0.8) else "small") for _ in range(rank)]
    if window == "usual" or dice.chance(0.25):
        axes = [axes[-1]] * rank
    sizes = [
        max(1, (out - 1) * stride + (kernel - 1) * gap + 1 - sum(pads) + dice.randrange(stride))
        for out, (kernel, stride, gap, pads) in zip(outputs, axes, strict=True)
    ]
    names = "kernel", "stride", "dilation", "padding"
    fields = dict(zip(names, zip(*axes, strict=True), strict=True))
    if dice.chance(0.08):
        fields["padding"] = dice.choice(["same", "same_lower", "valid"])
    return sizes, fields | {"ceil_mode": dice.chance(0.25)}


def plain_problem(dice, alg, order):
    """A dense f32 problem that is valid and not too large, found by trial."""
    window, rank = dice.weighted(_WINDOWS), dice.weighted({1: 2, 2: 6, 3: 2})
    while True:
        sizes, fields = _geometry(dice, window, rank)
        dims = [dice.choice([1, 1, 2, 3]), tensors.random_channels(dice, order), *sizes]
        if dice.chance(0.003):
            dims[dice.randrange(2)] = 0
        src = dnn.MemoryDesc(dims, "f32", format_tag(rank))
        try:
            desc = dnn.PoolingDesc(alg=alg, src=src, **fields)
        except dnn.InvalidArguments:  # no window, or one that holds only padding
            continue
        inputs, outputs = (math.prod(filter(None, md.dims)) for md in (src, desc.dst_desc))
        if max(inputs, outputs) <= _MOST_ELEMENTS and outputs * desc._taps <= _MOST_READS:
            return desc


def _dtypes(dice, alg, prop):
    choices = tensors.FLOATS | ({} if prop == "backward_data" else tensors.INTEGERS | tensors.RARE)
    if alg not in ("max", "min"):
        choices.pop(DType.boolean, None)
    src = dice.weighted(choices)
    if alg == "sum" and not src.is_float and dice.chance(0.5):
        return src, dice.choice([DType.s32, DType.s64])
    return src, src if dice.chance(0.75) else dice.weighted(choices)


def _descriptor(dice):
    alg, prop = dice.weighted(_ALGORITHMS), dice.weighted(_PROPAGATIONS)
    order = tensors.random_order(dice)
    plain = plain_problem(dice, alg, order)
    src_dtype, dst_dtype = _dtypes(dice, alg, prop)
    backward = prop == "backward_data"
    src = tensors.random_layout(dice, plain.src.dims, src_dtype, order, output=backward)
    dst = dnn.MemoryDesc(plain.dst_desc.dims, dst_dtype, "any")
    if dice.chance(0.45):
        dst_order = order if dice.chance(0.75) else tensors.random_order(dice)
        dst = tensors.random_layout(dice, dst.dims, dst_dtype, dst_order, output=True)
    fields = {"src": src, "dst": dst, "prop": prop}
    if alg == "lp":
        fields["p"] = dice.choice([1, 1, 2, 2, 2, 2, 0.5, 3, math.inf])
    if alg.startswith("avg") and dice.chance(0.12):
        fields["divisor_override"] = dice.choice([1, 2, 3, 7, -4, 1000, 2**31 - 1])
    if not backward:
        integral = not (src_dtype.is_float or dst_dtype.is_float or alg == "lp")
        fields["attr"] = tensors.random_attributes(
            dice, src_dtype, dst, order, fixed_point=integral
        )
    return plain.model_copy(update=fields)


def valid_workspace(dice, desc):
    """For each window, the offset of a random real tap."""
    dims = desc.dst_desc.dims
    offsets = np.zeros(dims, np.int64)
    for index, axis in enumerate(desc._axes):
        bounds = np.array([(taps.start, taps.stop) for taps in map(axis.taps, range(axis.out))])
        first, stop = bounds.T.reshape(2, -1, *(1,) * (len(dims) - 3 - index))
        offsets = offsets * axis.kernel + dice.arrays.integers(first, stop, dims)
    return offsets.astype(desc.workspace_desc.dtype.numpy)


def generate(seed):
    dice = Dice(seed)
    return with_data(seed, dice, _descriptor(dice))


def with_data(seed, dice, desc):
    if desc.prop != "backward_data":
        inputs = {"src": tensors.random_values(dice, desc.src, summed=not desc.alg.is_extremum)}
        for name, md in operand_descs(desc.attr).items():
            inputs[name] = tensors.random_operand(dice, md)
        return Problem(seed, desc, inputs)
    inputs = {"diff_dst": tensors.random_values(dice, desc.dst_desc)}
    if desc.alg == "lp":
        inputs["src"] = tensors.random_values(dice, desc.src)
    if desc.workspace_desc and dice.chance(0.2):
        inputs["workspace"] = tensors.random_values(dice, desc.workspace_desc)
        return Problem(seed, desc, inputs, has_answer=False)
    if desc.workspace_desc:
        inputs["workspace"] = valid_workspace(dice, desc)
    return Problem(seed, desc, inputs)
