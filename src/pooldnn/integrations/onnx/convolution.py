"""The convolution operators."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc, DeconvolutionDesc, FilterDesc
from pooldnn.core import checks
from pooldnn.core.attributes import Attributes, Quantization
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory_desc import MemoryDesc, format_tag
from pooldnn.core.window import split_same
from pooldnn.functional.arrays import as_array
from pooldnn.integrations.onnx.base import Operator, spatial_rank, window
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive

_PRIMITIVES_KEPT = 512


@lru_cache(_PRIMITIVES_KEPT)
def _primitive(
    kind: type[FilterDesc], engine: Engine, shape: tuple[int, ...], src_dtype: np.dtype[Any],
    dst_dtype: np.dtype[Any], quants: tuple[tuple[str, Any], ...], **fields: Any,
) -> Primitive:  # fmt: skip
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
    _kind: type[FilterDesc] = ConvolutionDesc
    _packed: tuple[Hashable, Any] = None, None

    def _fields(self, x: Array, w: Array, attributes: dict[str, Any]) -> dict[str, Any]:
        return window(x, attributes) | {"out_channels": w.shape[0]}

    def _convolve(
        self, x: Array, w: Array, bias: Array | None, dtype: np.dtype[Any],
        attributes: dict[str, Any], **quants: tuple[Any, ...],
    ) -> tuple[Array]:  # fmt: skip
        x, dtype = as_array("X", x), dtype.newbyteorder("=")
        if w.ndim != spatial_rank(x) + 2:
            raise InvalidArguments(f"W has shape {w.shape}, and X {x.shape} of another rank")
        if tuple(attributes.get("kernel_shape") or w.shape[2:]) != w.shape[2:]:
            raise invalid("kernel_shape", attributes["kernel_shape"], f"W has shape {w.shape}")
        primitive = _primitive(
            self._kind, self.engine, x.shape, x.dtype, dtype, tuple(quants.items()),
            kernel=w.shape[2:], groups=attributes["group"], **self._fields(x, w, attributes),
        )  # fmt: skip
        weights = self._weights(primitive.pd, w, bias)
        return (primitive(np.ascontiguousarray(x), weights=weights),)

    def _weights(self, pd: PrimitiveDesc, w: Array, bias: Array | None) -> Any:
        """A node cannot see which of its inputs are constant, so it packs when they differ."""
        assert isinstance(pd.desc, FilterDesc)
        key = pd.desc._weights_key(pd._impl), _contents(w), _contents(bias)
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

    def _fields(self, x: Array, w: Array, attributes: dict[str, Any]) -> dict[str, Any]:
        fields, rank = window(x, attributes), spatial_rank(x)
        extra = checks.integers("output_padding", attributes.get("output_padding") or 0, rank, 0)
        if attributes.get("output_shape"):
            outs = checks.integers("output_shape", attributes["output_shape"][-rank:], rank)
            steps, gaps = (checks.integers(n, fields[n], rank) for n in ("stride", "dilation"))
            axes = zip(x.shape[2:], w.shape[2:], steps, gaps, extra, outs, strict=True)
            totals = [(n - 1) * s + (k - 1) * d + 1 + e - out for n, k, s, d, e, out in axes]
            split = "same_upper" if fields["padding"] == "same_upper" else "same_lower"
            # An output longer than the full one grows at its far end.
            fields["padding"] = tuple(split_same(t, split) if t > 0 else (0, t) for t in totals)
        return fields | {"out_channels": w.shape[1] * attributes["group"], "output_padding": extra}


class ConvInteger(_Convolution):
    def _run(
        self, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None,
        **attributes: Any,
    ) -> tuple[Array]:  # fmt: skip
        quants = {"src_quant": _quant(None, x_zero), "weights_quant": _quant(None, w_zero)}
        return self._convolve(x, w, None, np.dtype(np.int32), attributes, **quants)


class QLinearConv(_Convolution):
    def _run(
        self, x: Array, x_scale: Array, x_zero: Array, w: Array, w_scale: Array, w_zero: Array,
        y_scale: Array, y_zero: Array, bias: Array | None = None, **attributes: Any,
    ) -> tuple[Array]:  # fmt: skip
        return self._convolve(
            x, w, bias, y_zero.dtype, attributes, src_quant=_quant(x_scale, x_zero),
            weights_quant=_quant(w_scale, w_zero), dst_quant=_quant(y_scale, y_zero),
        )  # fmt: skip
