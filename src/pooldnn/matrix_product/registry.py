"""The ranking of matrix product implementations, and their packed weights."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from pooldnn.codegen.isa import EXTENSIONS, Isa
from pooldnn.core.descriptor import is_fast, stage_of, tensors_of
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.view import why_not_plain
from pooldnn.matrix_product.block_tiles import BlockTiles, IntegerTiles
from pooldnn.matrix_product.desc import BlockMatMulDesc, MatMulDesc, is_packed
from pooldnn.matrix_product.dots import Dots
from pooldnn.matrix_product.problem import Problem
from pooldnn.matrix_product.reference import compute
from pooldnn.matrix_product.tiles import Tiles
from pooldnn.matrix_product.weights import Packing
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Reference,
    arguments_for,
    define,
)
from pooldnn.runtime.tuned import Family, Strategies, Tuned, ranked
from pooldnn.runtime.weights import (
    PackedWeights,
    PlainWeights,
    WeightsArgument,
    checked,
    packed,
    with_bias,
)


def _declines(desc: MatMulDesc, isa: Isa) -> str | None:
    if isa.is_extension and IntegerTiles not in _eligible(desc):
        return "Its added instructions multiply integers."
    if isinstance(desc, BlockMatMulDesc) and stage_of(desc).real != DType.f32:
        return "It sums blocks in f32."
    return why_not_plain([*tensors_of(desc).values(), desc.weights])


def _eligible(desc: MatMulDesc) -> Strategies:
    if isinstance(desc, BlockMatMulDesc):
        return (BlockTiles, IntegerTiles) if desc.in_bytes or is_fast(desc) else (BlockTiles,)
    floats: Strategies = (Tiles,) if is_packed(desc) else (Tiles, Dots)
    return (*floats, IntegerTiles) if is_fast(desc) else floats


_STRATEGIES = Tiles, Dots, BlockTiles, IntegerTiles
_FAMILY = Family(
    "jit_matrix", _declines, Problem.of, _STRATEGIES, extensions=EXTENSIONS, eligible=_eligible
)


def _weights_key(desc: MatMulDesc, impl: Implementation) -> Hashable:
    if isinstance(impl, Tuned) and isinstance(plan := impl.plan(desc), Tiles):
        return impl.name, plan.layout
    return impl.name, desc.weights


def _arguments(desc: MatMulDesc, impl: Implementation) -> dict[str, Argument]:
    tensors = arguments_for(tensors_of(desc))
    if is_packed(desc):
        tensors["weights"] = WeightsArgument(desc.weights, key=_weights_key(desc, impl))
    return tensors


def _pack_weights(
    desc: MatMulDesc, impl: Implementation, weights: object, bias: object
) -> PackedWeights:
    if not is_packed(desc):
        raise InvalidArguments(f"{desc.weights} has a layout; packed weights have the tag any")
    dims, dtype = desc.weights.dims, desc.weights.dtype
    matrix = checked("weights", weights, dims, [dtype])
    bias = np.zeros(dims[-1], dtype.numpy) if bias is None else bias
    plain = with_bias(matrix, checked("bias", bias, dims[-1:], [dtype, DType.f32]))
    form: Packing | PlainWeights = plain
    if isinstance(impl, Tuned) and isinstance(plan := impl.plan(desc), Tiles):
        form = Packing(plan.layout, matrix.reshape(dims[-2:]), plain.bias)
    return packed(form, _weights_key(desc, impl), f"{dims} for {impl.name}")


def _block_packing(desc: BlockMatMulDesc, impl: Any, stored: Array, numbers: Any) -> Packing:
    return Packing(impl.plan(desc).layout, stored, np.zeros(len(stored)), numbers)


def _pack_blocks(
    desc: BlockMatMulDesc, impl: Implementation, stored: Any, numbers: Any
) -> PackedWeights:
    if isinstance(impl, Tuned):
        return packed(_block_packing(desc, impl, stored, numbers), _weights_key(desc, impl), "")
    depth, columns = desc.weights.dims[-2:]
    reals = desc.blocks.reals(stored, numbers).reshape(columns, -1)[:, :depth]
    return _pack_weights(desc, impl, reals.T.reshape(desc.weights.dims), None)


_ranking = ranked([_FAMILY], Reference(unshared(compute)))
define(MatMulDesc, Definition(_ranking, _arguments, pack_weights=_pack_weights))
define(
    BlockMatMulDesc,
    Definition(_ranking, _arguments, pack_weights=_pack_blocks, packing=_block_packing),
)
