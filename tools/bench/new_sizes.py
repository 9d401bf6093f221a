"""Fully convolutional networks on picture sizes that they have not seen, planning included."""

import time
from functools import partial
from itertools import product

import numpy as np
import onnx
import onnxruntime

import pooldnn as dnn
from pooldnn.integrations import onnx as backend
from pooldnn.runtime.cache import kernels
from tests.integrations.networks import TextDetector, unet, with_open_sizes
from tools.bench.figures import Figure

_SEEN, _UNSEEN = 5, 20
# Each network, with the sides of its pictures.
_NETWORKS = {
    "U-Net": (unet, range(192, 513, 16)),
    "text detector": (TextDetector, range(480, 1281, 32)),
}


def _seconds(run, x):
    start = time.perf_counter()
    run(x)
    return time.perf_counter() - start


def _onnx_runtime(session, x):
    return session.run(None, {"x": x})


def measure():
    rng, options = np.random.default_rng(0), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, (network, sides) in _NETWORKS.items():
        model = with_open_sizes(network())
        ours = backend.load(onnx.load_from_string(model), dnn.Engine(threads=1))
        theirs = partial(_onnx_runtime, onnxruntime.InferenceSession(model, options))
        sizes = rng.permutation(list(product(sides, sides)))[: _SEEN + _UNSEEN]
        times, compilations = [], []
        for size in sizes:
            x = rng.random((1, 3, *size), np.float32)
            times.append([_seconds(run, x) for run in (ours, theirs, ours)])
            compilations.append(kernels.compilations)
        first, peer, again = np.mean(times[_SEEN:], axis=0).tolist()
        yield Figure(f"{name}: a new size", 1e3 * first, "ms")
        yield Figure(f"{name}: the same size again", 1e3 * again, "ms")
        yield Figure(f"{name}: a new size, over ONNX Runtime's", first / peer, "x", at_most=1.5)
        late = compilations[-1] - compilations[_SEEN - 1]
        yield Figure(f"{name}: kernels compiled for {_UNSEEN} new sizes", late, "")
