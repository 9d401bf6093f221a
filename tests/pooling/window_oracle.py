"""Pooling with gaps and borders, from np.pad, sliding windows and NumPy's nan-functions."""

import warnings

import numpy as np
import scipy.stats
from numpy.lib.stride_tricks import sliding_window_view

REDUCERS = {
    "max": np.nanmax,
    "min": np.nanmin,
    "sum": np.nansum,
    "avg": np.nanmean,
    "var": np.nanvar,
    "std": np.nanstd,
    "median": np.nanmedian,
    "lp": lambda x, axis: np.sqrt(np.nansum(x * x, axis)),
    "mode": lambda x, axis: scipy.stats.mode(x, axis, nan_policy="omit").mode,
}


def expected(name, x, kernel, stride, padding, mode="constant", min_count=1, **options):
    """Over the last axes of `x`, whose gaps are NaN. So are the result's."""
    rank = len(kernel)
    widths = [(0, 0)] * (x.ndim - rank) + list(padding)
    constant = {"constant_values": np.nan} if mode == "constant" else {}
    padded = np.pad(x.astype(np.float64), widths, mode, **constant)
    windows = sliding_window_view(padded, kernel, tuple(range(-rank, 0)))
    windows = windows[..., *(slice(None, None, step) for step in stride), *[slice(None)] * rank]
    windows = windows.reshape(*windows.shape[:-rank], -1)
    with warnings.catch_warnings(action="ignore"):
        result = REDUCERS[name](windows, axis=-1, **options)
    return np.where((~np.isnan(windows)).sum(-1) < min_count, np.nan, result)
