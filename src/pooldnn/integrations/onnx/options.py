"""The keywords that say how a model's networks are made."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pooldnn.core.errors import invalid
from pooldnn.graph.options import MEMORY_LIMIT, Options
from pooldnn.runtime.engine import Engine, engine_or_default


def options_of(
    engine: Engine | None = None,
    alg: str = "auto",
    memory_limit: int = MEMORY_LIMIT,
    precision: str = "full",
    **unknown: Any,
) -> Options:
    """The options, checked now, though a network may be made much later."""
    refuse_options(unknown)
    return Options(engine_or_default(engine), alg, memory_limit, precision)


def refuse_options(unknown: Mapping[str, Any]) -> None:
    """Raise if there are any: ONNX's back-end interface takes keywords of every name."""
    for name, value in unknown.items():
        raise invalid(name, value, "there is no such option")
