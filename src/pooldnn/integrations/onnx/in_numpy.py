"""What NumPy computes between networks. A warm start needs it, so it imports no `onnx`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid


class Unseeded(np.random.Generator):
    """A stream of random numbers, whose pickle gives other ones."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64())

    def __reduce__(self) -> Any:
        return Unseeded, ()


def normal(given: dict[str, Any], rng: np.random.Generator, shape: Any, real: Any) -> Array:
    scale, mean = given.get("scale", 1), given.get("mean", 0)
    return np.asarray(rng.standard_normal(shape, real) * scale + mean)


def uniform(given: dict[str, Any], rng: np.random.Generator, shape: Any, real: Any) -> Array:
    low, high = given.get("low", 0), given.get("high", 1)
    return np.asarray(rng.random(shape, real) * (high - low) + low)


def distinct(axis: int, is_sorted: bool, x: Array) -> list[Array]:
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis if x.ndim > 1 else None)
    if not is_sorted:
        order = firsts.argsort()
        firsts, inverse, counts = firsts[order], order.argsort()[inverse], counts[order]
    return [x.take(firsts, axis), firsts, inverse.ravel(), counts]


def chosen_boxes(kept: Array, overlap: Array) -> list[Array]:
    if not 0 <= overlap.item() <= 1:
        raise invalid("iou_threshold", overlap.item(), "must be from 0 to 1")
    found = (kept >= 0).nonzero()
    return [np.stack([*found[:2], kept[found]], 1)]


def transformed(x: Array, length: Array, *, axis: int, inverse: bool, half: bool) -> list[Array]:
    """NumPy's transform. The last axis holds a real part, and may hold an imaginary one."""
    wide = x.astype(np.promote_types(x.dtype, np.float32), "C")
    z = wide.view(np.promote_types(wide.dtype, np.complex64)) if x.shape[-1] == 2 else wide
    kinds = (np.fft.ifft, np.fft.irfft) if inverse else (np.fft.fft, np.fft.rfft)
    y = np.ascontiguousarray(kinds[half](z, length.item(), axis))
    return [y.view(y.real.dtype)]
