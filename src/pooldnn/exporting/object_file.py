"""An object file that needs no symbol: entry points, the kernels that they call, and constants."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I32, I64, PTR, U8, U64, Int, Value
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.core.memory import ALIGNMENT
from pooldnn.kernel.program import KernelProgram
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.threads import emit_share

_MOST_CONSTANT_BYTES = 2_000_000_000  # code reaches them by a 32-bit offset


class ObjectFile:
    """An object file in the making. Its own symbols have dots, so no C identifier clashes."""

    def __init__(self, isa: Isa, constants: Array | None = None) -> None:
        self._isa, self._kernels = isa, dict[Hashable, Builder]()
        self._constants = np.empty(0, np.uint8) if constants is None else constants
        if self._constants.nbytes > _MOST_CONSTANT_BYTES:
            raise Unimplemented(
                f"the weights take {self._constants.nbytes:,} bytes, "
                f"and an object file holds at most {_MOST_CONSTANT_BYTES:,}"
            )
        # They would be slow to pass as text. LLVM leaves room for them, with this at its start.
        self._marker = hashlib.sha256(self._constants.data).digest()

    def constants(self, b: Builder) -> Value:
        """The address of the constants."""
        head = f"[{len(self._marker)} x i8]"
        tail = f"[{max(0, self._constants.nbytes - len(self._marker))} x i8]"
        text = "".join(f"\\{byte:02x}" for byte in self._marker)
        b.declarations.add(
            f"@pooldnn.weights = internal constant {{{head}, {tail}}} "
            f'{{{head} c"{text}", {tail} zeroinitializer}}, align {ALIGNMENT}'
        )
        return Value(b, PTR, "@pooldnn.weights")

    @default_mode()
    def kernel(self, program: KernelProgram) -> str:
        """A kernel's symbol. Programs that differ only in their run-time sizes share one."""
        key = program.name, program.isa, program.code
        if key not in self._kernels:
            named = replace(program, name=f"{program.name}.{len(self._kernels)}")
            self._kernels[key] = named.builder()
            self._kernels[key].internal = True
        return self._kernels[key].name

    @default_mode()
    def compiled(self, *entries: Builder) -> bytes:
        functions = [*entries, *self._kernels.values()]
        if any("@llvm.memset" in line for b in functions for line in b.declarations):
            functions.append(_memset())
        code = llvm.object_code(module(*functions), self._isa)
        before, marker, after = code.partition(self._marker)
        if not marker:
            return before
        content = self._constants.tobytes().ljust(len(marker), b"\0")
        return b"".join([before, content, memoryview(after)[len(content) - len(marker) :]])


class Share:
    """One thread's part of an entry point, whose last parameters are `thread_id, num_threads`."""

    def __init__(self, b: Builder, file: ObjectFile, most_words: int) -> None:
        self._b, self._file = b, file
        self.thread, self._threads = (number.to(I64) for number in b.parameters[-2:])
        self.is_in_range = (self.thread >= 0) & (self.thread < self._threads)
        self._arguments = b.effect(PTR, f"alloca [{most_words} x i64], align 8")

    def run(
        self,
        program: KernelProgram,
        tensors: Mapping[str, Value],
        scratch: Value,
        *,
        alone: bool = False,
    ) -> None:
        """Emit a call of this thread's share of a kernel, or with `alone` of all of it."""
        b = self._b
        words: list[Int] = [*map(tensors.__getitem__, program.tensors), *program.sizes]
        for index, word in enumerate(words):
            b.store(self._arguments.at(index, I64), b.value(word, I64))
        whole = b.constant(I64, 0), b.constant(I64, program.items)
        items = whole if alone else emit_share(b, program.items, self.thread, self._threads)
        b.call_void(self._file.kernel(program), self._arguments, *items, scratch)


def argument_words(program: KernelProgram) -> int:
    return len(program.tensors) + len(program.sizes)


def _memset() -> Builder:
    """The one function of the C library that LLVM calls from a kernel. Its stores are aligned."""
    b = Builder("memset", [PTR, I32, I64])
    b.internal = True
    start, byte, count = b.parameters
    word = byte.to(U8).to(U64) * 0x0101010101010101
    done = b.min(-b.pure(I64, f"ptrtoint {start} to i64") & 7, count)
    with b.loop(0, done) as offset:
        b.store(start.at(offset), byte.to(U8))
    for piece, size in (b.value(word, U64.vector(4)), 32), (word, 8), (byte.to(U8), 1):
        stop = done + ((count - done) & -size)
        with b.loop(done, stop, size) as offset:
            b.store(start.at(offset), piece)
        done = stop
    b.result = start
    return b
