"""Networks on sizes that they have not seen, and what the first call at such a size adds."""

import time
import timeit
from functools import partial
from itertools import product

import numpy as np
import onnx.parser
import onnxruntime

import pooldnn as dnn
from pooldnn.integrations import onnx as backend
from pooldnn.runtime.cache import kernels
from tests.torch_networks import TextDetector, unet, with_open_sizes
from tools.bench.figures import Figure

_SEEN, _UNSEEN = 5, 20
# Each network, with the sides of its pictures.
_NETWORKS = {
    "U-Net": (unet, range(192, 513, 16)),
    "U-Net on thumbnails": (partial(unet, width=8), range(48, 145, 16)),
    "text detector": (TextDetector, range(480, 1281, 32)),
}
_ALLOWED_SHARE, _ALLOWED_MS = 0.1, 0.5  # a new size may add either to a run
_TINY = """<ir_version: 10, opset_import: ["": 22]>
    tiny (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        product = MatMul(x, w)
        y = Relu(product)
    }"""


def _milliseconds(run, x):
    start = time.perf_counter()
    run(x)
    return 1e3 * (time.perf_counter() - start)


def _onnx_runtime(session, x):
    return session.run(None, {"x": x})


def _pictures(name, network, sides):
    rng, options = np.random.default_rng(0), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = with_open_sizes(network())
    ours = backend.load(model, dnn.Engine(threads=1))
    theirs = partial(_onnx_runtime, onnxruntime.InferenceSession(model, options))
    sizes = rng.permutation(list(product(sides, sides)))[: _SEEN + _UNSEEN]
    pictures = [rng.random((1, 3, *size), np.float32) for size in sizes]
    times, compilations = [], []
    for x in pictures:
        times.append([_milliseconds(ours, x) for _ in range(2)])
        compilations.append(kernels.compilations)
    # Between our two calls, the peer would leave only one of them with cold caches.
    peer = np.array([_milliseconds(theirs, x) for x in pictures][_SEEN:])
    first, again = np.transpose(times[_SEEN:])
    run, added = float(np.median(again)), float(np.median(first - again))
    yield Figure(f"{name}: a size that it has seen", run, "ms")
    allowed = max(_ALLOWED_SHARE * run, _ALLOWED_MS)
    yield Figure(f"{name}: a new size adds", added, "ms", at_most=round(allowed, 1))
    yield Figure(
        f"{name}: ONNX Runtime's time over ours, on new sizes", peer.sum() / first.sum(), "x"
    )
    late = compilations[-1] - compilations[_SEEN - 1]
    yield Figure(f"{name}: kernels compiled for {_UNSEEN} new sizes", late, "")


def measure():
    for name, (network, sides) in _NETWORKS.items():
        yield from _pictures(name, network, sides)
    x, model = np.ones((1, 2), np.float32), onnx.parser.parse_model(_TINY)
    for sizes, shapes in ("fixed", {"x": x.shape}), ("open", None):
        call = partial(backend.load(model, shapes=shapes), x)
        seconds = float(np.median(timeit.repeat(call, number=1000, repeat=21))) / 1000
        yield Figure(f"a call of a tiny network of {sizes} sizes", 1e6 * seconds, "us", at_most=10)
