"""Random pooling of real arrays: gaps, borders, statistics, 64-bit integers and long series."""

import math

import numpy as np

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from tools.fuzz import pooling, tensors
from tools.fuzz.problem import Dice

RANKS, SPREADS = {"median": 1, "mode": 0.5}, {"var": 1.5, "std": 1.5}
_AVERAGES = {"avg_include_padding": 1, "avg_exclude_padding": 1}
_ALGORITHMS = {"max": 2, "min": 1} | _AVERAGES | {"sum": 1.5, "lp": 0.7} | SPREADS | RANKS
_DTYPES = (
    tensors.FLOATS | tensors.INTEGERS | {DType.f64: 8, DType.s64: 4, DType.u64: 2, DType.u32: 2}
)
_MOST_READS = 400_000  # the oracle holds every window at once


def _series(dice, order):
    """One axis, with windows at every step."""
    kernel = dice.choice([dice.randint(2, 40), dice.randint(9, 150), dice.randint(130, 600)])
    size = dice.choice([dice.randint(1, 2 * kernel), dice.randint(64, 700)])
    dims = dice.choice([1, 1, 2]), dice.choice([1, 1, tensors.random_channels(dice, order)]), size
    pads = dice.randint(0, kernel + 2), dice.randint(-2, kernel + 2)
    padding = dice.choice([0, [(kernel - 1, 0)], "same", [pads]])
    src = dnn.MemoryDesc(dims, "f32", "ncw")
    return dnn.PoolingDesc(alg="sum", src=src, kernel=kernel, stride=1, padding=padding)


def _gap_fields(dice, src, taps):
    fields = {"min_count": dice.choice([0, 1, 1, 1, 2, dice.randint(1, taps + 1)])}
    if dice.chance(0.6 if src.is_float else 0.1):
        fields["skipna"] = True
    if dice.chance(0.3 if src.is_float else 0.6):
        fields["nodata"] = dice.choice([0, 1, *((-999, -np.inf) if src.is_float else src.bounds)])
    if dice.chance(0.3):
        fields["fill_value"] = 7
    return fields


def _attempt(dice, alg, bordered):
    order = tensors.random_order(dice)
    plain = _series(dice, order) if dice.chance(0.3) else pooling.plain_problem(dice, "sum", order)
    src, is_spread = dice.weighted(_DTYPES), alg in ("var", "std")
    usual = DType.f64 if is_spread and not src.is_float else src
    dst = usual if dice.chance(0.75) else dice.weighted(_DTYPES)
    fields = {"alg": alg, "src": tensors.random_layout(dice, plain.src.dims, src, order)}
    fields["dst"] = tensors.random_layout(dice, plain.dst_desc.dims, dst, order, output=True)
    if dice.chance(0.4 if bordered or alg in RANKS else 0.8):
        fields |= _gap_fields(dice, src, plain._taps)
    if dice.chance(0.4 if alg in RANKS else 0.15) or bordered:
        fields["padding_mode"] = dice.choice(tensors.BORDERS)
    if is_spread:
        fields["ddof"] = dice.choice([0, 0, 1, 3])
    if alg.startswith("avg") and dice.chance(0.15):
        fields["divisor_override"] = dice.choice([2, 7, -4, 2**31 - 1])
    if alg in ("max", "min") and dice.chance(0.3):
        fields["prop"] = "forward_training"
    fields["attr"] = dnn.Attributes(rounding=dice.choice(list(tensors.Rounding)))
    if src.size < 8 and dice.chance(0.2):
        fields["attr"] = tensors.random_attributes(
            dice, src, fields["dst"], order, fixed_point=False
        )
    return plain.model_copy(update=fields)


def generate(seed, algorithms=_ALGORITHMS, *, bordered=False):
    dice = Dice(f"gaps {seed}")
    alg = dice.weighted(algorithms)
    while True:
        try:
            desc = _attempt(dice, alg, bordered)
        except dnn.InvalidArguments:  # such as a result that cannot hold a gap
            continue
        if bordered and not any(axis.before > 0 or axis.after > 0 for axis in desc._axes):
            continue
        if 0 < math.prod(desc.dst_desc.dims) * desc._taps <= _MOST_READS:
            return with_gaps(seed, dice, desc)


def with_gaps(seed, dice, desc):
    problem = pooling.with_data(seed, dice, desc)
    x = problem.inputs["src"]
    marks = [np.nan] * (desc.skipna and desc.src.dtype.is_float)
    for mark in marks + ([] if desc.nodata is None else [desc.nodata]):
        x[dice.arrays.random(x.shape) < dice.choice([0.02, 0.3, 0.9])] = mark
    problem.inputs["src"] = tensors.as_held_by(desc.src, x)
    return problem
