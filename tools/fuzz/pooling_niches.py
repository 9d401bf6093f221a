"""Pooling of the shapes that one strategy each exists for, which chance alone seldom makes."""

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from tools.fuzz import gaps, tensors
from tools.fuzz.problem import Dice

_ALGORITHMS = "max", "min", "avg_include_padding", "avg_exclude_padding", "sum"


def _src(dice, sizes, dtypes, *, channels_last=False):
    dims = dice.randint(1, 2), dice.randint(1, 4), *sizes
    tag = format_tag(len(sizes), channels_last=channels_last)
    return dnn.MemoryDesc(dims, dice.weighted(dtypes), tag)


def _keeping_size(dice, kernel):
    befores = [dice.choice([taps // 2, dice.randrange(taps)]) for taps in kernel]
    padding = [(before, taps - 1 - before) for before, taps in zip(befores, kernel, strict=True)]
    return {"kernel": kernel, "stride": 1, "padding": padding}


def _small_picture(dice):
    sizes = [dice.randint(1, most) for most in [3, 14, 14][-dice.choice([2, 2, 3]) :]]
    window = _keeping_size(dice, [dice.randint(1, min(2 * size, 9)) for size in sizes])
    src = _src(dice, sizes, tensors.FLOATS | tensors.INTEGERS)
    return {"alg": dice.choice(_ALGORITHMS), "src": src, **window}


def _thumbnail(dice):
    sizes = dice.randint(1, 30), dice.randint(65, 700)
    bins = dice.randint(1, sizes[0] + 2), dice.randint(16, sizes[1] // dice.choice([1, 4]))
    src = _src(dice, sizes, tensors.FLOATS | tensors.INTEGERS, channels_last=dice.chance(0.5))
    return {"alg": dice.choice(_ALGORITHMS), "src": src, "output_size": bins}


def _median_of_bytes(dice):
    sizes, dtypes = (dice.randint(1, 12), dice.randint(1, 50)), {DType.u8: 2, DType.s8: 1}
    return {
        "alg": "median",
        "src": _src(dice, sizes, dtypes, channels_last=dice.chance(0.5)),
        "padding_mode": dice.choice(["constant", *tensors.BORDERS]),
        "nodata": dice.choice([None, None, 0]),
        **_keeping_size(dice, [dice.randint(2, 18) for _ in sizes]),
    }


def generate(seed):
    dice = Dice(f"niches {seed}")
    desc = dnn.PoolingDesc(**dice.choice([_small_picture, _thumbnail, _median_of_bytes])(dice))
    if desc.alg != "median":
        dst = desc.dst_desc
        attr = tensors.random_attributes(dice, dst.dtype, dst, "planar", fixed_point=False)
        desc = desc.model_copy(update={"attr": attr})
    return gaps.with_gaps(seed, dice, desc)
