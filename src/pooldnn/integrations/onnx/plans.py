"""How networks are made, and keeping them by the shapes that they were made for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pooldnn.core.cache import memoized
from pooldnn.core.errors import invalid
from pooldnn.core.garbage import collection_paused
from pooldnn.functional.arrays import engine_or_default
from pooldnn.graph.graph import Graph
from pooldnn.graph.network import MEMORY_LIMIT, Network, SharingNetwork, checked_options
from pooldnn.graph.sharing import Shared
from pooldnn.integrations.onnx.inputs import Form, Input
from pooldnn.runtime.engine import Engine

_PLANS_KEPT = 16
Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Options:
    engine: Engine
    alg: str
    memory_limit: int
    shared: Shared | None = None

    @classmethod
    def of(
        cls,
        engine: Engine | None = None,
        alg: str = "auto",
        memory_limit: int = MEMORY_LIMIT,
        **unknown: Any,
    ) -> Options:
        """The options, checked now, though a network may be made much later."""
        refuse_options(unknown)
        return cls(engine_or_default(engine), *checked_options(alg, memory_limit))

    def for_inputs(self, inputs: Iterable[Input]) -> Options:
        """If these leave sizes open, the networks made for them share their weights."""
        still_open = [each.dims for each in inputs if each.form is None]
        any_picture = any(not dims or str in map(type, dims[1:]) for dims in still_open)
        return replace(self, shared=Shared(any_picture) if still_open else None)

    def network(self, graph: Graph) -> Network:
        return SharingNetwork(graph, **vars(self))


def refuse_options(unknown: Mapping[str, Any]) -> None:
    """Raise if there are any: ONNX's back-end interface takes keywords of every name."""
    for name, value in unknown.items():
        raise invalid(name, value, "there is no such option")


def planner(make: Callable[[list[Form | None]], Plan]) -> Callable[[Iterable[Any]], Plan]:
    """From arrays to the plan for their forms. The least recently used plans are dropped."""

    @memoized(_PLANS_KEPT)
    @collection_paused()
    def cached(*forms: tuple[Any, Any]) -> Plan:
        return make([None if shape is None else Form(shape, dtype) for shape, dtype in forms])

    def plan_for(values: Iterable[Any]) -> Plan:
        return cached(*[(getattr(x, "shape", None), getattr(x, "dtype", None)) for x in values])

    return plan_for
