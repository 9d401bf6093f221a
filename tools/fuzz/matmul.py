"""Random matrix products, against PyTorch."""

import numpy as np
import torch

import pooldnn as dnn
from pooldnn.core.attributes import operand_descs
from pooldnn.core.blocks import Blocks, packed
from pooldnn.core.descriptor import is_fast
from pooldnn.core.dtypes import DType
from pooldnn.core.numerics import cast
from pooldnn.matrix_product.desc import BlockMatMulDesc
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


def random_output(dice, dims, dtype, precision="full"):
    """The fields `dst` and `attr`."""
    dtype = dtype if dice.chance(0.85) else dice.weighted(tensors.FLOATS | {DType.u8: 5})
    post_ops = []
    if dice.chance(0.4):
        shape = [extent if dice.chance(0.7) else 1 for extent in dims]
        post_ops = [dnn.post_op.add(random_matrices(dice, shape, DType.f32))]
        post_ops += [dnn.post_op.relu(0.5)] * dice.choice([1, 1, 5])
    quant = None if dtype.is_float else dnn.Quantization(0.3, 100)
    attr = dnn.Attributes(post_ops=post_ops, dst_quant=quant, precision=precision)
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
def case(seed, precision="full"):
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
    desc = dnn.MatMulDesc(src, weights, **random_output(dice, dims, dtype, precision))
    x = tensors.random_values(dice, src)
    inputs = {"src": x, "weights": w, **extra, **random_operands(dice, desc)}
    return _with_oracle(seed, desc, inputs, w, extra.get("bias", 0))


@np.errstate(all="ignore")
def block_case(seed):
    """Weights in blocks. The last block's spare integers are not zeros."""
    dice = Dice(f"blocks {seed}")
    rng, batch = dice.arrays, [dice.randint(1, 3) for _ in range(dice.choice([0, 0, 1, 2]))]
    (rows, depth, columns), size = _sides(dice), dice.choice([16, 32, 32, 48, 128, 256])
    bits, shape = dice.choice([4, 8]), (columns, -(-depth // size))
    integers = rng.integers(0, 1 << bits, (*shape, size), np.uint8)
    if dice.chance(0.15):
        integers[...] = (1 << bits) - 1
    shared = dice.choice([None, 1 << bits - 1, 0])
    kinds = dice.weighted({DType.f32: 2, DType.f16: 1, DType.bf16: 1}), DType.bf16
    scales = cast(rng.standard_normal((*shape, 1)) / 8, kinds[0]).astype(np.float32)
    zeros = rng.integers(0, 1 << bits, (*shape, 1)) if shared is None else shared
    w = ((integers.astype(float) - zeros) * scales).reshape(columns, -1)[:, :depth].T
    numbers = np.concatenate([scales, zeros], -1, dtype="f") if shared is None else scales
    dtype, precision = dice.choice([DType.f32, DType.f32, DType.f16]), dice.choice(["full", "fast"])
    while (output := random_output(dice, (*batch, rows, columns), dtype, precision))[
        "dst"
    ].dtype == DType.f64:
        pass  # no network asks for it
    desc = BlockMatMulDesc(
        random_matrices(dice, (*batch, rows, depth), dtype),
        dnn.MemoryDesc((1,) * len(batch) + w.shape, "f32", "any"),
        blocks=Blocks(size, bits, shared, kinds[: numbers.shape[-1]]),
        in_bytes=dice.chance(0.5),
        **output,
    )
    x, stored = tensors.random_values(dice, desc.src), packed(integers, bits)
    inputs = {"src": x, "weights": stored, "bias": numbers, **random_operands(dice, desc)}
    # An integer and its zero point are multiplied apart, and may cancel.
    reach = (abs(scales) * (integers.astype(float) + zeros)).reshape(columns, -1)[:, :depth].T
    return _with_oracle(seed, desc, inputs, w, 0, reach)


def _with_oracle(seed, desc, inputs, w, bias, reach=None):
    given = inputs["src"], w, bias, abs(w) if reach is None else reach
    a, b, bias, reach = (torch.from_numpy(np.asarray(each, np.float64)) for each in given)
    magnitude, sums = (abs(a) @ reach + abs(bias)).numpy(), (a @ b + bias).numpy()
    error, is_open = 40 * magnitude + 1e-25, magnitude > 1e38
    if is_fast(desc) or getattr(desc, "in_bytes", False):
        error += _rounding(desc, a, b) / np.finfo(np.float32).eps
        is_open |= ~np.isfinite(sums)  # an infinity may become NaN
    problem, oracle = with_oracle(seed, desc, inputs, sums, error)
    return problem, oracle.open_where(is_open)


def _rounding(desc, a, b):
    """What the manual allows. Subnormal factors may count as 0."""
    rows, columns = a.norm(dim=-1, keepdim=True), b.norm(dim=-2, keepdim=True)
    error = 1e-3 * rows * columns + 1e-36 * (rows + columns)
    if getattr(desc, "in_bytes", False):
        blocks = abs(a).split(desc.blocks.size, -1)
        error += torch.cat([x.amax(-1, True).expand_as(x) for x in blocks], -1) / 253 @ abs(b)
    return error.numpy()
