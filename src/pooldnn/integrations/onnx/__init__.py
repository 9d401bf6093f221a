"""ONNX's pooling and convolution operators on pooldnn's kernels.

`ops()` plugs them into `onnx.reference.ReferenceEvaluator`, and this module is an `onnx.backend`.
"""

from pooldnn.integrations.extras import requiring

with requiring("onnx"):
    from pooldnn.integrations.onnx.backend import Backend, ops

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = [
    "Backend",
    "is_compatible",
    "ops",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
