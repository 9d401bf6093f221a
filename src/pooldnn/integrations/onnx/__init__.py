"""ONNX models on pooldnn.

`load` makes one into a `Network`. This module is also an `onnx.backend`, which takes any model, and
`ops()` plugs pooling and convolution into `onnx.reference.ReferenceEvaluator`.
"""

from pooldnn.integrations.extras import requiring

with requiring("onnx"):
    from pooldnn.integrations.onnx.backend import Backend
    from pooldnn.integrations.onnx.evaluator import ops
    from pooldnn.integrations.onnx.loading import load

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = [
    "Backend",
    "is_compatible",
    "load",
    "ops",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
