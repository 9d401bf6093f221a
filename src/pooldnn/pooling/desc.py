"""The pooling problem."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any, Self

from pydantic import Field, model_validator

from pooldnn.core import checks
from pooldnn.core.attributes import (
    Attributes,
    fixed_point_of,
    per_tensor,
    require_broadcastable,
)
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import (
    MemoryDesc,
    dense_like,
    require_distinct_elements,
    require_spatial,
    resolve_dst,
)
from pooldnn.core.model import coerced, unnormalized
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.window import Axis, Padding, adaptive_axis, parse_padding, sliding_axes


class Algorithm(StrEnum):
    max = "max"
    min = "min"
    avg_include_padding = "avg_include_padding"
    avg_exclude_padding = "avg_exclude_padding"
    sum = "sum"
    lp = "lp"

    @property
    def is_extremum(self) -> bool:
        return self in ("max", "min")

    @property
    def is_average(self) -> bool:
        return self.startswith("avg")


class Propagation(StrEnum):
    forward_inference = "forward_inference"
    forward_training = "forward_training"
    backward_data = "backward_data"


class PoolingDesc(Descriptor):
    """A pooling problem over one to three spatial axes.

    Give a `kernel`, or an `output_size` for adaptive windows. `stride` defaults to the kernel, and
    `dst` follows `src`. `p` is the exponent of `lp`; `divisor_override` replaces an average's.
    """

    alg: Algorithm
    src: MemoryDesc
    dst: MemoryDesc | None = None
    prop: Propagation = Propagation.forward_inference
    kernel: tuple[int, ...] | None = None
    stride: tuple[int, ...] | None = None
    padding: Padding = unnormalized(0)
    dilation: tuple[int, ...] = unnormalized(1)
    ceil_mode: bool = False
    output_size: tuple[int, ...] | None = None
    p: float = 2
    divisor_override: int | None = None
    attr: Attributes = Field(default_factory=Attributes)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        src = given["src"] = require_spatial("src", coerced(MemoryDesc, "src", given["src"]))
        rank = len(src.dims) - 2
        given["alg"] = checks.choice("alg", given["alg"], Algorithm)
        for name in "kernel", "stride", "output_size":
            if given.get(name) is not None:
                given[name] = checks.integers(name, given[name], rank)
        if given.get("stride") is None:
            given["stride"] = given.get("kernel")
        given["dilation"] = checks.integers("dilation", given.get("dilation", 1), rank)
        given["padding"] = parse_padding(given.get("padding", 0), rank)
        given["ceil_mode"] = checks.flag("ceil_mode", given.get("ceil_mode", False))
        given["p"] = checks.real("p", given.get("p", 2))
        if given["p"] <= 0:
            raise invalid("p", given["p"], "must be above 0")
        if (divisor := given.get("divisor_override")) is not None:
            given["divisor_override"] = checks.integer("divisor_override", divisor, -checks.LIMIT)
            if divisor == 0:
                raise invalid("divisor_override", divisor, "must not be 0")
            if not given["alg"].is_average:
                raise invalid("divisor_override", divisor, f"{given['alg']} is no average")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_window()
        self._check_types()
        require_broadcastable(self.attr, self.dst_desc)
        if self.prop == "backward_data":
            require_distinct_elements("diff_src", self.src)
        return self

    def _check_window(self) -> None:
        if (self.kernel is None) == (self.output_size is None):
            raise InvalidArguments(
                f"kernel={self.kernel}, output_size={self.output_size}: give exactly one of them"
            )
        if 0 in self.src.dims[2:]:
            raise invalid("src", self.src, "an empty spatial axis leaves no output window")
        if self.output_size:
            rank = len(self.output_size)
            unused = {"stride": None, "padding": ((0, 0),) * rank, "dilation": (1,) * rank}
            for name, default in (*unused.items(), ("ceil_mode", False)):
                if getattr(self, name) != default:
                    raise invalid(name, getattr(self, name), "does not go with output_size")
        needs_element = self.alg.is_extremum or self.alg == "avg_exclude_padding"
        for index, axis in enumerate(self._axes):
            if needs_element and axis.has_empty_window:
                raise InvalidArguments(
                    f"padding={self.padding}, kernel={self.kernel}, dilation={self.dilation}: a "
                    f"window on spatial axis {index} holds only padding, so it has no {self.alg}"
                )
        if self.workspace_desc and self._taps > checks.LIMIT:
            kernel = tuple(axis.kernel for axis in self._axes)
            raise invalid("kernel", kernel, f"a workspace counts at most {checks.LIMIT} taps")

    def _check_types(self) -> None:
        src, dst = self.src.dtype, self.dst_desc.dtype
        if DType.boolean in (src, dst) and not self.alg.is_extremum:
            raise invalid("dtype", "bool", f"has a max and a min, but no {self.alg}")
        if self.prop == "backward_data" and not (src.is_float and dst.is_float):
            raise invalid("dtype", dst if src.is_float else src, "integers have no gradient")
        if self.attr.weights_quant:
            raise invalid("weights_quant", self.attr.weights_quant, "pooling has no weights")
        if fixed_point_of(self.attr) and (src.is_float or dst.is_float or self.alg == "lp"):
            raise InvalidArguments("the fixed-point stage takes integers, and no lp")
        self._src_quant, self._dst_quant  # noqa: B018 - reading them checks them

    @property
    def src_desc(self) -> MemoryDesc:
        """The input."""
        return self.src

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        return resolve_dst(self.src, self.dst, (*self.src.dims[:2], *(a.out for a in self._axes)))

    @cached_property
    def workspace_desc(self) -> MemoryDesc | None:
        """For max and min training, each winner's row-major offset within its window."""
        if self.prop == "forward_inference" or not self.alg.is_extremum:
            return None
        dtype = DType.u8 if self._taps <= 256 else DType.s32
        return dense_like(self.dst_desc, self.dst_desc.dims, dtype)

    @cached_property
    def _axes(self) -> tuple[Axis, ...]:
        sizes = self.src.dims[2:]
        if self.output_size:
            return tuple(map(adaptive_axis, sizes, self.output_size))
        assert self.kernel and self.stride
        window = self.kernel, self.stride, self.dilation, self.padding
        return sliding_axes(sizes, *window, self.ceil_mode)

    @property
    def _taps(self) -> int:
        return math.prod(axis.kernel for axis in self._axes)

    @property
    def _src_quant(self) -> tuple[float, int]:
        return per_tensor("src_quant", self.attr.src_quant, self.src.dtype)

    @property
    def _dst_quant(self) -> tuple[float, int]:
        dtype, quant = self.dst_desc.dtype, self.attr.dst_quant
        if quant is None and not dtype.is_float:
            quant = self.attr.src_quant
        return per_tensor("dst_quant", quant, dtype)

    @cached_property
    def _stage(self) -> OutputStage:
        src, dst, is_norm = self.src.dtype, self.dst_desc.dtype, self.alg == "lp"
        is_wide = DType.f64 in (src, dst) or (is_norm and not src.is_float)
        stage = OutputStage.of(self.attr, dst, DType.f64 if is_wide else DType.f32, self._dst_quant)
        is_exact = not (src.is_float or is_norm) and self._src_quant == self._dst_quant
        return stage.with_unit(self._src_quant[0], is_exact=is_exact)


def src_quant_of(desc: PoolingDesc) -> tuple[float, int]:
    """The scale and the zero point."""
    return desc._src_quant  # noqa: SLF001


def taps_of(desc: PoolingDesc) -> int:
    """Of one window, padding included."""
    return desc._taps  # noqa: SLF001
