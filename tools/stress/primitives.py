"""Scenarios for primitives and the runtime."""

import ctypes as ct
import gc
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import pooldnn as dnn
from pooldnn.runtime.cache import kernels
from tools.stress.harness import (
    THIS_PROCESS,
    in_forked_child,
    interrupted,
    meanwhile,
    require_level,
    scenario,
)

_IMAGE = np.random.default_rng(0).standard_normal((2, 16, 128, 128), np.float32)
_POOLED = _IMAGE.reshape(2, 16, 64, 2, 64, 2).max((3, 5))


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


@scenario
def distinct_primitives(count=10_000):
    require_level(_check_new_kernel, count, 4)
    assert kernels.compilations == count and len(kernels) <= kernels.capacity


@scenario
def eviction_during_a_run():
    kernels.capacity, pool = 1, _primitive()
    with meanwhile(lambda: _check(pool)):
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
    with meanwhile(lambda: _check_new_kernel(next(numbers))):
        for _ in range(5):
            time.sleep(0.003)
            in_forked_child(lambda: _check_new_kernel(10**6))


@scenario
def fork_while_the_reference_compiles():
    pool = _primitive(impl="ref")
    with meanwhile(lambda: (_check(pool), time.sleep(0.1))):
        time.sleep(0.3)
        in_forked_child(lambda: _check(pool))


@scenario
def fork_during_a_run():
    pool = _primitive()

    def hires_workers_of_its_own():
        before = _system_threads()
        _check(pool)
        assert _system_threads() == before + 2

    with meanwhile(pool.bind(src=_IMAGE, dst=np.empty_like(_POOLED))):
        for _ in range(10):
            in_forked_child(hires_workers_of_its_own)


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
    steps = (lambda: _check_new_kernel(next(numbers))), (lambda: _check(pool))
    for attempt in range(20):
        interrupted(steps[attempt % 2], 0.001 * attempt)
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
        ct.windll.kernel32.SetProcessAffinityMask(THIS_PROCESS, ct.c_size_t(1))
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
