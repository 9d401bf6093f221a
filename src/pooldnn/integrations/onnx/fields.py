"""A node's attributes, as the fields of an op.

Each function takes the input's shape and `attributes_of(node)`.
"""

from __future__ import annotations

import math
from typing import Any

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.window import split_same
from pooldnn.graph.ir.values import Shape
from pooldnn.integrations.onnx.attributes import Attributes, chosen, required

Fields = dict[str, Any]

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def spatial_rank(shape: Shape) -> int:
    if len(shape) < 3:
        raise InvalidArguments(f"X has shape {shape}, but needs N, C and a spatial axis")
    return len(shape) - 2


def window_fields(shape: Shape, attributes: Attributes) -> Fields:
    """The `stride`, `dilation` and `padding` of a sliding window."""
    rank = spatial_rank(shape)
    auto_pad = (
        chosen(attributes, "auto_pad", _AUTO_PADS) if attributes.get("auto_pad") else "NOTSET"
    )
    pads = attributes.get("pads") or [0] * (2 * rank)
    if len(pads) != 2 * rank:
        raise invalid("pads", pads, f"needs two values for each of the {rank} spatial axes")
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    return {
        "stride": tuple(attributes.get("strides") or [1] * rank),
        "dilation": tuple(attributes.get("dilations") or [1] * rank),
        "padding": pairs if auto_pad == "NOTSET" else auto_pad.lower(),
    }


def pooling_fields(op_type: str, shape: Shape, attributes: Attributes) -> Fields:
    """The fields of a `Pool`, for MaxPool, AveragePool, LpPool and their global forms."""
    fields = window_fields(shape, attributes)
    if op_type.startswith("Global"):
        fields = {"kernel": shape[2:]}
    else:
        # `same` padding fixes the output's size, so there is nothing to round.
        rounds = fields["padding"] not in ("same_upper", "same_lower")
        fields["ceil_mode"] = rounds and bool(attributes.get("ceil_mode"))
        fields["kernel"] = tuple(required(attributes, "kernel_shape"))
    if op_type.endswith("MaxPool"):
        return fields | {"alg": "max"}
    if op_type.endswith("LpPool"):
        return fields | {"alg": "lp", "p": attributes.get("p", 2)}
    if not attributes.get("count_include_pad"):
        return fields | {"alg": "avg_exclude_padding"}
    # ONNX's conformance tests count what `ceil_mode` overhangs in a dilated window. They
    # leave dense windows open, and those follow ONNX Runtime and PyTorch, which do not.
    # ONNX Runtime's quantized operator always counts it.
    if fields["ceil_mode"] and (max(fields["dilation"]) > 1 or "QLinear" in op_type):
        fields["divisor_override"] = math.prod(fields["kernel"])
    return fields | {"alg": "avg_include_padding"}


def convolution_fields(shape: Shape, w_shape: Shape, attributes: Attributes) -> Fields:
    """The window and the groups of Conv, ConvInteger and QLinearConv."""
    kernel = w_shape[2:]
    if len(kernel) != spatial_rank(shape):
        raise InvalidArguments(f"W has shape {w_shape}, and X {shape} of another rank")
    if tuple(attributes.get("kernel_shape") or kernel) != kernel:
        raise invalid("kernel_shape", attributes["kernel_shape"], f"W has shape {w_shape}")
    return window_fields(shape, attributes) | {"groups": attributes.get("group", 1)}


def deconvolution_fields(shape: Shape, w_shape: Shape, attributes: Attributes) -> Fields:
    """The window, the groups and the `output_padding` of ConvTranspose."""
    fields, rank = convolution_fields(shape, w_shape, attributes), spatial_rank(shape)
    extra = checks.integers("output_padding", attributes.get("output_padding") or 0, rank, 0)
    if attributes.get("output_shape"):
        outs = checks.integers("output_shape", attributes["output_shape"][-rank:], rank)
        steps, gaps = (checks.integers(n, fields[n], rank) for n in ("stride", "dilation"))
        axes = zip(shape[2:], w_shape[2:], steps, gaps, extra, outs, strict=True)
        totals = [(n - 1) * s + (k - 1) * d + 1 + e - out for n, k, s, d, e, out in axes]
        split = "same_upper" if fields["padding"] == "same_upper" else "same_lower"
        # An output longer than the full one grows at its far end.
        fields["padding"] = tuple(split_same(t, split) if t > 0 else (0, t) for t in totals)
    return fields | {"output_padding": extra}


def flattened_shape(shape: Shape, attributes: Attributes) -> Shape:
    """The shape of Flatten's result."""
    if abs(axis := attributes.get("axis", 1)) > len(shape):
        raise invalid("axis", axis, f"the input has {len(shape)} axes")
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def unpooled_shape(shape: Shape, attributes: Attributes) -> Shape:
    """The shape of MaxUnpool's result, unless an input gives it."""
    options, rank = window_fields(shape, attributes), spatial_rank(shape)
    kernel = checks.integers("kernel_shape", attributes["kernel_shape"], rank)
    stride = checks.integers("strides", options["stride"], rank)
    axes = zip(shape[2:], kernel, stride, options["padding"], strict=True)
    return (
        *shape[:2],
        *((size - 1) * step + taps - sum(pads) for size, taps, step, pads in axes),
    )
