"""A network's steps as a table for people."""

from __future__ import annotations

from collections.abc import Mapping

from pooldnn.core.errors import printable
from pooldnn.core.layouts import format_tag
from pooldnn.core.memory_desc import MemoryDesc, is_channels_last
from pooldnn.graph.ir.descriptors import kind_of
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.program import Names
from pooldnn.graph.lowering.steps import Step
from pooldnn.graph.lowering.timetable import SizedStep, Timetable

_HEADINGS = "step", "operation", "implementation", "layout", "dst", "nodes"
_CONVERSIONS = {
    ("dequantize",): "dequantize",
    ("quantize",): "quantize",
    ("dequantize", "quantize"): "requantize",
}


def explanation(timetable: Timetable, floats: Mapping[Names, str]) -> str:
    """The text of `Network.explain`. `floats` says why steps are not in bytes."""
    jumps = timetable.lineup.jumps
    rows = [_HEADINGS, *(_row(i, step, jumps.get(i)) for i, step in enumerate(timetable.steps))]
    widths = [*(max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]), 0]
    lines = ["  ".join(map(str.ljust, row, widths)) for row in rows]
    for index, step in enumerate(each.packed.step for each in timetable.steps):
        if step.names in floats and step.tensors[0].dtype.is_float:
            lines.append(f"step {index} stays in floats: {floats[step.names]}")
    return "\n".join(lines)


def operation_of(step: Step) -> str:
    """A step's primitive and its formula's functions, such as `convolution+add+relu`."""
    *inner, last = step.op.formula.terms
    functions = [term.function for term in inner if term.function and not term.is_loading]
    functions += [last.function] * (last.function not in ("", "cast", "quantize", "dequantize"))
    if functions or not isinstance(step.op, Map):
        return "+".join([kind_of(step.op.descriptor), *functions])
    conversions = tuple(term.function for term in (*inner, last) if "quantize" in term.function)
    return _CONVERSIONS.get(conversions, "copy")


def _row(index: int, sized: SizedStep, jump: int | None) -> tuple[str, ...]:
    step, size_class = sized.step, sized.packed.size_class
    desc, pd, program = step.descriptor(), size_class.pd, size_class.program
    assert pd
    src, dst = desc.src_desc, desc.dst_desc
    implementation = pd.impl_name + (f" {program.plan.name}" if program else "")
    layouts, dims = f"{_layout(src)} > {_layout(dst)}", "x".join(map(str, dst.dims))
    operation = operation_of(step) if jump is None else f"jump>{jump}"
    cells = str(index), operation, implementation, layouts, f"{dims} {dst.dtype}", step.name
    return tuple(map(printable, cells))


def _layout(md: MemoryDesc) -> str:
    """A layout's tag. A star marks strides: a view, a concatenation's part, or padded pixels."""
    return md.tag or format_tag(len(md.dims) - 2, channels_last=is_channels_last(md)) + "*"
