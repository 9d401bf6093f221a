"""The resampling problem."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from pooldnn.core import checks
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, require_spatial, resolve_dst
from pooldnn.core.model import Sizes
from pooldnn.core.real_desc import RealDesc, src_quant_of
from pooldnn.resampling.geometry import AxisMap, AxisRule, Coordinates, NearestMode


class Algorithm(StrEnum):
    nearest = "nearest"
    linear = "linear"


def _scale(value: object) -> float:
    scale = checks.real("scales", value)
    if not 1 / checks.LIMIT <= scale <= checks.LIMIT:
        raise invalid("scales", value, f"must be between 1/{checks.LIMIT} and {checks.LIMIT}")
    return scale


class ResamplingDesc(RealDesc):
    """A resize of one to three spatial axes to `output_size`. `alg` is `nearest` or `linear`.

    `coordinates` and `nearest_mode` take the names of ONNX's Resize. `scales`, outputs for each
    input, take the place of `output_size / size` in the coordinates. `dst` follows `src`.
    """

    _positional = "src", "output_size", "alg", "coordinates", "nearest_mode", "scales"

    output_size: Sizes
    alg: Algorithm = Algorithm.nearest
    coordinates: Coordinates = Coordinates.half_pixel
    nearest_mode: NearestMode = NearestMode.round_prefer_floor
    scales: tuple[float, ...] | None = None

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = super()._normalize(given)
        src = require_spatial("src", given["src"])
        rank = len(src.dims) - 2
        if not all(1 <= size <= checks.LIMIT for size in src.dims[2:]):
            raise invalid("src", src, f"each spatial axis needs 1 to {checks.LIMIT} elements")
        given["output_size"] = checks.integers("output_size", given["output_size"], rank)
        kinds = {"alg": Algorithm, "coordinates": Coordinates, "nearest_mode": NearestMode}
        for name in kinds.keys() & given.keys():
            given[name] = checks.choice(name, given[name], kinds[name])
        if given.get("alg") == Algorithm.linear and src.dtype == DType.boolean:
            raise invalid("dtype", "bool", "has no linear resampling")
        if (scales := given.get("scales")) is not None:
            given["scales"] = tuple(map(_scale, checks.each_axis("scales", scales, rank)))
        return given

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        return resolve_dst(self.src, self.dst, (*self.src.dims[:2], *self.output_size))


class RatioResamplingDesc(ResamplingDesc):
    """A network's resize of open sizes, whose scales are `output_size / size`."""


def axis_rule(desc: ResamplingDesc, axis: int) -> AxisRule:
    scale, is_nearest = desc.scales[axis] if desc.scales else None, desc.alg == Algorithm.nearest
    return AxisRule(desc.coordinates, scale, isinstance(desc, RatioResamplingDesc), is_nearest)


def axis_maps(desc: ResamplingDesc) -> list[AxisMap]:
    axes = enumerate(zip(desc.src.dims[2:], desc.output_size, strict=True))
    return [axis_rule(desc, axis).at(*sizes) for axis, sizes in axes]


def only_copies(desc: ResamplingDesc) -> bool:
    """Whether each output has the bits of one input."""
    stage = stage_of(desc)
    is_alike = (desc.src.dtype, *src_quant_of(desc)) == (stage.dtype, stage.scale, stage.zero_point)
    return desc.alg == Algorithm.nearest and is_alike and not stage.has_formula
