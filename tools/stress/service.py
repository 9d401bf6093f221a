"""Scenarios for a text encoder in a service: loaded from a file, and called at any size."""

import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime as ort
from numpy.random import default_rng
from numpy.testing import assert_allclose
from onnx import numpy_helper

import pooldnn as dnn
from pooldnn.integrations.onnx import load
from pooldnn.runtime.cache import kernels
from tools.stress.harness import (
    in_forked_child,
    interrupted,
    meanwhile,
    resident_megabytes,
    scenario,
    with_one_heap,
)

_WORDS, _WIDTH, _HEADS = 500, 128, 4
_FOLDER = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
_LAYER = """
    n{0} = LayerNormalization(x{0}, gain)
    q{0} = MatMul(n{0}, wq{0})
    k{0} = MatMul(n{0}, wk{0})
    v{0} = MatMul(n{0}, wv{0})
    a{0} = Attention<q_num_heads = {heads}, kv_num_heads = {heads}>(q{0}, k{0}, v{0})
    s{0} = Add(x{0}, a{0})
    u{0} = MatMul(s{0}, wu{0})
    g{0} = Gelu(u{0})
    x{1} = Add(s{0}, g{0})
"""


class Encoder:
    """A small transformer in a file, with ONNX Runtime as its oracle."""

    def __init__(self, layers=2, seed=0):
        body = "".join(_LAYER.format(n, n + 1, heads=_HEADS) for n in range(layers))
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 23]>
            encoder (int64[N, S] ids) => (float[N, S, {_WIDTH}] x{layers}) {{
                x0 = Gather(table, ids) {body}
            }}""")
        rng, square = default_rng(seed), (_WIDTH, _WIDTH)
        weights = {f"w{w}{n}": rng.normal(0, 0.05, square) for w in "qkvu" for n in range(layers)}
        weights |= {"table": rng.normal(size=(_WORDS, _WIDTH)), "gain": np.ones(_WIDTH)}
        for name, value in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
        self.path = Path(_FOLDER.name, f"{layers}-{seed}-{os.getpid()}.onnx")
        onnx.save(model, self.path)
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        self._oracle = ort.InferenceSession(self.path, options)

    def load(self):
        return load(self.path, dnn.Engine(threads=2))

    def check(self, net, size=(2, 40), seed=0):
        ids = default_rng(seed).integers(0, _WORDS, size)
        assert_allclose(net(ids), self._oracle.run(None, {"ids": ids})[0], 1e-3, 1e-3)


def _with_a_cache_of_its_own():
    os.environ["POOLDNN_CACHE_DIR"] = str(folder := Path(_FOLDER.name, "cache"))
    return folder


@scenario
def sixteen_threads_at_random_sizes(seconds=600, most_megabytes=20):
    """Over the second half of the time, memory grows by less than so much."""
    with_one_heap()
    net = (encoder := Encoder()).load()

    def work(thread):
        rng, calls = default_rng([thread, quarter]), 0
        while time.monotonic() < deadline:
            size = rng.integers(1, 9), int(2 ** rng.uniform(0, 9))
            if (calls := calls + 1) % 8 == 1:
                encoder.check(net, size, calls)
            else:
                assert np.isfinite(net(rng.integers(0, _WORDS, size))).all()
        return calls

    sizes, calls = [], 0
    with ThreadPoolExecutor(16) as threads:
        for quarter in range(4):  # noqa: B007 - `work` reads it
            deadline = time.monotonic() + seconds / 4
            calls += sum(threads.map(work, range(16)))
            sizes.append(resident_megabytes())
    print(f"{calls} calls. MB after each quarter:", *map(round, sizes))
    assert sizes[3] - sizes[1] < most_megabytes


@scenario
def ten_times_the_batch_length_and_layers():
    """Time and memory follow the work, which for attention grows with the square of the length."""

    def measured(layers, size):
        net = (encoder := Encoder(layers)).load()
        encoder.check(net, size)
        ids, seconds = np.zeros(size, np.int64), []
        for _ in range(5):
            started = time.perf_counter()
            net(ids)
            seconds.append(time.perf_counter() - started)
        return np.array([np.median(seconds), net.memory_bytes])

    usual = measured(4, (4, 256))
    larger = {"batch": (4, (40, 256)), "length": (4, (4, 2560)), "layers": (40, (4, 256))}
    for name, given in larger.items():
        slower, more = measured(*given) / usual
        print(f"ten times the {name}: {slower:.1f} times the time, {more:.1f} times the memory")
        assert slower < (100 if name == "length" else 20) and more < 11


@scenario
def fork_and_ctrl_c_while_the_cache_fills():
    _with_a_cache_of_its_own()
    first, seeds = Encoder(1), itertools.count(1)

    def loads():
        (encoder := Encoder(1, next(seeds))).check(encoder.load())

    def in_the_child():
        assert np.isfinite(first.load()(np.zeros((1, 9), np.int64))).all()

    with meanwhile(loads):
        for _ in range(3):
            time.sleep(0.05)
            in_forked_child(in_the_child)
    for attempt in range(6):
        interrupted(loads, 0.02 * attempt)
        first.check(first.load())


@scenario
def damaged_cache_entries(count=300):
    """Each load finds a few files cut, lengthened, garbled or exchanged, and must be right."""
    folder, encoder, rng = _with_a_cache_of_its_own(), Encoder(1), default_rng(0)
    for _ in range(count):
        kernels.clear()
        encoder.check(encoder.load())
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        for path in rng.choice(files, 3):
            own, other = path.read_bytes(), rng.choice(files).read_bytes()
            at, noise = rng.integers(len(own) + 1), rng.bytes(rng.integers(1, 9))
            damages = own[:at], own + noise, own[:at] + noise + own[at + len(noise) :], other
            path.unlink()  # an earlier network may still map it
            path.write_bytes(damages[rng.integers(len(damages))])
