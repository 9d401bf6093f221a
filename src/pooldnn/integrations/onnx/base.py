"""The base class of pooldnn's operators for ONNX's `ReferenceEvaluator`."""

from __future__ import annotations

from typing import ClassVar

from onnx.reference.op_run import OpRun

from pooldnn.graph.options import Options


class Operator(OpRun):
    """An operator with pooldnn's options. The evaluator finds it by its class's name."""

    options: ClassVar[Options]
