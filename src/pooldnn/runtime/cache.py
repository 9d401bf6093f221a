"""The kernels that this process has loaded."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import module
from pooldnn.core.cache import Cache
from pooldnn.core.lazy import compiling
from pooldnn.runtime.compiling import Source, object_files
from pooldnn.runtime.float_mode import default_mode

if TYPE_CHECKING:
    from pooldnn.kernel.program import KernelProgram


def _ir(program: KernelProgram) -> str:
    return module(program.builder())


class KernelCache(Cache[llvm.Library]):
    """An evicted kernel stays loaded until the last primitive that uses it is dropped."""

    compilations = 0  # what came from the disk does not count

    def libraries(self, programs: Sequence[KernelProgram]) -> list[llvm.Library]:
        """Each program's loaded code. Only a miss waits for another thread's compilation."""
        keys = [(program.name, program.isa, program.code) for program in programs]
        found = [self.get(key) for key in keys]
        missing = {key: p for key, p, hit in zip(keys, programs, found, strict=True) if not hit}
        loaded = self._load(missing) if missing else {}  # type: ignore[arg-type]
        return [hit or loaded[key] for key, hit in zip(keys, found, strict=True)]

    def _load(self, programs: dict[Hashable, KernelProgram]) -> dict[Hashable, llvm.Library]:
        with compiling, default_mode():
            loaded = {key: library for key in programs if (library := self.get(key))}
            missing = {key: program for key, program in programs.items() if key not in loaded}
            sources = [Source(key, p.isa, partial(_ir, p)) for key, p in missing.items()]
            codes, compiled = object_files(sources)
            self.compilations += compiled
            linker = llvm.Linker()
            for (key, program), code in zip(missing.items(), codes, strict=True):
                loaded[key] = self.put(key, llvm.Library(code, [program.name], linker))
            return loaded


kernels = KernelCache(capacity=1024)
