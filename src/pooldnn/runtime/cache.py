"""Compiled kernels, the least recently used first to go."""

from __future__ import annotations

from collections import OrderedDict

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import module
from pooldnn.kernel.program import Program
from pooldnn.runtime.float_mode import default_mode


class KernelCache:
    """An evicted kernel stays loaded until the last primitive that uses it is dropped."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.compilations = 0
        self._libraries: OrderedDict[object, llvm.Library] = OrderedDict()

    def __len__(self) -> int:
        return len(self._libraries)

    def get(self, program: Program) -> llvm.Library:
        key = program.name, program.isa, program.code
        with llvm.lock:
            if key in self._libraries:
                self._libraries.move_to_end(key)
                return self._libraries[key]
            with default_mode():
                code = llvm.host_code(module(program.builder()), program.isa)
            library = llvm.Library(code, [program.name])
            self._libraries[key] = library
            self.compilations += 1
            while len(self._libraries) > self.capacity:
                self._libraries.popitem(last=False)
            return library


kernels = KernelCache(capacity=1024)
