import ctypes as ct
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.core.cpus import shared_out
from pooldnn.runtime.call import KernelCall, Launch
from pooldnn.runtime.entry import entry_points


def test_eight_python_threads_share_one_primitive(pool, x, expected):
    def work(scale):
        return all(np.array_equal(pool(x * scale), expected * scale) for _ in range(20))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(1, 9)))


@pytest.mark.parametrize("impl", ["vec_nchw", "ref"])
@pytest.mark.parametrize("shares", [1, 3, 8, 500])
def test_shares_run_in_any_order_and_at_once(desc, x, y, expected, impl, shares):
    run = dnn.Primitive(dnn.PrimitiveDesc(desc, impl=impl)).bind(src=x, dst=y)
    order = random.Random(0).sample(range(shares), shares)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, order, [shares] * shares))
    assert np.array_equal(y, expected)


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("kernel", [3, 25, 128])
def test_float_sums_do_not_depend_on_the_thread_count(tag, kernel):
    src = dnn.Memory(dnn.MemoryDesc((1, 8, 128, 128), "f32", tag))
    src.array[...] = np.random.default_rng(0).standard_normal(src.array.shape)
    desc = dnn.PoolingDesc(alg="sum", src=src.desc, kernel=kernel, stride=1)
    engines = [dnn.Engine(threads=threads) for threads in (1, 2, 3, 16)]
    results = {dnn.Primitive(dnn.PrimitiveDesc(desc, e))(src).array.tobytes() for e in engines}
    assert len(results) == 1


def test_a_worker_wakes_to_take_a_chunk_with_aligned_scratch_of_its_own():
    both, scratches = threading.Barrier(2, timeout=60), {}

    @ct.CFUNCTYPE(None, ct.c_void_p, ct.c_int64, ct.c_int64, ct.c_void_p)
    def kernel(_arguments, begin, _end, scratch):
        both.wait()
        scratches[begin] = scratch

    address = ct.cast(kernel, ct.c_void_p).value
    for size in 64, 192, 1 << 20:
        scratches.clear()
        program = SimpleNamespace(
            tensors=(), sizes=(), items=2, scratch_bytes=size, nanoseconds=10**6
        )
        native = SimpleNamespace(program=program, address=address, entry=entry_points())
        KernelCall([Launch(native, {})], 2)()
        assert scratches[0] != scratches[1] and scratches[0] % 64 == scratches[1] % 64 == 0
        time.sleep(0.02)  # long enough for the worker to fall asleep


SLEEPERS = """
import glob, time, numpy, pooldnn as dnn
def wakings():
    files = glob.glob("/proc/self/task/*/status")
    return {f: open(f).read().split("\\nvoluntary_ctxt_switches:")[1].split()[0] for f in files}
x = numpy.ones((1, 64, 256, 256), "f")
for threads in 8, 2:
    dnn.max_pool(x, 2, engine=dnn.Engine(threads=threads))
time.sleep(0.5)
before = wakings()
dnn.max_pool(x, 2, engine=dnn.Engine(threads=2))
time.sleep(0.5)
print(len(before), len(before.items() - wakings().items()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="this host does not count wakings")
def test_only_the_invited_workers_wake():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", SLEEPERS], env=environment, text=True)
    assert printed.split() == ["8", "2"]


def test_shared_work_raises_its_first_error_and_leaves_no_thread():
    before, results = threading.active_count(), {}
    shared_out(lambda n: n * n, range(50), 4, results.__setitem__)
    assert results == {n: n * n for n in range(50)}
    with pytest.raises(ZeroDivisionError):
        shared_out(lambda n: 1 // (n - 7), range(50), 4)
    assert threading.active_count() == before
