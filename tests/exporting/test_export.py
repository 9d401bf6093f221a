"""The files that `export` writes, and what it refuses."""

import ctypes as ct
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
from linked import STRICT_C, target_for

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.codegen.isa import ISAS

SRC = dnn.MemoryDesc((1, 3, 8, 40), "f32", "nchw")
ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "riscv64": 243}


def pooling(isa="neon", impl=None, **changes):
    desc = dnn.PoolingDesc(**{"alg": "max", "src": SRC, "kernel": 2} | changes)
    return dnn.PrimitiveDesc(desc, dnn.Engine(isa=isa), impl=impl)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("isa", ISAS)
def test_every_isa_exports_on_any_host(isa, tmp_path):
    folder = tmp_path / "new" / "build é"
    assert dnn.export(pooling(isa), str(folder), "pool") == (folder / "pool.o", folder / "pool.h")
    files = contents(folder)
    assert files.keys() == {"pool.o", "pool.h"}
    relocatable, machine = 1, ELF_MACHINES[ISAS[isa].arch]
    assert struct.unpack_from("<4s12x2H", files["pool.o"]) == (b"\x7fELF", relocatable, machine)
    for fact in (
        f"vec_nchw:{isa.partition('_')[0]}",
        "alg=max",
        "kernel=[2, 2]",
        "(1, 3, 8, 40)",
        "(1, 3, 4, 20)",
    ):
        assert fact in files["pool.h"].decode().partition("*/")[0]
    dnn.export(pooling(isa), folder)
    assert contents(folder) == files


@pytest.mark.parametrize(
    ("isa", "in_ir", "in_asm"),
    [
        ("rv64gcv", "<vscale x", "vlse32.v"),
        ("neon", "<4 x float>", "fmax\tv"),
        ("sse41", "<4 x float>", "maxps"),
        ("avx2", "<8 x float>", "%ymm"),
        ("avx512", "<16 x float>", "%zmm"),
    ],
)
def test_source(isa, in_ir, in_asm):
    assert in_ir in pooling(isa).source("ir")
    assert in_asm in pooling(isa).source("asm")


CALLER = """
#include "Pool_1.h"
#include "Pool_1.h"
#include "halves.h"
void (*first)(const int8_t *, const float *, const int16_t *, uint8_t *, void *, int, int) = Pool_1;
void (*second)(const uint16_t *, double *, void *, int, int) = halves;
char scratch[POOL_1_SCRATCH_BYTES + HALVES_SCRATCH_BYTES + 1];
"""


@pytest.mark.parametrize("language", [("c", *STRICT_C), ("c++", "-std=c++11", *STRICT_C[1:])])
def test_the_header_is_c99_and_cpp(language, tmp_path):
    def md(dtype, dims=(1, 3, 4, 20)):
        return dnn.MemoryDesc(dims, dtype, "nchw")

    attr = dnn.Attributes(post_ops=[dnn.post_op.add(md("f32")), dnn.post_op.mul(md("s16"))])
    dnn.export(pooling(src=md("s8", SRC.dims), dst=md("u8"), attr=attr), tmp_path, "Pool_1")
    dnn.export(pooling(src=md("f16", SRC.dims), dst=md("f64")), tmp_path, "halves")
    (tmp_path / "caller").write_text(CALLER)
    target = target_for(llvm.host_isas()[0].name, "g++")
    target.build(tmp_path / "caller.o", "-c", "-x", *language, tmp_path / "caller")
    assert target.undefined_symbols(tmp_path / "caller.o") == {"Pool_1", "halves"}


@pytest.mark.parametrize("isa", ["rv64gcv", "neon", "sse41"])
def test_kernels_link_into_a_shared_library_with_no_libc(isa, tmp_path):
    pd, target = pooling(isa, alg="avg_exclude_padding", kernel=3, padding=1), target_for(isa)
    objects = [dnn.export(pd, tmp_path, name)[0] for name in ("first", "second")]
    flags = "-shared", "-nostdlib", "-Wl,-z,text,--fatal-warnings"
    subprocess.run([f"{target.prefix}gcc", *flags, "-o", tmp_path / "lib.so", *objects], check=True)
    assert not target.undefined_symbols(tmp_path / "lib.so")


