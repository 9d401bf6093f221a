"""What a tuned implementation hands to the runtime: code, and the numbers to run it with."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, PTR, Value
from pooldnn.codegen.vectors import VectorBuilder


class KernelBuilder(VectorBuilder):
    """Builds `void kernel(i64 *arguments, i64 begin, i64 end, void *scratch)`.

    A kernel does work items `begin` to `end`. Items write disjoint outputs, and their results do
    not depend on how they are grouped. The arguments are the tensors' addresses, then the sizes.
    Scratch is this thread's own, and holds anything on entry.
    """

    def __init__(self, name: str, isa: Isa, tensors: int) -> None:
        super().__init__(name, [PTR, I64, I64, PTR], isa)
        self._arguments, self.begin, self.end, self.scratch = self.parameters
        self.tensors = [self.load(self._arguments.at(i, I64), PTR) for i in range(tensors)]

    def size(self, index: int) -> Value:
        """`Program.sizes[index]`."""
        return self.load(self._arguments.at(len(self.tensors) + index, I64), I64)


class Code(Hashable, Protocol):
    """All that a kernel's text depends on. Equal codes share one compiled kernel."""

    def emit(self, b: KernelBuilder) -> None: ...


@dataclass(frozen=True)
class Program:
    name: str  # the kernel's symbol
    isa: Isa
    code: Code
    tensors: tuple[str, ...]  # argument names, in the order that the kernel reads their addresses
    sizes: tuple[int, ...]  # run-time numbers, such as batch strides
    items: int
    scratch_bytes: int  # for one thread
    nanoseconds: int  # a rough time on one thread, which decides whether more are worth waking

    def builder(self) -> KernelBuilder:
        b = KernelBuilder(self.name, self.isa, len(self.tensors))
        self.code.emit(b)
        return b
