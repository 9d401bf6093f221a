"""Hard use of the runtime. Each scenario needs a fresh process, and fails by an assertion."""

import argparse
import ctypes as ct
import faulthandler
import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import pooldnn as dnn
from pooldnn.runtime.cache import kernels

SCENARIOS = {}
_PATIENCE = 600  # seconds, after which a process counts as hung
_THIS_PROCESS = ct.c_void_p(-1)  # on Windows
_IMAGE = np.random.default_rng(0).standard_normal((2, 16, 128, 128), np.float32)
_POOLED = _IMAGE.reshape(2, 16, 64, 2, 64, 2).max((3, 5))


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


def _primitive(threads=3, impl=None):
    desc = dnn.PoolingDesc(alg="max", src=dnn.MemoryDesc(_IMAGE.shape, "f32", "nchw"), kernel=2)
    return dnn.Primitive(dnn.PrimitiveDesc(desc, dnn.Engine(threads=threads), impl=impl))


def _check(pool):
    assert np.array_equal(pool(_IMAGE), _POOLED)


def _check_new_kernel(number):
    """The divisor is part of the code, so each number has a kernel of its own."""
    y = dnn.avg_pool(np.float32([number, 0]), 2, divisor_override=number)
    assert abs(y[0] - 1) < 1e-6


def _system_threads():
    return len(os.listdir("/proc/self/task"))


def _resident_megabytes():
    gc.collect()
    if sys.platform == "win32":
        counters = (ct.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        ct.windll.psapi.GetProcessMemoryInfo(_THIS_PROCESS, counters, ct.sizeof(counters))
        return counters[2] / 2**20
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def _meanwhile(step):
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


def _in_forked_child(function):
    """The work is on a new thread, which owns none of the locks that the forking one held."""
    child = multiprocessing.get_context("fork").Process(
        target=lambda: ThreadPoolExecutor(1).submit(function).result(), daemon=True
    )
    child.start()
    child.join(_PATIENCE / 4)
    assert child.exitcode == 0, f"the child's exit code is {child.exitcode}"


@scenario
def distinct_primitives(count=10_000):
    """With the cache full, memory levels off."""
    kernels.capacity = min(kernels.capacity, count // 8)
    sizes = []
    for number in range(1, count + 1):
        _check_new_kernel(number)
        if number % (count // 4) == 0:
            sizes.append(_resident_megabytes())
    growth = 1024 * (sizes[3] - sizes[1]) / (count / 2)
    print("MB after each quarter:", *map(round, sizes), f"({growth:.1f} KB a kernel at the end)")
    assert kernels.compilations == count and len(kernels) <= kernels.capacity
    assert growth < 4


@scenario
def eviction_during_a_run():
    kernels.capacity, pool = 1, _primitive()
    with _meanwhile(lambda: _check(pool)):
        for number in range(1, 12):
            _check_new_kernel(number)
            gc.collect()


@scenario
def many_threads():
    """They start at once, before anything is imported, built or compiled."""
    kernels.capacity, start = 4, threading.Barrier(16)

    def work(thread):
        start.wait()
        for step in range(3):
            _check(_primitive(threads=1 + thread % 4))
            _check_new_kernel(1 + (thread + step) % 20)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))


@scenario
def fork_during_a_compile():
    numbers = itertools.count(1)
    with _meanwhile(lambda: _check_new_kernel(next(numbers))):
        for _ in range(5):
            time.sleep(0.003)
            _in_forked_child(lambda: _check_new_kernel(10**6))


@scenario
def fork_while_the_reference_compiles():
    pool = _primitive(impl="ref")
    with _meanwhile(lambda: (_check(pool), time.sleep(0.1))):
        time.sleep(0.3)
        _in_forked_child(lambda: _check(pool))


@scenario
def fork_during_a_run():
    pool = _primitive()

    def hires_workers_of_its_own():
        before = _system_threads()
        _check(pool)
        assert _system_threads() == before + 2

    with _meanwhile(pool.bind(src=_IMAGE, dst=np.empty_like(_POOLED))):
        for _ in range(10):
            _in_forked_child(hires_workers_of_its_own)


@scenario
def process_pools():
    pool = _primitive()
    _check(pool)
    for method in {"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(2) as processes:
            processes.map(_check, [pool] * 4)


@scenario
def ctrl_c():
    """It lands anywhere in compiling or running, and the library works as before."""
    pool, numbers = _primitive(), itertools.count(1)
    _check_new_kernel(next(numbers))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for attempt in range(20):
        deadline = time.monotonic() + 1  # Python drops an interrupt that lands in a finalizer
        timer = threading.Timer(0.001 * attempt, signal.raise_signal, [signal.SIGINT])
        try:
            timer.start()
            while timer.is_alive() or time.monotonic() < deadline:
                _check(pool) if attempt % 2 else _check_new_kernel(next(numbers))
        except KeyboardInterrupt:
            timer.join()
        _check(pool)
        _check_new_kernel(next(numbers))


@scenario
def exit_with_live_workers():
    """The exit code is the check: a daemon thread is still running kernels on the pool."""
    run = _primitive().bind(src=_IMAGE, dst=np.empty_like(_POOLED))
    run()
    threading.Thread(target=lambda: any(run() for _ in itertools.count()), daemon=True).start()
    time.sleep(0.05)


@scenario
def one_cpu():
    if sys.platform == "win32":
        ct.windll.kernel32.SetProcessAffinityMask(_THIS_PROCESS, ct.c_size_t(1))
    else:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert dnn.Engine().threads == 1
    pool = _primitive(threads=8)
    for _ in range(100):
        _check(pool)


@scenario
def read_only_home():
    """Permissions do not stop root, so the check is also that nothing was written."""
    code = "import numpy, pooldnn; [pooldnn.max_pool(numpy.ones(4, t), 2) for t in 'fq']"
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o500)
        folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR", "NUMBA_CACHE_DIR"], home)
        subprocess.run([sys.executable, "-c", code], env=os.environ | folders, cwd=home, check=True)
        assert not os.listdir(home)


@scenario
def idle_engine():
    pool, before = _primitive(), set(os.listdir("/proc/self/task"))
    _check(pool)
    workers = set(os.listdir("/proc/self/task")) - before

    def activity():
        """Each worker's state, and how often it has left the CPU."""
        texts = (Path(f"/proc/self/task/{worker}/status").read_text() for worker in workers)
        lines = (line for text in texts for line in text.splitlines())
        return [line for line in lines if "State:" in line or "ctxt_switches" in line]

    while sum("sleeping" in line for line in activity()) < len(workers):
        time.sleep(0.05)
    time.sleep(0.1)
    asleep = activity()
    time.sleep(0.3)
    assert len(workers) == 2 and activity() == asleep
    _check(pool)


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.stress", description=__doc__)
    parser.add_argument("scenario", nargs="?", choices=SCENARIOS, help="by default, each in turn")
    name = parser.parse_args().scenario
    if name:
        if name != "distinct_primitives":
            faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        SCENARIOS[name]()
        return
    for name in SCENARIOS:
        if reason := lacking(name):
            print(name, "skipped:", reason)
            continue
        subprocess.run([sys.executable, "-m", "tools.stress", name], check=True)
        print(name, "passed")


if __name__ == "__main__":
    main()
