"""The ranking of inner product implementations: convolution's, on a translated problem."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from pooldnn.codegen.isa import Isa
from pooldnn.convolution import registry as convolution
from pooldnn.convolution.byte_direct import ByteDirect
from pooldnn.convolution.desc import ConvolutionDesc, weights_shape
from pooldnn.convolution.direct import Direct
from pooldnn.convolution.pointwise import why_no_product
from pooldnn.convolution.weights import plain_weights
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.memory import as_array
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.inner_product.desc import (
    InnerProductDesc,
    as_convolution,
    in_run_order,
    inputs_of,
    run_order,
)
from pooldnn.inner_product.reference import compute
from pooldnn.kernel.plan import Problem
from pooldnn.kernel.reference import unshared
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
from pooldnn.runtime.weights import PackedWeights, PlainWeights, WeightsArgument, packed, with_bias

# In these strategies the channels alone shape the weights, so they fit any batch.
_DIRECT = replace(convolution.JIT_DIRECT, strategies=(Direct, ByteDirect))


def _family(desc: InnerProductDesc) -> Family:
    """The matrix product, or for integers and scattered images a direct convolution."""
    return _DIRECT if why_no_product(as_convolution(desc)) else convolution.JIT_MATRIX


def _declines(desc: InnerProductDesc, isa: Isa) -> str | None:
    return _family(desc).gate(as_convolution(desc), isa)


def _problem(desc: InnerProductDesc, isa: Isa) -> Problem:
    return _family(desc).problem(as_convolution(desc), isa)


def _eligible(desc: InnerProductDesc) -> Strategies:
    return _family(desc).strategies_for(as_convolution(desc))


_FAMILY = replace(
    _DIRECT,
    name="jit_matrix",
    gate=_declines,
    problem=_problem,
    strategies=convolution.JIT_MATRIX.strategies + _DIRECT.strategies,
    eligible=_eligible,
)


def _translated(desc: InnerProductDesc, impl: Tuned) -> tuple[ConvolutionDesc, Tuned]:
    return as_convolution(desc), replace(impl, family=_family(desc))


def _weights_key(desc: InnerProductDesc, impl: Implementation) -> Hashable:
    src = desc.src
    if isinstance(impl, Tuned):
        form = convolution.weights_key(*_translated(desc, impl))
        return form, src.dims[1:], src.block, run_order(src)
    return impl.name, desc.out_channels, src.dims[1:], src.dtype, desc.attr.weights_quant


def arguments(desc: InnerProductDesc, impl: Implementation) -> dict[str, Argument]:
    matrix = MemoryDesc((desc.out_channels, inputs_of(desc)), desc.src.dtype, "nc")
    tensors = arguments_for(tensors_of(desc))
    return tensors | {"weights": WeightsArgument(matrix, key=_weights_key(desc, impl))}


def _filters(desc: InnerProductDesc, matrix: Array) -> Array:
    return in_run_order(desc, matrix).reshape(weights_shape(as_convolution(desc)))


def packing(desc: InnerProductDesc, impl: Tuned, matrix: Array, bias: object) -> Packing:
    return convolution.packing(*_translated(desc, impl), _filters(desc, matrix), bias)


def pack_weights(
    desc: InnerProductDesc, impl: Implementation, weights: object, bias: object
) -> PackedWeights:
    matrix, shape = as_array("weights", weights), (desc.out_channels, inputs_of(desc))
    if matrix.shape != shape:
        raise InvalidArguments(f"weights has shape {matrix.shape}, but the problem needs {shape}")
    form: Packing | PlainWeights
    if isinstance(impl, Tuned):
        form = packing(desc, impl, matrix, bias)
    else:
        checked = plain_weights(as_convolution(desc), _filters(desc, matrix), bias)
        form = with_bias(matrix, checked.bias)
    return packed(form, _weights_key(desc, impl), f"{shape} for {impl.name} on {desc.src}")


_ranking = ranked([_FAMILY], Reference(unshared(compute)))
define(
    InnerProductDesc, Definition(_ranking, arguments, pack_weights=pack_weights, packing=packing)
)
