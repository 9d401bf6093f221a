"""ONNX models on pooldnn.

`load` makes one into a `Network`. This module is also an `onnx.backend`, which takes any model, and
`ops()` plugs pooling and convolution into `onnx.reference.ReferenceEvaluator`.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from pooldnn.core.lazy import exports
from pooldnn.integrations.extras import requiring

with requiring("onnx"):
    if not find_spec("onnx"):  # a warm start does not import it
        raise ModuleNotFoundError(name="onnx")

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.backend import (
        Backend as Backend,
        is_compatible as is_compatible,
        prepare as prepare,
        run_model as run_model,
        run_node as run_node,
        supports_device as supports_device,
    )
    from pooldnn.integrations.onnx.loading import load as load
    from pooldnn.integrations.onnx.reference_operators import ops as ops
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "backend": "Backend is_compatible prepare run_model run_node supports_device",
            "reference_operators": "ops",
            "loading": "load",
        },
    )
