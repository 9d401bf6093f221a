"""Keeping a graph's plans: one for each set of weights, whatever the sizes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import Isa
from pooldnn.core.errors import Unimplemented
from pooldnn.core.lazy import compiling
from pooldnn.core.trace import Trace
from pooldnn.graph.network import BySizes
from pooldnn.graph.options import Options
from pooldnn.graph.variants import Variants
from pooldnn.integrations.torch import transforms
from pooldnn.integrations.torch.compiler.constants import known_nodes
from pooldnn.integrations.torch.compiler.importer import copied_weights, importer_of
from pooldnn.integrations.torch.compiler.partition import Partition, SizedGraph, left_to_pytorch
from pooldnn.integrations.torch.compiler.sizes import OpenSize, open_sizes
from pooldnn.integrations.torch.compiler.weights import Edition, Watcher
from pooldnn.runtime.engine import Engine, isas_of


class _Plan:
    """A graph with these arguments as constants, for all sizes."""

    def __init__(
        self,
        module: fx.GraphModule,
        weights: Mapping[int, Tensor],
        sizes: Sequence[OpenSize],
        options: Options,
    ) -> None:
        symbols = [each.symbol for each in sizes]
        known = known_nodes(module, weights, symbols)

        def partition(trace: Trace) -> Partition | None:
            with left_to_pytorch("the whole graph"):
                return Partition(module, known, symbols, options, trace)
            return None

        self._module, self._runs = module, BySizes[Callable[..., Any]]()
        self._partitions = Variants([each.size for each in sizes], partition)
        self.watched: list[weakref.ref[Edition]] = []  # it is forgotten when one of them dies

    def at(self, values: tuple[int, ...]) -> Callable[..., Any]:
        """What runs the graph at these values of its symbols."""
        if run := self._runs.get(values):
            return run
        with compiling:
            return self._runs.get(values) or self._new(values)

    def _new(self, values: tuple[int, ...]) -> Callable[..., Any]:
        sized = SizedGraph(self._module)
        with left_to_pytorch("the whole graph"):
            if partition := self._partitions.at(values):
                sized = partition.at(values)
        if not values:  # no other sizes will come, so the plain weights can go
            del self._partitions
            return self._runs.keep(values, sized.run)
        return self._runs.keep(values, sized.run, *sized.networks)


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
        placeholders = module.graph.find_nodes(op="placeholder")
        examples: list[Any] = [node.meta.get("val") for node in placeholders]
        self._weights = copied_weights(module.graph, weights, frozen=frozen)
        self._sizes = open_sizes(examples, filter(importer_of, module.graph.nodes))
        isa = _isa_for_digests(self._engine(1))
        self._watcher = Watcher([examples[i] for i in self._weights], isa, frozen=frozen)
        self._plans: dict[Hashable, _Plan] = {}
        # Beside the graph, all that its plans depend on.
        self.settings = frozen, *options.items(), *self._weights, *self._sizes

    def __call__(self, arguments: list[Any]) -> Any:
        if transforms.are_active():  # networks would drop the tangents of forward-mode AD
            return self._module(*arguments)
        engine, weights = self._options.get("engine"), [arguments[i] for i in self._weights]
        threads = engine.threads if engine else torch.get_num_threads()
        editions = self._watcher.steady(weights, threads)
        key = threads, self._options.get("precision") or _precision_of_torch(), *map(id, editions)
        if not (plan := self._plans.get(key)):
            if _all_parameters_change(weights, editions):
                return self._module(*arguments)
            with compiling:
                plan = self._plans.get(key) or self._planned(key, arguments, editions)
        return plan.at(tuple([arguments[each.position] for each in self._sizes]))(*arguments)

    def _planned(
        self, key: tuple[Any, ...], arguments: Sequence[Any], editions: Sequence[Edition | None]
    ) -> _Plan:
        steady = {i: each for i, each in zip(self._weights, editions, strict=True) if each}
        options = Options(self._engine(key[0]), self._options.get("alg", "auto"), precision=key[1])
        plan = _Plan(self._module, {i: arguments[i] for i in steady}, self._sizes, options)
        plan.watched = [weakref.ref(e, lambda _: self._plans.pop(key, 0)) for e in steady.values()]
        return self._plans.setdefault(key, plan)

    def _engine(self, threads: int) -> Engine:
        return self._options.get("engine") or Engine(threads=threads)


def _precision_of_torch() -> str:
    """The precision that `set_float32_matmul_precision`, or a back end's switch, asks for."""
    asked = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    return "fast" if asked in ("tf32", "bf16") else "full"


def _isa_for_digests(engine: Engine) -> Isa:
    for isa in filter(llvm.host_runs, (*isas_of(engine), *llvm.host_isas())):
        return isa
    raise Unimplemented("there are no kernels for this CPU")


def _all_parameters_change(weights: Sequence[Tensor], editions: Sequence[Edition | None]) -> bool:
    """Whether no parameter holds still, so that networks would get none of the layers."""
    pairs = zip(weights, editions, strict=True)
    return {edition for each, edition in pairs if isinstance(each, torch.nn.Parameter)} == {None}
