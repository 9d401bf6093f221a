"""Keeping a graph's plans, one for each set of shapes and weights."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import Isa
from pooldnn.core.cache import Cache
from pooldnn.core.errors import Unimplemented
from pooldnn.graph.sharing import Shared
from pooldnn.integrations.torch import transforms
from pooldnn.integrations.torch.compiler.importer import copied_weights
from pooldnn.integrations.torch.compiler.partition import left_to_pytorch, planned
from pooldnn.integrations.torch.compiler.weights import CALLS_THAT_REPAY_A_PLAN, Edition, Watcher
from pooldnn.runtime.engine import Engine, isas_of

PLANS_KEPT = 16
_NUMBERS_PLANNED_AT_ONCE = 4  # further values of an integer argument may be a counter's
# One for all graphs, since PyTorch traces a model anew whenever a size fails one of its guards.
_packed: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


class _Plan(NamedTuple):
    run: Callable[..., Any]
    editions: list[weakref.ref[Edition]]  # it is forgotten when one of them dies


class Specializer:
    """Runs an ATen graph. PyTorch gives it the weights of every model of one class."""

    _boxed_call = True  # PyTorch passes one list

    def __init__(
        self,
        module: fx.GraphModule,
        weights: Collection[int],
        options: Mapping[str, Any],
        *,
        frozen: bool,
    ) -> None:
        self._module, self._options = module, options
        examples: list[Any] = [
            node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")
        ]
        self._weights = copied_weights(module.graph, weights, frozen=frozen)
        self._others = sorted(set(range(len(examples))) - set(self._weights))
        self._numbers = _free_integers(examples)
        shapes = [examples[i].shape for i in self._others if isinstance(examples[i], Tensor)]
        open_axes = {a for shape in shapes for a, n in enumerate(shape) if type(n) is not int}
        self._shared = Shared(open_axes != {0}, _packed) if open_axes else None
        isa = _isa_for_digests(self._engine(1))
        self._watcher = Watcher([examples[i] for i in self._weights], isa, frozen=frozen)
        self._plans: Cache[_Plan] = Cache(PLANS_KEPT)
        self._waits: Cache[int] = Cache(PLANS_KEPT)

    def __call__(self, arguments: list[Any]) -> Any:
        if transforms.are_active():  # networks would drop the tangents of forward-mode AD
            return self._module(*arguments)
        engine, weights = self._options.get("engine"), [arguments[i] for i in self._weights]
        threads = engine.threads if engine else torch.get_num_threads()
        editions = self._watcher.steady(weights, threads)
        constants = [id(e) if e else _form(w) for e, w in zip(editions, weights, strict=True)]
        key = threads, *constants, *[_form(arguments[i]) for i in self._others]
        plan = self._plans.get(key)
        if plan is None:
            if _all_parameters_change(weights, editions) or self._waits_for_numbers(arguments):
                return self._module(*arguments)
            steady = {i: e for i, e in zip(self._weights, editions, strict=True) if e}
            watched = [weakref.ref(e, lambda _: self._plans.discard(key)) for e in steady.values()]
            plan = self._plans.put(key, _Plan(self._planned(arguments, steady, threads), watched))
        return plan.run(*arguments)

    def _planned(
        self, arguments: Sequence[Any], constants: Collection[int], threads: int
    ) -> Callable[..., Any]:
        options = {**self._options, "engine": self._engine(threads), "shared": self._shared}
        with left_to_pytorch("the whole graph"):
            return planned(self._module, arguments, constants, options)
        return self._module

    def _engine(self, threads: int) -> Engine:
        return self._options.get("engine") or Engine(threads=threads)

    def _waits_for_numbers(self, arguments: Sequence[Any]) -> bool:
        """Count a call with these integers, and tell whether it is too early to plan for them."""
        numbers = tuple(arguments[i] for i in self._numbers)
        wait = self._waits.get(numbers)
        if wait is None:
            wait = CALLS_THAT_REPAY_A_PLAN * (len(self._waits) >= _NUMBERS_PLANNED_AT_ONCE)
        self._waits.put(numbers, max(wait - 1, 0))
        return wait > 0


def _isa_for_digests(engine: Engine) -> Isa:
    for isa in filter(llvm.host_runs, (*isas_of(engine), *llvm.host_isas())):
        return isa
    raise Unimplemented("there are no kernels for this CPU")


def _free_integers(examples: Sequence[Any]) -> list[int]:
    """The integer arguments that are no tensor's size, stride or offset."""
    sizes = free_symbols([x for x in examples if isinstance(x, Tensor)])
    integers = [i for i, x in enumerate(examples) if isinstance(x, torch.SymInt)]
    return [i for i in integers if free_symbols(examples[i]) - sizes]


def _all_parameters_change(weights: Sequence[Tensor], editions: Sequence[Edition | None]) -> bool:
    """Networks would then get only what lies between the layers."""
    pairs = zip(weights, editions, strict=True)
    return {edition for each, edition in pairs if isinstance(each, torch.nn.Parameter)} == {None}


def _form(argument: Any) -> Hashable:
    """PyTorch's guards have fixed the rest, such as the dtype."""
    if isinstance(argument, Tensor):
        return argument.shape, argument.layout == torch.strided and argument.stride()
    return repr(argument) if isinstance(argument, int | float) else None  # 0.0 == -0.0
