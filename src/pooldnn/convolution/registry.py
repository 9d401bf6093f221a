"""The ranking of convolution implementations, and the gate of each family."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from pooldnn.codegen.isa import EXTENSIONS, Isa
from pooldnn.convolution import tables
from pooldnn.convolution.byte_direct import ByteDirect
from pooldnn.convolution.depthwise.channels import AlongChannels
from pooldnn.convolution.depthwise.phases import Phases
from pooldnn.convolution.depthwise.rows import AlongRows
from pooldnn.convolution.desc import (
    BaseConvolutionDesc,
    DeconvolutionDesc,
    has_float_weights,
    sums_bytes,
    sums_dtype,
    weights_shape,
)
from pooldnn.convolution.direct import Direct
from pooldnn.convolution.integer_direct import IntegerDirect
from pooldnn.convolution.overlap import OverlapAdd
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.planar import Planar
from pooldnn.convolution.pointwise import as_product, why_no_product
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.reference import ReferenceKernel
from pooldnn.convolution.weights import by_group, plain_weights
from pooldnn.convolution.winograd.integers import IntegerWinograd
from pooldnn.convolution.winograd.plan import Winograd
from pooldnn.convolution.winograd.tiling import why_no_winograd
from pooldnn.core.descriptor import is_fast, stage_of, tensors_of
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from pooldnn.core.memory_desc import MemoryDesc, is_channels_last
from pooldnn.kernel.view import why_too_large
from pooldnn.matrix_product import problem as matmul, weights as matrices
from pooldnn.matrix_product.block_tiles import IntegerTiles
from pooldnn.matrix_product.tiles import Tiles
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Packing,
    Reference,
    arguments_for,
    define,
)
from pooldnn.runtime.tuned import Family, Strategies, Tuned, ranked
from pooldnn.runtime.weights import PackedWeights, WeightsArgument, packed

_LARGEST_PRODUCT = 255 * 255  # of 8-bit numbers less their zero points
_MOST_WIDE_PRODUCTS = 2**20  # of 16-bit numbers: their sum and a bias are exact as f64
_MOST_DEPTHWISE_REPEATS = 4  # with more outputs for each input, broadcasting it is faster
_MOST_WINOGRAD_PHASES = 64
_UNTUNED = (DType.u64, DType.u32)


def _generator_declines(desc: BaseConvolutionDesc, isa: Isa, sum_bits: int = 31) -> str | None:
    """What no generated kernel covers, in any family."""
    src, tensors = desc.src.dtype, tensors_of(desc).values()
    if isa.scalable and any(md.block for md in tensors):
        return "On scalable vectors it takes no blocked channels."
    if not (has_float_weights(desc) or src.size <= 2) or desc.dst_desc.dtype in _UNTUNED:
        return f"It has no kernel from {src} to {desc.dst_desc.dtype}."
    if not desc.src.dims[1] or not desc.out_channels:
        return "It needs at least one input and one output channel."
    if refusal := why_too_large(tensors):
        return refusal
    products = int(np.prod(desc.kernel, dtype=object)) * desc.src.dims[1] // desc.groups
    most = 2**sum_bits // _LARGEST_PRODUCT if src.size == 1 else _MOST_WIDE_PRODUCTS
    if not has_float_weights(desc) and products > most:
        return f"It sums at most {most} {8 * src.size}-bit products, not {products}."
    return None


def _why_no_extension(desc: BaseConvolutionDesc, isa: Isa) -> str | None:
    if not isa.is_extension:
        return None
    if not (sums_bytes(desc) or is_fast(desc)):
        dtype = desc.weights_dtype or desc.src.dtype
        return f"Its added instructions multiply integers, not {dtype}."
    if not _depthwise_declines(desc, replace(isa, is_extension=False)):
        return "Its added instructions sum over inputs, and these groups have one each."
    return None


def _direct_declines(desc: BaseConvolutionDesc, isa: Isa, sum_bits: int = 31) -> str | None:
    if desc.alg == "winograd":
        return "The problem asks for alg=winograd."
    return _why_no_extension(desc, isa) or _generator_declines(desc, isa, sum_bits)


def _matrix_declines(desc: BaseConvolutionDesc, isa: Isa) -> str | None:
    return why_no_product(desc) or _direct_declines(desc, isa)


def _matrix_problem(desc: BaseConvolutionDesc, isa: Isa) -> matmul.Problem:
    return matmul.Problem.of(as_product(desc), isa)


def _depthwise_declines(desc: BaseConvolutionDesc, isa: Isa) -> str | None:
    inputs, repeats = desc.src.dims[1] // desc.groups, desc.out_channels // desc.groups
    most = min(_MOST_DEPTHWISE_REPEATS, isa.vector_bytes // sums_dtype(desc).size)
    if desc.alg != "winograd" and (inputs > 1 or repeats > most):
        return f"It needs groups of 1 input and at most {most} outputs, not {inputs} and {repeats}."
    return _direct_declines(desc, isa, sum_bits=24)  # it sums integers as f32


def _winograd_declines(desc: BaseConvolutionDesc, isa: Isa) -> str | None:
    if desc.alg == "direct":
        return "The problem asks for alg=direct."
    phases = math.prod(desc.stride[-2:]) if isinstance(desc, DeconvolutionDesc) else 1
    if phases > _MOST_WINOGRAD_PHASES and _winograd_rivals(desc):
        return f"It would transform the weights of {phases} phases, each used too little."
    return why_no_winograd(desc) or _why_no_extension(desc, isa) or _generator_declines(desc, isa)


def _reference_declines(desc: BaseConvolutionDesc) -> str | None:
    return why_no_winograd(desc) if desc.alg == "winograd" else None


def _winograd_rivals(desc: BaseConvolutionDesc) -> Strategies:
    return () if desc.alg == "winograd" or desc.winograd_unit else JIT_DIRECT.strategies_for(desc)


_DIRECT = Direct, Planar, OverlapAdd, ByteDirect, IntegerDirect
_DEPTHWISE, _WINOGRAD = (AlongChannels, AlongRows, Phases), (Winograd, IntegerWinograd)
JIT_DIRECT = Family("jit_direct", _direct_declines, Problem.of, _DIRECT, extensions=EXTENSIONS)
JIT_MATRIX = Family(
    "jit_matrix", _matrix_declines, _matrix_problem, (Tiles, IntegerTiles), extensions=EXTENSIONS
)
FAMILIES = (
    JIT_MATRIX,
    Family("jit_depthwise", _depthwise_declines, Problem.of, _DEPTHWISE, JIT_DIRECT.strategies_for),
    Family("jit_winograd", _winograd_declines, Problem.of, _WINOGRAD, _winograd_rivals, EXTENSIONS),
    JIT_DIRECT,
)


def weights_key(desc: BaseConvolutionDesc, impl: Implementation) -> Hashable:
    """The whole problem but its sizes and padding, and the form in which its plan reads weights."""
    plan = impl.plan(desc) if isinstance(impl, Tuned) else None
    form: Hashable = None
    if isinstance(plan, Tiles):
        return impl.name, plan.layout, weights_shape(desc), desc.src.dtype
    if isinstance(plan, ConvolutionPlan):
        form = plan.name, plan.packing, plan.problem.flips_kernel
    window = desc.stride, desc.dilation, desc.groups, weights_shape(desc)
    types = desc.src.dtype, desc.attr.src_quant, desc.attr.weights_quant, stage_of(desc)
    if desc.weights_dtype:  # stored keys have none
        form = form, desc.weights_dtype
    return impl.name, form, type(desc), window, types, is_channels_last(desc.src)


def arguments(desc: BaseConvolutionDesc, impl: Implementation) -> dict[str, Argument]:
    weights = MemoryDesc(weights_shape(desc), desc.src.dtype, format_tag(len(desc.kernel)))
    tensors = arguments_for(tensors_of(desc))
    return tensors | {"weights": WeightsArgument(weights, key=weights_key(desc, impl))}


def pack_weights(
    desc: BaseConvolutionDesc, impl: Implementation, weights: object, bias: object
) -> PackedWeights:
    plain = plain_weights(desc, weights, bias)
    form = packing(desc, impl, plain, plain.bias) if isinstance(impl, Tuned) else plain
    return packed(form, weights_key(desc, impl), f"{plain.shape} for {impl.name} on {desc.src}")


def packing(desc: BaseConvolutionDesc, impl: Tuned, weights: object, bias: object) -> Packing:
    plan, plain = impl.plan(desc), plain_weights(desc, weights, bias)
    if isinstance(plan, Tiles):
        return matrices.Packing(plan.layout, plain.reshape(plain.shape[:2]).T, plain.bias)
    assert isinstance(plan, ConvolutionPlan)
    problem, stage = plan.problem, stage_of(desc)
    filters = by_group(desc, plain, np.int16 if problem.is_integer else problem.sums.numpy)
    filters = filters.reshape(*filters.shape[:3], *problem.kernel)
    filters = filters[..., ::-1, ::-1, ::-1] if problem.flips_kernel else filters
    numbers = tables.tables_of(problem, stage, plain.bias, filters)
    return tables.Packing(problem, numbers, plan.pack(filters))


_ranking = ranked(FAMILIES, Reference(ReferenceKernel, _reference_declines))
define(
    BaseConvolutionDesc, Definition(_ranking, arguments, pack_weights=pack_weights, packing=packing)
)
