"""What the rules about quantized tensors share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pooldnn.core.attributes import UNQUANTIZED, Quantization
from pooldnn.core.dtypes import DType
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.nodes import Link, Node, Value
from pooldnn.pooling.desc import PoolingDesc, gaps_of
from pooldnn.pooling.gaps import Gaps
from pooldnn.softmax.desc import SoftmaxDesc

BYTES = DType.u8, DType.s8


def is_conversion(node: Node) -> bool:
    return isinstance(node.op, EltwiseDesc) and not node.op.attr.post_ops


def dequantizes(node: Node) -> bool:
    """Whether it makes f32 of bytes, and does nothing else."""
    return is_conversion(node) and node.src.dtype in BYTES and node.output.dtype == DType.f32


def quantizes(node: Node) -> bool:
    """Whether it makes integers of f32, and does nothing else."""
    is_to_integers = node.output.dtype in (*BYTES, DType.s32)
    return is_conversion(node) and node.src.dtype == DType.f32 and is_to_integers


def picks(node: Node) -> bool:
    """Whether it is a primitive of which each result is one of its inputs."""
    if isinstance(node.op, PoolingDesc) and gaps_of(node.op) != Gaps():
        return False  # a gap is a stored value, which another scale would not keep
    return getattr(node.op, "alg", None) in ("max", "min", "nearest") and not node.links


def src_quant(node: Node) -> Quantization:
    return node.desc.attr.src_quant or UNQUANTIZED


def dst_quant(node: Node) -> Quantization:
    """Of an integer dst. Without one of its own, only a layer's and a softmax's is not src's."""
    inherits = node.weights is None and not isinstance(node.op, SoftmaxDesc)
    return node.desc.attr.dst_quant or (src_quant(node) if inherits else UNQUANTIZED)


def scale_of(quant: Quantization) -> float:
    assert isinstance(quant.scale, float), "only weights have several"
    return quant.scale


def steps_of(quant: Quantization, dtype: DType) -> tuple[int, int]:
    """The least and the greatest stored number, less the zero point."""
    assert isinstance(quant.zero_point, int), "only weights have several"
    low, high = dtype.bounds
    return low - quant.zero_point, high - quant.zero_point


def rewired(
    node: Node, src: Value, output: Value, links: Sequence[Link] | None = None, **attr: Any
) -> Node:
    """The primitive between other tensors, with these attributes changed."""
    links = node.links if links is None else links
    attr["post_ops"] = [link.op for link in links]
    fields = {"src": src.desc, "dst": output.desc, "attr": node.desc.attr.model_copy(update=attr)}
    inputs = src, *(link.operand for link in links if link.operand)
    return replace(node, op=node.desc.model_copy(update=fields), inputs=inputs, output=output)
