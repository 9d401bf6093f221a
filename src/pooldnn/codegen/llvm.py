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
from pooldnn.core import system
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


@cache
def host_triple() -> str:
    with lock:
        return str(binding.get_process_triple())


def host_arch() -> str:
    return host_triple().split("-")[0].replace("arm64", "aarch64")


def _elf_triple(isa: Isa) -> str:
    return f"{isa.arch}-unknown-linux-gnu"


@cache
def _machine(isa: Isa, triple: str) -> Any:
    _initialize()
    features = *isa.features, *(f"reserve-{register}" for register in isa.reserved)
    together = system.loads_in_one_piece(triple)
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=isa.cpu,
        features=",".join(f"+{feature}" for feature in features),
        abiname=isa.abi,
        opt=2,
        reloc="pic" if together else "static",
        codemodel="small" if together else "large",
    )


@contextmanager
def _parsed(ir: str, isa: Isa, triple: str) -> Iterator[tuple[Any, Any]]:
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


def object_code(ir: str, isa: Isa, triple: str | None = None) -> bytes:
    """An object file, on any host. By default it is position-independent ELF for Linux."""
    with _parsed(ir, isa, triple or _elf_triple(isa)) as (machine, module):
        return bytes(machine.emit_object(module))


def host_code(ir: str, isa: Isa) -> bytes:
    """An object file for `Library`, in this system's calling convention."""
    return object_code(ir, isa, system.loadable_triple(host_triple()))


class Library:
    """`host_code` loaded into this process. It stays loaded for as long as this object lives."""

    def __init__(self, code: bytes, symbols: Sequence[str]) -> None:
        with lock:
            _initialize()
            # Unloading waits until here: a finalizer may run in a thread that holds other locks.
            while _unused_handles:
                for handle in _unused_handles.pop():
                    handle.close()
            builder = binding.JITLibraryBuilder().add_object_img(code)
            builder.add_current_process()
            for symbol, address in system.pinned_symbols().items():
                builder.import_symbol(symbol, address)
            for symbol in symbols:
                builder.export_symbol(symbol)
            # A linker keeps 9 KB of every library that it ever loaded, so each has its own.
            together = system.loads_in_one_piece(host_triple())
            linker = binding.create_lljit_compiler(use_jit_link=together)
            tracker = builder.link(linker, "pooldnn")
        self.addresses: Mapping[str, int] = {symbol: tracker[symbol] for symbol in symbols}
        self._handles = tracker, linker
        weakref.finalize(self, _unused_handles.append, self._handles).atexit = False

    def keep_forever(self) -> None:
        """Keep the code loaded even while the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
