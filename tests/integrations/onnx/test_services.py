"""What a long-running service meets: memory, signals, and other processes."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, declaration, normal, onnx_runtime, parsed

import pooldnn as dnn
from pooldnn.graph import sending
from pooldnn.graph.arenas import Arenas
from pooldnn.graph.network import instance_of
from pooldnn.integrations.onnx import load
from pooldnn.runtime import fingerprint

MB = 1 << 20
X = normal(4, 8, 12, 12)
STORED = Path(__file__).parents[2] / "stored" / "format_3" / "loaded_model.pickle"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="this host has no /proc")


def convolutions(dims, layers=2):
    weights = {f"w{n}": normal(dims[1], dims[1], 3, 3) / dims[1] for n in range(layers)}
    names = "x", *(f"h{n}" for n in range(1, layers)), "y"
    nodes = (f"{names[n + 1]} = Conv<pads=[1,1,1,1]>({names[n]}, w{n})" for n in range(layers))
    model = parsed(" ".join(nodes), {}, weights)
    model.graph.input.append(declaration("x", X, dims))
    model.graph.output[0].ClearField("type")
    return model


@pytest.fixture(autouse=True)
def new_worker():
    sending._received.clear()


def test_the_arenas_of_a_burst_are_given_back():
    arenas = Arenas()
    for arena in [arenas.take(20 * MB) for _ in range(8)]:
        arenas.give_back(arena, 20 * MB)
    assert [arena.size for arena in arenas.idle] == [20 * MB]
    sizes = []
    for _ in range(20):
        arenas.give_back(arena := arenas.take(MB), MB)
        sizes.append(arena.size // MB)
    assert sizes == [20] * 16 + [1] * 4


def test_small_arenas_and_those_in_steady_use_stay():
    arenas = Arenas()
    for arena in [arenas.take(MB) for _ in range(8)]:
        arenas.give_back(arena, MB)
    assert len(arenas.idle) == 8
    arenas = Arenas()
    _, *others = (arenas.take(20 * MB) for _ in range(3))
    for arena in others:
        arenas.give_back(arena, 20 * MB)
    assert len(arenas.idle) == 2


def test_memory_limit_counts_packed_weights():
    def held(net):
        return sum(each.nbytes for each in instance_of(net).timetable.allocations)

    model, plain = convolutions((1, 128, 56, 56)), 2 * 128 * 128 * 9 * 4
    assert held(load(model)) > 2 * plain
    assert held(net := load(model, memory_limit=6 * MB)) + net.memory_bytes < 6 * MB
    assert "winograd" not in net.explain()
    one_column = parsed("y = MatMul(x, w)", {"x": normal(64, 4096)}, {"w": normal(4096, 17)})
    need = held(net := load(one_column)) + net.memory_bytes + 64 * 17 * 4
    load(one_column, memory_limit=need)
    with pytest.raises(MemoryError, match=f"{need:,} bytes"):
        load(one_column, memory_limit=need - 1)


PEAK = """
import sys, numpy as np
from pooldnn.integrations.onnx import load
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
load("small.onnx")(x := np.ones((2, 1024), "f"))
before = peak()
load("large.onnx")(x)
print(peak() - before)
"""


@on_linux
@pytest.mark.parametrize(("batch", "external", "cache"), [(2, False, "cache"), ("N", True, "")])
def test_a_cold_start_holds_the_weights_once(batch, external, cache, tmp_path):
    w = normal(1024, 1024) / 32
    for name, layers in ("small", 1), ("large", 32):
        names = "x", *(f"h{n}" for n in range(1, layers)), "y"
        nodes = (
            f"m{n} = MatMul({names[n]}, w{n}) {names[n + 1]} = Mul(m{n}, s)" for n in range(layers)
        )
        constants = {f"w{n}": w + n for n in range(layers)} | {"s": normal(1024)}
        model = parsed(" ".join(nodes), {}, constants)
        model.graph.input.append(declaration("x", X, (batch, 1024)))
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=external)
    options = {"cwd": tmp_path, "env": os.environ | {"POOLDNN_CACHE_DIR": cache}}
    grown = int(subprocess.check_output([sys.executable, "-c", PEAK], **options))
    assert 0.7 < grown / (32 * w.nbytes) < 1.3


@on_linux
def test_no_memory_for_the_weights_is_our_error(tmp_path):
    model = parsed("y = MatMul(x, w)", {"x": normal(1, 16384)}, {})
    w = model.graph.initializer.add(name="w", dims=[16384, 8192], data_type=1, data_location=1)
    w.external_data.add(key="location", value="w")
    with open(tmp_path / "w", "wb") as file:
        file.truncate(512 * MB)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    code = """import resource, pytest, pooldnn as dnn
