"""Pool a photograph in three layouts, beside NumPy, classify it, and embed a few sentences."""

import argparse
import functools
import sys
import timeit
from pathlib import Path

import numpy as np
from skimage import data, io

import pooldnn as dnn
from tools.classify import classify
from tools.embed import embed

LAYOUTS = {"planar": "nchw", "channels-last": "nhwc", "blocked": "nChw8c"}
# Algorithm, kernel and stride. The last one makes the picture.
POOLINGS = [("max", 3, 2), ("avg_include_padding", 4, 4)]


def numpy_pool(x, alg, kernel, stride):
    """NumPy's quickest way for small windows: one pass over a strided view for each tap."""
    windows = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), axis=(2, 3))
    taps = [windows[:, :, ::stride, ::stride, i, j] for i, j in np.ndindex(kernel, kernel)]
    if alg == "max":
        return functools.reduce(np.maximum, taps)
    return functools.reduce(np.add, taps) / np.float32(len(taps))


def microseconds(run):
    return 1e6 * min(timeit.repeat(run, number=1, repeat=20))


def race(planes, alg, kernel, stride, engine):
    """Print a row for each layout, and return the pooled planes."""
    planar = dnn.MemoryDesc(planes.shape, "f32", "nchw")
    by_numpy = functools.partial(numpy_pool, planes, alg, kernel, stride)
    expected, numpy_time = by_numpy(), microseconds(by_numpy)
    print(f"\n{alg}, {kernel}×{kernel} at stride {stride}: NumPy takes {numpy_time:.0f} µs")
    for layout, tag in LAYOUTS.items():
        src_desc = dnn.MemoryDesc(planes.shape, "f32", tag)
        desc = dnn.PoolingDesc(alg=alg, src=src_desc, kernel=kernel, stride=stride)
        pd = dnn.PrimitiveDesc(desc, engine)
        dst = dnn.Memory(pd.dst_desc)
        run = dnn.Primitive(pd).bind(src=dnn.reorder(planes, planar, src_desc), dst=dst)
        time = microseconds(run)
        pooled = dnn.reorder(dst, dst.desc, dnn.MemoryDesc(expected.shape, "f32", "nchw")).array
        if not np.allclose(pooled, expected, rtol=1e-6, atol=0):
            sys.exit(f"{pd.impl_name} differs from NumPy in the {layout} layout")
        speed = f"{time:6.0f} µs {numpy_time / time:6.1f}× NumPy"
        print(f"  {layout:14}{tag:8}{pd.impl_name:20}{speed}, same result")
    return pooled


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tools.demo", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/pooled.png"))
    output = parser.parse_args(arguments).output

    photograph = data.coffee()
    planes = np.ascontiguousarray(photograph.transpose(2, 0, 1)[None], np.float32)
    engine = dnn.Engine(threads=1)
    print(f"A {photograph.shape[1]}×{photograph.shape[0]} RGB photograph in f32, on {engine}.")

    src = dnn.MemoryDesc(planes.shape, "f32", "nchw")
    average = dnn.PoolingDesc(alg="avg_include_padding", src=src, kernel=4)
    print("\nDispatch of a planar 4×4 average:")
    print(dnn.PrimitiveDesc(average, engine).explain())

    for pooling in POOLINGS:
        pooled = race(planes, *pooling, engine)
    output.parent.mkdir(parents=True, exist_ok=True)
    io.imsave(output, np.rint(pooled[0].transpose(1, 2, 0)).astype(np.uint8))
    print(f"\nWrote the {pooled.shape[3]}×{pooled.shape[2]} pooled picture to {output}.\n")
    classify(photograph, engine)
    print()
    embed(engine)


if __name__ == "__main__":
    main()
