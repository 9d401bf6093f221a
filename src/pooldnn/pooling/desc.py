"""The pooling problem."""

from __future__ import annotations

import math
import numbers
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import Any, Self

from pydantic import Field, model_validator

from pooldnn.core import checks
from pooldnn.core.attributes import (
    Attributes,
    fixed_point_of,
    output_stage,
    per_tensor,
    require_broadcastable,
)
from pooldnn.core.descriptor import ExtendedDescriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.layouts import require_distinct_elements
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, dense_like, require_spatial, resolve_dst
from pooldnn.core.model import Sizes, coerced, unnormalized
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.window import (
    Axis,
    Padding,
    PaddingMode,
    adaptive_axis,
    parse_padding,
    sliding_axes,
)
from pooldnn.pooling.gaps import Gaps, held_by, is_nan

_ALGORITHMS_OF_FORMAT_2 = ("var", "std", "median", "mode")
_FIELDS_OF_FORMAT_2 = "padding_mode", "skipna", "nodata", "min_count", "fill_value", "ddof"


class Algorithm(StrEnum):
    max = "max"
    min = "min"
    avg_include_padding = "avg_include_padding"
    avg_exclude_padding = "avg_exclude_padding"
    sum = "sum"
    lp = "lp"
    var = "var"
    std = "std"
    median = "median"
    mode = "mode"

    @property
    def is_extremum(self) -> bool:
        return self in ("max", "min")

    @property
    def is_average(self) -> bool:
        return self.startswith("avg")

    @property
    def is_spread(self) -> bool:
        return self in ("var", "std")

    @property
    def is_order_statistic(self) -> bool:
        """Whether it picks among a window's values, and so keeps their dtype."""
        return self in ("max", "min", "median", "mode")


class Propagation(StrEnum):
    forward_inference = "forward_inference"
    forward_training = "forward_training"
    backward_data = "backward_data"


