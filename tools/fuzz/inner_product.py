"""Random inner products, against PyTorch."""

import math

import numpy as np
import torch

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from pooldnn.core.numerics import cast
from tools.fuzz import tensors
from tools.fuzz.output_stage import scale_and_zero_point
from tools.fuzz.problem import Dice
from tools.fuzz.real_cases import order_for, random_fields, random_inputs, real_src, with_oracle


@np.errstate(all="ignore")
def case(seed):
    dice = Dice(f"inner product {seed}")
    spatial = [dice.randint(1, 3) for _ in range(dice.choice([0, 0, 1, 2, 2, 3]))]
    dims = dice.choice([1, 1, 2, 7, 33]), dice.choice([1, 16, 32, dice.randint(2, 70)]), *spatial
    outputs, dtypes = dice.randint(1, 90), tensors.FLOATS | {DType.u8: 4, DType.s8: 3}
    fields = random_fields(dice, dims, (dims[0], outputs), order_for(dice, dims), dtypes)
    dtype, shape, scales = fields["src"].dtype, (outputs, math.prod(dims[1:])), 1.0
    w, bias = (cast(dice.arrays.standard_normal(each), dtype) for each in (shape, outputs))
    if not dtype.is_float:
        w = dice.arrays.integers(-128, 128, shape, np.int8)
        bias = dice.arrays.integers(-999, 999, outputs, np.int32)
        scales = dice.arrays.uniform(1e-4, 1e-3, outputs)
        quant = {"weights_quant": dnn.Quantization(scales)}
        fields["attr"] = fields["attr"].model_copy(update=quant)
    desc = dnn.InnerProductDesc(out_channels=outputs, **fields)
    inputs = random_inputs(dice, desc) | {"weights": w, "bias": bias}
    unit = scales * scale_and_zero_point(desc.attr.src_quant)[0]
    terms = (
        torch.from_numpy(real_src(desc, inputs)).flatten(1),
        torch.from_numpy((w.astype(np.float64).T * scales).T),
        torch.from_numpy(bias.astype(np.float64) * unit),
    )
    y = torch.nn.functional.linear(*terms).numpy()
    error = 16 * torch.nn.functional.linear(*map(abs, terms)).numpy()
    return with_oracle(seed, desc, inputs, y, error)
