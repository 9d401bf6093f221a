"""What scenarios share: their list, other threads, forks, interrupts and memory."""

import ctypes as ct
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pooldnn.core import system
from pooldnn.core.cache import Cache

SCENARIOS = {}
PATIENCE = 600  # seconds, after which a process counts as hung
THIS_PROCESS = ct.c_void_p(-1)  # on Windows
_M_ARENA_MAX = -8  # in glibc's malloc.h


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def lacking(name):
    """Why this system cannot run a scenario, or None."""
    if name.startswith("fork") and not hasattr(os, "fork"):
        return "this host has no fork"
    if name in ("fork_during_a_run", "idle_engine") and sys.platform != "linux":
        return "this host has no /proc to watch threads in"
    if name == "one_cpu" and sys.platform == "darwin":
        return "this host has no affinity mask"
    return None


def with_one_heap():
    """Have threads share a heap, since glibc cannot trim the free end of a thread's own.

    With sixteen of them, the resident size swings by 50 MB while what is in use stays the same.
    """
    if set_option := getattr(system.libc, "mallopt", None):
        set_option(_M_ARENA_MAX, 1)


def resident_megabytes():
    gc.collect()
    if sys.platform == "win32":
        counters = (ct.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        ct.windll.psapi.GetProcessMemoryInfo(THIS_PROCESS, counters, ct.sizeof(counters))
        return counters[2] / 2**20
    if trim := getattr(system.libc, "malloc_trim", None):  # glibc keeps megabytes that are free
        trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def meanwhile(step):
    """Repeat `step` on another thread, and raise what it raises."""
    stop = threading.Event()

    def repeat():
        step()
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(repeat)
        try:
            yield outcome
        finally:
            stop.set()
    outcome.result()


def in_forked_child(function):
    """The work is on a new thread, which owns none of the locks that the forking one held."""
    child = multiprocessing.get_context("fork").Process(
        target=lambda: ThreadPoolExecutor(1).submit(function).result(), daemon=True
    )
    child.start()
    child.join(PATIENCE / 4)
    assert child.exitcode == 0, f"the child's exit code is {child.exitcode}"


def interrupted(step, seconds):
    """Repeat `step` until Ctrl-C lands in it, after so long."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    deadline = time.monotonic() + seconds + 1  # Python drops an interrupt that lands in a finalizer
    timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        while timer.is_alive() or time.monotonic() < deadline:
            step()
    except KeyboardInterrupt:
        timer.join()


def require_level(step, count, most_kilobytes):
    """Over the second half of so many steps, memory grows by less than so much in each.

    The caches are made small enough to be full by then, so that only a leak grows.
    """
    step(1)  # which imports every module that has a cache
    for cache in (each for each in gc.get_objects() if issubclass(type(each), Cache)):
        cache.capacity = min(cache.capacity, count // 8)
    sizes = []
    for number in range(2, count + 1):
        step(number)
        if number % (count // 4) == 0:
            sizes.append(resident_megabytes())
    growth = 1024 * (sizes[3] - sizes[1]) / (count / 2)
    print("MB after each quarter:", *map(round, sizes), f"({growth:.1f} KB a step at the end)")
    assert growth < most_kilobytes
