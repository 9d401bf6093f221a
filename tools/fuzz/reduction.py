"""Random reductions and gathers, against PyTorch. Networks run them; they are not public."""

import numpy as np
import torch

from pooldnn.core.attributes import FormulaAttributes
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument
from pooldnn.indexing.desc import GatherDesc
from pooldnn.reduction.desc import Algorithm, ReductionDesc
from tools.fuzz import tensors
from tools.fuzz.matmul import random_matrices
from tools.fuzz.output_stage import Range
from tools.fuzz.problem import Dice, Problem
from tools.fuzz.real_cases import (
    Oracle,
    random_dims,
    random_fields,
    random_inputs,
    real_src,
    with_oracle,
)


def _last(find):
    return lambda x, axes: x.shape[axes[0]] - 1 - find(x.flip(axes), *axes, True)


def _product(x, axes):
    for axis in axes:
        x = x.prod(axis, True)
    return x


_OF_REALS = {
    "sum": lambda x, axes: x.sum(axes, True),
    "mean": lambda x, axes: x.mean(axes, True),
    "max": lambda x, axes: x.amax(axes, True),
    "min": lambda x, axes: x.amin(axes, True),
    "norm": lambda x, axes: torch.linalg.vector_norm(x, 2, axes, True),
    "log_sum_exp": lambda x, axes: x.logsumexp(axes, True),
    "running_sum": lambda x, axes: x.cumsum(*axes),
}
_EXACT = {name: _OF_REALS[name] for name in ("sum", "max", "min", "running_sum")} | {
    "product": _product,
    "sum_before": lambda x, axes: x.cumsum(*axes) - x,
    "first_max": lambda x, axes: x.argmax(*axes, True),
    "first_min": lambda x, axes: x.argmin(*axes, True),
    "last_max": _last(torch.argmax),
    "last_min": _last(torch.argmin),
}


def _exactly(seed, desc, inputs, y):
    y = y.astype(desc.dst_desc.dtype.numpy)
    return Problem(seed, desc, inputs), Oracle(Range(y, y))


@np.errstate(all="ignore")
def case(seed):
    dice = Dice(f"reduction {seed}")
    dims, is_exact = random_dims(dice), dice.chance(0.45)
    alg = Algorithm(dice.choice(list(_EXACT if is_exact else _OF_REALS)))
    count = 1 if alg.is_running or alg.finds_a_position else dice.choice([1, 1, 2])
    axes = tuple(sorted(dice.sample(range(len(dims)), count)))
    left = [1 if axis in axes and not alg.is_running else n for axis, n in enumerate(dims)]
    if is_exact:
        return _of_a_difference(dice, seed, alg, axes, (dims, left))
    fields = random_fields(dice, dims, left, dice.choice(["planar", "last"]))
    if fields["dst"].block:
        return case(-seed - 1 if seed >= 0 else seed - 1)
    desc = ReductionDesc(alg=alg, axes=axes, **fields)
    inputs = random_inputs(dice, desc)
    x, function = torch.from_numpy(real_src(desc, inputs)), _OF_REALS[alg]
    magnitude = _OF_REALS["max" if alg in ("min", "log_sum_exp") else alg](abs(x), axes).numpy()
    return with_oracle(seed, desc, inputs, function(x, axes).numpy(), 40 * (magnitude + 1))


def _of_a_difference(dice, seed, alg, axes, shapes):
    """Integers, or floats of which a position is found, that a prologue makes of two tensors."""
    dims, left = shapes
    dtype = dice.choice([DType.s32, DType.s64, *[DType.f32] * 2 * alg.finds_a_position])
    src, other = (
        random_matrices(dice, shape, dtype)
        for shape in (dims, [n if dice.chance(0.5) else 1 for n in dims])
    )
    difference = Argument(0, dtype) - Argument(1, dtype)
    attr = FormulaAttributes(formula=Argument(0, dtype), prologue=difference, inputs=(other,))
    dst = random_matrices(dice, left, DType.s64 if alg.finds_a_position else dtype, output=True)
    x, less = (tensors.random_values(dice, md) for md in (src, other))
    desc = ReductionDesc(src=src, dst=dst, attr=attr, alg=alg, axes=axes)
    y = _EXACT[alg](torch.from_numpy(x - less), axes).numpy()
    return _exactly(seed, desc, {"src": x, "inputs[0]": less}, y)


def gather_case(seed):
    dice = Dice(f"gather {seed}")
    dims, dtype = random_dims(dice), dice.choice([DType.f32, DType.u8, DType.s16, DType.s64])
    axis, entries = dice.randrange(len(dims)), dice.randint(1, 20)
    table = [entries if i == axis else n for i, n in enumerate(dims)]
    picks = [n if i == axis or dice.chance(0.4) else 1 for i, n in enumerate(dims)]
    src = random_matrices(dice, table, dtype)
    indices = random_matrices(dice, picks, dice.choice([DType.s32, DType.s64]))
    dst = random_matrices(dice, dims, dtype, output=True)
    x = tensors.random_values(dice, src)
    at = tensors.as_held_by(
        indices, dice.arrays.integers(-entries, entries, picks, indices.dtype.numpy)
    )
    y = torch.take_along_dim(torch.from_numpy(x), torch.from_numpy(at % entries).long(), axis)
    desc = GatherDesc(src=src, indices=indices, dst=dst, axis=axis)
    return _exactly(seed, desc, {"src": x, "indices": at}, y.numpy())
