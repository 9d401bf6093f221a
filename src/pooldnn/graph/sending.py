"""Networks as pickles, for other processes."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Hashable
from typing import Any

from pooldnn.codegen import llvm
from pooldnn.core.cache import Cache
from pooldnn.core.errors import Unimplemented
from pooldnn.core.lazy import compiling
from pooldnn.graph.template import Instance
from pooldnn.runtime import fingerprint
from pooldnn.runtime.engine import Engine, registered_on, runs_on_host
from pooldnn.runtime.shelf import pickled

# A worker gets a new pickle with each task, and between tasks nothing else holds the network.
_received: Cache[Any] = Cache(4)


def once(token: Hashable, make: Callable[[], Any]) -> Any:
    """What `make` gives, unless a pickle with this token has come lately."""
    if (found := _received.get(token)) is None:
        with compiling:
            found = _received.get(token) or _received.put(token, make())
    return found


def can_go_compiled(instance: Instance) -> bool:
    """Whether it is all machine code for this host."""
    is_ours = instance.is_for_host and not registered_on(instance.engine)
    return is_ours and instance.timetable.lineup.is_generated


def compiled(token: str, engine: Engine, state: object) -> tuple[Any, ...]:
    """The `__reduce__` of a network that has no model to send. `state` unpickles as its twin."""
    return _from_compiled, (token, _build(), engine, pickled(state))


def new_token() -> str:
    return os.urandom(16).hex()


def _build() -> tuple[str | None, str]:
    return fingerprint.SOURCE, llvm.host_triple()


def _from_compiled(token: str, build: object, engine: Engine, state: bytes) -> Any:
    if build != _build() or not runs_on_host(engine):
        raise Unimplemented(
            f"this network came compiled, for {engine.isa} and for its sender's release of pooldnn "
            "and system; a model that is loaded from a path can go anywhere"
        )
    return once(token, lambda: pickle.loads(state))
