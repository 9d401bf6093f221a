"""What the rules about quantized tensors share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pooldnn.core.attributes import Quantization
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument, Formula
from pooldnn.graph.ir.kernels import KernelOp, Map, Pool, Resample
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value

BYTES = DType.u8, DType.s8


def dequantization(node: Node | None) -> Quantization | None:
    """The quantization of a node's src, if it makes f32 of those bytes and does nothing else."""
    if not (node and isinstance(node.op, Map) and node.op.formula.is_loading):
        return None
    if node.src.dtype not in BYTES or node.output.dtype != DType.f32:
        return None
    return Quantization(*node.op.formula.parameters or (1.0, 0))


def stored_bytes(node: Node) -> tuple[Formula, float, int, str] | None:
    """The real result, scale, zero point and rounding of a kernel that quantizes to bytes."""
    if not (isinstance(node.op, KernelOp) and node.output.dtype in BYTES):
        return None
    formula = node.op.formula
    if formula.function != "quantize":
        return None
    scale, zero_point, rounding = formula.parameters
    return formula.operands[0], scale, zero_point, rounding


def reads_bytes(node: Node) -> bool:
    """Whether its main input is bytes. A kernel on floats has an order that defines its result."""
    inputs = node.inputs if isinstance(node.op, Map) else node.inputs[:1]
    varying = [value.dtype for value in inputs if not value.is_constant]
    return bool(varying) and all(dtype in BYTES for dtype in varying)


def picks(node: Node) -> bool:
    """Whether it is a kernel of which each real result is one of its inputs."""
    if not isinstance(node.op, Pool | Resample) or getattr(node.op, "has_gaps", False):
        return False  # a gap is a stored value, which another scale would not keep
    formula = node.op.formula
    real = formula.operands[0] if formula.function == "quantize" else formula
    return node.op.alg in ("max", "min", "nearest") and isinstance(real, Argument)


def integer_range(dtype: DType, zero_point: int) -> tuple[int, int]:
    """The least and the greatest stored number, less the zero point."""
    low, high = dtype.bounds
    return low - zero_point, high - zero_point


def between(node: Node, src: Value, output: Value, **fields: Any) -> Node:
    """The node between other tensors, with these fields of its op changed."""
    op = replace(node.op, **fields) if fields else node.op
    return Node(op, (src, *node.inputs[1:]), (output,), node.names)
