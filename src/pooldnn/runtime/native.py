"""Programs as machine code in this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pooldnn.codegen import llvm
from pooldnn.core.errors import Unimplemented
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.stored import Stored
from pooldnn.core.window import round_up
from pooldnn.runtime.cache import kernels
from pooldnn.runtime.entry import entry_points

if TYPE_CHECKING:
    from pooldnn.kernel.program import KernelProgram


def scratch_stride(program: KernelProgram) -> int:
    """One thread's scratch in whole cache lines, so that no two threads share one."""
    return round_up(program.scratch_bytes, ALIGNMENT)


class NativeKernel(Stored, without="program entry"):
    """A program's code, which stays loaded while this lives. A `KernelCall` runs it."""

    def __init__(self, program: KernelProgram, library: llvm.Library) -> None:
        self.program, self._library, self._name = program, library, program.name
        self.entry = entry_points()

    @property
    def address(self) -> int:
        return self._library.addresses[self._name]


def load(programs: Sequence[KernelProgram]) -> list[NativeKernel]:
    """The programs' kernels, from the caches or compiled. Many at once are the quickest."""
    for isa in {program.isa for program in programs}:
        if not llvm.host_runs(isa):
            raise Unimplemented(
                f"the kernel cannot run here: this host lacks {isa.name}. "
                "It can still be exported, or read with source()."
            )
    return list(map(NativeKernel, programs, kernels.libraries(programs)))
