"""The two protocols between the runtime and a primitive: descriptors and implementations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.program import Program
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.core.memory import physical
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.model import Versioned
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.native import NativeKernel, Tensors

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


@dataclass(frozen=True)
class Argument:
    """One tensor that a primitive takes. A subclass may accept other things in `resolve`."""

    md: MemoryDesc
    output: bool = False

    def resolve(self, name: str, given: object) -> Array:
        return physical(name, given, self.md)


class Descriptor(Versioned, ABC):
    """A problem. It tells the runtime all that is particular to its primitive."""

    @property
    @abstractmethod
    def src_desc(self) -> MemoryDesc:
        """The input."""

    @property
    @abstractmethod
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""

    @property
    def workspace_desc(self) -> MemoryDesc | None:
        """What forward training saves for backward, or None."""
        return None

    @abstractmethod
    def _implementations(self, isas: Sequence[Isa]) -> list[Implementation]:
        """The built-in ranking for these ISAs, with the reference last."""

    @abstractmethod
    def _arguments(self, impl: Implementation) -> dict[str, Argument]:
        """By name, the main input first and the main output second. A list's are `name[i]`."""

    def _backward(self) -> Descriptor:
        raise Unimplemented(f"{type(self).__name__} has no backward")

    def _pack_weights(self, impl: Implementation, weights: object, bias: object) -> object:
        raise Unimplemented(f"{type(self).__name__} takes no weights")


@dataclass(frozen=True)
class Tuned:
    """An implementation whose kernel is generated: a family at one ISA."""

    family: str
    isa: Isa
    gate: Callable[[Any, Isa], str | None]
    generator: Callable[[Any, Isa], Program]

    @property
    def name(self) -> str:
        return f"{self.family}:{self.isa.name}"

    def declines(self, desc: Any) -> str | None:
        return self.gate(desc, self.isa)

    @default_mode()
    def program(self, desc: Any) -> Program:
        return self.generator(desc, self.isa)

    def build(self, desc: Any) -> NativeKernel:
        return NativeKernel(self.program(desc))