def test_a_share_out_of_range_does_nothing(tmp_path):
    isa = llvm.host_isas()[0].name
    kernel, _ = dnn.export(pooling(isa), tmp_path, "pool")
    subprocess.run([f"{target_for(isa).prefix}gcc", "-shared", kernel], cwd=tmp_path, check=True)
    x, y = np.ones(SRC.dims, np.float32), np.zeros((1, 3, 4, 20), np.float32)
    scratch = np.empty(2 * pooling(isa).scratchpad_size(1), np.uint8)
    for *share, runs in (-1, 2, False), (2, 2, False), (0, 0, False), (-2, -1, False), (0, 1, True):
        ct.CDLL(tmp_path / "a.out").pool(x.ctypes, y.ctypes, scratch.ctypes, *share)
        assert (y == runs).all()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (
            ["", "1x", "a b", "a-b", "../x", "x\n", "x\0", "é", "x(){}", "*/", None, 3, b"x"],
            "ident",
        ),
        (["int", "restrict", "class", "new", "xor", "bool"], "keyword"),
        (["_Bool", "__asm__", "_start", "main", "linux"], "reserved"),
        (["uint8_t", "INT8_MAX", "POOLDNN_x_H"], "header uses"),
        (["memcpy", "memset", "printf", "sqrtf"], "C library"),
        (["x" * 201], "at most 200"),
    ],
)
def test_bad_names(names, cause, tmp_path):
    for name in names:
        with pytest.raises(dnn.InvalidArguments, match=f"name=.*{cause}"):
            dnn.export(pooling(), tmp_path / "build", name)
    assert not contents(tmp_path)


def test_names_that_only_look_taken(tmp_path):
    names = (
        "src",
        "dst",
        "scratch",
        "kernel",
        "entry",
        "max",
        "integer",
        "a0",
        "llvm",
        "_p",
        "x" * 200,
    )
    target = target_for("rv64gcv")
    headers = [dnn.export(pooling("rv64gcv"), tmp_path, name)[1] for name in names]
    (tmp_path / "main.c").write_text(
        "".join(f'#include "{header.name}"\n' for header in headers) + "int main(void) {}\n"
    )
    target.build(tmp_path / "main", *STRICT_C, tmp_path / "main.c", *tmp_path.glob("*.o"))


def test_what_export_does_not_cover(tmp_path):
    training = pooling(prop="forward_training")
    for pd, reason in [
        (pooling(impl="ref"), "ref:any is not generated code"),
        (pooling("any"), "Give the engine an ISA"),
        (pooling("rv64gcv", alg="lp", p=3), "p = 1 and 2 only"),
        (training.backward(), "not backward_data"),
    ]:
        with pytest.raises(dnn.Unimplemented, match=reason):
            dnn.export(pd, tmp_path / "build", "pool")
    assert not contents(tmp_path)


def test_scalable_backward_declines_with_a_reason():
    with pytest.raises(dnn.Unimplemented, match="no backward kernel for scalable"):
        pooling("rv64gcv", prop="forward_training").backward(impl="rv64gcv")


@pytest.mark.parametrize(
    "isa", [name for name, isa in ISAS.items() if not (isa.is_extension or isa in llvm.host_isas())]
)
def test_an_isa_that_the_host_lacks_does_not_run(isa):
    with pytest.raises(dnn.Unimplemented, match=f"this host lacks {isa}"):
        dnn.Primitive(pooling(isa))


def test_bad_arguments(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "pool.h").mkdir()
    for pd, folder, cause in [
        (pooling().desc, tmp_path, "pd="),
        (pooling(), None, "must be a path"),
        (pooling(), tmp_path / "file", "cannot be written to"),
        (pooling(), tmp_path / "file" / "below", "cannot be written to"),
        (pooling(), tmp_path / "a\0b", "cannot be written to"),
        (pooling(), tmp_path, "pool.h is a folder"),
    ]:
        with pytest.raises(dnn.InvalidArguments, match=cause):
            dnn.export(pd, folder, "pool")
    assert contents(tmp_path) == {"file": b"mine", "pool.h": False}


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    dnn.export(pooling(), tmp_path, "pool")
    before, link = contents(tmp_path), os.link

    def fill_up(*arguments, **options):
        raise OSError("No space left on device")

    def name_one_file(*arguments, **options):
        monkeypatch.setattr(os, "link", fill_up)
        link(*arguments, **options)

    monkeypatch.setattr(os, "link", name_one_file)
    monkeypatch.setattr(shutil, "copyfileobj", fill_up)
    with pytest.raises(dnn.InvalidArguments, match="No space left"):
        dnn.export(pooling(kernel=3), tmp_path, "pool")
    assert contents(tmp_path) == before


def test_an_export_does_not_write_through_a_link(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "pool.h").symlink_to("mine")
    (tmp_path / "pool.o").hardlink_to(tmp_path / "mine")
    dnn.export(pooling(), tmp_path, "pool")
    assert contents(tmp_path)["mine"] == b"mine"
    assert b"void pool(" in contents(tmp_path)["pool.h"]
