"""`pooldnn export MODEL.onnx`: a whole model as an object file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pooldnn.cli.model import described, listed
from pooldnn.cli.model_inputs import opened
from pooldnn.codegen import llvm
from pooldnn.core.errors import Unimplemented
from pooldnn.exporting.checker import checker_files
from pooldnn.exporting.names import check_name
from pooldnn.exporting.network import ExportedNetwork
from pooldnn.exporting.writing import write_together
from pooldnn.graph.network import Network, why_several_calls
from pooldnn.graph.options import Options
from pooldnn.runtime.engine import Engine

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.model import Model


def export_model(
    path: Path,
    shapes: Sequence[str],
    options: Options,
    folder: Path,
    name: str,
    with_main: bool,
) -> Iterator[str]:
    """Write the files, and then give the lines of the report."""
    check_name(name)
    source, inputs = opened(path, shapes)
    network = ExportedNetwork(_fixed_network(source, options), name)
    code, header = network.files()
    files = {f"{name}.o": code, f"{name}.h": header}
    if with_main:
        results = _fixed_network(source, replace(options, engine=Engine()))(*inputs)
        files |= checker_files(network, inputs, listed(results))
    write_together(folder, files)

    for role, ports in ("input", network.inputs), ("output", network.outputs):
        yield from (described(role, port.name, port.new()) for port in ports)
    yield f"{len(network.timetable.steps)} steps for {network.isa.name}"
    yield f"code    {llvm.code_bytes(code):13,} bytes"
    yield f"weights {network.weights.joined.nbytes:13,} bytes"
    yield f"memory  {network.shared_bytes:13,} bytes, and {network.thread_bytes:,} for each thread"
    yield f"wrote {', '.join(str(folder / each) for each in files)}"


def _fixed_network(source: Model, options: Options) -> Network:
    """The model as one network. One that runs in stages is refused."""
    from pooldnn.integrations.onnx.origin import Origin

    if not isinstance(network := Origin(source, options, {}).loaded(), Network):
        raise Unimplemented(why_several_calls(network))
    return network
