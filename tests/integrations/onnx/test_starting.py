"""Whole networks in the disk cache."""

import os
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, declaration, floats, ints, normal, onnx_runtime, parsed
from typer.testing import CliRunner

import pooldnn as dnn
from pooldnn.cli.shell import app
from pooldnn.compat import onnxruntime as stand_in
from pooldnn.core import files, system
from pooldnn.graph.network import instance_of
from pooldnn.integrations.onnx import load
from pooldnn.integrations.onnx.origin import Origin
from pooldnn.runtime import disk

X = normal(2, 3, 256)
CONSTANTS = {
    "w": normal(256, 256) / 16,
    "table": normal(100, 256),
    "yes": np.array(True),
    "zero": floats(0).reshape(()),
    "none": ints(0).reshape(()),
    "one": ints(1).reshape(()),
    "wider": floats(1, 1, 1.3),
}
LAYER = "m = MatMul(x, w) y = Tanh(m)"
BODIES = {
    "a layer": LAYER,
    "positions": """s = Shape(x) n = Gather(s, one) r = Range(none, n, one) t = Gather(table, r)
        y = Add(x, t)""",
    "a resize": 'y = Resize<mode="linear">(x, , wider)',
    "stages": "g = Greater(x, zero) n = NonZero(g) f = Cast<to=1>(n) y = Relu(f)",
    "unlike branches": """s = ReduceSum<keepdims=0>(x) g = Greater(s, zero) y = If(g) <
        then_branch = a () => (float p) { p = MatMul(x, w) },
        else_branch = b () => (float q) { q = Concat<axis=1>(x, x) }>""",
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="this host has no /proc")


def model_of(body=LAYER, dims=("N", "S", 256), **constants):
    model = parsed(body, {}, CONSTANTS | constants)
    model.graph.input.append(declaration("x", X, dims))
    model.graph.output[0].ClearField("type")
    return model


def saved(model, path="m.onnx", **options):
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), path, **options)
    return path


def is_right(net, model, x=X):
    assert_close(net(x), onnx_runtime(model, {"x": x}))
    return True


def in_python(code, **options):
    head = "import pickle, sys, numpy as np\nfrom pooldnn.integrations.onnx import load\n"
    return subprocess.Popen([sys.executable, "-c", head + code], stdout=subprocess.PIPE, **options)


@pytest.fixture(autouse=True)
def networks(tmp_path, monkeypatch):
    """The cache's folder of networks. It is new, but the kernels are those of other tests."""
    monkeypatch.chdir(tmp_path)
    (cache := tmp_path / "cache").mkdir(0o700)
    if sys.platform != "win32":
        (cache / "kernels").symlink_to(disk.usable_cache().folder / "kernels")
    monkeypatch.setenv("POOLDNN_CACHE_DIR", str(cache))
    return cache / "networks"


def with_kernels_of_its_own():
    if os.path.islink("cache/kernels"):
        os.unlink("cache/kernels")


@pytest.fixture
def plannings(monkeypatch):
    done, planned = [], Origin.planned
    monkeypatch.setattr(Origin, "planned", lambda self: done.append(1) or planned(self))
    return done


def test_a_warm_start_imports_no_planner_and_gives_the_same_bits():
    cases = {
        saved(model_of(body, dims), f"{name}{dims[0]}.onnx")
        for name, body in BODIES.items()
        for dims in (("N", "S", 256), X.shape)
    }
    expected = {path: load(path)(X) for path in cases}
    np.save("x.npy", X)
    code = f"""y = {{path: load(path)(np.load("x.npy")) for path in {cases}}}
from pooldnn.compat.onnxruntime import InferenceSession
InferenceSession("a layerN.onnx").run(None, {{"x": np.load("x.npy")}})
sys.stdout.buffer.write(pickle.dumps((y, list(sys.modules))))"""
    results, modules = pickle.loads(in_python(code).communicate()[0])
    np.testing.assert_equal(results, expected)
    assert not {"onnx", "pydantic", "pooldnn.graph.passes", "pooldnn.kernel.plan"} & {*modules}


def test_importing_the_package_imports_next_to_nothing():
    code = "import sys, pooldnn; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "llvmlite", "pydantic"} & {*modules}
    assert {*dnn.__all__} <= {*dir(dnn)} and callable(dnn.export) and not hasattr(dnn, "nothing")


@pytest.mark.parametrize("body", BODIES)
def test_an_entry_learns_new_classes_of_sizes_and_keeps_the_old(body, plannings):
    path = saved(model := model_of(BODIES[body]))
    inputs = [abs(normal(2, 40, 256)), -abs(normal(1, 1, 256))]
    assert all(is_right(load(path), model, x) for x in inputs) and len(plannings) == 2
    assert all(is_right(load(path), model, x) for x in inputs) and len(plannings) == 2


