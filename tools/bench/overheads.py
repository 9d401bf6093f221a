"""What a call, a compilation and an import cost."""

import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator

import numpy as np

import pooldnn as dnn
from pooldnn.runtime.cache import kernels
from tools.bench.cases import LAYERS, Case, suites
from tools.bench.figures import Figure
from tools.bench.runners.pooldnn import format_tag

_FIRST_RESULT = """
import time
start = time.perf_counter()
import numpy, pooldnn
pooldnn.max_pool(numpy.ones((1, 64, 112, 112), "float32"), 3, 2, 1)
print(time.perf_counter() - start)
"""


def _microseconds(call) -> float:
    """Timed in bulk, since reading the clock costs as much as these calls."""
    call()
    return min(timeit.repeat(call, number=2000, repeat=7)) / 2000 * 1e6


def _create(case: Case, batch: int) -> float:
    """The milliseconds from describing a problem to holding its primitive."""
    start = time.perf_counter()
    src = dnn.MemoryDesc((batch, *case.shape[1:]), case.dtype, format_tag(case))
    window = {"kernel": case.kernel, "stride": case.stride, "padding": case.pad}
    dnn.Primitive(dnn.PrimitiveDesc(dnn.PoolingDesc(alg=case.alg, src=src, **window)))
    return 1e3 * (time.perf_counter() - start)


def _first_result(cache: str) -> float:
    command, settings = [sys.executable, "-c", _FIRST_RESULT], {"POOLDNN_CACHE_DIR": cache}
    runs = (subprocess.check_output(command, env=os.environ | settings) for _ in range(3))
    return statistics.median(map(float, runs))


def measure() -> Iterator[Figure]:
    x, y = np.ones((1, 1, 4, 4), np.float32), np.empty((1, 1, 2, 2), np.float32)
    desc = dnn.PoolingDesc(alg="max", src=dnn.MemoryDesc(x.shape, "f32", "nchw"), kernel=2)
    run = dnn.Primitive(dnn.PrimitiveDesc(desc)).bind(src=x, dst=y)
    yield Figure("a bound call on a 4×4 input", _microseconds(run), "µs", at_most=1)
    one_line = _microseconds(lambda: dnn.max_pool(x, 2))
    yield Figure("a repeated one-line call on it", one_line, "µs", at_most=10)

    cases = suites(LAYERS)["f32"]
    times = {case.label: _create(case, batch=1) for case in cases}
    median, slowest = statistics.median(times.values()), max(times, key=times.get)
    yield Figure("compiling the median f32 layer", median, "ms", at_most=100)
    yield Figure(f"compiling the worst, {slowest}", times[slowest], "ms", at_most=500)
    before = kernels.compilations
    again = statistics.median(_create(case, batch) for case in cases for batch in (2, 7))
    yield Figure("kernels compiled for new batch sizes", kernels.compilations - before, "", 0)
    yield Figure("creating a primitive whose kernel is cached", again, "ms")

    cold = _first_result(cache="")
    yield Figure("from import to the first result", cold, "s", at_most=1)
    warm = _first_result(cache=os.environ["POOLDNN_CACHE_DIR"])
    yield Figure("the same with the kernel on disk", warm, "s")
