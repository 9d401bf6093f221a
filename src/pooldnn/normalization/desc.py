"""The normalisation problem."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any

from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.real_desc import RescalingDesc


class Algorithm(StrEnum):
    layer = "layer"
    rms = "rms"
    group = "group"


class NormalizationDesc(RescalingDesc):
    """`(x - mean) / sqrt(variance + epsilon)`. A scale and a shift are post-ops.

    `layer` takes its statistics over `axes`, by default the last. `rms` does too, and subtracts no
    mean. `group` takes them over the spatial axes of each of `groups` runs of channels.
    """

    _positional = "src", "alg"

    alg: Algorithm = Algorithm.layer
    axes: tuple[int, ...] | None = None
    groups: int | None = None
    epsilon: float = 1e-5

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = super()._normalize(given)
        src, axes, groups = given["src"], given.get("axes"), given.get("groups")
        if src.dtype == DType.boolean:
            raise invalid("dtype", "bool", "has no normalisation")
        alg = given["alg"] = checks.choice("alg", given.get("alg", "layer"), Algorithm)
        given["epsilon"] = checks.real("epsilon", given.get("epsilon", 1e-5))
        if not 0 <= given["epsilon"] < math.inf:
            raise invalid("epsilon", given["epsilon"], "must be finite, and not negative")
        unused = "axes" if alg == "group" else "groups"
        if given.get(unused) is not None:
            raise invalid(unused, given[unused], f"alg={alg} takes none")
        if alg == "group":
            if src.dims[1] % (groups := checks.integer("groups", groups)):
                raise invalid("groups", groups, f"must divide src's {src.dims[1]} channels")
            return given | {"groups": groups}
        return given if axes is None else given | {"axes": checks.axes("axes", axes, len(src.dims))}

    @property
    def _own_format(self) -> int:
        return 3


def axes_within(desc: NormalizationDesc) -> tuple[int, ...]:
    """The axes that one statistic covers, beside the channels of a group."""
    rank = len(desc.src.dims)
    return tuple(range(2, rank)) if desc.groups else desc.axes or (rank - 1,)


def group_size(desc: NormalizationDesc) -> int:
    return desc.src.dims[1] // desc.groups if desc.groups else 1
