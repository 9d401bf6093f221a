"""RNN, GRU and LSTM. ONNX's own ignore lengths, activations, `clip` and `input_forget`."""

from __future__ import annotations

from pooldnn.core.dtypes import Array
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.program import computed
from pooldnn.graph.ir.values import Value
from pooldnn.integrations.onnx.corrections.operation import Correction, Operation, Outputs
from pooldnn.integrations.onnx.importer.call import Call
from pooldnn.integrations.onnx.importer.recurrent import imported
from pooldnn.recurrent.cells import Cell


def _as_imported(op: Operation, *inputs: Array | None) -> Outputs:
    """A recurrent layer, computed by the NumPy models of the ops that a network would have."""
    graph, constants = Builder(), [None if x is None else Value.of(x) for x in inputs]
    results = imported(Cell(op.name.lower()), Call(graph, op.name, dict(op.attributes), constants))
    return tuple(computed(graph.program.nodes, results))


CORRECTIONS: dict[str, Correction] = {cell.upper(): _as_imported for cell in Cell}
