"""All that depends on the operating system: Windows on one side, POSIX on the other."""

from __future__ import annotations

import ctypes as ct
import mmap
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, NamedTuple

Call = tuple[str | int, ...]  # a C function, then its arguments: numbers, or names to fill in


class ThreadCalls(NamedTuple):
    """How generated code asks a system for each service."""

    start: Call
    give_way: Call
    lock: Call
    unlock: Call
    new_condition: Call
    wait: Call
    wake: Call
    get_local: Call
    set_local: Call
    clock: Call  # it fills a `timespec`


POSIX_THREADS = ThreadCalls(
    start=("pthread_create", "handle", 0, "function", "argument"),
    give_way=("sched_yield",),
    lock=("pthread_mutex_lock", "mutex"),
    unlock=("pthread_mutex_unlock", "mutex"),
    new_condition=("pthread_cond_init", "condition", 0),
    wait=("pthread_cond_wait", "condition", "mutex"),
    wake=("pthread_cond_signal", "condition"),
    get_local=("pthread_getspecific", "key"),
    set_local=("pthread_setspecific", "key", "pointer"),
    clock=("clock_gettime", 0, "time"),
)
WINDOWS_THREADS = ThreadCalls(
    start=("_beginthread", "function", 0, "argument"),
    give_way=("SwitchToThread",),
    lock=("AcquireSRWLockExclusive", "mutex"),
    unlock=("ReleaseSRWLockExclusive", "mutex"),
    new_condition=("InitializeConditionVariable", "condition"),
    wait=("SleepConditionVariableSRW", "condition", "mutex", 0xFFFFFFFF, 0),  # with no timeout
    wake=("WakeConditionVariable", "condition"),
    get_local=("FlsGetValue", "key"),
    set_local=("FlsSetValue", "key", "pointer"),
    clock=("_timespec64_get", "time", 1),
)

if sys.platform == "win32":
    THREADS = WINDOWS_THREADS
    TERMINATIONS = signal.SIGTERM, signal.SIGBREAK
    libc, _kernel32 = ct.CDLL("ucrtbase"), ct.WinDLL("kernel32")

    def at_fork(**hooks: Callable[[], object]) -> None:
        """Windows has no fork."""

    def init_lock(mutex: ct.c_void_p) -> None:
        _kernel32.InitializeSRWLock(mutex)

    def new_local_key() -> int:
        """Names a pointer of each thread's own, which goes to `free` when that thread ends."""
        key = int(_kernel32.FlsAlloc(libc.free))
        if key == -1:
            raise ct.WinError()
        return key

    @cache
    def pinned_symbols() -> dict[str, int]:
        """What the linker must not search for: a process may hold several C libraries."""
        homes = {
            libc: (
                "malloc",
                "free",
                "memcpy",
                "memmove",
                "memset",
                "_beginthread",
                "_timespec64_get",
            ),
            ct.WinDLL("ntdll"): ("__chkstk",),  # probes each page of a large stack frame
        }
        functions = {name: home[name] for home, names in homes.items() for name in names}
        return {name: ct.cast(at, ct.c_void_p).value or 0 for name, at in functions.items()}

    def allowed_cpus() -> int:
        ours, everyones = ct.c_size_t(), ct.c_size_t()
        this_process = ct.c_void_p(-1)
        _kernel32.GetProcessAffinityMask(this_process, ct.byref(ours), ct.byref(everyones))
        # A mask covers one group of 64 CPUs, so it counts only if it was narrowed.
        return ours.value.bit_count() if ours.value != everyones.value else os.cpu_count() or 1

    def release_pages(start: int, length: int) -> None:
        """Drop a read-only mapping's pages from memory. Unlocking unlocked pages does that."""
        _kernel32.VirtualUnlock(ct.c_void_p(start), ct.c_size_t(length))

    def installed_memory() -> int:
        status = (ct.c_uint64 * 8)(64)  # MEMORYSTATUSEX starts with its own size
        _kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])

else:
    THREADS = POSIX_THREADS
    TERMINATIONS = signal.SIGTERM, signal.SIGHUP
    libc = ct.CDLL(None)

    def at_fork(**hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def init_lock(mutex: ct.c_void_p) -> None:
        libc.pthread_mutex_init(mutex, None)

    def new_local_key() -> int:
        key = ct.c_ulong() if sys.platform == "darwin" else ct.c_uint()
        if error := libc.pthread_key_create(ct.byref(key), libc.free):
            raise OSError(error, os.strerror(error))
        return key.value

    def pinned_symbols() -> dict[str, int]:
        return {}

    def allowed_cpus() -> int:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    def map_file(descriptor: int, length: int) -> tuple[int, Callable[[], object]]:
        """Read-only. It gives the address, and what undoes the mapping."""
        call = ct.CFUNCTYPE(*[ct.c_ssize_t] * 7, use_errno=True)(("mmap", libc))
        if (start := call(0, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)) == -1:
            raise OSError(ct.get_errno(), os.strerror(ct.get_errno()))
        return start, partial(libc.munmap, ct.c_void_p(start), ct.c_size_t(length))

    def release_pages(start: int, length: int) -> None:
        libc.madvise(ct.c_void_p(start), ct.c_size_t(length), mmap.MADV_DONTNEED)

    def installed_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def has_arm_dot_product() -> bool:
    """Whether this AArch64 host has the dot product instructions. Only Linux is asked."""
    hardware_capabilities, dot_product = 16, 1 << 20  # AT_HWCAP and HWCAP_ASIMDDP
    return sys.platform == "linux" and bool(libc.getauxval(hardware_capabilities) & dot_product)


def loadable_triple(triple: str) -> str:
    """LLVM's target for code that is loaded into a process of `triple`.

    Windows keeps its calling convention and stack probes, but in ELF: COFF's unwind tables hold
    32-bit offsets, which sections that lie far apart overflow.
    """
    return f"{triple}-elf" if "-windows-" in triple else triple


def loads_in_one_piece(triple: str) -> bool:
    """Whether llvmlite has JITLink there, which maps code and constants together.

    The older linker maps them one by one, perhaps over 2 GB apart, so code needs 64-bit addresses.
    """
    return "-windows-" not in triple


def transient_file(folder: Path | str) -> IO[bytes]:
    """A file that goes when it is closed or its process dies, unless `link` has named it."""
    if sys.platform == "linux":
        # `tempfile` opens its own with O_EXCL, which forbids a link to it.
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return tempfile.TemporaryFile(dir=folder)


def link(file: IO[bytes], name: Path) -> None:
    """Raises `OSError` on macOS, and on file systems without hard links."""
    if sys.platform == "win32":
        os.link(file.name, name)
    else:  # only with a `src_dir_fd`, which an absolute path ignores, does Python follow /proc
        os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno())
