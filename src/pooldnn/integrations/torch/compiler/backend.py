"""The entry point. PyTorch lowers the graph to ATen operators, and takes its mutations out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._inductor import list_mode_options
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.utils._pytree import tree_leaves

from pooldnn.core import checks
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.graph.options import Options
from pooldnn.integrations.torch.compiler.layers import RESIZES
from pooldnn.integrations.torch.compiler.partition import left_to_pytorch
from pooldnn.integrations.torch.compiler.retracing import Traced
from pooldnn.integrations.torch.compiler.specialization import Specializer
from pooldnn.runtime.engine import Engine

aten = torch.ops.aten
# PyTorch would take these apart into index arithmetic, which is slow whoever runs it.
_KEPT_WHOLE = (
    *RESIZES,
    aten._pad_circular.default,
    aten.upsample_bicubic2d.vec,
    aten._upsample_bicubic2d_aa.vec,
    aten._upsample_bilinear2d_aa.vec,
)
_OPTIONS = "engine", "alg", "precision", "freezing"
_traced = Traced()


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Callable[..., Any]:
    """The backend that `torch.compile(model, backend="pooldnn")` calls.

    The options are `Network`'s `engine`, `alg` and `precision`, and `freezing`, the promise that no
    weight will change. The modes are ways of PyTorch's own compiler, so here they are all alike.
    """
    if mode not in (modes := list(list_mode_options())):
        raise invalid("mode", mode, f"must be one of {', '.join(modes)}")
    options = dict(options or {})
    _check(options)
    frozen = checks.flag("freezing", options.pop("freezing", False))

    def specializer(aten_module: fx.GraphModule, _: Sequence[Any]) -> Any:
        inputs = TracingContext.get().fw_metadata
        assert inputs is not None
        _require_strides_kept(module, writes_inputs=bool(inputs.mutated_inp_runtime_indices))
        weights = set(inputs.static_input_indices) - set(inputs.mutated_inp_runtime_indices)
        new = Specializer(aten_module, weights, options, frozen=frozen)
        return _traced.earliest(aten_module, new.settings, new)

    kept = dict.fromkeys(_KEPT_WHOLE, lambda *_, **__: NotImplemented)
    with left_to_pytorch("the whole graph"):
        if _needs_gradients(module):
            raise Unimplemented("it needs gradients")
        with _override_composite_implicit_decomp(kept):  # as `torch.export` does
            return aot_autograd(fw_compiler=specializer)(module, examples)
    return module.forward


def _check(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - set(_OPTIONS):
        raise invalid("options", sorted(unknown), f"the options are {', '.join(_OPTIONS)}")
    engine, plain = options.get("engine"), options.keys() & {"alg", "precision"}
    Options(Engine() if engine is None else engine, **{name: options[name] for name in plain})


def _require_strides_kept(module: fx.GraphModule, *, writes_inputs: bool) -> None:
    """Refuse a graph that counts on strides: taking its writes out makes every tensor dense."""
    calls = [node.target for node in module.graph.nodes if node.op.startswith("call")]
    for name in (getattr(target, "__name__", str(target)) for target in calls):
        if "empty_strided" in name or ("as_strided" in name and writes_inputs):
            raise Unimplemented(f"its {name} counts on strides that a write would lose")


def _needs_gradients(module: fx.GraphModule) -> bool:
    computed = [node for node in module.graph.nodes if node.op != "placeholder"]
    results = tree_leaves([node.meta.get("example_value") for node in computed])
    return any(isinstance(each, Tensor) and each.grad_fn is not None for each in results)
