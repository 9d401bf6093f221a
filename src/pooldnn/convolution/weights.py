"""Weights: checking the caller's, and holding them once they are packed."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.convolution.desc import (
    BaseConvolutionDesc,
    DeconvolutionDesc,
    has_float_weights,
    weights_quant,
    weights_shape,
)
from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import aligned_bytes, as_array
from pooldnn.runtime.implementation import Argument


class PlainWeights(np.ndarray):
    """Weights in PyTorch's order, as the reference and users' implementations get them."""

    bias: Array  # zeros if none was given


def _with_bias(weights: Array, bias: Array) -> PlainWeights:
    both = weights.view(PlainWeights)
    both.bias = bias
    return both


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeights:
    """A copy of weights and a bias, in the form that one implementation of one problem reads."""

    _array: Array
    _key: Hashable
    _label: str

    def __getstate__(self) -> dict[str, Any]:
        bias = getattr(self._array, "bias", None)
        return vars(self) | {"_array": np.asarray(self._array), "bias": bias}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """NumPy's copies and pickles keep neither a subclass's attributes nor alignment."""
        given = state["_array"]
        array = aligned_bytes(given.nbytes, zeroed=False).view(given.dtype).reshape(given.shape)
        array[...] = given
        if state["bias"] is not None:
            array = _with_bias(array, state["bias"])
        vars(self).update(_array=array, _key=state["_key"], _label=state["_label"])

    def __repr__(self) -> str:
        return f"PackedWeights({self._label})"


def array_of(weights: PackedWeights) -> Array:
    return weights._array  # noqa: SLF001


@dataclass(frozen=True)
class WeightsArgument(Argument):
    key: Hashable = None

    def resolve(self, name: str, given: object) -> Array:
        if not isinstance(given, PackedWeights):
            raise invalid(name, type(given), "must be what pack_weights returns")
        if given._key != self.key:  # noqa: SLF001
            raise InvalidArguments(
                f"{name}={given!r} were packed for another problem or implementation; "
                "pack them with this primitive's PrimitiveDesc"
            )
        return given._array  # noqa: SLF001


def _checked(field: str, given: object, shape: tuple[int, ...], dtypes: list[DType]) -> Array:
    array = as_array(field, given)
    if array.shape != shape:
        raise InvalidArguments(f"{field} has shape {array.shape}, but the problem needs {shape}")
    if parse_dtype(array.dtype) not in dtypes:
        wanted = " or ".join(dict.fromkeys(dtype.numpy.name for dtype in dtypes))
        raise InvalidArguments(f"{field} has dtype {array.dtype}, but the problem needs {wanted}")
    return array


def weights_dtypes(src: DType) -> list[DType]:
    if src == DType.u16:
        return [src, DType.s16]
    return [DType.s8, DType.u8] if src.size == 1 else [src]


def bias_dtypes(src: DType) -> list[DType]:
    if src.size == 1:
        return [DType.s32]
    return [src, DType.f32 if src.is_float else DType.s32] if src.size == 2 else [src]


def plain_weights(desc: BaseConvolutionDesc, weights: object, bias: object) -> PlainWeights:
    """The caller's weights and bias, checked and not yet copied."""
    dtype, channels = desc.src.dtype, (desc.out_channels,)
    kinds, bias_kinds = weights_dtypes(dtype), bias_dtypes(dtype)
    if desc.weights_dtype:
        kinds = bias_kinds = [desc.weights_dtype]
    plain = _checked("weights", weights, weights_shape(desc), kinds)
    if not has_float_weights(desc):
        for zero_point in np.ravel(weights_quant(desc).zero_point).tolist():
            checks.integer("weights_quant.zero_point", zero_point, *parse_dtype(plain.dtype).bounds)
    if bias is None:
        bias = np.zeros(channels, bias_kinds[0].numpy)
    return _with_bias(plain, _checked("bias", bias, channels, bias_kinds))


def copied(weights: PlainWeights) -> PlainWeights:
    return _with_bias(weights.copy(), weights.bias.copy())


def by_group(desc: BaseConvolutionDesc, weights: Array, dtype: np.typing.DTypeLike) -> Array:
    """The weights less their zero points, as (groups, out, in, D, H, W)."""
    first, second = weights_shape(desc)[:2]
    shape = desc.groups, first // desc.groups, second, *(1, 1, *desc.kernel)[-3:]
    grouped = np.asarray(weights, dtype).reshape(shape)
    if isinstance(desc, DeconvolutionDesc):
        grouped = grouped.swapaxes(1, 2)
    if not desc.attr.weights_quant:
        return grouped
    zero_points = np.broadcast_to(desc.attr.weights_quant.zero_point, desc.out_channels)
    return np.asarray(grouped - zero_points.astype(dtype).reshape(*grouped.shape[:2], 1, 1, 1, 1))