class PoolingDesc(ExtendedDescriptor):
    """A pooling problem over one to three spatial axes.

    Give a `kernel`, or an `output_size` for adaptive windows. `stride` defaults to the kernel, and
    `dst` follows `src`. `p` is the exponent of `lp`; `divisor_override` replaces an average's.
    `quantile` moves a `median` to that part of the way through a window's sorted values.

    NaN under `skipna`, and `nodata`, are gaps that take no part. A window with fewer than
    `min_count` values gives `fill_value`, which defaults to `nodata` and then to NaN. A
    result that would be mistaken for that `nodata` moves to the nearest other value.
    """

    alg: Algorithm
    src: MemoryDesc
    dst: MemoryDesc | None = None
    prop: Propagation = Propagation.forward_inference
    kernel: Sizes | None = None
    stride: Sizes | None = None
    padding: Padding = unnormalized(0)
    dilation: tuple[int, ...] = unnormalized(1)
    ceil_mode: bool = False
    output_size: Sizes | None = None
    p: float = 2
    divisor_override: int | None = None
    attr: Attributes = Field(default_factory=Attributes)
    padding_mode: PaddingMode = PaddingMode.constant
    skipna: bool = False
    nodata: int | float | None = None
    min_count: int = 1
    fill_value: int | float | None = None
    ddof: int = 0
    quantile: float = 0.5

    _added_fields = (*_FIELDS_OF_FORMAT_2, "quantile")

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
        mode = given.get("padding_mode", "constant")
        given["padding_mode"] = checks.choice("padding_mode", mode, PaddingMode)
        given["ddof"] = checks.integer("ddof", given.get("ddof", 0), 0)
        if given["ddof"] and not given["alg"].is_spread:
            raise invalid("ddof", given["ddof"], f"goes with var and std, not {given['alg']}")
        part = given["quantile"] = checks.real("quantile", given.get("quantile", 0.5))
        if not 0 <= part <= 1:
            raise invalid("quantile", part, "must be from 0 to 1")
        if part != 0.5 and given["alg"] != "median":
            raise invalid("quantile", part, f"goes with median, not {given['alg']}")
        return given | _gap_fields(given)

    @property
    def _own_format(self) -> int:
        if self.quantile != 0.5:
            return 3
        return 2 if self.alg in _ALGORITHMS_OF_FORMAT_2 else super()._own_format

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_window()
        self._check_types()
        self._gaps  # noqa: B018 - reading it checks that dst can hold a gap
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
        for index, axis in enumerate(self._axes_of_values):
            if self._needs_element and not self._minds_gaps and axis.has_empty_window:
                raise InvalidArguments(
                    f"padding={self.padding}, kernel={self.kernel}, dilation={self.dilation}: a "
                    f"window on spatial axis {index} holds only padding, so it has no {self.alg}"
                )
        if self.workspace_desc and self._taps > checks.LIMIT:
            kernel = tuple(axis.kernel for axis in self._axes)
            raise invalid("kernel", kernel, f"a workspace counts at most {checks.LIMIT} taps")

    def _check_types(self) -> None:
        src, dst = self.src.dtype, self.dst_desc.dtype
        if DType.boolean in (src, dst) and not self.alg.is_order_statistic:
            raise invalid("dtype", "bool", f"has a max and a min, but no {self.alg}")
        if self.prop == "backward_data" and not (src.is_float and dst.is_float):
            raise invalid("dtype", dst if src.is_float else src, "integers have no gradient")
        if self.attr.weights_quant:
            raise invalid("weights_quant", self.attr.weights_quant, "pooling has no weights")
        if fixed_point_of(self.attr) and (src.is_float or dst.is_float or self._takes_powers):
            raise InvalidArguments("the fixed-point stage takes integers, and no lp, var or std")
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
        """For max and min training, each winner's row-major offset within its window.

        A window with too few values has -1.
        """
        if self.prop == "forward_inference" or not self.alg.is_extremum:
            return None
        dtype = DType.u8 if self._taps <= 256 and not self._gaps.fewest else DType.s32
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
    def _axes_of_values(self) -> tuple[Axis, ...]:
        """The windows, with any padding that holds values as a part of the input."""
        if self.padding_mode == "constant":
            return self._axes
        return tuple(axis.over_padding for axis in self._axes)

    @property
    def _takes_powers(self) -> bool:
        return self.alg == "lp" or self.alg.is_spread

    @property
    def _minds_gaps(self) -> bool:
        return self.skipna or self.nodata is not None

    @property
    def _needs_element(self) -> bool:
        """Whether a window of no values has no result."""
        if self.alg.is_average and self._minds_gaps:
            return not self.divisor_override
        return self.alg not in ("sum", "lp", "avg_include_padding")

    @cached_property
    def _gaps(self) -> Gaps:
        found = Gaps(self.skipna and self.src.dtype.is_float, self.nodata)
        asked = self.min_count if self._minds_gaps or self.min_count > 1 else 0
        fewest = max(asked, self._needs_element + self.ddof)
        assured = math.prod(axis.fewest_taps for axis in self._axes_of_values)
        if not self._minds_gaps:
            assured = max(assured, self._needs_element)  # an empty window was refused
        dst = self.dst_desc.dtype
        fill = None if self.fill_value is None else held_by(dst, "fill_value", self.fill_value)
        if self.nodata is not None and self.fill_value in (None, self.nodata):
            with suppress(InvalidArguments):  # no result can equal what dst does not hold
                found = replace(found, reserved=held_by(dst, "nodata", self.nodata))
        if fewest <= (0 if found.in_src else assured):
            return found
        if fill is None and self.nodata is not None:
            fill = held_by(dst, "nodata", self.nodata)
        if fill is None and not dst.is_float:
            raise InvalidArguments(
                f"min_count={self.min_count}: a window may have fewer than {fewest} values, and "
                f"{dst.long_name} has no NaN to say so; give nodata, or a float dtype"
            )
        return replace(found, fewest=fewest, fill=fill)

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
        src, dst, is_real = self.src.dtype, self.dst_desc.dtype, self._takes_powers
        is_wide = DType.f64 in (src, dst) or (is_real and not src.is_float)
        stage = output_stage(self.attr, dst, DType.f64 if is_wide else DType.f32, self._dst_quant)
        is_exact = not (src.is_float or is_real) and self._src_quant == self._dst_quant
        return stage.with_unit(self._src_quant[0] ** (1 + (self.alg == "var")), is_exact=is_exact)


def _gap_fields(given: dict[str, Any]) -> dict[str, Any]:
    """A `nodata` of NaN is `skipna`."""
    skipna = checks.flag("skipna", given.get("skipna", False))
    nodata, fill = given.get("nodata"), given.get("fill_value")
    if nodata is not None:
        nodata = held_by(given["src"].dtype, "nodata", nodata)
    if is_nan(nodata):
        skipna, nodata = True, None
    if fill is not None:
        fill = int(fill) if isinstance(fill, numbers.Integral) else checks.real("fill_value", fill)
    min_count = checks.integer("min_count", given.get("min_count", 1), 0, 2**63 - 1)
    return {"skipna": skipna, "nodata": nodata, "min_count": min_count, "fill_value": fill}


def gaps_of(desc: PoolingDesc) -> Gaps:
    return desc._gaps  # noqa: SLF001


def algorithm_of(desc: PoolingDesc) -> Algorithm:
    """What it comes to: where there can be gaps, padding is one, and no average counts it."""
    if desc.alg.is_average and desc._minds_gaps:  # noqa: SLF001
        return Algorithm.avg_exclude_padding
    return desc.alg


def src_quant_of(desc: PoolingDesc) -> tuple[float, int]:
    """The scale and the zero point."""
    return desc._src_quant  # noqa: SLF001


def taps_of(desc: PoolingDesc) -> int:
    """The taps of one window, padding included."""
    return desc._taps  # noqa: SLF001
