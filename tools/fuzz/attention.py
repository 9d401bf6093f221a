"""Random attention problems, against PyTorch."""

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import pooldnn as dnn
from pooldnn.core.descriptor import is_fast
from pooldnn.core.dtypes import DType
from pooldnn.core.numerics import cast
from tools.fuzz import tensors
from tools.fuzz.matmul import random_matrices, random_operands, random_output
from tools.fuzz.problem import Dice
from tools.fuzz.real_cases import with_oracle


def _mask(dice, scores, dtype):
    """Some of its rows hide every key."""
    dims = [n if dice.chance(0.7) else 1 for n in scores]
    md = random_matrices(dice, dims, dice.choice([DType.boolean, dtype]))
    allowed = dice.arrays.random(dims) < dice.choice([0.02, 0.5, 0.95])
    if md.dtype.is_float:
        allowed = cast(np.where(allowed, dice.arrays.standard_normal(dims), -np.inf), dtype)
    return md, tensors.as_held_by(md, allowed)


@np.errstate(all="ignore")
def case(seed, precision="full"):
    dice = Dice(f"attention {seed}")
    batch = [dice.randint(1, 3) for _ in range(dice.choice([0, 1, 2, 2, 2, 3]))]
    shared = [n if dice.chance(0.8) else 1 for n in batch]
    if batch:
        batch[-1] *= dice.choice([1, 1, 3])
    queries = dice.choice([1, 1, 2, 7, 25, dice.randint(1, 70), 300 if len(batch) < 2 else 9])
    keys = dice.choice([1, 5, queries, dice.randint(1, 260)])
    features = dice.choice([1, 15, 32, 64, dice.randint(2, 40)])
    outputs, dtype = dice.choice([features, 3, 80]), dice.weighted(tensors.FLOATS)
    shapes = (*batch, queries, features), (*shared, keys, features), (*shared, keys, outputs)
    names = "src", "key", "value"
    fields = {n: random_matrices(dice, s, dtype) for n, s in zip(names, shapes, strict=True)}
    inputs = {
        name: tensors.random_operand(dice, md) / dtype.numpy.type(2) for name, md in fields.items()
    }
    scores, bias = (*batch, queries, keys), np.zeros((queries, keys))
    if dice.chance(0.5):
        fields["mask"], inputs["mask"] = md, mask = _mask(dice, scores, dtype)
        bias = bias + (mask.astype(np.float64) if md.dtype.is_float else np.where(mask, 0, -np.inf))
    if dice.chance(0.4):
        fields |= {"causal": True, "past": dice.choice([0, 0, keys - queries, 3])}
        bias = np.where(np.tri(queries, keys, fields["past"], bool), bias, -np.inf)
    scale = dice.choice([None, None, 0.05, -0.3])
    desc = dnn.AttentionDesc(
        scale=scale, **fields, **random_output(dice, (*batch, queries, outputs), dtype, precision)
    )
    q, k, v = (torch.from_numpy(inputs[name].astype(np.float64)) for name in names)
    if batch:
        k, v = (x.repeat_interleave(batch[-1] // shared[-1], -3) for x in (k, v))
    with sdpa_kernel(SDPBackend.MATH):
        y = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, torch.from_numpy(bias), scale=scale
        )
    spread = float((abs(q) @ abs(k).mT).max()) * abs(scale or features**-0.5)
    error = np.full(y.shape, (40 + 4 * spread) * float(abs(v).max()))
    if is_fast(desc):  # each product is off by a third of what the manual allows
        norms = float(q.norm(dim=-1).max() * k.norm(dim=-1).max()) * abs(scale or features**-0.5)
        error += 3e-4 * (1 + norms) * float(abs(v).max()) / np.finfo(np.float32).eps
    return with_oracle(seed, desc, inputs | random_operands(dice, desc), y.numpy(), error)
