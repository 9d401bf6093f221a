"""Random softmax problems, against PyTorch."""

import numpy as np
import torch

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


@np.errstate(all="ignore")
def case(seed):
    dice = Dice(f"softmax {seed}")
    dims = random_dims(dice)
    axis = 1 if dice.chance(0.4) else dice.randrange(len(dims))
    fields = random_fields(dice, dims, dims, order_for(dice, dims))
    desc = dnn.SoftmaxDesc(axis=axis, log=dice.chance(0.4), **fields)
    inputs = random_inputs(dice, desc)
    x = real_src(desc, inputs)
    y = (torch.log_softmax if desc.log else torch.softmax)(torch.from_numpy(x), axis).numpy()
    peak = x.max(axis, keepdims=True)
    error = 60 + 4 * np.abs(x - peak) + 4 * np.abs(peak) * (not desc.src.dtype.is_float)
    return with_oracle(seed, desc, inputs, y, error if desc.log else error * y + 1e-30)