def test_threads_that_meet_a_new_class_plan_the_model_once(plannings):
    is_right(load(path := saved(model := model_of())), model)
    net, right = load(path), []
    work = lambda n: right.append(is_right(net, model, normal(1, n % 2, 256)))  # noqa: E731
    threads = [threading.Thread(target=work, args=[n]) for n in range(8)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert (right, len(plannings)) == ([True] * 8, 2)


@pytest.mark.parametrize("body", ["a layer", "stages"])
@pytest.mark.parametrize("dims", [("N", "S", 256), X.shape])
def test_a_warm_network_has_every_member(body, dims):
    y = (cold := load(path := saved(model_of(BODIES[body], dims))))(X)
    (warm := load(path))(X)
    members = "inputs", "outputs", "metadata", "memory_bytes", "__class__"
    assert [getattr(warm, name) for name in members] == [getattr(cold, name) for name in members]
    assert [step.name for step in warm.profile(X)] == [step.name for step in cold.profile(X)]
    warm.bind(x=X, y=(bound := np.zeros_like(y)))()
    assert np.array_equal(bound, y) and warm.explain() == cold.explain()


def test_a_warm_network_exports_the_same_object(tmp_path):
    path = saved(model_of(dims=X.shape))
    for folder in "cold", "warm":
        dnn.export(load(path), tmp_path / folder, "net")
    assert len({(tmp_path / folder / "net.o").read_bytes() for folder in ("cold", "warm")}) == 1


def test_a_warm_network_names_a_bad_index_without_planning(plannings):
    path = saved(model_of("i = Cast<to=7>(x) y = Gather<axis=1>(x, i)"))
    for _ in range(2):
        with pytest.raises(dnn.InvalidArguments, match="'y': the index 7 .* axis of 3 entries"):
            load(path)(np.full_like(X, 7))
    assert len(plannings) == 1


def test_each_option_is_in_the_key(plannings):
    path = saved(model_of())
    options = [{}, {"precision": "fast"}, {"alg": "direct"}, {"memory_limit": 1 << 30}]
    options += {"shapes": {"x": X.shape}}, {"engine": dnn.Engine(threads=37)}
    for each in options * 2:
        load(path, **each)(X)
    assert len(plannings) == len(options)


@pytest.mark.parametrize("external", [False, True])
def test_a_file_of_the_same_size_and_date_is_another_model(external, plannings):
    options = {"save_as_external_data": external, "location": "w.bin"}
    models = [model_of(w=normal(256, 256)) for _ in range(2)]
    for model in models * 2:
        if external and os.path.exists("w.bin"):
            os.remove("w.bin")
        path = saved(model, **options)
        for name in "m.onnx", *["w.bin"] * external:
            os.utime(name, (10**9, 10**9))
        assert is_right(load(path), model)
    assert len(plannings) == 2


@pytest.mark.parametrize("start", ["cold", "warm", "with no cache"])
def test_a_network_outlives_its_files_and_the_cache(start, monkeypatch):
    path = saved(model := model_of(), save_as_external_data=True, location="w.bin")
    if start == "with no cache":
        monkeypatch.setenv("POOLDNN_CACHE_DIR", "")
    elif start == "warm":
        load(path)(X)
    net = load(path)
    for name in path, "w.bin":
        with open(name, "wb") as file:
            file.write(b"gone")
    if start != "with no cache":
        with_kernels_of_its_own()
        assert CliRunner().invoke(app, ["cache", "clear"]).exit_code == 0
    assert is_right(net, model) and is_right(net, model, normal(1, 1, 256))
    assert is_right(pickle.loads(pickle.dumps(net)), model)


@pytest.mark.parametrize("damage", ["empty", "cut", "garbled", "another's", "missing"])
def test_a_damaged_file_is_a_miss(damage, networks, plannings):
    path, model = saved(model_of(), save_as_external_data=True, location="w.bin"), model_of()
    load(path)(X)
    good = {each: each.read_bytes() for each in networks.iterdir()}
    assert len(good) == 5  # two entries, two copies and the packed weights
    for (file, own), other in zip(good.items(), [b"x" * 99, *good.values()], strict=False):
        middle = len(own) // 2
        garbled = own[:middle] + bytes([own[middle] ^ 1]) + own[middle + 1 :]
        bad = {"empty": b"", "cut": own[:-9], "garbled": garbled, "another's": other}
        file.unlink()
        if damage in bad:
            file.write_bytes(bad[damage])
        net = load(path)
        assert is_right(net, model) and net.explain()
        del net
        plannings.clear()
        assert is_right(load(path), model) and not plannings


def test_a_warm_start_puts_back_the_copy_of_its_file(networks, plannings):
    load(path := saved(model_of(dims=X.shape)))
    (copy,) = (each for each in networks.iterdir() if each.stat().st_size == os.path.getsize(path))
    copy.unlink()
    assert load(path) and copy.exists() and len(plannings) == 1


@on_linux
def test_a_loaded_model_holds_no_file_open():
    path, before = saved(model_of(dims=X.shape)), len(os.listdir("/proc/self/fd"))
    nets = [load(path) for _ in range(3)]
    assert nets and len(os.listdir("/proc/self/fd")) <= before


def test_bytes_and_a_callers_data_never_reach_the_disk(networks):
    model = model_of()
    assert is_right(load(model), model) and is_right(load(model.SerializeToString()), model)
    assert not networks.exists()
    weights = normal(1, 512, 256)
    model = parsed(
        "y = LSTM<hidden_size=128>(x, w, r)", {"x": X, "w": weights}, {"r": normal(1, 512, 128)}
    )
    load(saved(model))(X, weights)
    first = weights.ravel()[:1].tobytes()
    assert networks.exists() and not any(first in each.read_bytes() for each in networks.iterdir())


@pytest.mark.parametrize("seed", ["", "<seed=3.0>"])
def test_random_numbers_repeat_only_with_a_seed(seed):
    path = saved(model_of(f"y = RandomNormalLike{seed}(x)"))
    runs = [[net(X), net(X[:1, :1]), net(X)] for net in (load(path) for _ in range(3))]
    assert len({np.array(each[::2]).tobytes() for each in runs}) == (1 if seed else 3)
    assert not any(np.array_equal(first, last) for first, _, last in runs)


def test_a_bad_model_leaves_nothing(networks):
    with open("m.onnx", "wb") as file:
        file.write(model_of().SerializeToString()[:-99])
    with pytest.raises(dnn.InvalidArguments, match="m.onnx is not an ONNX model"):
        load("m.onnx")
    assert sys.platform == "win32" or not list(networks.iterdir())


@pytest.mark.parametrize("place", [(files, "add"), (system, "transient_file")])
def test_a_full_disk_costs_only_speed(place, monkeypatch, plannings):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(*place, full)
    path = saved(model := model_of(dims=X.shape))
    assert is_right(load(path), model) and is_right(load(path), model) and len(plannings) == 2


def test_a_model_larger_than_the_cache_runs_without_it_and_evicts_nothing(
    networks, monkeypatch, plannings
):
    with_kernels_of_its_own()
    monkeypatch.setenv("POOLDNN_CACHE_LIMIT", "1MB")
    small = model_of(dims=X.shape)
    large = model_of(dims=X.shape, w=normal(256, 2048))
    paths = {saved(model, f"{n}.onnx"): model for n, model in enumerate((small, large))}
    assert all(is_right(load(path), model) for path, model in [*paths.items()] * 2)
    assert len(plannings) == 3
    monkeypatch.setenv("POOLDNN_CACHE_LIMIT", "plenty")
    with pytest.raises(dnn.InvalidArguments, match="POOLDNN_CACHE_LIMIT='plenty'"):
        load("0.onnx")


def test_processes_load_at_once_and_one_dies_while_it_writes(plannings):
    path = saved(model := model_of(dims=X.shape))
    run = "print(load('m.onnx')(np.ones((2, 3, 256), 'f')).sum())"
    dies = "import os, pooldnn.core.files as f; f.add = lambda *_: os._exit(9)\n"
    assert in_python(dies + run).wait() == 9
    printed = {each.communicate()[0] for each in [in_python(run) for _ in range(3)]}
    assert len(printed) == 1 and b"" not in printed
    assert is_right(load(path), model) and not plannings


@on_linux
def test_every_load_of_a_model_maps_the_same_file_of_weights(networks):
    def file_under(net):
        (weights,) = instance_of(net).timetable.allocations
        with open("/proc/self/maps") as maps:
            return next(
                x.split()[4:] for x in maps if int(x.split("-")[0], 16) == weights.ctypes.data
            )

    path = saved(model_of(dims=X.shape))
    nets = load(path), load(shutil.copy(path, "copy.onnx")), load(path, memory_limit=1 << 30)
    first, *others = map(file_under, nets)
    assert others == [first] * 2 and first[1].startswith(str(networks))


def test_a_warm_session_describes_its_model(plannings):
    model = model_of()
    model.producer_name = "me"
    model.graph.input.append(declaration("w", CONSTANTS["w"]))
    path = saved(model)
    asked = "get_inputs", "get_outputs", "get_overridable_initializers", "get_modelmeta"
    cold, warm = (stand_in.InferenceSession(path) for _ in range(2))
    assert [getattr(warm, name)() for name in asked] == [getattr(cold, name)() for name in asked]
    assert len(plannings) == 1
    with pytest.raises(dnn.Unimplemented, match="session cannot be pickled"):
        pickle.dumps(warm)
    feed = {"x": X, "w": normal(256, 256)}
    assert_close(warm.run(None, feed)[0], onnx_runtime(model, feed))
