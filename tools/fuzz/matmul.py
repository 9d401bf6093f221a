"""Random matrix products, against PyTorch."""

import numpy as np
import torch

import pooldnn as dnn
from pooldnn.core.attributes import operand_descs
from pooldnn.core.dtypes import DType
from pooldnn.core.numerics import cast
from tools.fuzz import tensors
from tools.fuzz.problem import Dice
from tools.fuzz.real_cases import with_oracle


def random_matrices(dice, dims, dtype, *, output=False):
    order = dice.weighted({"planar": 8, "fortran": 2, "shuffled": 2})
    if dice.chance(0.25):  # each matrix is transposed
        md = tensors.random_layout(
            dice, (*dims[:-2], *dims[:-3:-1]), dtype, "planar", output=output
        )
        return dnn.MemoryDesc(dims, dtype, strides=(*md.strides[:-2], *md.strides[:-3:-1]))
    return tensors.random_layout(dice, dims, dtype, order, output=output)


def random_output(dice, dims, dtype):
    """The fields `dst` and `attr`."""
    dtype = dtype if dice.chance(0.85) else dice.weighted(tensors.FLOATS | {DType.u8: 5})
    post_ops = []
    if dice.chance(0.4):
        shape = [extent if dice.chance(0.7) else 1 for extent in dims]
        post_ops = [dnn.post_op.add(random_matrices(dice, shape, DType.f32))]
        post_ops += [dnn.post_op.relu(0.5)] * dice.choice([1, 1, 5])
    quant = None if dtype.is_float else dnn.Quantization(0.3, 100)
    attr = dnn.Attributes(post_ops=post_ops, dst_quant=quant)
    return {"dst": random_matrices(dice, dims, dtype, output=True), "attr": attr}


def random_operands(dice, desc):
    return {k: tensors.random_operand(dice, md) for k, md in operand_descs(desc.attr).items()}


def _sides(dice):
    """Each is on an edge of a tile, a slice or an item, and one of them may be long."""
    sides = [dice.choice([1, 2, 3, 8, 24, 33, dice.randint(1, 70)]) for _ in range(3)]
    if dice.chance(0.6):
        sides[dice.randrange(3)] = dice.choice([257, 400, dice.randint(700, 1700)])
    return sides


@np.errstate(all="ignore")
def case(seed):
    dice = Dice(f"matmul {seed}")
    batch = [dice.randint(1, 3) for _ in range(dice.choice([0, 0, 1, 2, 3]))]
    (rows, depth, columns), dtype = _sides(dice), dice.weighted(tensors.FLOATS)
    own, its = ([n if dice.chance(0.7) else 1 for n in batch] for _ in range(2))
    src = random_matrices(dice, (*own, rows, depth), dtype)
    other = dtype if dice.chance(0.7) else dice.weighted(tensors.FLOATS)
    weights = random_matrices(dice, (*its, depth, columns), other)
    w, extra = tensors.random_values(dice, weights), {}
    if dice.chance(0.35):
        w = w[(slice(1),) * len(batch)]
        weights = dnn.MemoryDesc(w.shape, other, "any")
        extra = {"bias": cast(dice.arrays.standard_normal(columns), other)}
    dims = *np.broadcast_shapes(own, w.shape[:-2]), rows, columns
    desc = dnn.MatMulDesc(src, weights, **random_output(dice, dims, dtype))
    x = tensors.random_values(dice, src)
    inputs = {"src": x, "weights": w, **extra, **random_operands(dice, desc)}
    a, b, bias = (torch.from_numpy(np.asarray(n, np.float64)) for n in (x, w, extra.get("bias", 0)))
    magnitude = (abs(a) @ abs(b) + abs(bias)).numpy()
    problem, oracle = with_oracle(
        seed, desc, inputs, (a @ b + bias).numpy(), 40 * magnitude + 1e-25
    )
    return problem, oracle.open_where(magnitude > 1e38)
