"""Recognising a graph that PyTorch has traced before, so that it keeps its plans.

PyTorch traces a model anew whenever a size fails one of its guards. Many of those only choose among
its own kernels, as when a convolution's input passes 20,480 elements, and the graph stays the same.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from torch import fx
from torch._dynamo.eval_frame import cached_backends
from torch._guards import CompileContext
from torch.utils._pytree import tree_leaves

from pooldnn.integrations.torch.compiler.sizes import is_plain


class Traced:
    """The specializer of each graph that is in use. Each must hold its graph's module."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def earliest(self, module: fx.GraphModule, settings: Hashable, new: Any) -> Any:
        """The specializer of an equal graph of this function with equal settings, or else `new`."""
        cached_backends[id(self)] = self  # type: ignore[assignment]
        function = getattr(CompileContext.current_compile_id(), "frame_id", None)
        return self._known.setdefault((function, settings, _spelling(module)), new)

    def reset(self) -> None:
        """Forget all graphs. `torch.compiler.reset()` calls this of all `cached_backends`."""
        self._known.clear()


def _spelling(module: fx.GraphModule) -> Hashable:
    """All that a graph does and says of its tensors, without the names of its nodes."""
    places = {node: f"%{index}" for index, node in enumerate(module.graph.nodes)}

    def spelt(node: Any) -> Hashable:
        held = id(attrgetter(node.target)(module)) if node.op == "get_attr" else None
        arguments = fx.map_arg((node.args, node.kwargs), places.__getitem__)
        results = list(map(_form, tree_leaves(node.meta.get("val"))))
        return node.op, node.target, held, repr((arguments, results))

    return tuple(map(spelt, places))


def _form(x: Any) -> object:
    return (x.dtype, x.shape, x.stride(), x.untyped_storage().nbytes()) if is_plain(x) else x
