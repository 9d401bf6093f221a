"""The error of each Winograd tile, and of direct convolution, beside sums in float64."""

from collections.abc import Iterator

import numpy as np

import pooldnn as dnn
from tools.bench.figures import Figure


def error(kernel: int, unit: int | None, channels: int = 256) -> float:
    """The largest error over the largest output, on inputs as a ReLU leaves them."""
    rng = np.random.default_rng(0)
    x = np.maximum(rng.standard_normal((1, channels, 28, 28), np.float32), 0)
    w = rng.standard_normal((32, channels, kernel, kernel), np.float32)
    desc = dnn.ConvolutionDesc(
        src=dnn.MemoryDesc(x.shape, "f32", "nchw"),
        out_channels=len(w),
        kernel=kernel,
        alg="winograd" if unit else "direct",
        winograd_unit=unit,
    )
    pd = dnn.PrimitiveDesc(desc)
    windows = np.lib.stride_tricks.sliding_window_view(x[0], (kernel, kernel), (1, 2))
    exact = np.tensordot(w.astype(np.float64), windows, ((1, 2, 3), (0, 3, 4)))
    y = dnn.Primitive(pd)(x, weights=pd.pack_weights(w))
    return float(np.abs(y[0] - exact).max() / np.abs(exact).max())


def measure() -> Iterator[Figure]:
    for kernel in 2, 3, 5, 7:
        for unit in None, *(unit for unit in (4, 6, 8) if unit > kernel):
            name = f"{kernel}×{kernel}, " + (f"tile {unit}" if unit else "direct")
            yield Figure(name, 1e6 * error(kernel, unit), "ppm", at_most=200)
