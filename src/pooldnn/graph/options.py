"""How a network is to be made."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.core import checks
from pooldnn.core.errors import invalid
from pooldnn.core.precision import Precision
from pooldnn.runtime.engine import Engine

MEMORY_LIMIT = 8 << 30


@dataclass(frozen=True)
class Options:
    """The keywords of `Network`, checked."""

    engine: Engine
    alg: str = "auto"
    memory_limit: int = MEMORY_LIMIT
    precision: str = "full"

    def __post_init__(self) -> None:
        checks.instance("engine", self.engine, Engine)
        if not isinstance(self.alg, str) or self.alg not in ("auto", "direct"):
            raise invalid("alg", self.alg, "must be auto or direct")
        checks.integer("memory_limit", self.memory_limit, 0, 2**63 - 1)
        checks.choice("precision", self.precision, Precision)
