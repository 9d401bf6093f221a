import logging
import os

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.codegen import isa as targets, llvm
from pooldnn.codegen.isa import AVX2, AVX512
from pooldnn.core import cpus, system


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "POOLDNN_MAX_CPU_ISA", "POOLDNN_NUM_THREADS", "POOLDNN_VERBOSE", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Makes up the files of a machine with 64 CPUs."""
    monkeypatch.setattr(cpus, "_ROOT", tmp_path)
    monkeypatch.setattr(cpus, "_quotas_at", cpus._quotas_at.__wrapped__)

    def make(groups, limits):
        monkeypatch.setattr(system, "allowed_cpus", lambda: 64)
        files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
        for name, text in (files | {"proc/self/cgroup": groups}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return make


def test_defaults_come_from_the_host(container):
    engine = dnn.Engine()
    assert (engine.kind, engine.isa) == ("cpu", llvm.host_isas()[0].name)
    has_mask = hasattr(os, "sched_getaffinity")
    assert engine.threads == (len(os.sched_getaffinity(0)) if has_mask else os.cpu_count())


def old_limit(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "limits", "threads"),
    [
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": ""}, 64),
        ("0::/pod/a:b", {"pod/cpu.max": "200 100", "pod/a/cpu.max": "100 100"}, 2),
        ("0::/pod/one", {"pod/cpu.max": "500 100", "pod/one/cpu.max": "700 100"}, 5),
        ("4:memory:/x\n2:cpu,cpuacct:/docker/1f\n0::/", old_limit("cpu,cpuacct", 600000), 6),
        ("1:cpu:/job", old_limit("cpu", -1) | old_limit("cpu/job", 200000), 2),
        ("1:cpuset:/", old_limit("cpuset", 200000), 64),
    ],
)
def test_the_default_threads_follow_a_containers_quota(container, groups, limits, threads):
    container(groups, limits)
    assert dnn.Engine().threads == threads


@pytest.mark.parametrize(("text", "threads"), [("1", 1), ("3,2", 3), ("20", 8), ("0", 8), ("x", 8)])
def test_a_pool_of_workers_may_lower_the_default_threads(container, monkeypatch, text, threads):
    container("0::/", {"cpu.max": "800 100"})
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert dnn.Engine().threads == threads
    monkeypatch.setenv("POOLDNN_NUM_THREADS", "12")
    assert dnn.Engine().threads == 12


@pytest.mark.parametrize(
    ("field", "value"),
    [("kind", "gpu"), ("isa", "avx3"), ("isa", 2), ("threads", 0), ("threads", 1.5)],
)
def test_a_wrong_argument_is_named_with_its_value(field, value):
    with pytest.raises(dnn.InvalidArguments, match=f"{field}={value!r}"):
        dnn.Engine(**{field: value})


@pytest.mark.parametrize("isa", [*(isa.name for isa in llvm.host_isas()), "any"])
def test_the_environment_caps_the_isa(monkeypatch, desc, isa):
    monkeypatch.setenv("POOLDNN_MAX_CPU_ISA", isa.upper())
    assert dnn.Engine().isa == isa
    assert dnn.PrimitiveDesc(desc).impl_name.endswith(f":{isa.partition('_')[0]}")


def test_the_environment_sets_threads_unless_the_argument_does(monkeypatch):
    monkeypatch.setenv("POOLDNN_NUM_THREADS", " 5 ")
    assert (dnn.Engine().threads, dnn.Engine(threads=3).threads) == (5, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POOLDNN_MAX_CPU_ISA", "avx3"),
        ("POOLDNN_MAX_CPU_ISA", "rv64gcv"),
        ("POOLDNN_NUM_THREADS", "0"),
        ("POOLDNN_NUM_THREADS", "-1"),
        ("POOLDNN_NUM_THREADS", "many"),
        ("POOLDNN_VERBOSE", "loud"),
    ],
)
def test_an_unknown_setting_is_an_error(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(dnn.InvalidArguments, match=f"{name}='?{value}"):
        dnn.Engine()


@pytest.mark.parametrize(
    ("level", "events"),
    [
        ("", []),
        ("dispatch", ["dispatch"]),
        ("profile_create", ["create"]),
        ("profile_exec,dispatch", ["dispatch", "exec"]),
        ("all", ["dispatch", "create", "exec"]),
    ],
)
def test_verbose_levels_log_their_events(monkeypatch, caplog, x, level, events):
    monkeypatch.setenv("POOLDNN_VERBOSE", level)
    with caplog.at_level(logging.INFO, "pooldnn"):
        dnn.max_pool(x, 2, engine=dnn.Engine())
    assert [message.split(",")[1].split(":")[0] for message in caplog.messages] == events
    assert all("vec_nchw" in message for message in caplog.messages)


@pytest.mark.parametrize("profile", [False, True])
def test_a_stream_times_executions_only_when_asked(pool, x, y, expected, profile):
    stream = dnn.Stream(pool.pd.engine, profile=profile)
    for _ in range(2):
        pool.execute(stream, src=x, dst=y)
    stream.wait()
    assert np.array_equal(y, expected)
    timings = [(timing.impl_name, timing.seconds > 0) for timing in stream.timings]
    assert timings == [(pool.pd.impl_name, True)] * 2 * profile


@pytest.fixture
def extensions(monkeypatch):
    rows = [AVX512.extended("avx512_x", "x"), AVX512, AVX2.extended("avx2_y", "y"), AVX2]
    monkeypatch.setattr(targets, "ISAS", {isa.name: isa for isa in rows})
    return rows


def test_isas_are_ordered_by_their_features(extensions):
    below = {isa.name: [each.name for each in targets.at_or_below(isa.name)] for isa in extensions}
    assert below["avx512_x"] == ["avx512_x", "avx512", "avx2"]
    assert (below["avx512"], below["avx2_y"]) == (["avx512", "avx2"], ["avx2_y", "avx2"])


def test_a_family_that_uses_nothing_of_an_extension_keeps_its_name(extensions, desc):
    answers = [dnn.candidates(desc, dnn.Engine(isa=isa)) for isa in ("avx512_x", "avx512")]
    assert answers[0] == answers[1]


def test_each_isa_stands_before_all_that_it_covers():
    for name, isa in targets.ISAS.items():
        assert targets.at_or_below(name)[0] == isa
