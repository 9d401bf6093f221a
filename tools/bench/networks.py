"""Whole ONNX networks on pooldnn, ONNX Runtime and OpenVINO.

A race times one inference, from an ndarray to an ndarray. Each library lives in its own process
and they take turns; a time is the best of the rounds' medians.
"""

from __future__ import annotations

import multiprocessing as mp
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection

import numpy as np

from tools.bench.figures import Figure, with_mean

Run = Callable[[np.ndarray], np.ndarray]
ROUNDS, ROUND_SECONDS = 7, 0.1


def onnxruntime(path: str, threads: int) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def openvino(path: str, threads: int, shape: Sequence[int]) -> Run:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    model.reshape(list(shape))  # it is faster with a fixed shape
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


def pooldnn(path: str, threads: int) -> Run:
    import onnx

    import pooldnn as dnn
    from pooldnn.integrations import onnx as backend

    prepared = backend.prepare(onnx.load(path), engine=dnn.Engine(threads=threads))
    return lambda x: prepared.run([x])[0]


def serve(name: str, path: str, x: np.ndarray, threads: int, pipe: Connection) -> None:
    os.environ["POOLDNN_CACHE_DIR"] = pipe.recv()  # importing `tools` gave this process its own
    run = openvino(path, threads, x.shape) if name == "openvino" else globals()[name](path, threads)
    y = np.array(run(x))
    pipe.send(y)
    while pipe.recv():
        samples, deadline = [], time.perf_counter() + ROUND_SECONDS
        while len(samples) < 3 or time.perf_counter() < deadline:
            started = time.perf_counter()
            run(x)
            samples.append(time.perf_counter() - started)
        pipe.send(statistics.median(samples))


class Contender:
    def __init__(self, name: str, path: str, x: np.ndarray, threads: int) -> None:
        context = mp.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        context.Process(target=serve, args=(name, path, x, threads, far_end), daemon=True).start()
        far_end.close()
        self.pipe.send(os.environ["POOLDNN_CACHE_DIR"])
        try:
            self.result = self.pipe.recv()
        except EOFError:
            for child in mp.active_children():
                child.terminate()
            sys.exit(f"{name} cannot run {os.path.basename(path)}")

    def seconds(self) -> float:
        self.pipe.send(True)
        return self.pipe.recv()

    def stop(self) -> None:
        self.pipe.send(False)


def error(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def _networks(match: str, threads: int, *, int8: bool = False) -> list:
    from tools.bench import zoo  # it imports PyTorch, which the contenders' processes must not

    os.environ |= {"OMP_NUM_THREADS": str(threads), "ORT_DISABLE_TELEMETRY": "1"}
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    return [n for n in zoo.NETWORKS if match in n.name and (n.name in zoo.INT8 or not int8)]


def _race(network, int8: bool, threads: int) -> Figure:
    names, path = ("onnxruntime", "openvino", "pooldnn"), str(network.file(int8))
    field = [Contender(name, path, network.sample(), threads) for name in names]
    best = [np.inf] * len(field)
    for _ in range(ROUNDS):
        for i, contender in enumerate(field):
            time.sleep(0.1 * (threads > 1))  # let the last library's workers stop spinning
            best[i] = min(best[i], contender.seconds())
    for contender in field:
        contender.stop()
    theirs, ours = (error(contender.result, field[0].result) for contender in field[1:])
    # Roundings that tie differently grow through an int8 network, as between the two peers.
    if ours > (max(0.03, 2 * theirs) if int8 else max(1e-4, 10 * theirs)):
        sys.exit(f"{network.name} differs from ONNX Runtime's result by {ours:.1e}")
    times = ", ".join(f"{name} {1e3 * s:.2f} ms" for name, s in zip(names, best, strict=True))
    return Figure(network.name, min(best[:2]) / best[2], "x", detail=times)


def measure(match: str, threads: int, *, int8: bool = False) -> Iterator[Figure]:
    """The faster peer's time over ours."""
    races = (_race(network, int8, threads) for network in _networks(match, threads, int8=int8))
    return with_mean(races)


def measure_int8(match: str, threads: int) -> Iterator[Figure]:
    return measure(match, threads, int8=True)
