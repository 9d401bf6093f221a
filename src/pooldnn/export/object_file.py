"""The object file: a kernel, behind a function that C can call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.values import I32, I64, PTR, Int
from pooldnn.kernel.program import Program
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.native import scratch_stride
from pooldnn.runtime.threads import emit_share


@default_mode()
def object_file(name: str, order: Sequence[str], program: Program) -> bytes:
    """Its function takes the tensors in `order`."""
    # No C identifier has a dot, so the two functions cannot clash.
    kernel = replace(program, name=f"kernel.{name}").builder()
    kernel.internal = True
    ir = module(_entry(name, order, program, kernel.name), kernel)
    return llvm.object_code(ir, program.isa)


def _entry(name: str, order: Sequence[str], program: Program, kernel: str) -> Builder:
    """The function that C calls. It runs one share; an id out of range does nothing."""
    b = Builder(name, [*(PTR for _ in order), PTR, I32, I32])
    *pointers, scratch, thread, threads = b.parameters
    tensors = dict(zip(order, pointers, strict=True))
    words: list[Int] = [*map(tensors.__getitem__, program.tensors), *program.sizes]
    arguments = b.effect(PTR, f"alloca [{len(words)} x i64], align 8")
    for index, word in enumerate(words):
        b.store(arguments.at(index, I64), b.value(word, I64))
    thread, threads = thread.to(I64), threads.to(I64)
    with b.when((thread >= 0) & (thread < threads)):
        share = emit_share(b, program.items, thread, threads)
        b.call_void(kernel, arguments, *share, scratch.at(thread * scratch_stride(program)))
    return b
