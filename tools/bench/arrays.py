"""Pictures, grids and series beside the fastest tool that their users have.

One thread. Each call allocates its output, as in a user's script. The two sides take turns, and a
time is the best of the rounds. The `sizes` rows are the exception: one pass over 200 pictures that
all differ in size, compilation included.
"""

# ruff: noqa: B023 - each job is run before the next is drawn

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

os.environ |= dict.fromkeys(("POOLDNN_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), "1")
os.environ["POOLDNN_CACHE_DIR"] = ""

import bottleneck as bn
import cv2
import numbagg
import numpy as np
import skimage.filters

import pooldnn as dnn
from pooldnn import ndimage
from tools.bench.figures import Figure, with_mean

ROUNDS = 7
rng = np.random.default_rng(0)
cv2.setNumThreads(1)


class Job(NamedTuple):
    name: str
    ours: Callable[[], np.ndarray]
    theirs: Callable[[], np.ndarray]
    tolerance: float | None = 0  # None where the peer defines another result
    once: bool = False


def picture(kind: str, side: int = 2048) -> np.ndarray:
    dtype = {"u8": np.uint8, "rgb": np.uint8, "u16": np.uint16, "f32": np.float32}[kind]
    return rng.uniform(0, 255, (side, side, 3) if kind == "rgb" else (side, side)).astype(dtype)


def filtered(name: str, *args: object, **options: object) -> Callable[[], np.ndarray]:
    return partial(getattr(ndimage, name), *args, axes=(0, 1), **options)


def filters(kind: str, sizes: list[int], sigmas: list[float], medians: list[int]) -> Iterator[Job]:
    x, rounding = picture(kind), 1e-3 if kind == "f32" else 1
    for n in sizes:
        square = np.ones((n, n), np.uint8)
        yield Job(
            f"max {n} {kind}", filtered("maximum_filter", x, n), lambda: cv2.dilate(x, square)
        )
        box = filtered("uniform_filter", x, n, mode="mirror")
        yield Job(f"box {n} {kind}", box, lambda: cv2.blur(x, (n, n)), rounding)
    for sigma in sigmas:
        taps = (2 * int(4 * sigma + 0.5) + 1,) * 2
        blur = filtered("gaussian_filter", x, sigma, mode="mirror")
        # OpenCV's 8-bit Gaussian has weights of eight bits.
        yield Job(
            f"gaussian {sigma} {kind}", blur, lambda: cv2.GaussianBlur(x, taps, sigma), 2 * rounding
        )
    for n in medians:
        median = filtered("median_filter", x, n, mode="nearest")
        yield Job(f"median {n} {kind}", median, lambda: cv2.medianBlur(x, n))


def edges_and_shapes(side: int, radius: int) -> Iterator[Job]:
    real, grey = picture("f32", side), picture("u8", side)
    disk = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    element, mask = disk.view(np.uint8), grey > 1
    weights = rng.dirichlet(np.ones(disk.size * 4)).reshape(2 * len(disk), -1).astype(np.float32)
    mirrored = {
        "sobel": (partial(ndimage.sobel, real), partial(cv2.Sobel, real, -1, 1, 0)),
        "laplace": (partial(ndimage.laplace, real), partial(cv2.Laplacian, real, -1)),
        "weights": (
            partial(ndimage.correlate, real, weights),
            partial(cv2.filter2D, real, -1, weights),
        ),
    }
    for name, (ours, theirs) in mirrored.items():
        yield Job(f"{name} {side}", partial(ours, mode="mirror"), theirs, 1e-2)
    yield Job(
        f"top-hat {side}",
        partial(ndimage.black_tophat, grey, footprint=disk, mode="nearest"),
        partial(cv2.morphologyEx, grey, cv2.MORPH_BLACKHAT, element),
    )
    yield Job(
        f"binary opening {side}",
        partial(ndimage.binary_opening, mask, disk),
        partial(cv2.morphologyEx, mask.view(np.uint8), cv2.MORPH_OPEN, element, borderValue=0),
    )
    clear = np.s_[radius:-radius, radius:-radius]  # of the border, which the peer leaves out
    yield Job(
        f"median of a disk {side}",
        lambda: ndimage.median_filter(grey, footprint=disk)[clear],
        lambda: skimage.filters.rank.median(grey, disk)[clear],
    )


def grids(shape: tuple[int, int], n: int) -> Iterator[Job]:
    ocean = rng.normal(285, 5, shape).astype(np.float32)
    ocean[rng.random(shape) < 0.3] = np.nan
    counts, blocks = rng.integers(0, 999, shape), (shape[0] // n, n, shape[1] // n, n)
    for name, theirs in ("avg", numbagg.nanmean), ("max", numbagg.nanmax), ("std", numbagg.nanstd):
        options = {"ddof": 1} if name == "std" else {}
        yield Job(
            f"coarsen {name} {n} with gaps",
            lambda: getattr(dnn, f"{name}_pool")(ocean, n, skipna=True, **options),
            lambda: theirs(ocean.reshape(blocks), axis=(1, 3)),
            1e-3,
        )
    yield Job(
        f"coarsen sum {n} int64",
        lambda: dnn.sum_pool(counts, n),
        lambda: counts.reshape(blocks).sum(1).sum(2),
    )


def rolling(shape: tuple[int, ...], windows: list[int]) -> Iterator[Job]:
    x = rng.standard_normal(shape)
    x[rng.random(shape) < 0.001] = np.nan
    for n in windows:
        for name, theirs in ("avg", bn.move_mean), ("max", bn.move_max), ("std", bn.move_std):
            options = {"padding": [(n - 1, 0)], "axes": 0, "skipna": True, "min_count": 2}
            yield Job(
                f"rolling {name} {n} {'table' if x.ndim > 1 else 'series'}",
                lambda: getattr(dnn, f"{name}_pool")(x, n, 1, **options),
                lambda: theirs(x, n, min_count=2, axis=0),
                1e-6,
            )


def sizes(low: int, high: int) -> Iterator[Job]:
    source, shapes = picture("rgb", high), rng.integers(low, high, (200, 2))
    photographs = [source[:h, :w].copy() for h, w in shapes]
    yield Job(
        "sizes: thumbnails",
        lambda: [dnn.adaptive_avg_pool(x, (96, 128), axes=(0, 1)) for x in photographs][-1],
        lambda: [cv2.resize(x, (128, 96), interpolation=cv2.INTER_AREA) for x in photographs][-1],
        tolerance=None,
        once=True,
    )

    def one_pixel_of_each(blur):
        """Whichever side kept its results whole first would pay for a gigabyte of fresh memory."""
        return np.array([blur(x)[9, 9].copy() for x in photographs])

    yield Job(
        "sizes: box 15",
        lambda: one_pixel_of_each(lambda x: filtered("uniform_filter", x, 15, mode="mirror")()),
        lambda: one_pixel_of_each(lambda x: cv2.blur(x, (15, 15))),
        tolerance=1,
        once=True,
    )


def jobs() -> Iterator[Job]:
    yield from filters("u8", [3, 15, 101], [1, 4], [3, 5])
    yield from filters("rgb", [3, 101], [1, 4], [3])
    yield from filters("u16", [5, 51], [], [])
    yield from filters("f32", [3, 15, 101], [1, 4], [3, 5])
    yield from edges_and_shapes(512, 3)
    yield from edges_and_shapes(2048, 12)
    yield from grids((1800, 3600), 4)
    yield from rolling((2_000_000,), [10, 1000, 100_000])
    yield from rolling((100_000, 32), [365])
    yield from sizes(900, 1800)


def timed(call: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def _race(job: Job) -> Figure:
    (ours, got), (theirs, expected) = timed(job.ours), timed(job.theirs)
    if got.shape != expected.shape or not (
        job.tolerance is None
        or np.allclose(got.astype(float), expected, rtol=0, atol=job.tolerance, equal_nan=True)
    ):
        sys.exit(f"{job.name} differs from the peer's result")
    for _ in range(0 if job.once else ROUNDS):
        ours, theirs = min(ours, timed(job.ours)[0]), min(theirs, timed(job.theirs)[0])
    times = f"peer {1e3 * theirs:.2f} ms, pooldnn {1e3 * ours:.2f} ms"
    return Figure(job.name, theirs / ours, "x", detail=times)


def measure(match: str) -> Iterator[Figure]:
    """The peer's time over ours."""
    return with_mean(_race(job) for job in jobs() if match in job.name)
