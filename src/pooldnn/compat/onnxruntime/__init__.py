"""A stand-in for ONNX Runtime's Python module, over pooldnn's networks.

`install()` makes `import onnxruntime` give this module, so programs need no other change.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from pooldnn.compat.onnxruntime import errors, session
from pooldnn.compat.onnxruntime.binding import IOBinding, OrtValue
from pooldnn.compat.onnxruntime.metadata import ModelMetadata, NodeArg
from pooldnn.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from pooldnn.compat.onnxruntime.session import PROVIDER, InferenceSession
from pooldnn.core import checks
from pooldnn.core.precision import Precision

__version__ = "1.32.0"  # of the ONNX Runtime whose interface it has; programs compare it

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def install(precision: str = "full") -> None:
    """From now on `import onnxruntime` gives this module, and new sessions have this precision."""
    session.precision = checks.choice("precision", precision, Precision)
    inner = {
        "onnxruntime_pybind11_state": errors,
        "_pybind_state": errors,
        "onnxruntime_inference_collection": sys.modules[__name__],
    }
    capi = module_from_spec(ModuleSpec("onnxruntime.capi", None, is_package=True))
    vars(capi).update(inner)
    globals()["capi"] = capi
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules.update({f"onnxruntime.capi.{name}": module for name, module in inner.items()})
    sys.modules.update({"onnxruntime": sys.modules[__name__], "onnxruntime.capi": capi})


def set_seed(seed: int) -> None:
    """Seed the random nodes of new sessions, where the model does not."""
    session.seed = checks.integer("seed", seed, -(2**63), 2**63 - 1)


def get_available_providers() -> list[str]:
    """The one provider, the CPU's."""
    return [PROVIDER]


def get_all_providers() -> list[str]:
    """The one provider, the CPU's."""
    return [PROVIDER]


def get_device() -> str:
    """Always `CPU`."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Do nothing, since nothing is logged."""


def set_default_logger_verbosity(level: int) -> None:
    """Do nothing, since nothing is logged."""


def disable_telemetry_events() -> None:
    """Do nothing, since nothing is ever sent."""


def preload_dlls(*libraries: object, **named: object) -> None:
    """Do nothing, since no library needs loading."""
