import ctypes as ct
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pooldnn as dnn

THREAD_POOL = """
#include <pthread.h>

typedef void (*share_function)(void *argument, int thread_id, int num_threads);
struct share { share_function function; void *argument; int id, count; pthread_t thread; };

static void *work(void *data) {
    struct share *share = data;
    share->function(share->argument, share->id, share->count);
    return 0;
}

void run_on_threads(share_function function, void *argument, int count) {
    struct share shares[count];
    for (int id = 0; id < count; id++) {
        shares[id] = (struct share){function, argument, id, count};
        pthread_create(&shares[id].thread, 0, work, &shares[id]);
    }
    for (int id = 0; id < count; id++) pthread_join(shares[id].thread, 0);
}
"""
X = np.random.default_rng(0).standard_normal((2, 5, 21, 19), np.float32)
EXPECTED = sliding_window_view(X, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))


def bound(impl=None):
    desc = dnn.PoolingDesc(
        alg="max", src=dnn.MemoryDesc(X.shape, "f32", "nchw"), kernel=3, stride=2
    )
    pd = dnn.PrimitiveDesc(desc, impl=impl)
    assert pd.impl_name.startswith(impl or "vec_nchw")
    y = np.full_like(EXPECTED, np.nan)
    return dnn.Primitive(pd).bind(src=X, dst=y), y


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler named cc")
    path = tmp_path_factory.mktemp("c") / "pool.so"
    command = "cc", "-shared", "-fPIC", "-pthread", "-x", "c", "-", "-o", path
    subprocess.run(command, input=THREAD_POOL, text=True, check=True)
    return str(path)


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_c_threads_need_no_gil(library, threads):
    run, y = bound()
    # PyDLL keeps the GIL for the whole call, so a share that entered Python would never end.
    ct.PyDLL(library).run_on_threads(run.c_function, ct.c_void_p(run.c_argument), threads)
    np.testing.assert_array_equal(y, EXPECTED)


def test_c_threads_run_the_reference_too(library):
    run, y = bound("ref")
    ct.CDLL(library).run_on_threads(run.c_function, ct.c_void_p(run.c_argument), 3)
    np.testing.assert_array_equal(y, EXPECTED)


@numba.njit(nogil=True)
def run_shares(function, argument, first, stop, count):
    for share in range(first, stop):
        function(argument, share, count)


def test_numba_loops_on_two_threads():
    run, y = bound()
    with ThreadPoolExecutor(2) as pool:
        halves = [
            pool.submit(run_shares, run.c_function, run.c_argument, i, i + 2, 4) for i in (2, 0)
        ]
    assert [half.exception() for half in halves] == [None, None]
    np.testing.assert_array_equal(y, EXPECTED)


@pytest.mark.parametrize("impl", [None, "ref"])
def test_a_share_out_of_range_does_nothing(impl):
    run, y = bound(impl)
    for thread_id, num_threads in (-1, 2), (2, 2), (0, 0):
        run.c_function(run.c_argument, thread_id, num_threads)
    assert np.isnan(y).all()
