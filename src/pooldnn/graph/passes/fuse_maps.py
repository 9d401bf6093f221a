"""Put a map's formula at the end of that of a kernel whose result only it reads.

That kernel may be a map too, which is how a formula grows. Of several, maps go first and then the
latest, so that no input has to wait. Every function keeps its place and its rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pooldnn.core.attributes import MAX_POST_OPS
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Apply, Argument, Formula
from pooldnn.core.functions import COMMUTATIVE
from pooldnn.core.memory_desc import tagged
from pooldnn.core.symbols import same
from pooldnn.graph.ir.descriptors import public_attributes
from pooldnn.graph.ir.kernels import KernelOp, Map, operands_of, with_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.arithmetic import replaced
from pooldnn.graph.passes.quantized import BYTES
from pooldnn.graph.passes.rewriting import Answer, Rewriter, Settings, at_every_node

_MOST_LEAVES = 512

# From the kernel, the map, and the map's argument for that kernel's result: a part of the map's
# formula and what takes its place, over the kernel's own arguments. None where they stay apart.
Joint = Callable[[Node, Node, Argument], tuple[Formula, Formula] | None]


@at_every_node
def fuse_maps(node: Node, rewriter: Rewriter) -> Answer:
    return fused(node, rewriter, _as_stored)


def _as_stored(host: Node, _: Node, argument: Argument) -> tuple[Formula, Formula] | None:
    is_exact = isinstance(host.op, Map) or host.output.dtype.is_float
    is_quantized = host.op.formula.function == "quantize"
    return (argument, host.op.formula) if is_exact and not is_quantized else None


def fused(node: Node, rewriter: Rewriter, joint: Joint) -> Answer:
    """The map and the best of the kernels before it, as one."""
    if not isinstance(node.op, Map):
        return None
    if len(set(node.inputs)) < len(node.inputs):
        return [with_formula(node, node.op.formula)]
    hosts = [(rewriter.private_producer(value), index) for index, value in enumerate(node.inputs)]
    options = [(host, index) for host, index in hosts if host and _can_host(host, node)]
    options.sort(key=lambda option: (isinstance(option[0].op, Map), rewriter.position(option[0])))
    for host, index in reversed(options):
        meeting = joint(host, node, Argument(index, host.output.dtype))
        if meeting and _is_allowed(both := _joined(host, node, *meeting), rewriter.settings):
            return [both]
    return None


def _can_host(host: Node, node: Node) -> bool:
    """Whether the kernel can take the map. Not if the map repeats its result along an axis."""
    sizes = zip(host.output.shape, node.output.shape, strict=False)
    is_repeated = any(same(ours, 1) and not same(its, 1) for ours, its in sizes)
    if not isinstance(host.op, KernelOp) or is_repeated or not host.op.takes_formula:
        return False
    if isinstance(host.op, Map):
        return True
    formula, dtype = node.op.formula, node.output.dtype
    if not (dtype.is_float or (formula.function == "quantize" and dtype in (*BYTES, DType.s32))):
        return False
    # Wider numbers would change what the kernel itself computes in.
    widest = max(term.dtype.size for term in host.op.formula.terms)
    computed = (term for term in formula.terms if not isinstance(term, Argument))
    fits = all(term.dtype.size <= widest for term in computed)
    is_wide = DType.f64 in (host.output.dtype, dtype)
    return fits and (not is_wide or host.output.dtype == dtype)


def _joined(host: Node, node: Node, part: Formula, replacement: Formula) -> Node:
    offset = len(host.inputs)  # the map's arguments follow the kernel's
    numbers = {a.index: Argument(a.index + offset, a.dtype) for a in node.op.formula.arguments}
    part, formula = (each.with_arguments(numbers) for each in (part, node.op.formula))
    formula = replaced(formula, part, replacement).rewritten(_result_first)
    joined = replace(host, outputs=node.outputs, names=host.names + node.names)
    return with_formula(joined, formula, dict(enumerate(node.inputs, offset)))


def _result_first(term: Formula) -> Formula | None:
    """Put the kernel's result first in a commutative term, so that more steps share a kernel."""
    if not (isinstance(term, Apply) and term.function in COMMUTATIVE):
        return None
    first, second = (any(not a.index for a in side.arguments) for side in term.operands)
    return replace(term, operands=term.operands[::-1]) if second and not first else None


def _is_allowed(node: Node, settings: Settings) -> bool:
    if node.op.formula.function_count > MAX_POST_OPS or node.op.formula.leaves > _MOST_LEAVES:
        return False
    if isinstance(node.op, Map) or not settings.chains:
        return True
    stand_ins = [tagged((1, 1), value.dtype, "nc") for value in operands_of(node)]
    return public_attributes(node.op, stand_ins) is not None
