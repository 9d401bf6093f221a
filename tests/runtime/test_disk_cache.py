"""Kernels kept on disk, and the batches that fill it."""

import io
import os
import subprocess
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

import pooldnn as dnn
from pooldnn.cli.shell import app
from pooldnn.codegen import llvm
from pooldnn.codegen.builder import module
from pooldnn.core import cpus, files, lazy, privacy, progress
from pooldnn.kernel.program import KernelProgram
from pooldnn.runtime import disk, fingerprint
from pooldnn.runtime.cache import kernels
from pooldnn.runtime.dispatch import program_of
from pooldnn.runtime.native import load

X = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
SRC = dnn.MemoryDesc(X.shape, "f32", "nchw")
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="this host has no mode bits")


def described(alg="max", kernel=2):
    return dnn.PrimitiveDesc(dnn.PoolingDesc(alg=alg, src=SRC, kernel=kernel))


def compiles(alg="max"):
    """As a new process would. The result must be right either way."""
    kernels.clear()
    before = kernels.compilations
    expected = getattr(X.reshape(1, 1, 4, 2, 4, 2), alg)((3, 5))
    assert np.array_equal(dnn.Primitive(described(alg))(X), expected)
    return kernels.compilations > before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    compiles()  # the code around kernels is loaded once, and so stays out of the folder
    monkeypatch.setattr(kernels, "_entries", {})
    monkeypatch.setenv("POOLDNN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [entry.path for entry in disk.DiskCache(folder).entries()]


def test_a_hit_builds_no_ir_and_source_still_works(folder, monkeypatch):
    assert compiles()
    with monkeypatch.context() as patch:
        patch.delattr(KernelProgram, "builder")
        assert not compiles()
    assert "define" in described().source("ir")


@pytest.mark.parametrize("damage", ["empty", "cut", "garbled", "another's"])
def test_a_bad_entry_is_a_miss_and_is_replaced(folder, damage):
    assert compiles("min")
    (other,) = entries(folder)
    assert compiles()
    (path,) = set(entries(folder)) - {other}
    good = path.read_bytes()
    flipped = good[:200] + bytes([good[200] ^ 1]) + good[201:]
    bad = {"empty": b"", "cut": good[:-9], "garbled": flipped, "another's": other.read_bytes()}
    path.write_bytes(bad[damage])
    assert (compiles(), compiles(), path.read_bytes()) == (True, False, good)


@pytest.mark.parametrize(("name", "other"), [("SOURCE", "edited"), ("_toolchain", lambda: "m68k")])
def test_other_source_or_another_cpu_misses(folder, monkeypatch, name, other):
    assert compiles()
    monkeypatch.setattr(fingerprint, name, other)
    assert compiles()


def test_the_digest_follows_the_source(tmp_path):
    assert fingerprint.source_digest(tmp_path) is None
    digests = set()
    for text in "a = 1", "a = 2":
        (tmp_path / "emit.py").write_text(text)
        digests.add(fingerprint.source_digest(tmp_path))
    assert len(digests) == 2


@pytest.mark.parametrize("package", ["pooling", "compat", "cli"])
def test_a_plan_has_a_key_only_if_the_digest_follows_its_source(package, tmp_path):
    (tmp_path / package).mkdir()
    (tmp_path / package / "plan.py").write_text("emit")
    plan = type("Plan", (), {"__module__": f"pooldnn.{package}.plan"})
    assert bool(fingerprint.fingerprint(plan)) == bool(fingerprint.source_digest(tmp_path))


def test_a_key_tells_apart_what_only_compares_equal_and_refuses_foreign_code():
    assert len({fingerprint.fingerprint((x,)) for x in (0, 0.0, -0.0, False, "0", (0,))}) == 6
    assert fingerprint.fingerprint(dataclass(type("Theirs", (), {}))()) is None


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize("dtype", ["f32", "u8"])
def test_every_primitives_kernels_can_be_kept(tag, dtype):
    src = dnn.MemoryDesc((2, 32, 28, 28), dtype, tag)
    real = dnn.MemoryDesc(src.dims, "f32", tag)
    attr = dnn.Attributes(post_ops=[dnn.post_op.relu(0.5), dnn.post_op.swish()])
    descs = [
        dnn.PoolingDesc(alg="max", src=src, kernel=3, attr=attr),
        dnn.PoolingDesc(alg="sum", src=src, output_size=5),
        dnn.PoolingDesc(alg="max", src=real, kernel=3, prop="backward_data"),
        dnn.ConvolutionDesc(src=src, out_channels=32, kernel=1, attr=attr),
        dnn.ConvolutionDesc(src=src, out_channels=32, kernel=3, groups=32),
        dnn.ConvolutionDesc(src=real, out_channels=32, kernel=3, alg="winograd"),
        dnn.DeconvolutionDesc(src=src, out_channels=32, kernel=3, stride=2),
        dnn.EltwiseDesc(src=src, attr=attr),
        dnn.InnerProductDesc(src=src, out_channels=10),
        dnn.SoftmaxDesc(src=real),
        dnn.ResamplingDesc(src=real, output_size=(40, 40), alg="linear"),
    ]
    for desc in descs:
        program = program_of(dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx2")))
        assert fingerprint.fingerprint(program.code), desc


def test_an_empty_name_turns_it_off(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("POOLDNN_CACHE_DIR", "")
    monkeypatch.chdir(tmp_path)
    assert (compiles(), compiles(), list(tmp_path.iterdir())) == (True, True, [])


def test_a_path_that_is_no_folder_costs_only_speed(folder):
    folder.write_text("mine")
    assert (compiles(), compiles(), folder.read_text()) == (True, True, "mine")


def test_a_full_disk_costs_only_speed(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "_keep", full)
    assert (compiles(), compiles(), entries(folder)) == (True, True, [])


@needs_modes
@pytest.mark.parametrize("part", [".", "kernels"])
def test_the_folder_is_private_and_one_that_others_can_write_is_not_read(folder, part):
    assert compiles()
    assert (folder / part).stat().st_mode & 0o77 == 0
    (folder / part).chmod(0o777)
    assert compiles()


@pytest.mark.skipif(sys.platform != "win32", reason="needs a Windows host")
@pytest.mark.parametrize(
    ("text", "is_shared"),
    [
        ("O:{me}D:AI(A;OICIID;FA;;;SY)(A;OICIID;FA;;;BA)(A;OICIID;FA;;;{me})", False),
        ("O:BAD:P(A;;FA;;;OW)(A;;0x1200a9;;;BU)(A;;GXGR;;;WD)(D;;FA;;;AN)", False),
        ("O:BAD:(A;;FA;;;SY)(A;ID;0x1301bf;;;AU)", True),
        ("O:BAD:(A;CI;LC;;;BU)", True),
        ("O:S-1-5-8D:(A;;FA;;;{me})", True),
        ("O:BA", True),
    ],
)
def test_windows_access_lists(text, is_shared):
    security = privacy.security
    token = security.OpenProcessToken(-1, security.TOKEN_QUERY)
    me = security.ConvertSidToStringSid(security.GetTokenInformation(token, security.TokenUser)[0])
    descriptor = security.ConvertStringSecurityDescriptorToSecurityDescriptor(text.format(me=me), 1)
    assert privacy._lets_others_write(descriptor) == is_shared


def test_the_least_recently_used_entry_goes_first(folder, monkeypatch):
    monkeypatch.setenv("POOLDNN_CACHE_LIMIT", "2.5 KB")
    monkeypatch.setattr(disk, "_BYTES_BETWEEN_TRIMS", 0)
    cache, (a, b, c) = disk.usable_cache(), (letter * 64 for letter in "abc")
    for age, key in enumerate([a, b]):
        cache.write(key, bytes(1000))
        os.utime(folder / "kernels" / key, (10**9 + age, 10**9 + age))
    assert cache.read(a)
    cache.write(c, bytes(1000))
    assert {path.name for path in entries(folder)} == {a, c}


def test_processes_fill_one_folder_at_once_and_the_next_compiles_nothing(folder):
    work = "assert dnn.max_pool(numpy.float32([1, 3, 2, 0]), 2).tolist() == [3, 2]"
    command = [sys.executable, "-c", f"import numpy, pooldnn as dnn; {work}"]
    writers = [subprocess.Popen(command) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    no_ir = "from pooldnn.codegen.builder import Builder; del Builder.__init__"
    subprocess.run([*command[:2], f"import numpy, pooldnn as dnn; {no_ir}; {work}"], check=True)


DIES_WHILE_WRITING = """
import os, pathlib
import numpy, pooldnn as dnn
from pooldnn.core import files

def half_written(file, name):
    file.seek(0)
    name.write_bytes(file.read(100))
    os._exit(9)

x = numpy.arange(64, dtype="f").reshape(1, 1, 8, 8)
dnn.min_pool(x, 2)
{}
dnn.max_pool(x, 2)
"""


@pytest.mark.parametrize(
    "death", ["files._keep = half_written", "pathlib.Path.replace = lambda *_: os._exit(9)"]
)
def test_a_process_that_dies_during_a_write_leaves_no_entry_and_no_harm(folder, death):
    assert subprocess.run([sys.executable, "-c", DIES_WHILE_WRITING.format(death)]).returncode == 9
    (litter,) = (path for path in entries(folder) if path.name.startswith(files.STAGED_PREFIX))
    assert (compiles("min"), compiles("max"), compiles("max")) == (False, True, False)
    assert CliRunner().invoke(app, ["cache", "clear"]).exit_code == 0
    assert not litter.exists()


def test_the_command_shows_and_clears_only_its_own_files(folder):
    assert compiles()
    (folder / "kernels" / "notes.txt").write_text("mine")
    assert "1 kernels" in CliRunner().invoke(app, ["cache"]).output
    assert CliRunner().invoke(app, ["cache", "clear"]).exit_code == 0
    assert [path.name for path in (folder / "kernels").iterdir()] == ["notes.txt"]
    assert CliRunner().invoke(app, ["cache", "wipe"]).exit_code == 2


def test_a_batch_compiles_equal_programs_once_and_to_the_same_code(folder, monkeypatch):
    monkeypatch.setattr(cpus, "usable_cpus", lambda: 4)
    programs = [program_of(described(alg, size)) for alg in ("max", "sum") for size in (2, 3, 4)]
    before, loaded = kernels.compilations, load(programs * 2)
    assert kernels.compilations - before == len({kernel.address for kernel in loaded}) == 6
    alone = {llvm.host_code(module(program.builder()), program.isa) for program in programs}
    assert {disk.DiskCache(folder).read(path.name) for path in entries(folder)} == alone


def test_describing_and_cached_kernels_wait_for_no_compilation(folder):
    def work():
        described("min", 5).explain()
        dnn.Primitive(described())(X)

    compiles()
    thread = threading.Thread(target=work)
    with lazy.compiling:
        thread.start()
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_only_at_a_terminal(monkeypatch, is_terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    with progress.progress("compiling", 3) as advance:
        advance()
        advance()
    assert ("2/3" in screen.getvalue()) == is_terminal
