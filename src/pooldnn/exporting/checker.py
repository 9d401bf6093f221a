"""A C program that checks an exported network against a stored result, and times it."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from string import Template

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.exporting.header import c_type
from pooldnn.exporting.network import ExportedNetwork
from pooldnn.graph.lowering.steps import Step

_FRACTION_BITS = {DType.f16: 10, DType.bf16: 7}
# By the size of the coarsest tensor: one rounding that falls the other way spreads from there.
_TOLERANCES = {1: 0.05, 2: 0.02}
_FLOAT_TOLERANCE = 0.001


def checker_files(
    network: ExportedNetwork, inputs: Sequence[Array], results: Sequence[Array]
) -> dict[str, bytes]:
    """`main.c`, and the file that it reads. The network's inputs and outputs are dense."""
    values = [port.value for port in network.inputs + network.outputs]
    steps = (each.packed.step for each in network.timetable.steps)
    coarsest = min(map(_coarsest_bytes, steps), default=0)
    elements = (
        f"    if (tensor == {index}) return {_element(value.dtype)};"
        for index, value in enumerate(values)
        if index >= len(inputs)
    )
    template = files("pooldnn.exporting").joinpath("main.c.in").read_text(encoding="utf-8")
    source = Template(template).substitute(
        name=network.name,
        NAME=network.name.upper(),
        isa=network.isa.name,
        inputs=len(inputs),
        tensors=len(values),
        counts=", ".join(str(value.size) for value in values),
        sizes=", ".join(str(value.dtype.size) for value in values),
        pointers=", ".join(f"run.tensors[{index}]" for index in range(len(values))),
        elements="\n".join(elements),
        tolerance=_TOLERANCES.get(coarsest, _FLOAT_TOLERANCE),
    )
    stored = [*inputs, *(result.astype(np.float64) for result in results)]
    return {"main.c": source.encode(), f"{network.name}.bin": b"".join(x.tobytes() for x in stored)}


def _coarsest_bytes(step: Step) -> int:
    """The size of a step's elements, or of the integers that it may round its inputs to."""
    if getattr(step.op, "in_bytes", False):
        return 1
    return min(step.dst.dtype.size, 2 if getattr(step.op, "precision", "") == "fast" else 8)


def _element(dtype: DType) -> str:
    read = f"((const {c_type(dtype)} *)p)[i]"
    if dtype in _FRACTION_BITS:
        return f"from_bits({read}, {_FRACTION_BITS[dtype]})"
    return f"(double){read}"
