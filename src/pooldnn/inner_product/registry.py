"""The ranking of inner product implementations: direct convolution's, on a translated problem."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.convolution import registry as convolution
from pooldnn.convolution.byte_direct import ByteDirect
from pooldnn.convolution.desc import weights_shape
from pooldnn.convolution.direct import Direct
from pooldnn.convolution.weights import (
    PackedWeights,
    PlainWeights,
    WeightsArgument,
    copied,
    plain_weights,
)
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
from pooldnn.inner_product.reference import ReferenceKernel
from pooldnn.kernel.plan import Problem
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Packing,
    Reference,
    arguments_for,
    define,
)
from pooldnn.runtime.tuned import Tuned, ranked

# In these strategies the channels alone shape the weights, so they fit any batch.
_DIRECT = replace(convolution.JIT_DIRECT, strategies=(Direct, ByteDirect))


def _declines(desc: InnerProductDesc, isa: Isa) -> str | None:
    return _DIRECT.gate(as_convolution(desc), isa)


def _problem(desc: InnerProductDesc, isa: Isa) -> Problem:
    return _DIRECT.problem(as_convolution(desc), isa)


_FAMILY = replace(_DIRECT, name="jit_matrix", gate=_declines, problem=_problem)


def _as_direct(impl: Tuned) -> Tuned:
    return replace(impl, family=_DIRECT)


def _direct_weights(desc: InnerProductDesc, impl: Tuned) -> WeightsArgument:
    argument = convolution.arguments(as_convolution(desc), _as_direct(impl))["weights"]
    assert isinstance(argument, WeightsArgument)
    return argument


def _weights_key(desc: InnerProductDesc, impl: Implementation) -> Hashable:
    src = desc.src
    if isinstance(impl, Tuned):
        return _direct_weights(desc, impl).key, src.dims[1:], src.block, run_order(src)
    return impl.name, desc.out_channels, src.dims[1:], src.dtype, desc.attr.weights_quant


def arguments(desc: InnerProductDesc, impl: Implementation) -> dict[str, Argument]:
    matrix = MemoryDesc((desc.out_channels, inputs_of(desc)), desc.src.dtype, "nc")
    tensors = arguments_for(tensors_of(desc))
    return tensors | {"weights": WeightsArgument(matrix, key=_weights_key(desc, impl))}


def _filters(desc: InnerProductDesc, matrix: Array) -> Array:
    return in_run_order(desc, matrix).reshape(weights_shape(as_convolution(desc)))


def packing(desc: InnerProductDesc, impl: Tuned, matrix: Array, bias: Array | None) -> Packing:
    return convolution.packing(as_convolution(desc), _as_direct(impl), _filters(desc, matrix), bias)


def pack_weights(
    desc: InnerProductDesc, impl: Implementation, weights: object, bias: object
) -> PackedWeights:
    matrix, shape = as_array("weights", weights), (desc.out_channels, inputs_of(desc))
    if matrix.shape != shape:
        raise InvalidArguments(f"weights has shape {matrix.shape}, but the problem needs {shape}")
    translated = as_convolution(desc)
    if isinstance(impl, Tuned):
        packed = convolution.pack_weights(
            translated, _as_direct(impl), _filters(desc, matrix), bias
        )
        array = _direct_weights(desc, impl).resolve("weights", packed)
    else:
        plain = np.asarray(matrix).view(PlainWeights)
        plain.bias = plain_weights(translated, matrix.reshape(weights_shape(translated)), bias).bias
        array = copied(plain)
    return PackedWeights(array, _weights_key(desc, impl), f"{shape} for {impl.name} on {desc.src}")


_ranking = ranked([_FAMILY], Reference(ReferenceKernel))
define(
    InnerProductDesc, Definition(_ranking, arguments, pack_weights=pack_weights, packing=packing)
)
