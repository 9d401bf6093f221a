"""Where primitives run."""

from __future__ import annotations

import copy
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import Isa, at_or_below
from pooldnn.core import checks
from pooldnn.core.errors import invalid
from pooldnn.runtime import environment
from pooldnn.runtime.words import MAX_THREADS

if TYPE_CHECKING:
    from pooldnn.runtime.implementation import Implementation


class Engine:
    """A CPU: the best ISA to dispatch to, a thread count, and any implementations of your own.

    `isa` defaults to the host's best, and `threads` to the CPUs that this process may use. An
    engine for an ISA that the host lacks can dispatch and export, but not run tuned kernels.
    """

    def __init__(
        self, kind: str = "cpu", *, isa: str | None = None, threads: int | None = None
    ) -> None:
        if not isinstance(kind, str) or kind != "cpu":
            raise invalid("kind", kind, "the only kind of engine is cpu")
        self._isa = environment.default_isa() if isa is None else isa
        self._isas = at_or_below(self._isa)
        threads = environment.default_threads() if threads is None else threads
        self._threads = checks.integer("threads", threads, 1, MAX_THREADS)
        self._verbose = environment.verbose_topics()
        self._registered: tuple[Implementation, ...] = ()

    @property
    def kind(self) -> str:
        """Always `cpu`."""
        return "cpu"

    @property
    def isa(self) -> str:
        """The best ISA that is a candidate."""
        return self._isa

    @property
    def threads(self) -> int:
        """The most threads that one execution uses."""
        return self._threads

    def register(self, implementation: Implementation) -> None:
        """Put an implementation first in this engine's ranking, for every primitive."""
        name = getattr(implementation, "name", None)
        methods = (getattr(implementation, method, None) for method in ("declines", "build"))
        if isinstance(implementation, type):
            raise invalid("implementation", implementation, "is a class; register an instance")
        if not isinstance(name, str) or not all(map(callable, methods)):
            raise invalid("implementation", implementation, "needs a name, declines and build")
        self._registered = (implementation, *self._registered)

    def __getstate__(self) -> dict[str, Any]:
        """The ISA by its name alone: the rows of the table change between releases."""
        return {name: value for name, value in vars(self).items() if name != "_isas"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _isas=at_or_below(state["_isa"]))

    def __repr__(self) -> str:
        return f"Engine(isa={self.isa!r}, threads={self.threads})"


def on_one_thread(engine: Engine) -> Engine:
    alone = copy.copy(engine)
    alone._threads = 1  # noqa: SLF001
    return alone


def with_default_isa(engine: Engine) -> Engine:
    twin = copy.copy(engine)
    twin.__setstate__({"_isa": environment.default_isa()})
    return twin


def runs_on_host(engine: Engine) -> bool:
    return all(map(llvm.host_runs, isas_of(engine)))


def isas_of(engine: Engine) -> tuple[Isa, ...]:
    """The candidates, best first."""
    return engine._isas  # noqa: SLF001


def registered_on(engine: Engine) -> tuple[Implementation, ...]:
    """The user's own implementations, newest first."""
    return engine._registered  # noqa: SLF001


def built_in(engine: Engine) -> Engine:
    """The same engine, less the user's own implementations."""
    if not registered_on(engine):
        return engine
    plain = copy.copy(engine)
    vars(plain).update(vars(engine), _registered=())
    return plain


def logged_by(engine: Engine) -> frozenset[str]:
    """The topics of POOLDNN_VERBOSE."""
    return engine._verbose  # noqa: SLF001


class Timing(NamedTuple):
    """How long one execution took."""

    impl_name: str
    seconds: float


class Stream:
    """An ordered queue of executions. With `profile=True`, each adds to the `timings` list."""

    def __init__(self, engine: Engine, *, profile: bool = False) -> None:
        self.engine = checks.instance("engine", engine, Engine)
        self.profile = checks.flag("profile", profile)
        self.timings: list[Timing] = []

    def wait(self) -> None:
        """Return once all executions are done. On a CPU each is done when `execute` returns."""


default_engine = cache(Engine)


def engine_or_default(engine: Engine | None) -> Engine:
    return default_engine() if engine is None else checks.instance("engine", engine, Engine)
