"""A case's input and weights, and their physical forms."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tools.bench.cases import BLOCK, Case


def dtype_of(case: Case) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16 if case.dtype == "bfloat16" else case.dtype)


def aligned(source: np.ndarray) -> np.ndarray:
    """A C-ordered copy that starts on a 64-byte boundary."""
    raw = np.empty(source.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + source.nbytes].view(source.dtype).reshape(source.shape)
    copy[...] = source
    return copy


def pack(x: np.ndarray, case: Case) -> np.ndarray:
    """Logical order to the layout's physical order."""
    if case.layout == "channels_last":
        x = np.moveaxis(x, 1, -1)
    elif case.layout == "blocked":
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % BLOCK)] + [(0, 0)] * (x.ndim - 2))
        x = np.moveaxis(x.reshape(len(x), -1, BLOCK, *x.shape[2:]), 2, -1)
    return aligned(x)


def unpack(y: np.ndarray, case: Case) -> np.ndarray:
    if case.layout == "channels_last":
        return np.moveaxis(y, -1, 1)
    if case.layout == "blocked":
        return np.moveaxis(y, -1, 2).reshape(len(y), -1, *y.shape[2:-1])[:, : case.out_shape[1]]
    return y


def buffers(case: Case, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pack(x, case), pack(np.zeros(case.out_shape, x.dtype), case)


def weights(case: Case) -> np.ndarray:
    w = np.random.default_rng(1).standard_normal(case.weights_shape, np.float32)
    return w / np.float32(np.sqrt(w[0].size))


def make_input(case: Case) -> np.ndarray:
    rng = np.random.default_rng(0)
    if case.dtype == "uint8":
        return rng.integers(0, 256, case.shape, np.uint8)
    return rng.standard_normal(case.shape, np.float32).astype(dtype_of(case))
