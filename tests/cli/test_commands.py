import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.cli import commands

SMALL = "mb1ic19_ih9kh3sh2ph1"
EMPTY_WINDOW = "ic2iw4ow8kw2pw3"
QUICK = "--seconds", "0"


def test_info_as_a_module():
    command = [sys.executable, "-m", "pooldnn", "info"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert f"default ISA  {dnn.Engine().isa}" in lines
    assert f"numpy        {np.__version__}" in lines


def test_version(pooldnn):
    assert pooldnn("--version").split() == next(
        line.split() for line in pooldnn("info").splitlines() if line.startswith("pooldnn")
    )


def test_a_locale_that_lacks_a_names_letters():
    command = [sys.executable, "-m", "pooldnn", "bench", f"{EMPTY_WINDOW}nüberł"]
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    output = subprocess.run(command, check=True, capture_output=True, env=environment).stdout
    assert "über\\u0142" in output.decode("latin-1")


def test_a_report_never_replaces_the_log(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        command = [sys.executable, "-m", "pooldnn", "bench", SMALL, "--json", log]
        assert subprocess.run(command, stdout=file, stderr=file).returncode == 2
    assert log.read_text().startswith("earlier\npooldnn: ")


def test_explain_prints_the_dispatch_table(pooldnn):
    output = pooldnn("explain", SMALL, "--alg=avg_np", "--tag=axb", "--dt=u8", "--isa=neon")
    src = dnn.MemoryDesc((1, 19, 9, 9), "u8", "nhwc")
    desc = dnn.PoolingDesc(alg="avg_exclude_padding", src=src, kernel=3, stride=2, padding=1)
    assert dnn.PrimitiveDesc(desc, dnn.Engine(isa="neon")).explain() in output
    assert str(src) in output


@pytest.mark.parametrize(
    ("alg", "tag", "dt"),
    [
        ("max", "abx", "f32"),
        ("min", "axb", "s8"),
        ("avg_p", "aBx8b", "bf16"),
        ("avg_np", "nhwc", "u8:f32"),
        ("sum", "abx", "f16"),
        ("lp", "abx", "f64"),
    ],
)
def test_bench_checks_and_times(pooldnn, alg, tag, dt):
    pooldnn("bench", SMALL, "--alg", alg, "--tag", tag, "--dt", dt, *QUICK, "--json", "out.json")
    (row,) = json.loads(Path("out.json").read_text())
    assert (row["problem"], row["dt"], row["status"]) == (SMALL, dt, "passed")
    assert 0 < row["min_us"] <= row["median_us"]


def test_a_problem_with_no_meaning_is_skipped(pooldnn):
    Path("batch").write_text(f"{EMPTY_WINDOW}\n{SMALL}\n")
    output = pooldnn("bench", "--batch", "batch", *QUICK)
    assert "holds only padding" in output
    assert output.endswith("1 skipped, 1 passed\n")


def test_a_problem_that_the_chosen_family_declines_is_skipped(pooldnn):
    _, row, reason, _ = pooldnn("bench", SMALL, "--impl", "jit_blocked").splitlines()
    assert row.startswith("skipped")
    assert reason.lstrip().startswith("jit_blocked:")


def test_a_problem_too_large_for_memory_fails_at_once(pooldnn):
    assert "this machine has" in pooldnn("bench", "mb99999ic99999ih999kh2", code=1)


class OffByALittle:
    name = "wrong:any"

    def declines(self, desc):
        return None

    def build(self, desc):
        right = dnn.Primitive(dnn.PrimitiveDesc(desc, impl="ref"))

        def kernel(tensors, thread_id, num_threads):
            right.bind(**tensors)()
            tensors["dst"][0, 18, 4, 3] += 1e-4

        return kernel


@pytest.mark.parametrize("alg", ["max", "avg_p"])
def test_a_mismatch_fails_the_run(pooldnn, monkeypatch, alg):
    engine = dnn.Engine()
    engine.register(OffByALittle())
    monkeypatch.setattr(commands, "engine_for", lambda *_: engine)
    output = pooldnn("bench", SMALL, "--alg", alg, "--csv", "out.csv", code=1)
    assert "dst[0, 18, 4, 3] is" in output
    assert "mismatch" in Path("out.csv").read_text()


def test_names_stay_text(pooldnn):
    names = ["=1+1", " @SUM(A1)", "-2", "a,b;c", "[/bold]", "größe"]
    output = pooldnn("bench", *(f'{SMALL}n"{name}"' for name in names), *QUICK, "--csv", "out.csv")
    with open("out.csv", encoding="utf-8") as file:
        written = [row["name"] for row in csv.DictReader(file)]
    assert written == ["'=1+1", "' @SUM(A1)", "'-2", *names[3:]]
    assert all(name in output for name in names)


def test_mb_replaces_the_batch_size(pooldnn):
    assert "mb3ic2iw4kw2" in pooldnn("bench", "mb99999999_ic2iw4kw2", "--mb", "3", *QUICK)


def test_an_mb_of_0_keeps_the_batch_size(pooldnn):
    assert "  mb3ic8ih6oh0kh2\n1 passed" in pooldnn("bench", "mb3ic8ih6oh0kh2", "--mb", "0", *QUICK)


def test_export_writes_an_object_for_another_isa(pooldnn):
    pooldnn("export", SMALL, "--isa=neon", "--dt=u8", "--tag=axb", "--out=build", "--name=stem")
    assert "void stem(const uint8_t *src" in Path("build/stem.h").read_text()
    elf = Path("build/stem.o").read_bytes()
    assert (elf[:4], elf[18]) == (b"\x7fELF", 183)  # AArch64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "ic4ih8kx3"], "token='kx3'"),
        (["explain", EMPTY_WINDOW], "holds only padding"),
        (["explain", SMALL, "--alg", "means"], "--alg='means'"),
        (["explain", SMALL, "--tag", "hwc"], "--tag='hwc'"),
        (["explain", SMALL, "--dt", "f32:"], "--dt=''"),
        (["explain", SMALL, "--isa", "avx"], "isa='avx'"),
        (["export", SMALL, "--name", "int"], "name='int'"),
        (["export", SMALL, "--isa", "any"], "ref:any"),
        (["bench"], "give a problem"),
        (["bench", SMALL, "--threads", "0"], "threads=0"),
        (["bench", SMALL, "--seconds", "nan"], "--seconds=nan"),
        (["bench", SMALL, "--impl", "jti"], "--impl='jti'"),
        (["bench", "batch"], "read it with --batch"),
        (["bench", SMALL, "--csv", "-"], "name a file"),
        (["bench", "--batch", "missing"], "missing: No such file"),
        (["bench", "--batch", "."], "Permission denied" if os.name == "nt" else "Is a directory"),
        (["bench", SMALL, "--csv", "a.csv", "--json", "no/a.json"], f"no{os.sep}a.json: No such"),
        (["bench", SMALL, "--csv", "a", "--json", "./a"], "both name a"),
        (["bench", SMALL, "--csv", "a", "--json", "no/../a"], "both name a"),
        (["bench", "--batch", "batch", "--csv", "batch"], "is also an input"),
        (["bench", "--batch", "batch", "--json", "no/../batch"], "is also an input"),
        (["bench", SMALL, "--mb", "-1"], "--mb=-1"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(pooldnn, arguments, message):
    Path("batch").write_text(SMALL)
    assert message in pooldnn(*arguments, code=2)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"batch": SMALL}


def test_an_isa_may_have_onednns_name(pooldnn):
    assert "vec_nchw:avx512" in pooldnn("explain", "--isa=AVX512_CORE", "ic1iw4kw2")
