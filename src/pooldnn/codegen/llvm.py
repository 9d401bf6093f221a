"""The one module that talks to LLVM. It sets no global option, since numba shares the library."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as binding

from pooldnn.codegen.isa import ISAS, Isa
from pooldnn.core.lazy import lock as lock

_unused_handles: list[Any] = []


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def host_isas() -> tuple[Isa, ...]:
    """The ISAs that this machine runs, best first."""
    with lock:
        # Every AArch64 has NEON, and LLVM lists no features on some systems.
        features = {**binding.get_host_cpu_features(), "neon": True}
    ours = (isa for isa in ISAS.values() if isa.arch == host_arch())
    return tuple(isa for isa in ours if all(map(features.get, isa.features)))


def host_cpu() -> str:
    with lock:
        return str(binding.get_host_cpu_name())


def version() -> str:
    return ".".join(map(str, binding.llvm_version_info))


def _host_triple() -> str:
    with lock:
        return str(binding.get_process_triple())


def host_arch() -> str:
    return _host_triple().split("-")[0].replace("arm64", "aarch64")


def _elf_triple(isa: Isa) -> str:
    return f"{isa.arch}-unknown-linux-gnu"


@cache
def _machine(isa: Isa | None, triple: str) -> Any:
    _initialize()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=isa.cpu if isa else "",
        features=",".join(f"+{feature}" for feature in isa.features) if isa else "",
        abiname=isa.abi if isa else "",
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@contextmanager
def _parsed(ir: str, isa: Isa | None, triple: str) -> Iterator[tuple[Any, Any]]:
    """No optimisation passes run: the IR is already what we want, and a pass manager leaks."""
    with lock:
        machine = _machine(isa, triple)
        with binding.create_context() as context:
            header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{triple}"\n'
            with binding.parse_assembly(header + ir, context) as module:
                module.verify()
                yield machine, module


def assembly(ir: str, isa: Isa) -> str:
    with _parsed(ir, isa, _elf_triple(isa)) as (machine, module):
        return str(machine.emit_assembly(module))


def object_code(ir: str, isa: Isa) -> bytes:
    """A position-independent ELF object file, on any host."""
    with _parsed(ir, isa, _elf_triple(isa)) as (machine, module):
        return bytes(machine.emit_object(module))


class Library:
    """Machine code loaded into this process. It stays loaded for as long as this object lives.

    With no ISA the code is for the host's baseline.
    """

    def __init__(self, ir: str, isa: Isa | None, symbols: Sequence[str]) -> None:
        with _parsed(ir, isa, _host_triple()) as (machine, module):
            # Unloading waits until here: a finalizer may run in a thread that holds other locks.
            while _unused_handles:
                for handle in _unused_handles.pop():
                    handle.close()
            builder = binding.JITLibraryBuilder().add_object_img(machine.emit_object(module))
            builder.add_current_process()
            for symbol in symbols:
                builder.export_symbol(symbol)
            # A linker keeps 9 KB of every library that it ever loaded, so each has its own.
            # JITLink maps code and constants together. The older linker maps them one by one, and
            # aborts if they land more than 2 GB apart.
            linker = binding.create_lljit_compiler(use_jit_link=True)
            tracker = builder.link(linker, "pooldnn")
        self.addresses: Mapping[str, int] = {symbol: tracker[symbol] for symbol in symbols}
        self._handles = tracker, linker
        weakref.finalize(self, _unused_handles.append, self._handles).atexit = False

    def keep_forever(self) -> None:
        """Keep the code loaded even while the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
