"""The default floating-point mode: to nearest, subnormals kept, no traps.

Any library in a process may change a thread's mode, and exact results rest on the default one.
"""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.values import I32, I64, PTR, Value
from pooldnn.core.lazy import compiled_once
from pooldnn.runtime.compiling import lasting_library

# The default, and the bits that are no sticky flags: of MXCSR, of FPCR, and of LLVM's rounding.
_DEFAULTS = {"x86_64": (0x1F80, 0xFFC0), "aarch64": (0, -1), "riscv64": (1, -1)}


class _Register:
    def __init__(self, b: Builder, arch: str) -> None:
        self._b, self._arch = b, arch
        self._slot = b.effect(PTR, "alloca i32, align 4")  # MXCSR moves only through memory

    def read(self) -> Value:
        b = self._b
        if self._arch == "x86_64":
            b.call_void("llvm.x86.sse.stmxcsr", self._slot)
            return b.load(self._slot, I32).to(I64)
        if self._arch == "aarch64":
            return b.call("llvm.aarch64.get.fpcr", I64)
        return b.call("llvm.get.rounding", I32).to(I64)

    def write(self, mode: Value) -> None:
        b = self._b
        if self._arch == "x86_64":
            b.store(self._slot, mode.to(I32))
            b.call_void("llvm.x86.sse.ldmxcsr", self._slot)
        elif self._arch == "aarch64":
            b.call_void("llvm.aarch64.set.fpcr", mode)
        else:
            b.call_void("llvm.set.rounding", mode.to(I32))


@contextmanager
def emit_default_mode(b: Builder, arch: str) -> Iterator[None]:
    """Calls in the body run in the default mode, and the thread gets its own back after them.

    Use it before a function's first branch. A thread in the default mode pays for one read.
    """
    register, (default, control) = _Register(b, arch), _DEFAULTS[arch]
    callers = register.read()
    differs = (callers & control).ne(default)
    with b.when(differs, rarely=True):
        register.write(b.constant(I64, default))
    yield
    with b.when(differs, rarely=True):
        register.write(callers)


def _exchange_ir() -> str:
    b = Builder("exchange", [I64])
    register = _Register(b, llvm.host_arch())
    b.result = register.read()
    register.write(b.parameters[0])
    return module(b)


@compiled_once
def _exchange() -> Callable[[int], int]:
    """Sets this thread's mode and returns the old one. C has no portable way for subnormals."""
    library = lasting_library("exchange", _exchange_ir, ["exchange"])
    return ct.CFUNCTYPE(ct.c_int64, ct.c_int64)(library.addresses["exchange"])


@contextmanager
def default_mode() -> Iterator[None]:
    """Run Python's own arithmetic in the default mode: constants, packing, a reference."""
    arch = llvm.host_arch()
    if arch not in _DEFAULTS:
        yield
        return
    callers = _exchange()(_DEFAULTS[arch][0])
    try:
        yield
    finally:
        _exchange()(callers)
