"""A schedule as a table for people."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pooldnn.core.memory_desc import MemoryDesc, format_tag, is_channels_last
from pooldnn.graph.lowering import Names
from pooldnn.graph.schedule import PlacedStep, Schedule
from pooldnn.runtime.dispatch import program_of

_HEADINGS = "step", "operation", "implementation", "layout", "dst", "nodes"


def table_of(schedule: Schedule, floats: Mapping[Names, str]) -> str:
    """`floats` says why steps are not in bytes."""
    rows = [_HEADINGS, *(_row(index, step) for index, step in enumerate(schedule.steps))]
    widths = [*(max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]), 0]
    lines = ["  ".join(map(str.ljust, row, widths)) for row in rows]
    for index, step in enumerate(schedule.steps):
        if step.names in floats and step.pd.src_desc.dtype.is_float:
            lines.append(f"step {index} stays in floats: {floats[step.names]}")
    return "\n".join(lines)


def operation_of(step: PlacedStep) -> str:
    """Its primitive and its post-ops, such as `convolution+add+relu`."""
    desc: Any = step.pd.desc
    kind = type(desc).__name__.removesuffix("Desc").lower()
    kinds = [kind, *(op.kind for op in desc.attr.post_ops)]
    return _conversion(desc) if kinds == ["eltwise"] else "+".join(kinds)


def _conversion(desc: Any) -> str:
    if desc.attr.src_quant:
        return "dequantize" if desc.dst_desc.dtype.is_float else "requantize"
    return "quantize" if desc.attr.dst_quant else "copy"


def printable(name: str) -> str:
    """A model's names may hold line breaks and a terminal's escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)


def _row(index: int, step: PlacedStep) -> tuple[str, ...]:
    src, dst, program = step.pd.src_desc, step.pd.dst_desc, program_of(step.pd)
    implementation = step.pd.impl_name + (f" {program.plan.name}" if program else "")
    layouts, dims = f"{_layout(src)} > {_layout(dst)}", "x".join(map(str, dst.dims))
    cells = (
        str(index),
        operation_of(step),
        implementation,
        layouts,
        f"{dims} {dst.dtype}",
        step.name,
    )
    return tuple(map(printable, cells))


def _layout(md: MemoryDesc) -> str:
    """A star marks strides: a view, a part of a concatenation, or padded pixels."""
    return md.tag or format_tag(len(md.dims) - 2, channels_last=is_channels_last(md)) + "*"
