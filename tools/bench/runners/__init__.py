"""Each library's fastest documented way to run one `Case`, prepared once and called many times.

A runner takes the case, the input in logical (N, C, spatial) order and a thread count. It returns
a call to time and a function that reads the result back in logical order, or None when the
library has no such layout or dtype. Outputs are allocated beforehand wherever the library allows.
"""

import importlib
import importlib.util
import os
from collections.abc import Callable

import numpy as np

Prepared = tuple[Callable[[], object], Callable[[], np.ndarray]] | None

# Each peer's module here, and the packages that it needs.
PEERS = {
    "onednn": ("onednn", ()),
    "pytorch": ("pytorch", ("torch",)),
    "torch_quant": ("pytorch", ("torch",)),
    "onnxruntime": ("onnxruntime", ("onnx", "onnxruntime")),
    "ort_plain": ("onnxruntime", ("onnx", "onnxruntime")),
    "litert": ("litert", ("ai_edge_litert",)),
}


def why_missing(peer: str) -> str | None:
    if peer == "onednn" and not os.path.isfile(os.environ.get("DNNL_LIB", "")):
        return "DNNL_LIB does not name libdnnl.so (conda-forge's onednn package has it)"
    absent = [package for package in PEERS[peer][1] if not importlib.util.find_spec(package)]
    return f"{absent[0]} is not installed" if absent else None


def load(name: str) -> Callable[..., Prepared]:
    """Import one library, and no other."""
    module = PEERS[name][0] if name in PEERS else name
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