from pooldnn.integrations.onnx import load, outlining
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
assert isinstance(pytest.raises(MemoryError, load, "m.onnx").value, dnn.Error)"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="this host has no alarm")
def test_ctrl_c_stops_a_run_between_steps():
    net = load(convolutions((1, 64, 256, 256), 60), dnn.Engine(threads=1), alg="direct")
    x, y = np.ones((1, 64, 256, 256), "f"), np.full((1, 64, 256, 256), np.nan, "f")
    run, usual = net.bind(x=x, y=y), signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        run()
    signal.signal(signal.SIGVTALRM, usual)
    assert np.isnan(y).all()


def test_loading_in_a_thread_that_outlives_the_main_one(tmp_path):
    onnx.save(convolutions((1, 8, 12, 12)), tmp_path / "m.onnx")
    code = """import threading
def serve():
    threading.main_thread().join()
    from pooldnn.integrations.onnx import load
    print(load("m.onnx"))
threading.Thread(target=serve).start()"""
    options = {"cwd": tmp_path, "env": os.environ | {"POOLDNN_CACHE_DIR": ""}}
    assert b"Network(" in subprocess.check_output([sys.executable, "-c", code], **options)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("source", ["path", "external", "message", "reference"])
@pytest.mark.parametrize("dims", [X.shape, ("N", 8, "H", "W")])
def test_a_worker_loads_a_pickled_model_once(source, dims, protocol, tmp_path):
    model = given = convolutions(dims)
    expected = onnx_runtime(model, {"x": X})
    if source in ("path", "external"):
        onnx.save(model, given := tmp_path / "m.onnx", save_as_external_data=source == "external")
    net = load(given, dnn.Engine(isa="any") if source == "reference" else None)
    first, second = (pickle.loads(pickle.dumps(net, protocol)) for _ in range(2))
    assert first is second is not net and type(first) is type(net)
    assert_close(first(X), expected)
    assert np.array_equal(first(X), net(X)) and first.explain() == net.explain()
    assert pickle.loads(pickle.dumps(first)) is first


def test_a_model_from_a_file_goes_to_another_kind_of_cpu(tmp_path):
    onnx.save(model := convolutions(X.shape), path := tmp_path / "m.onnx")
    foreign = "neon" if dnn.Engine().isa != "neon" else "avx2"
    net = pickle.loads(pickle.dumps(load(path, dnn.Engine(isa=foreign, threads=3))))
    assert_close(net(X), onnx_runtime(model, {"x": X}))
    assert instance_of(net).engine.threads == 3


def test_a_network_with_no_model_goes_only_to_its_own_release(monkeypatch):
    graph = dnn.Graph()
    x = graph.input("x", dnn.MemoryDesc(X.shape, "f32", "nchw"))
    graph.output("y", graph.add(dnn.PoolingDesc(alg="max", src=x.desc, kernel=2), x))
    sent = pickle.dumps(dnn.Network(graph))
    assert np.array_equal(pickle.loads(sent)(X), dnn.max_pool(X, 2))
    with pytest.raises(dnn.Unimplemented, match="in each process"):
        pickle.dumps(dnn.Network(graph, dnn.Engine(isa="any")))
    monkeypatch.setattr(fingerprint, "SOURCE", "a later one")
    with pytest.raises(dnn.Unimplemented, match="loaded from a path"):
        pickle.loads(sent)


def test_a_stored_pickle_of_a_model_opens():
    """It is `x @ w` for `w[i, j] = i - j`, with external weights and an open batch."""
    x, w = normal(3, 32), np.subtract.outer(*[np.arange(32, dtype="f")] * 2)
    assert_close(pickle.loads(STORED.read_bytes())(x), [x @ w])


@pytest.mark.parametrize("batch", [2, "N"])
def test_dask_sends_a_model_to_its_processes(batch):
    net = load(model := convolutions((batch, 8, 12, 12)))
    lazy = dask.array.from_array(X, (2, -1, -1, -1)).map_blocks(net, meta=X[:0])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    y = lazy.compute(scheduler="processes", num_workers=1)
    assert_close(y, onnx_runtime(model, {"x": X}))
