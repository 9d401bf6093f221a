"""Random resampling problems, against ONNX's definition."""

import math
from fractions import Fraction

import numpy as np

import pooldnn as dnn
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import DType
from pooldnn.resampling.geometry import Coordinates, NearestMode
from tools.fuzz import tensors
from tools.fuzz.problem import Dice
from tools.fuzz.real_cases import random_fields, random_inputs, real_src, with_oracle

_HALF = Fraction(1, 2)
_NEAREST = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda position: math.ceil(position - _HALF),
    "round_prefer_ceil": lambda position: math.floor(position + _HALF),
}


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
def case(seed):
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
        **random_fields(dice, (*lead, *sizes), (*lead, *outs), order),
    )
    inputs = random_inputs(dice, desc)
    x = real_src(desc, inputs)
    largest = np.abs(x, where=np.isfinite(x), out=np.zeros_like(x)).max()
    # An f64 position is itself rounded, by up to the size of its axis.
    roundings = 8 + 2 * max(sizes) * (stage_of(desc).real == DType.f64)
    error = roundings * largest if desc.alg == "linear" else 0
    return with_oracle(seed, desc, inputs, _resized(desc, x), error)
