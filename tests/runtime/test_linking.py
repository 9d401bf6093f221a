"""Loading a kernel into a process whose address space is full of holes, as after large arrays."""

import subprocess
import sys

import pytest

SCRIPT = """
import ctypes as ct, mmap
import numpy as np
import pooldnn as dnn

libc, page, gap = ct.CDLL(None), mmap.PAGESIZE, 5 << 30
libc.mmap.restype = ct.c_void_p
libc.mmap.argtypes = [ct.c_void_p, ct.c_size_t, ct.c_int, ct.c_int, ct.c_int, ct.c_long]


def reserve(size):
    return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)


x = np.ones((9, 9), np.float32)
dnn.avg_pool(x, 2)
start = reserve(8 * gap)
for _ in range(10**6):  # fill the holes that lie close together
    if reserve(page) < start:
        break
for hole in range(1, 8):
    libc.munmap(ct.c_void_p(start + hole * gap), ct.c_size_t(page))
print(dnn.avg_pool(x, 3, padding=1)[0, 0] * 9)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a Windows host has no mmap to make holes with")
def test_code_reaches_its_constants_when_free_pages_lie_far_apart():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "4.0"), done.stderr
