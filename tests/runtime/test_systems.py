"""Code for systems and hosts other than this one, and the conventions of this one."""

import ctypes as ct
import os
import re
import subprocess
import sys
import threading

import pytest

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.isa import BASELINES, ISAS
from pooldnn.codegen.values import I64, PTR
from pooldnn.core import system
from pooldnn.runtime.threads import Host, pool_ir

ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
SYSTEMS = {
    "arm64-apple-darwin": ("neon", system.POSIX_THREADS, MACH_O),
    "x86_64-apple-darwin": ("avx2", system.POSIX_THREADS, MACH_O),
    "x86_64-pc-windows-msvc": ("avx512", system.WINDOWS_THREADS, ELF),
    "aarch64-unknown-linux-gnu": ("neon", system.POSIX_THREADS, ELF),
    "riscv64-unknown-linux-gnu": ("rv64gcv", system.POSIX_THREADS, ELF),
}


def crowded(isa):
    """Kernels that want every register."""
    engine, src = dnn.Engine(isa=isa), dnn.MemoryDesc((2, 19, 11, 23, 37), "f32", "ncdhw")
    descs = [dnn.PoolingDesc(alg="avg_exclude_padding", src=src, kernel=3, stride=2, padding=1)]
    if not ISAS[isa].scalable:
        image = dnn.MemoryDesc((2, 19, 23, 37), "f32", "nhwc")
        descs.append(dnn.ConvolutionDesc(src=image, out_channels=21, kernel=3, stride=2, padding=1))
    return [dnn.PrimitiveDesc(desc, engine) for desc in descs]


@pytest.mark.parametrize("triple", SYSTEMS)
def test_kernels_and_the_pool_compile(triple):
    name, threads, magic = SYSTEMS[triple]
    isa, target = ISAS[name], system.loadable_triple(triple)
    pool = llvm.object_code(pool_ir(Host(isa.arch, threads, 4096)), BASELINES[isa.arch], target)
    kernels = [llvm.object_code(pd.source("ir"), isa, target) for pd in crowded(name)]
    assert {code[:4] for code in (pool, *kernels)} == {magic}
    assert not re.search(rb"__(atomic|sync|u?div|u?mod|mul)\w+", pool), "a compiler's own library"


def test_the_riscv_pool_has_the_abi_of_its_kernels():
    pool = pool_ir(Host("riscv64", system.POSIX_THREADS, 4096))
    flags, double_float_abi = llvm.object_code(pool, BASELINES["riscv64"])[48], 4
    assert flags & 6 == double_float_abi
    assembly = llvm.assembly(pool, BASELINES["riscv64"])
    assert "amoadd" in assembly and "vset" not in assembly


def test_neon_code_leaves_the_platform_register_alone():
    for pd in crowded("neon"):
        registers = set(re.findall(r"\b[xw](\d+)\b", pd.source("asm")))
        assert {"17", "19"} <= registers and "18" not in registers


def test_a_large_stack_frame_is_safe_on_a_new_thread():
    """Windows commits a stack page by page, so a frame must probe its way down."""
    b, size = Builder("deep", [I64] * 6), 200_000
    frame = b.effect(PTR, f"alloca [{size} x i8], align 64")
    b.statement(f"store volatile {b.parameters[0] - b.parameters[5]}, {frame}")
    b.result = b.reload(frame, I64)
    code = llvm.host_code(module(b), BASELINES[llvm.host_arch()])
    assert (b"__chkstk" in code) == (sys.platform == "win32")
    library, results = llvm.Library(code, ["deep"]), []
    deep = ct.CFUNCTYPE(*[ct.c_int64] * 7)(library.addresses["deep"])
    thread = threading.Thread(target=lambda: results.append(deep(50, 1, 2, 3, 4, 8)))
    thread.start()
    thread.join()
    assert results == [42]


def test_the_default_thread_count_follows_the_affinity_mask():
    if sys.platform == "darwin":
        pytest.skip("a macOS host has no affinity mask")
    narrow = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    if sys.platform == "win32":
        narrow = "ct.windll.kernel32.SetProcessAffinityMask(ct.c_void_p(-1), ct.c_size_t(1))"
    code = f"import ctypes as ct, os, pooldnn; {narrow}; print(pooldnn.Engine().threads)"
    environment = os.environ | {"POOLDNN_NUM_THREADS": ""}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=environment)) == 1


def test_installed_memory_is_in_bytes():
    assert 2**28 < system.installed_memory() < 2**48
