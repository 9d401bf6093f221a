"""The softmax problem."""

from __future__ import annotations

from typing import Any

from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.real_desc import RescalingDesc


class SoftmaxDesc(RescalingDesc):
    """`exp(x) / sum(exp(x))` along one axis of the logical dims, or with `log` its logarithm.

    A negative `axis` counts from the end. `dst` follows `src`.
    """

    _positional = "src", "axis", "log"

    axis: int = 1
    log: bool = False

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = super()._normalize(given)
        if given["src"].dtype == DType.boolean:
            raise invalid("dtype", "bool", "has no softmax")
        given["axis"] = checks.axis("axis", given.get("axis", 1), len(given["src"].dims))
        given["log"] = checks.flag("log", given.get("log", False))
        return given
