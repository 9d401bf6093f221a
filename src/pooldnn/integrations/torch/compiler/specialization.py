"""Keeping a graph's plans, one for each set of shapes and weights."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from pooldnn.core.cache import Cache
from pooldnn.graph.sharing import Shared
from pooldnn.integrations.torch.compiler.partition import planned
from pooldnn.integrations.torch.compiler.weights import Snapshot
from pooldnn.runtime.engine import Engine

PLANS_KEPT = 16
# Weights that change before more calls in a row than this run on PyTorch until they hold still.
_CHANGES_FOLLOWED = 2
# One for all graphs, since PyTorch traces a model anew whenever a size fails one of its guards.
_packed: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


@dataclass
class _Plan:
    snapshot: Snapshot
    watchers: list[weakref.ref[Tensor]]
    changes_in_a_row: int
    run: Callable[..., Any] | None = None


class Specializer:
    """Runs an ATen graph. PyTorch gives it the weights of every model of one class."""

    _boxed_call = True  # PyTorch passes one list

    def __init__(
        self, module: fx.GraphModule, weights: Collection[int], options: Mapping[str, Any]
    ) -> None:
        self._module, self._options = module, options
        examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        on_cpu = [i for i, x in enumerate(examples) if isinstance(x, Tensor) and x.is_cpu]
        self._weights = [i for i in on_cpu if i in weights and examples[i].layout == torch.strided]
        self._others = sorted(set(range(len(examples))) - set(self._weights))
        shapes = [examples[i].shape for i in self._others if isinstance(examples[i], Tensor)]
        open_axes = {a for shape in shapes for a, n in enumerate(shape) if type(n) is not int}
        self._shared = Shared(open_axes != {0}, _packed) if open_axes else None
        self._plans: Cache[_Plan] = Cache(PLANS_KEPT)

    def __call__(self, arguments: list[Any]) -> Any:
        weights, threads = [arguments[i] for i in self._weights], torch.get_num_threads()
        key = threads, *map(id, weights), *[_form(arguments[i]) for i in self._others]
        plan = self._plans.get(key)
        if plan and plan.snapshot.matches(weights):
            plan.changes_in_a_row = 0
        else:
            plan = self._new_plan(key, weights, plan.changes_in_a_row + 1 if plan else 0)
        if plan.changes_in_a_row > _CHANGES_FOLLOWED:
            return self._module(*arguments)
        if plan.run is None:
            engine = self._options.get("engine") or Engine(threads=threads)
            options = {**self._options, "engine": engine, "shared": self._shared}
            plan.run = planned(self._module, arguments, self._weights, options)
        return plan.run(*arguments)

    def _new_plan(self, key: Hashable, weights: Sequence[Tensor], changes: int) -> _Plan:
        """It is forgotten when its model is."""
        watchers = [weakref.ref(each, lambda _: self._plans.discard(key)) for each in weights]
        return self._plans.put(key, _Plan(Snapshot(weights), watchers, changes))


def _form(argument: Any) -> Hashable:
    """PyTorch's guards have fixed the rest, such as the dtype."""
    if isinstance(argument, Tensor):
        return argument.shape, argument.layout == torch.strided and argument.stride()
    return argument if isinstance(argument, int | float) else None
