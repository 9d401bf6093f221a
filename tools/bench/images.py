"""Large pictures on one thread, beside SciPy and scikit-image."""

import importlib.util
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

import pooldnn as dnn
from tools.bench.figures import Figure
from tools.bench.timing import best_seconds

_SIDE = 4096
_TENTH_SIDE = 1296  # a tenth of the pixels, in whole 4×4 blocks
_DTYPES = {"f32": np.float32, "u8": np.uint8}


def _picture(shape, dtype) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, shape, dtype) if dtype == np.uint8 else rng.random(shape, dtype)


def _is_installed(package: str) -> bool:
    if not (found := bool(importlib.util.find_spec(package))):
        print(f"Skipping {package}: it is not installed.")
    return found


def _over_peer(name: str, peer, ours, seconds: float, target: float, tolerance=0.0) -> Figure:
    """These peers take a large part of a second, so the better of two calls is their time."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        expected = peer()
        times.append(time.perf_counter() - start)
    if not np.allclose(ours(), expected, rtol=0, atol=tolerance):
        sys.exit(f"{name}: pooldnn gives a wrong result")
    return Figure(name, min(times) / seconds, "×", at_least=target)


def _window_max(x, side, engine):
    return partial(dnn.max_pool, x, side, 1, side // 2, engine=engine)


def _rows_beyond_output(x, side, engine) -> float:
    """Python's peak allocation in a call, and the kernel's scratch, in rows of the picture."""
    tracemalloc.start()
    y = _window_max(x, side, engine)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    src = dnn.MemoryDesc((1, 1, *x.shape), x.dtype, "nchw")
    desc = dnn.PoolingDesc(alg="max", src=src, kernel=side, stride=1, padding=side // 2)
    return (peak - y.nbytes + dnn.PrimitiveDesc(desc, engine).scratchpad_size()) / x[0].nbytes


def _window_maxima(name, dtype, engine, with_scipy) -> Iterator[Figure]:
    x, tenth = _picture((_SIDE, _SIDE), dtype), _picture((_TENTH_SIDE,) * 2, dtype)
    calls = [_window_max(*problem, engine) for problem in ((x, 11), (x, 101), (tenth, 101))]
    narrow, wide, small = best_seconds(*calls)
    yield Figure(f"{name} 11×11 max", 1e3 * narrow, "ms")
    yield Figure(f"{name} 101×101 max", 1e3 * wide, "ms")
    yield Figure("  over the 11×11 one", wide / narrow, "×", at_most=2)
    yield Figure("  over a tenth of the pixels", wide / small, "×")
    yield Figure("  memory beyond the output", _rows_beyond_output(x, 101, engine), "rows")
    if with_scipy:
        from scipy.ndimage import maximum_filter

        peer = partial(maximum_filter, x, 101, mode="nearest")
        yield _over_peer("  speed over scipy.ndimage.maximum_filter", peer, calls[1], wide, 10)


def _block_mean(name, dtype, colours, engine, with_skimage) -> Iterator[Figure]:
    x, tenth = (_picture((side, side, *colours), dtype) for side in (_SIDE, _TENTH_SIDE))
    calls = [partial(dnn.avg_pool, image, 4, axes=(0, 1), engine=engine) for image in (x, tenth)]
    large, small = best_seconds(*calls)
    yield Figure(f"{name} 4×4 block mean, {'RGB' if colours else 'grey'}", 1e3 * large, "ms")
    yield Figure("  over a tenth of the pixels", large / small, "×")
    if with_skimage:
        from skimage.measure import block_reduce

        peer = partial(block_reduce, x, (4, 4, 1)[: x.ndim], np.mean)
        tolerance = 0.5 if dtype == np.uint8 else 1e-6  # it leaves a mean of integers unrounded
        label = "  speed over skimage.measure.block_reduce"
        yield _over_peer(label, peer, calls[0], large, 15, tolerance)


def measure() -> Iterator[Figure]:
    """Every call allocates its output, as the peers' do."""
    engine = dnn.Engine(threads=1)
    with_scipy, with_skimage = _is_installed("scipy"), _is_installed("skimage")
    for name, dtype in _DTYPES.items():
        yield from _window_maxima(name, dtype, engine, with_scipy)
        for colours in (), (3,):
            yield from _block_mean(name, dtype, colours, engine, with_skimage)
