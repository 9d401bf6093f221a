"""What the runtime needs of a primitive: its arguments, and a ranking of implementations."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pooldnn.codegen.isa import ANY, Isa
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import lock
from pooldnn.core.memory import physical
from pooldnn.core.memory_desc import MemoryDesc

Tensors = Mapping[str, Array]
Kernel = Callable[[Tensors, int, int], object]


@runtime_checkable
class Implementation(Protocol):
    """One way to run a primitive. `Engine.register` takes anything of this shape."""

    @property
    def name(self) -> str:
        """`family:isa`, as `impl=` matches it and `explain` prints it."""

    def declines(self, desc: Any) -> str | None:
        """Why it cannot run `desc`, as a sentence, or None if it can."""

    def build(self, desc: Any) -> Kernel:
        """Return `kernel(tensors, thread_id, num_threads)`, which does one share of the work.

        `tensors` maps each argument's name to its physical ndarray.
        """


def accepts_all(desc: Any) -> None:
    return None


@dataclass(frozen=True)
class Reference:
    """The plain implementation that ends a ranking."""

    build: Callable[[Any], Kernel]
    declines: Callable[[Any], str | None] = accepts_all
    name: str = f"ref:{ANY}"


@dataclass(frozen=True)
class Argument:
    """One tensor that a primitive takes. A subclass may accept other things in `resolve`."""

    md: MemoryDesc
    output: bool = False
    may_be_dst: bool = False  # byte for byte, as every post-op's operand may

    def resolve(self, name: str, given: object) -> Array:
        return physical(name, given, self.md)


def arguments_for(tensors: Mapping[str, MemoryDesc]) -> dict[str, Argument]:
    """The arguments of a primitive whose only output is dst."""
    return {name: Argument(md, output=name == "dst") for name, md in tensors.items()}


class Packing(Protocol):
    """Weights that are checked, and ready to be written in the form that a kernel reads."""

    @property
    def nbytes(self) -> int: ...

    def write(self, out: Array) -> None:
        """Into zeroed bytes."""


@dataclass(frozen=True)
class Definition:
    """A primitive. Its functions take its own kind of descriptor."""

    ranking: Callable[[Sequence[Isa]], list[Implementation]]  # with the reference last
    # By name, the main input first and the main output second. A list's are `name[i]`.
    arguments: Callable[[Any, Implementation], dict[str, Argument]]
    backward: Callable[[Any], Descriptor] | None = None
    pack_weights: Callable[[Any, Implementation, object, object], object] | None = None
    packing: Callable[[Any, Any, Array, Array | None], Packing] | None = None  # for a `Tuned`


_definitions: dict[type, Definition] = {}


def define(kind: type[Descriptor], definition: Definition) -> None:
    """Each primitive's registry calls this once, when it is imported."""
    _definitions[kind] = definition


def definition_of(desc: Descriptor) -> Definition:
    """A primitive's `registry` lies beside its descriptor, and is imported when first needed."""
    if definition := _definitions.get(type(desc)):
        return definition
    kinds = type(desc).__mro__  # a user's subclass has the definition of ours
    ours = next(kind for kind in kinds if kind.__module__.startswith("pooldnn."))
    with lock:
        importlib.import_module("..registry", ours.__module__)
    return next(_definitions[kind] for kind in kinds if kind in _definitions)
