"""pooldnn's operators for ONNX's `ReferenceEvaluator`, which takes a while to import."""

from __future__ import annotations

from onnx.reference.op_run import OpRun

from pooldnn.graph.options import Options
from pooldnn.integrations.onnx import convolution, pooling
from pooldnn.runtime.engine import Engine, engine_or_default

_OPERATORS = (
    pooling.MaxPool,
    pooling.AveragePool,
    pooling.LpPool,
    pooling.GlobalMaxPool,
    pooling.GlobalAveragePool,
    pooling.GlobalLpPool,
    pooling.MaxUnpool,
    convolution.Conv,
    convolution.ConvTranspose,
    convolution.ConvInteger,
    convolution.QLinearConv,
)


def ops(engine: Engine | None = None) -> list[type[OpRun]]:
    """The operator classes, for `ReferenceEvaluator(model, new_ops=ops())`."""
    return classes_with(Options(engine_or_default(engine)))


def classes_with(options: Options) -> list[type[OpRun]]:
    fields = {"options": options}
    return [type(op.__name__, (op,), fields | {"__module__": op.__module__}) for op in _OPERATORS]
