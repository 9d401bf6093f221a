"""The one module that talks to LLVM. It sets no global option, since numba shares the library."""

from __future__ import annotations

import ctypes
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as binding
from llvmlite.utils import get_library_name

from pooldnn.codegen.isa import ARCHITECTURES, ISAS, Isa
from pooldnn.core import system
from pooldnn.core.cpus import shared_out
from pooldnn.core.interrupts import held_interrupts
from pooldnn.core.lazy import compiling

_MOST_THREADS = 4  # Python writes IR no faster than these compile it

_unused_handles: list[Any] = []
_idle_machines: dict[tuple[Isa, str], list[Any]] = {}


@contextmanager
def _exclusive() -> Iterator[Callable[[], None]]:
    """This thread's turn at llvmlite, which frees an object twice if Ctrl-C lands inside it."""
    with compiling, held_interrupts() as admit_interrupt:
        yield admit_interrupt


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def host_isas() -> tuple[Isa, ...]:
    """The ISAs that this machine runs, best first."""
    with _exclusive():
        # Every AArch64 has NEON, and LLVM lists no features on some systems.
        features = {**binding.get_host_cpu_features(), "neon": True}
    if host_arch() == "aarch64" and system.has_arm_dot_product():
        features["dotprod"] = True  # LLVM may not list it
    ours = (isa for isa in ISAS.values() if isa.arch == host_arch())
    return tuple(isa for isa in ours if all(map(features.get, isa.features)))


def host_runs(isa: Isa) -> bool:
    """The features decide: LLVM splits vectors that are wider than those allow."""
    return any(host.covers(isa) for host in host_isas())


@cache
def host_cpu() -> str:
    with _exclusive():
        return str(binding.get_host_cpu_name())


def version() -> str:
    return ".".join(map(str, binding.llvm_version_info))


@cache
def host_triple() -> str:
    with _exclusive():
        return str(binding.get_process_triple())


def host_arch() -> str:
    return host_triple().split("-")[0].replace("arm64", "aarch64")


def _elf_triple(isa: Isa) -> str:
    return f"{isa.arch}-unknown-linux-gnu"


def _new_machine(isa: Isa, triple: str) -> Any:
    architecture = ARCHITECTURES[isa.arch]
    features = *isa.features, *(f"reserve-{register}" for register in architecture.reserved)
    switches = *(f"-{name}" for name in architecture.unchecked), *(f"+{name}" for name in features)
    together = system.loads_in_one_piece(triple)
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=isa.tuning.cpu,
        features=",".join(switches),
        abiname=architecture.abi,
        opt=2,
        reloc="pic" if together else "static",
        codemodel="small" if together else "large",
    )


