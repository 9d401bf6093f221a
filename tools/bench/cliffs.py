"""Odd strides, dilations, windows and channel counts, beside the plain way, on one thread."""

import itertools
import statistics
import time
import timeit
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.testing import assert_allclose

import pooldnn as dnn
from tools.bench.figures import Figure
from tools.bench.timing import best_seconds

_MOST = 1.5  # times PyTorch's time
_LONG_SECONDS = 0.25  # such a call is timed once
_PICTURES = {1: (4000,), 2: (48, 48), 3: (10, 16, 16)}
# Inputs, outputs and groups.
_DENSE = [(1, 1, 1), (1, 32, 1), (3, 16, 1), (32, 1, 1), (64, 2, 1), (21, 21, 1), (64, 32, 1)]
_GROUPED = [(32, 32, 32), (3, 3, 3), (8, 64, 8), (32, 32, 16), (64, 16, 16), (64, 64, 4)]
_CHANNELS = _DENSE + _GROUPED
# For each rank: kernel, stride and dilation.
_WINDOWS = {
    1: [(1, 1, 1), (3, 1, 64), (4, 2, 1), (16, 8, 1), (127, 1, 1), (400, 160, 1)],
    2: [(1, 1, 1), (1, 2, 1), (2, 2, 1), (3, 1, 1), (3, 2, 1), (3, 1, 12), (8, 8, 1), (13, 1, 1)],
    3: [(2, 2, 1), (3, 1, 1), (3, 2, 2)],
}


class Layer(NamedTuple):
    call: str
    inputs: int
    outputs: int
    groups: int
    picture: tuple[int, ...]
    kernel: int
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    def __str__(self):
        channels = f"{self.inputs}>{self.outputs}" + f"/{self.groups}" * (self.groups > 1)
        window = f"k{self.kernel}s{self.stride}d{self.dilation}"
        return f"{self.call} {channels} {'x'.join(map(str, self.picture))} {window}"

    def calls(self, layout):
        """Ours and PyTorch's, on the same arrays."""
        rng, rank = np.random.default_rng(0), len(self.picture)
        x = rng.standard_normal((1, self.inputs, *self.picture), np.float32)
        if layout == "last":
            x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        first, second = (self.outputs, self.inputs)[:: 1 if self.call == "conv" else -1]
        w = rng.standard_normal((first, second // self.groups, *[self.kernel] * rank), np.float32)
        options = {
            name: getattr(self, name) for name in ("stride", "dilation", "padding", "groups")
        }
        theirs = getattr(torch.nn.functional, f"{self.call}{rank}d")
        return (
            partial(getattr(dnn, self.call), x, w, engine=dnn.Engine(threads=1), **options),
            partial(theirs, torch.from_numpy(x), torch.from_numpy(w), **options),
        )


_NAMED = {
    "inverse STFT": Layer("conv_transpose", 514, 1, 1, (400,), 512, 128),
    "STFT": Layer("conv", 1, 514, 1, (51200,), 512, 128),
    "dilated": Layer("conv_transpose", 16, 16, 1, (16, 16), 3, 2, 64),
    "FCN-32s": Layer("conv_transpose", 21, 21, 1, (16, 16), 64, 32),
    "FCN-8s": Layer("conv_transpose", 21, 21, 1, (32, 32), 16, 8),
    "bilinear": Layer("conv_transpose", 21, 21, 21, (32, 32), 16, 8),
    "wide": Layer("conv", 32, 32, 32, (96, 96), 41, padding=20),
    "patches": Layer("conv", 3, 192, 1, (224, 224), 16, 16),
    "one pixel": Layer("conv", 256, 512, 1, (7, 7), 7),
    "from one pixel": Layer("conv_transpose", 100, 256, 1, (1, 1), 4),
}


def layers():
    """By label, with a layout."""
    found = {f"{name}: {layer}": layer for name, layer in _NAMED.items()}
    for call, channels, rank in itertools.product(("conv", "conv_transpose"), _CHANNELS, _WINDOWS):
        for kernel, stride, dilation in _WINDOWS[rank]:
            shrink = 1 if call == "conv" else max(1, stride // 2)
            picture = tuple(size // shrink for size in _PICTURES[rank])
            padding = (kernel - 1) * dilation // 2 * (kernel > stride)
            layer = Layer(call, *channels, picture, kernel, stride, dilation, padding)
            found[str(layer)] = layer
    for (label, layer), layout in itertools.product(found.items(), ("planar", "last")):
        if layout == "planar" or max(layer.inputs, layer.outputs) > 1:
            yield f"{label} {layout}", layer, layout


def _ratio(ours, theirs):
    assert_allclose(ours(), np.asarray(theirs()), rtol=1e-3, atol=1e-2)
    if (once := timeit.timeit(ours, number=1)) > _LONG_SECONDS:
        return once / best_seconds(theirs)[0]
    mine, other = best_seconds(ours, theirs)
    return mine / other


def _first_call_on_a_reversed_view():
    picture = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    dnn.max_pool(picture, 2, axes=(0, 1))
    started = time.perf_counter()
    dnn.max_pool(picture[:, :, ::-1], 11, 3, 5, axes=(0, 1))
    return time.perf_counter() - started


def _long_int64_sums():
    x = np.random.default_rng(0).integers(0, 1000, 50_000)

    def plain():
        sums = np.cumsum(np.r_[0, x])
        return sums[1000:] - sums[:-1000]

    return _ratio(lambda: dnn.sum_pool(x, 1000, 1), plain)


def _int16_filter():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, (1, 1, side, side), np.int16) for side in (512, 5))
    floats = x.astype(np.float32), w.astype(np.float32)
    return _ratio(lambda: dnn.conv(x, w, dtype="s32"), lambda: dnn.conv(*floats))


# How to measure it, its unit and its limit.
_OTHERS = {
    "the first 11x11 maximum of a BGR view": (_first_call_on_a_reversed_view, "s", 1),
    "int64 sums of 1000, over NumPy's cumsum": (_long_int64_sums, "x", 3),
    "an int16 filter, over the same in f32": (_int16_filter, "x", 3),
}


def measure(match=""):
    """Of the sweep, only the layers that are slower than PyTorch's are listed."""
    torch.set_num_threads(1)
    for label, (run, unit, most) in _OTHERS.items():
        if match in label:
            yield Figure(label, run(), unit, at_most=most)
    ratios = []
    for label, layer, layout in layers():
        if match in label:
            ratios.append(_ratio(*layer.calls(layout)))
            if ratios[-1] > 1 or layer in _NAMED.values():
                yield Figure(label, ratios[-1], "x", at_most=_MOST)
    if ratios:
        name = f"our time over PyTorch's, on {len(ratios)} layers"
        yield Figure(f"{name}: geometric mean", statistics.geometric_mean(ratios), "x")
        yield Figure(f"{name}: worst", max(ratios), "x", at_most=_MOST)
    elif not any(match in label for label in _OTHERS):
        raise SystemExit(f"no case has {match!r} in its label")
