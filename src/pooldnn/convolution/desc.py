"""The convolution and deconvolution problems."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from pooldnn.core import checks
from pooldnn.core.attributes import (
    UNQUANTIZED,
    Attributes,
    Quantization,
    fixed_point_of,
    output_stage,
    per_tensor,
    require_broadcastable,
)
from pooldnn.core.descriptor import ExtendedDescriptor, axes_of, stage_of
from pooldnn.core.dtypes import DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, require_spatial, resolve_dst
from pooldnn.core.model import coerced, unnormalized
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.window import Axis, Padding, PaddingMode, parse_padding, sliding_axes, split_same

WINOGRAD_UNITS = (4, 6, 8)


class Algorithm(StrEnum):
    auto = "auto"
    direct = "direct"
    winograd = "winograd"


class BaseConvolutionDesc(ExtendedDescriptor):
    """What convolution and deconvolution share."""

    src: MemoryDesc
    out_channels: int
    kernel: tuple[int, ...]
    dst: MemoryDesc | None = None
    stride: tuple[int, ...] = unnormalized(1)
    padding: Padding = unnormalized(0)
    dilation: tuple[int, ...] = unnormalized(1)
    groups: int = 1
    alg: Algorithm = Algorithm.auto
    winograd_unit: int | None = None
    attr: Attributes = Field(default_factory=Attributes)
    weights_dtype: DType | None = None

    _added_fields = "padding_mode", "weights_dtype"

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        src = given["src"] = require_spatial("src", coerced(MemoryDesc, "src", given["src"]))
        rank = len(src.dims) - 2
        given["out_channels"] = checks.integer("out_channels", given["out_channels"], 0)
        for name in "kernel", "stride", "dilation":
            given[name] = checks.integers(name, given.get(name, 1), rank)
        given["padding"] = parse_padding(given.get("padding", 0), rank)
        given["groups"] = checks.integer("groups", given.get("groups", 1))
        given["alg"] = checks.choice("alg", given.get("alg", "auto"), Algorithm)
        if (unit := given.get("winograd_unit")) is not None:
            given["winograd_unit"] = checks.integer("winograd_unit", unit)
            if unit not in WINOGRAD_UNITS:
                raise invalid("winograd_unit", unit, "must be 4, 6 or 8")
        if (dtype := given.get("weights_dtype")) is not None:
            given["weights_dtype"] = parse_dtype(dtype, "weights_dtype")
            if src.dtype.is_float or given["weights_dtype"] not in (DType.f32, DType.f64):
                raise invalid("weights_dtype", dtype, "is f32 or f64, and goes with an integer src")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, count in ("src's", self.src.dims[1]), ("the output's", self.out_channels):
            if count % self.groups:
                raise invalid("groups", self.groups, f"must divide {name} {count} channels")
        if 0 in self.src.dims[2:]:
            raise invalid("src", self.src, "an empty spatial axis leaves no output window")
        require_broadcastable(self.attr, self.dst_desc)
        self._check_types()
        return self

    def _check_types(self) -> None:
        src, dst, quant = self.src.dtype, self.dst_desc.dtype, self.attr.weights_quant
        if DType.boolean in (src, dst):
            raise invalid("dtype", "bool", "has no convolution")
        if quant and src.is_float:
            raise invalid("weights_quant", quant, f"the weights of a {src} src are not quantized")
        if quant and self.weights_dtype:
            raise invalid("weights_quant", quant, f"{self.weights_dtype} weights are not quantized")
        self._stage  # noqa: B018 - reading it checks the quantization
        stage = fixed_point_of(self.attr)
        if stage and (has_float_weights(self) or dst.is_float or self.attr.post_ops):
            raise InvalidArguments("the fixed-point stage takes integers, and no post-ops")
        for prefix, model in ("weights_quant", quant), ("fixed_point", stage):
            for name, value in model or ():
                if isinstance(value, tuple) and len(value) not in (1, self.out_channels):
                    wanted = f"needs one value, or one for each of {self.out_channels} channels"
                    raise invalid(f"{prefix}.{name}", value, wanted)

    @property
    def src_desc(self) -> MemoryDesc:
        """The input."""
        return self.src

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        transposed = isinstance(self, DeconvolutionDesc)
        spatial = (axis.size if transposed else axis.out for axis in self._axes)
        return resolve_dst(self.src, self.dst, (self.src.dims[0], self.out_channels, *spatial))

    @cached_property
    def _stage(self) -> OutputStage:
        src, dst = self.src.dtype, self.dst_desc.dtype
        is_wide = DType.f64 in (src, dst, self.weights_dtype)
        real = DType.f64 if is_wide or (self.weights_dtype and src.size > 2) else DType.f32
        quant = per_tensor("dst_quant", self.attr.dst_quant, dst)
        stage = output_stage(self.attr, dst, real, quant)
        with np.errstate(over="ignore", under="ignore"):
            units = np.array(weights_quant(self).scale, real.numpy, ndmin=1) * src_quant(self)[0]
        is_exact = not has_float_weights(self) and stage.scale == 1 and bool(np.all(units == 1))
        return stage.with_unit(1.0 if src.is_float else tuple(units.tolist()), is_exact=is_exact)


class ConvolutionDesc(BaseConvolutionDesc):
    """A forward convolution over one to three spatial axes.

    Weights have the shape (out_channels, C / groups, *kernel). `alg` is `auto`, `direct` or
    `winograd`, and `winograd_unit` the side of an input tile: 4, 6 or 8. `dst` follows `src`.
    `padding_mode` takes `np.pad`'s names. `weights_dtype` gives an integer src float weights.
    """

    padding_mode: PaddingMode = PaddingMode.constant

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        mode = checks.choice("padding_mode", given.get("padding_mode", "constant"), PaddingMode)
        return super()._normalize(given) | {"padding_mode": mode}

    @cached_property
    def _axes(self) -> tuple[Axis, ...]:
        window = self.kernel, self.stride, self.dilation, self.padding
        return sliding_axes(self.src.dims[2:], *window)


class DeconvolutionDesc(BaseConvolutionDesc):
    """A transposed convolution, with `ConvolutionDesc`'s fields and `output_padding`.

    Weights have the shape (C, out_channels / groups, *kernel). `padding` crops the output and
    `output_padding` lengthens its far end; `same` makes it `stride` times the input.
    """

    output_padding: tuple[int, ...] = unnormalized(0)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = super()._normalize(given)
        extra = given.get("output_padding", 0)
        given["output_padding"] = checks.integers("output_padding", extra, len(given["kernel"]), 0)
        return given

    @cached_property
    def _axes(self) -> tuple[Axis, ...]:
        return tuple(map(self._axis, range(len(self.kernel))))

    def _axis(self, index: int) -> Axis:
        size, taps, extra = self.src.dims[2 + index], self.kernel[index], self.output_padding[index]
        step, gap = self.stride[index], self.dilation[index]
        if extra >= max(step, gap):
            complaint = f"must be below stride={step} or dilation={gap} on spatial axis {index}"
            raise invalid("output_padding", self.output_padding, complaint)
        full = (size - 1) * step + (taps - 1) * gap + 1 + extra
        if isinstance(self.padding, str):
            out = size * step
            before, _ = split_same(max(0, full - out), self.padding)
        else:
            out, before = full - sum(self.padding[index]), self.padding[index][0]
        if out < 1 or (out > checks.LIMIT and out > size):
            raise InvalidArguments(
                f"kernel={taps}, stride={step}, dilation={gap} and padding={self.padding} on "
                f"spatial axis {index} of size {size} give output size {out}, "
                f"outside 1 to {checks.LIMIT}"
            )
        return Axis(out, size, taps, step, gap if taps > 1 else 1, before)


def weights_shape(desc: BaseConvolutionDesc) -> tuple[int, ...]:
    first, second = desc.out_channels, desc.src.dims[1]
    if isinstance(desc, DeconvolutionDesc):
        first, second = second, first
    return first, second // desc.groups, *desc.kernel


def has_float_weights(desc: BaseConvolutionDesc) -> bool:
    return desc.src.dtype.is_float or desc.weights_dtype is not None


def sums_bytes(desc: BaseConvolutionDesc) -> bool:
    return desc.src.dtype.size == 1 and not has_float_weights(desc)


def sums_dtype(desc: BaseConvolutionDesc) -> DType:
    """The floats that tuned kernels sum in. Sums of 16-bit products are exact as f64."""
    is_wide = desc.src.dtype.size == 2 and not has_float_weights(desc)
    return DType.f64 if is_wide else stage_of(desc).real


def padding_mode_of(desc: BaseConvolutionDesc) -> PaddingMode:
    """The padding mode, or constant where there is no padding."""
    if isinstance(desc, ConvolutionDesc) and any(a.before or a.after for a in axes_of(desc)):
        return desc.padding_mode
    return PaddingMode.constant


def src_quant(desc: BaseConvolutionDesc) -> tuple[float, int]:
    return per_tensor("src_quant", desc.attr.src_quant, desc.src.dtype)


def weights_quant(desc: BaseConvolutionDesc) -> Quantization:
    return desc.attr.weights_quant or UNQUANTIZED
