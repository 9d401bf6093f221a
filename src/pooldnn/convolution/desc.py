"""The convolution and deconvolution problems."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from enum import StrEnum
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from pooldnn.codegen.epilogue import steps_of
from pooldnn.codegen.isa import Isa
from pooldnn.convolution.weights import PackedWeights, WeightsArgument, plain_weights
from pooldnn.core import checks
from pooldnn.core.attributes import (
    Attributes,
    Quantization,
    fixed_point_of,
    operand_descs,
    per_tensor,
    require_broadcastable,
)
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, format_tag, require_layout, resolve_dst
from pooldnn.core.model import unnormalized
from pooldnn.core.window import Axis, Padding, parse_padding, sliding_axes, split_same
from pooldnn.runtime.implementation import Argument, Descriptor, Implementation

WINOGRAD_UNITS = (4, 6, 8)


class Algorithm(StrEnum):
    auto = "auto"
    direct = "direct"
    winograd = "winograd"


class FilterDesc(Descriptor):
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

    _transposed: ClassVar[bool]

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        src = given["src"] = require_layout("src", MemoryDesc._coerce("src", given["src"]))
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
        self._src_quant, self._dst_quant  # noqa: B018 - reading them checks them
        stage = fixed_point_of(self.attr)
        if stage and (src.is_float or dst.is_float or self.attr.post_ops):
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
        spatial = (axis.size if self._transposed else axis.out for axis in self._axes)
        return resolve_dst(self.src, self.dst, (self.src.dims[0], self.out_channels, *spatial))

    @property
    @abstractmethod
    def _axes(self) -> tuple[Axis, ...]:
        """A deconvolution has those of the convolution from its dst to its src."""

    @property
    def _tensors(self) -> dict[str, MemoryDesc]:
        """Every argument but the weights."""
        return {"src": self.src, "dst": self.dst_desc, **operand_descs(self.attr)}

    @property
    def _weights_shape(self) -> tuple[int, ...]:
        first, second = self.out_channels, self.src.dims[1]
        if self._transposed:
            first, second = second, first
        return first, second // self.groups, *self.kernel

    @property
    def _src_quant(self) -> tuple[float, int]:
        return per_tensor("src_quant", self.attr.src_quant, self.src.dtype)

    @property
    def _dst_quant(self) -> tuple[float, int]:
        return per_tensor("dst_quant", self.attr.dst_quant, self.dst_desc.dtype)

    @property
    def _weights_quant(self) -> Quantization:
        return self.attr.weights_quant or Quantization(1.0)

    @cached_property
    def _scales(self) -> Array:
        """What one unit of an integer sum is worth: one number, or one an output channel."""
        real = self._real_dtype.numpy
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(
                np.array(self._weights_quant.scale, real, ndmin=1) * self._src_quant[0]
            )

    @cached_property
    def _is_exact(self) -> bool:
        """Whether integers go to integers with no float step between."""
        if self.src.dtype.is_float or self.dst_desc.dtype.is_float or self.attr.post_ops:
            return False
        return self._dst_quant[0] == 1 and bool(np.all(self._scales == 1))

    @property
    def _real_dtype(self) -> DType:
        """The type of float sums, scaling, post-ops and quantization."""
        return DType.f64 if DType.f64 in (self.src.dtype, self.dst_desc.dtype) else DType.f32

    def _weights_key(self, impl: Implementation) -> Hashable:
        """The whole problem but its batch size: even a post-op can change the kernel's plan."""
        layouts = [(md.dims[1:], md.dtype, md.strides[1:]) for md in self._tensors.values()]
        options = self.groups, self.alg, self.winograd_unit, self._transposed
        attr = self.attr
        quants = attr.src_quant, attr.weights_quant, attr.dst_quant
        stage = steps_of(attr.post_ops), attr.rounding, fixed_point_of(attr)
        return impl.name, *layouts, self._axes, options, quants, stage

    def _implementations(self, isas: Sequence[Isa]) -> list[Implementation]:
        from pooldnn.convolution.registry import ranking  # the registry needs this module's types

        return ranking(isas)

    def _arguments(self, impl: Implementation) -> dict[str, Argument]:
        weights = MemoryDesc(self._weights_shape, self.src.dtype, format_tag(len(self.kernel)))
        tensors = {name: Argument(md, output=name == "dst") for name, md in self._tensors.items()}
        return tensors | {"weights": WeightsArgument(weights, key=self._weights_key(impl))}

    def _pack_weights(self, impl: Implementation, weights: object, bias: object) -> PackedWeights:
        from pooldnn.convolution.registry import pack

        array = pack(impl, self, plain_weights(self, weights, bias))
        label = f"{self._weights_shape} for {impl.name} on {self.src}"
        return PackedWeights(array, self._weights_key(impl), label)


class ConvolutionDesc(FilterDesc):
    """A forward convolution over one to three spatial axes.

    Weights have the shape (out_channels, C / groups, *kernel). `alg` is `auto`, `direct` or
    `winograd`, and `winograd_unit` the side of an input tile: 4, 6 or 8. `dst` follows `src`.
    """

    _transposed = False

    @cached_property
    def _axes(self) -> tuple[Axis, ...]:
        window = self.kernel, self.stride, self.dilation, self.padding
        return sliding_axes(self.src.dims[2:], *window)


class DeconvolutionDesc(FilterDesc):
    """A transposed convolution, with `ConvolutionDesc`'s fields and `output_padding`.

    Weights have the shape (C, out_channels / groups, *kernel). `padding` crops the output and
    `output_padding` lengthens its far end; `same` makes it `stride` times the input.
    """

    output_padding: tuple[int, ...] = unnormalized(0)

    _transposed = True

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
        if not 1 <= out <= max(size, checks.LIMIT):
            raise InvalidArguments(
                f"kernel={taps}, stride={step}, dilation={gap} and padding={self.padding} on "
                f"spatial axis {index} of size {size} give output size {out}, "
                f"outside 1 to {checks.LIMIT}"
            )
        return Axis(out, size, taps, step, gap if taps > 1 else 1, before)
