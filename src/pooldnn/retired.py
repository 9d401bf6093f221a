"""Names that release 0.1.0 wrote into pickles of a `PrimitiveDesc`, and that have gone since.

Such a pickle holds the ranking and the plan. Those open as inert stand-ins, which the
`PrimitiveDesc` drops when it dispatches its problem afresh.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any, Self

from pooldnn.core.lazy import lock
from pooldnn.runtime import implementation

_RETIRED = {
    "codegen.epilogue": "Step",
    "codegen.program": "Program",
    "convolution.depthwise": "AlongChannels AlongRows",
    "convolution.depthwise_phases": "DepthwisePhases",
    "convolution.direct": "Direct",
    "convolution.geometry": "Band PhasedSweep Split Sweep Taps",
    "convolution.layer": "Layer Stage View",
    "convolution.planar": "Planar",
    "convolution.product": "Panel Product",
    "convolution.registry": "Reference _declines _program",
    "convolution.staging": "Patch Sums",
    "convolution.winograd": "Tiling Winograd",
    "pooling.kernels.backward": "Backward",
    "pooling.kernels.blocks": "Blocking",
    "pooling.kernels.choice": "program",
    "pooling.kernels.direct": "Direct",
    "pooling.kernels.geometry": "Bands Chunk RowPlan Span",
    "pooling.kernels.prefetch": "When",
    "pooling.kernels.problem": "Folded Layout Problem",
    "pooling.kernels.rows": "Rows",
    "pooling.kernels.scatter": "Scatter",
    "pooling.kernels.site": "Packing",
    "pooling.kernels.stripmine": "Along Stripmine",
    "pooling.kernels.sweep": "Sweep",
    "pooling.kernels.tiles": "Tiling",
    "pooling.kernels.wide": "Wide",
    "pooling.registry": "Reference _jit_blocked_declines _jit_planar_declines _vec_nchw_declines",
}


class _StandIn:
    """Takes whatever pickle gives it. Of an implementation, it still knows the name."""

    def __new__(cls, *fields: object) -> Self:
        return super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "family" in state:
            self.name = f"{state['family']}:{state['isa'].name}"


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        _module(name.rpartition(".")[0])
        return sys.modules.setdefault(name, ModuleType(name))


def _revive(path: str) -> None:
    module = _module(f"pooldnn.{path}")
    for name in _RETIRED[path].split():
        # One that is still in use keeps its meaning: pickle only fills in its fields.
        vars(module).setdefault(name, _StandIn)


def _first_retired_name(name: str) -> type[_StandIn]:
    """`Tuned` comes before the others in a pickle, so they cost nothing until it is asked for."""
    if name != "Tuned":
        raise AttributeError(f"module {implementation.__name__!r} has no attribute {name!r}")
    with lock:
        for path in _RETIRED:
            _revive(path)
    return _StandIn


def install() -> None:
    vars(implementation)["__getattr__"] = _first_retired_name
    _revive("codegen.epilogue")  # packed weights name it, and must get far enough to be refused