@contextmanager
def _machine(isa: Isa, triple: str) -> Iterator[Any]:
    """One that no other thread uses."""
    idle = _idle_machines.setdefault((isa, triple), [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(isa, triple)
    try:
        yield machine
    finally:
        idle.append(machine)


@cache
def _header(isa: Isa, triple: str) -> str:
    with _machine(isa, triple) as machine:
        return f'target datalayout = "{machine.target_data}"\ntarget triple = "{triple}"\n'


@contextmanager
def _parsed(ir: str, isa: Isa, triple: str) -> Iterator[Any]:
    """A module in a context of its own.

    No optimisation passes run: the IR is already what we want, and a pass manager leaks.
    """
    with binding.create_context() as context:
        with binding.parse_assembly(_header(isa, triple) + ir, context) as module:
            module.verify()
            yield module


@contextmanager
def _compiling() -> Iterator[Callable[[], None]]:
    with _exclusive() as admit_interrupt:
        _initialize()
        host_isas()  # so that making an engine meanwhile has nothing to wait for
        yield admit_interrupt


def assembly(ir: str, isa: Isa) -> str:
    target = isa, _elf_triple(isa)
    with _compiling(), _parsed(ir, *target) as module, _machine(*target) as machine:
        return str(machine.emit_assembly(module))


def object_code(ir: str, isa: Isa, triple: str | None = None) -> bytes:
    """An object file, on any host. By default it is position-independent ELF for Linux."""
    target = isa, triple or _elf_triple(isa)
    with _compiling(), _parsed(ir, *target) as module, _machine(*target) as machine:
        return bytes(machine.emit_object(module))


def code_bytes(object_file: bytes) -> int:
    """How much of it is instructions."""
    with _exclusive(), binding.ObjectFileRef.from_data(object_file) as file:
        return sum(section.size() for section in file.sections() if section.is_text())


def host_code(ir: str, isa: Isa) -> bytes:
    """An object file for `Library`, in this system's calling convention."""
    return object_code(ir, isa, system.loadable_triple(host_triple()))


@cache
def _unlocked() -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    """llvmlite's C functions, without the lock that it puts around every call.

    LLVM itself only asks that threads share no context and no target machine. The second keeps the
    GIL, which a helper would wait 5 ms to get back.
    """
    path = str(Path(binding.__file__).with_name(get_library_name()))
    slow, quick = ctypes.CDLL(path), ctypes.PyDLL(path)
    slow.LLVMPY_TargetMachineEmitToMemory.restype = ctypes.c_void_p
    quick.LLVMPY_GetBufferStart.restype = ctypes.c_void_p
    quick.LLVMPY_GetBufferSize.restype = ctypes.c_size_t
    return slow, quick


def _emit_beside_others(module: Any, isa: Isa, triple: str) -> bytes:
    (slow, c), error = _unlocked(), ctypes.c_char_p()
    with _machine(isa, triple) as machine:
        address = slow.LLVMPY_TargetMachineEmitToMemory(machine, module, 1, ctypes.byref(error))
    if not address:
        raise RuntimeError(error.value)
    buffer = ctypes.c_void_p(address)
    code = ctypes.string_at(c.LLVMPY_GetBufferStart(buffer), c.LLVMPY_GetBufferSize(buffer))
    c.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


class _Job:
    """A module that one thread parses and closes, and that any may compile between those."""

    def __init__(self, ir: str, isa: Isa, triple: str) -> None:
        self._target, self._owner, self._turn = (isa, triple), ExitStack(), threading.Lock()
        self._module = self._owner.enter_context(_parsed(ir, isa, triple))

    def compiled(self) -> bytes:
        with self._turn:
            return _emit_beside_others(self._module, *self._target) if self._module else b""

    def close(self) -> None:
        with self._turn:  # after Ctrl-C, a helper may still be at work
            self._module = None
            self._owner.close()


def compile_for_host(
    texts: Iterable[tuple[str, Isa]], count: int, receive: Callable[[int, bytes], None]
) -> None:
    """`host_code` of `count` texts, on several cores while this thread draws the next text.

    `receive(number, code)` is called on this thread.
    """
    triple, jobs = system.loadable_triple(host_triple()), list[_Job]()

    def parsed(text: tuple[str, Isa]) -> _Job:
        admit_interrupt()
        jobs.append(job := owner.enter_context(closing(_Job(*text, triple))))
        return job

    def finish(number: int, code: bytes) -> None:
        jobs[number].close()
        receive(number, code)
        admit_interrupt()

    # The helpers take no lock of ours: this thread holds it for them, so that a fork waits.
    if count:
        with _compiling() as admit_interrupt, ExitStack() as owner:
            shared_out(_Job.compiled, map(parsed, texts), min(count, _MOST_THREADS), finish)


class Linker:
    """What loads object files. It keeps 9 KB of each for ever, so only one batch shares one."""

    def __init__(self) -> None:
        with _compiling():
            # Unloading waits until here: a finalizer may run in a thread that holds other locks.
            while _unused_handles:
                _unused_handles.pop(0).close()
            together = system.loads_in_one_piece(host_triple())
            self._handle = binding.create_lljit_compiler(use_jit_link=together)
        self._numbers = itertools.count()
        weakref.finalize(self, _unused_handles.append, self._handle).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Linker, ()

    def link(self, code: bytes, symbols: Sequence[str]) -> Any:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol, address in system.pinned_symbols().items():
            builder.import_symbol(symbol, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        with _exclusive():
            return builder.link(self._handle, f"pooldnn{next(self._numbers)}")


def _retire(tracker: Any, _linker: Linker) -> None:
    """The linker is held until now, so that it closes after its libraries."""
    _unused_handles.append(tracker)


class Library:
    """`host_code` loaded into this process. It stays loaded for as long as this object lives."""

    def __init__(self, code: bytes, symbols: Sequence[str], linker: Linker | None = None) -> None:
        linker = linker or Linker()
        tracker = linker.link(code, symbols)
        self.addresses: Mapping[str, int] = {symbol: tracker[symbol] for symbol in symbols}
        weakref.finalize(self, _retire, tracker, linker).atexit = False
        self._tracker, self._arguments = tracker, (code, symbols, linker)

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, self._arguments

    def keep_forever(self) -> None:
        """Keep the code loaded even while the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
