"""Many kernels as one call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.core import pointers
from pooldnn.runtime.array_calls import layouts_reader
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.primitive import native_kernel

SHAPE = 2, 16, 128, 128
HALVINGS = 6  # from a step that threads share down to one that they do not


def halvings(threads):
    """From buffer 0 to buffer 1, through two halves of buffer 2 in turn."""
    steps, src, here = [], dnn.MemoryDesc(SHAPE, "f32", "nchw"), Place(0)
    half = src.nbytes // 4
    for index in range(HALVINGS):
        pd = dnn.PrimitiveDesc(dnn.PoolingDesc(alg="max", src=src, kernel=2))
        there = Place(1) if index == HALVINGS - 1 else Place(2, index % 2 * half)
        steps.append(Launch(native_kernel(dnn.Primitive(pd)), {"src": here, "dst": there}))
        src, here = pd.dst_desc, there
    return KernelCall(steps, threads, buffers=3)


def is_right(call, seed):
    x = np.random.default_rng(seed).random(SHAPE, np.float32)
    y, between = np.zeros((2, 16, 2, 2), np.float32), np.zeros(x.nbytes // 2, np.uint8)
    call(x.ctypes.data, y.ctypes.data, between.ctypes.data)
    return np.array_equal(y, x.reshape(2, 16, 2, 64, 2, 64).max((3, 5)))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_step_sees_all_of_the_one_before(threads):
    call = halvings(threads)
    assert all(is_right(call, seed) for seed in range(8))


def test_threads_run_one_call_on_buffers_of_their_own():
    call = halvings(2)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, [call] * 24, range(24)))


def test_an_address_is_numpys_own():
    view = np.zeros((3, 4))[::-1, 1:]
    assert pointers.address_of(view) == view.ctypes.data


def test_a_key_of_layouts_tells_apart_all_but_the_elements():
    x, key = np.zeros((4, 4), "f4"), layouts_reader()
    unaligned = np.frombuffer(bytes(65), "f4", offset=1).reshape(4, 4)
    others = [x[:3], x.T, x[None], x.view("i4"), x.astype(">f4"), unaligned, np.ma.array(x), None]
    assert key(x, None) == key(x + 1, None)
    assert len({key(each, None) for each in [x, *others]}) == 1 + len(others)
