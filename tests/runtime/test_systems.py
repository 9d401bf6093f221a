"""Code for systems and hosts other than this one, and the conventions of this one."""

import ctypes as ct
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from guard import SIDES

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.isa import BASELINES, ISAS
from pooldnn.codegen.values import I64, PTR
from pooldnn.core import system
from pooldnn.runtime.entry import entry_ir
from pooldnn.runtime.threads import Host

ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
SHT_RELA, R_X86_64_64 = 4, 1
SYSTEMS = {
    "arm64-apple-darwin": ("neon", system.POSIX_THREADS, MACH_O),
    "x86_64-apple-darwin": ("avx2", system.POSIX_THREADS, MACH_O),
    "x86_64-pc-windows-msvc": ("avx512", system.WINDOWS_THREADS, ELF),
    "aarch64-pc-windows-msvc": ("neon", system.WINDOWS_THREADS, ELF),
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
    pool = llvm.object_code(entry_ir(Host(isa.arch, threads)), BASELINES[isa.arch], target)
    kernels = [llvm.object_code(pd.source("ir"), isa, target) for pd in crowded(name)]
    assert {code[:4] for code in (pool, *kernels)} == {magic}
    assert not re.search(rb"__(atomic|sync|u?div|u?mod|mul)\w+", pool), "a compiler's own library"


def test_the_riscv_pool_has_the_abi_of_its_kernels():
    pool = entry_ir(Host("riscv64", system.POSIX_THREADS))
    flags, double_float_abi = llvm.object_code(pool, BASELINES["riscv64"])[48], 4
    assert flags & 6 == double_float_abi
    assembly = llvm.assembly(pool, BASELINES["riscv64"])
    assert "amoadd" in assembly and "vset" not in assembly


def test_windows_code_reaches_constants_and_functions_at_any_distance():
    """Its linker may put them anywhere, so every relocation must be R_X86_64_64."""
    triple = system.loadable_triple("x86_64-pc-windows-msvc")
    pool = entry_ir(Host("x86_64", system.WINDOWS_THREADS))
    kinds = set()
    for ir in pool, *(pd.source("ir") for pd in crowded("avx2")):
        code = llvm.object_code(ir, ISAS["avx2"], triple)
        sections = np.frombuffer(code, "<u8", offset=int.from_bytes(code[40:48], "little"))
        for name_and_type, _, _, start, size, *_ in sections.reshape(-1, 8).tolist():
            if name_and_type >> 32 == SHT_RELA:
                kinds.update(np.frombuffer(code[start : start + size], "<u4")[2::6].tolist())
    assert kinds == {R_X86_64_64}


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


@pytest.mark.parametrize("side", SIDES)
def test_a_guard_page_stops_a_stray_read(pytestconfig, side):
    code = f"""
import ctypes
from tools.fuzz.guard import guarded_bytes
data = guarded_bytes(10, {side!r})
for offset in {[0, 9, {"start": -1, "end": 10}[side]]}:
    ctypes.string_at(data.ctypes.data + offset, 1)
    print(offset, flush=True)
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode != 0 and done.stdout.split() == ["0", "9"]


def test_installed_memory_is_in_bytes():
    assert 2**28 < system.installed_memory() < 2**48
