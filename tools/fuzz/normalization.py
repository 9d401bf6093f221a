"""Random normalisations, against PyTorch."""

import numpy as np
import torch
from torch.nn import functional as F

import pooldnn as dnn
from tools.fuzz.problem import Dice
from tools.fuzz.real_cases import (
    order_for,
    random_dims,
    random_fields,
    random_inputs,
    real_src,
    with_oracle,
)


def _by_pytorch(desc, x):
    if desc.groups:
        return F.layer_norm(
            rows := x.reshape(len(x), desc.groups, -1), rows.shape[2:], eps=desc.epsilon
        ).view(x.shape)
    axes = desc.axes or (-1,)
    last, function = tuple(range(-len(axes), 0)), F.rms_norm if desc.alg == "rms" else F.layer_norm
    moved = x.movedim(axes, last)
    return function(moved, moved.shape[-len(axes) :], eps=desc.epsilon).movedim(last, axes)


@np.errstate(all="ignore")
def case(seed):
    dice = Dice(f"normalization {seed}")
    dims, alg = random_dims(dice), dice.choice(["layer", "layer", "rms", "group"])
    options = (
        {"axes": dice.sample(range(len(dims)), dice.choice([1, 1, 2]))} if dice.chance(0.7) else {}
    )
    if alg == "group":
        options = {"groups": dice.choice([n for n in range(1, 151) if dims[1] % n == 0])}
    fields = random_fields(dice, dims, dims, order_for(dice, dims))
    desc = dnn.NormalizationDesc(alg=alg, epsilon=dice.choice([1e-5, 0.1]), **fields, **options)
    inputs = random_inputs(dice, desc)
    x = real_src(desc, inputs)
    y = _by_pytorch(desc, torch.from_numpy(x)).numpy()
    # Dequantizing rounds each element, and in f64 so does the mean.
    is_exact = desc.src.dtype.is_float and desc.src.dtype.size < 8
    rounding = (
        0
        if is_exact
        else 8 * np.abs(np.nan_to_num(x, posinf=0, neginf=0)).max() / desc.epsilon**0.5
    )
    return with_oracle(seed, desc, inputs, y, 16 * np.abs(y) + 1 + rounding)
