"""What all the operators share: an engine, and the attributes of a window."""

from __future__ import annotations

from typing import Any, ClassVar

from onnx.reference.op_run import OpRun

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.runtime.engine import Engine

_AUTO_PADS = {
    "NOTSET": None,
    "VALID": "valid",
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}


class Operator(OpRun):
    """The evaluator finds an operator by its class's name."""

    engine: ClassVar[Engine]


def spatial_rank(x: Array) -> int:
    if x.ndim < 3:
        raise InvalidArguments(f"X has shape {x.shape}, but needs N, C and a spatial axis")
    return x.ndim - 2


def window(x: Array, attributes: dict[str, Any]) -> dict[str, Any]:
    """`stride`, `dilation` and `padding`, from a node's attributes."""
    rank, auto_pad = spatial_rank(x), attributes.get("auto_pad") or "NOTSET"
    pads = attributes.get("pads") or [0] * (2 * rank)
    if auto_pad not in _AUTO_PADS:
        raise invalid("auto_pad", auto_pad, f"must be one of {', '.join(_AUTO_PADS)}")
    if len(pads) != 2 * rank:
        raise invalid("pads", pads, f"needs two values for each of the {rank} spatial axes")
    return {
        "stride": tuple(attributes.get("strides") or [1] * rank),
        "dilation": tuple(attributes.get("dilations") or [1] * rank),
        "padding": _AUTO_PADS[auto_pad] or tuple(zip(pads[:rank], pads[rank:], strict=True)),
    }
