"""What all the operators share."""

from __future__ import annotations

from typing import ClassVar

from onnx.reference.op_run import OpRun

from pooldnn.graph.options import Options


class Operator(OpRun):
    """The evaluator finds an operator by its class's name."""

    options: ClassVar[Options]
