"""The LIBXSMM front end beside the real library, on the blocked 2D layers and one thread.

It needs a C compiler and `libxsmm-dev`. The tests use `RealPooling` as their oracle.
"""

import ctypes as ct
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import astuple
from functools import cache, partial
from pathlib import Path

import numpy as np

from pooldnn.compat import libxsmm as xsmm
from pooldnn.core.memory import aligned_bytes
from tools.bench.cases import BLOCKED, LAYERS, MAX, Case, suites
from tools.bench.figures import Figure
from tools.bench.timing import best_seconds

SLOTS = [slot for slot in xsmm.TensorType if slot.name not in ("INPUT", "OUTPUT")]
_LIBRARIES = "-lxsmm", "-lxsmmnoblas", "-lpthread", "-lrt", "-ldl", "-lm"


class NotInstalled(Exception):
    pass


@cache
def driver() -> ct.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("libxsmm_driver.c"), Path(folder, "driver.so")
        try:
            probe = ["cc", "-E", "-x", "c", "-include", "libxsmm_dnn_pooling.h", "/dev/null"]
            subprocess.run(probe, check=True, capture_output=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            raise NotInstalled("needs cc and LIBXSMM 1.17: apt install gcc libxsmm-dev") from None
        command = ["cc", "-O2", "-shared", "-fPIC", source, "-o", library, *_LIBRARIES]
        subprocess.run(command, check=True)
        return ct.CDLL(str(library))


class RealPooling:
    """The real library's handle. A status other than success is a `RuntimeError` of that code."""

    def __init__(self, desc: xsmm.PoolingDesc) -> None:
        self._handle, self._threads, self._alive = ct.c_void_p(), desc.threads, {}
        fields = astuple(desc)
        self._check(
            driver().driver_create((ct.c_int * len(fields))(*fields), ct.byref(self._handle))
        )

    @staticmethod
    def _check(status: int) -> None:
        if status:
            raise RuntimeError(status)

    def create_tensor_datalayout(self, slot) -> xsmm.TensorDatalayout:
        words = (ct.c_int * 13)()
        self._check(driver().driver_layout(self._handle, slot, words))
        count, form, datatype, *dims = words
        types, sizes = tuple(dims[: 2 * count : 2]), tuple(dims[1 : 2 * count : 2])
        return xsmm.TensorDatalayout(types, sizes, form, datatype, slot)

    def get_scratch_size(self) -> int:
        size = ct.c_size_t()
        self._check(driver().driver_scratch_size(self._handle, ct.byref(size)))
        return size.value

    def bind_scratch(self, scratch: np.ndarray) -> None:
        self._alive["scratch"] = scratch
        self._check(driver().driver_bind_scratch(self._handle, ct.c_void_p(scratch.ctypes.data)))

    def bind_tensor(self, array: np.ndarray, slot) -> None:
        self._alive[slot] = array
        self._check(driver().driver_bind(self._handle, slot, ct.c_void_p(array.ctypes.data)))

    def execute(self, kind) -> None:
        """All the shares, each on a thread of its own."""
        self._check(driver().driver_execute(self._handle, kind, self._threads))

    def __del__(self) -> None:
        driver().driver_destroy(self._handle)


def bind_random(handle, seed: int = 0) -> dict[xsmm.TensorType, np.ndarray]:
    """Bind scratch and five tensors of seeded noise, borders included, to either kind of handle."""
    rng, arrays = np.random.default_rng(seed), {}
    for slot in SLOTS:
        layout = handle.create_tensor_datalayout(slot)
        noise = rng.standard_normal(layout.shape, np.float32).astype(layout.dtype)
        arrays[slot] = aligned_bytes(noise.nbytes).view(layout.dtype).reshape(layout.shape)
        arrays[slot][...] = noise
        handle.bind_tensor(arrays[slot], slot)
    # The real library overruns its own scratch size when the output is larger than the input.
    output = arrays[xsmm.TensorType.REGULAR_OUTPUT][0, 0]
    handle.bind_scratch(aligned_bytes(handle.get_scratch_size() + 64 * 4 * output.size))
    return arrays


def _race(case: Case) -> dict[str, float]:
    """By pass, the real library's time over ours."""
    desc = xsmm.PoolingDesc(*case.shape, *case.kernel, *case.stride, *case.pad)
    desc.pooling_type = xsmm.PoolingType.MAX if case.alg == MAX else xsmm.PoolingType.AVG
    real, ours = RealPooling(desc), xsmm.create_pooling(desc)
    theirs, mine = bind_random(real), bind_random(ours)
    ratios = {}
    for kind in xsmm.ComputeKind.FWD, xsmm.ComputeKind.BWD:
        times = best_seconds(partial(real.execute, kind), partial(ours.execute_st, kind, 0, 0))
        ratios[kind.name] = times[0] / times[1]
    for slot in xsmm.TensorType.REGULAR_OUTPUT, xsmm.TensorType.GRADIENT_INPUT:
        if not np.allclose(mine[slot], theirs[slot], atol=1e-4):
            raise SystemExit(f"{case.name}: pooldnn gives a wrong {slot.name}")
    return ratios


def measure() -> Iterator[Figure]:
    try:
        driver()
    except NotInstalled as error:
        raise SystemExit(f"this benchmark {error}") from None
    ratios: dict[str, list[float]] = {}
    for case in suites(LAYERS)["f32"]:
        if case.layout == BLOCKED and len(case.kernel) == 2:
            for name, ratio in _race(case).items():
                ratios.setdefault(name, []).append(ratio)
                yield Figure(f"{case.name} {name} over LIBXSMM", ratio, "x")
    for name, each in ratios.items():
        yield Figure(f"geometric mean, {name} over LIBXSMM", statistics.geometric_mean(each), "x")
