"""The convolution operators."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from pooldnn.convolution.desc import BaseConvolutionDesc, ConvolutionDesc, DeconvolutionDesc
from pooldnn.convolution.registry import weights_key
from pooldnn.core.attributes import Attributes, Quantization
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import Array
from pooldnn.core.memory_desc import MemoryDesc, format_tag
from pooldnn.functional.arrays import as_array
from pooldnn.graph.dequantized import Stored
from pooldnn.integrations.onnx.base import Operator
from pooldnn.integrations.onnx.fields import convolution_fields, deconvolution_fields
from pooldnn.integrations.onnx.inputs import Form
from pooldnn.integrations.onnx.scales import Scales
from pooldnn.runtime.dispatch import PrimitiveDesc, implementation_of
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive

_PRIMITIVES_KEPT = 512


@memoized(_PRIMITIVES_KEPT)
def _primitive(
    kind: type[BaseConvolutionDesc],
    engine: Engine,
    shape: tuple[int, ...],
    src_dtype: np.dtype[Any],
    dst_dtype: np.dtype[Any],
    quants: tuple[tuple[str, Any], ...],
    **fields: Any,
) -> Primitive:
    src = MemoryDesc(shape, src_dtype, format_tag(len(shape) - 2))
    dst = MemoryDesc(kind(src=src, **fields).dst_desc.dims, dst_dtype, "any")
    attr = Attributes.model_validate({name: Quantization(*quant) for name, quant in quants})
    return Primitive(PrimitiveDesc(kind(src=src, dst=dst, attr=attr, **fields), engine))


def _contents(array: Array | None) -> Hashable:
    """Equal for equal arrays. An initializer views immutable bytes, which compare by identity."""
    if array is None:
        return None
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    whole = isinstance(owner.base, bytes) and len(owner.base) == array.nbytes
    data = owner.base if whole and array.flags.c_contiguous else array.tobytes()
    return array.shape, array.dtype, data


def _quant(scale: Array | None, zero_point: Array | None) -> tuple[Any, ...]:
    """A `Quantization`'s arguments, with one value wherever all channels agree."""
    given = 1.0 if scale is None else scale, 0 if zero_point is None else zero_point
    scales, zero_points = (tuple(np.ravel(values).tolist()) for values in given)
    return tuple(each[0] if len(set(each)) == 1 else each for each in (scales, zero_points))


class _Convolution(Operator):
    _kind: type[BaseConvolutionDesc] = ConvolutionDesc
    _fields = staticmethod(convolution_fields)
    _packed: tuple[Hashable, Any] = None, None

    def _convolve(
        self,
        x: Array,
        w: Array,
        bias: Array | None,
        dtype: np.dtype[Any],
        attributes: dict[str, Any],
        **quants: tuple[Any, ...],
    ) -> tuple[Array]:
        x, dtype = as_array("X", x), dtype.newbyteorder("=")
        fields = self._fields(x.shape, w.shape, attributes) | {"alg": self.alg}
        primitive = _primitive(
            self._kind, self.engine, x.shape, x.dtype, dtype, tuple(quants.items()), **fields
        )
        weights = self._weights(primitive.pd, w, bias)
        return (primitive(np.ascontiguousarray(x), weights=weights),)

    def _weights(self, pd: PrimitiveDesc, w: Array, bias: Array | None) -> Any:
        """A node cannot see which of its inputs are constant, so it packs when they differ."""
        assert isinstance(pd.desc, BaseConvolutionDesc)
        key = weights_key(pd.desc, implementation_of(pd)), _contents(w), _contents(bias)
        packed_for, packed = self._packed
        if key != packed_for:
            packed = pd.pack_weights(w, bias)
            self._packed = key, packed
        return packed


class Conv(_Convolution):
    def _run(
        self, x: Array, w: Array, bias: Array | None = None, **attributes: Any
    ) -> tuple[Array]:
        return self._convolve(x, w, bias, x.dtype, attributes)


class ConvTranspose(Conv):
    _kind = DeconvolutionDesc
    _fields = staticmethod(deconvolution_fields)


class ConvInteger(_Convolution):
    def _run(
        self,
        x: Array,
        w: Array,
        x_zero: Array | None = None,
        w_zero: Array | None = None,
        **attributes: Any,
    ) -> tuple[Array]:
        quants = {"src_quant": _quant(None, x_zero), "weights_quant": _quant(None, w_zero)}
        return self._convolve(x, w, None, np.dtype(np.int32), attributes, **quants)


class QLinearConv(_Convolution):
    def _run(
        self,
        x: Array,
        x_scale: Array,
        x_zero: Array,
        w: Array,
        w_scale: Array,
        w_zero: Array,
        y_scale: Array,
        y_zero: Array,
        bias: Array | None = None,
        **attributes: Any,
    ) -> tuple[Array]:
        # Only the product of the three scales counts, so the weights take the others' signs.
        signed = w_scale * np.sign(x_scale) * np.sign(y_scale)
        scales = Scales.of(Form(w.shape, w.dtype), np.asarray(signed, np.float32), w_zero, axis=0)
        w, w_scale, w_zero = Stored(w, *scales).with_positive_scales()
        if bias is not None and bias.shape == w.shape[:1]:
            signed = bias.astype(np.int64) * np.ravel(np.rint(scales.scale / w_scale))
            bias = signed.clip(max=np.iinfo(np.int32).max).astype(np.int32)
        quants = {
            "src_quant": _quant(np.where(x_scale == 0, 1, np.abs(x_scale)), x_zero),
            "weights_quant": _quant(w_scale, w_zero),
            "dst_quant": _quant(np.abs(y_scale), y_zero),
        }
        return self._convolve(x, w, bias, y_zero.dtype, attributes, **quants)
