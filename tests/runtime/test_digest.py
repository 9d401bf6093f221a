"""A digest changes with any write to its buffer, and reads nothing beside it."""

import subprocess

import numpy as np
import pytest

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import module
from pooldnn.codegen.isa import ISAS
from pooldnn.kernel.program import KernelProgram
from pooldnn.runtime import digest
from pooldnn.runtime.digest import Digester
from tools.fuzz.guard import guarded_bytes
from tools.targets import TARGETS, riscv_cpu

BLOCK = 8192
on_each_isa = pytest.mark.parametrize("isa", llvm.host_isas(), ids=lambda isa: isa.name)


def nh(block, key):
    """Both sums of one block, by the formula."""
    x = np.pad(block, (0, -block.size % 64)).view(np.uint32)
    keyed = ((x + key[at:].view(np.uint32)[: x.size]).astype(np.uint64) for at in (0, 64))
    return np.array([words[::2] @ words[1::2] for words in keyed]).tobytes()


@on_each_isa
@pytest.mark.parametrize("side", ["start", "end"])
def test_every_length_beside_a_guard_page(isa, side):
    lengths = [*range(130), BLOCK - 1, BLOCK, BLOCK + 1, 40 * BLOCK + 7]
    buffers = [guarded_bytes(length, side) for length in lengths]
    expected = [
        b"".join(nh(x[at : at + BLOCK], digest._KEY) for at in range(0, x.size, BLOCK))
        for x in buffers
    ]
    for threads in 1, 3:
        assert Digester(lengths, isa)([x.ctypes.data for x in buffers], threads) == expected


@on_each_isa
def test_each_flipped_bit_and_each_move_shows(isa):
    """Among zeros, which a plain sum or product could not tell apart."""
    x = np.zeros(BLOCK + 70, np.uint8)
    digester = Digester([x.size], isa)
    seen = set(digester([x.ctypes.data], 1))
    for index in range(x.size):
        x[index] = 0x80
        seen.update(digester([x.ctypes.data], 1))
        x[index] = 0
    assert len(seen) == x.size + 1


MAIN = """#include <stdio.h>
void %s(void **, long, long, void *);
static _Alignas(64) char input[8256 + 999], scratch[64];
int main(void) {
    long length = fread(input, 1, sizeof input, stdin) - 8256, sums[2], block[] = {0, 0, length};
    void *address = input + 8256, *arguments[] = {&address, block, input, sums};
    %s(arguments, 0, 1, scratch);
    return !fwrite(sums, sizeof sums, 1, stdout);
}"""


@pytest.mark.parametrize(("name", "cpu"), [("neon", ()), ("rv64gcv", riscv_cpu(256))])
def test_on_other_cpus(name, cpu, tmp_path):
    isa = ISAS[name]
    target = TARGETS[isa.arch]
    if target.missing:
        pytest.skip(target.missing)
    program = KernelProgram.of(digest._Sums.of(digest._Problem(isa, 1)), isa)
    (tmp_path / "kernel.o").write_bytes(llvm.object_code(module(program.builder()), isa))
    (tmp_path / "main.c").write_text(MAIN % (program.name, program.name))
    target.build(tmp_path / "main", tmp_path / "main.c", tmp_path / "kernel.o")
    key, x = digest._KEY, np.random.default_rng(0).integers(256, size=999, dtype=np.uint8)
    command = target.command(tmp_path / "main", *cpu)
    assert subprocess.check_output(command, input=key.tobytes() + x.tobytes()) == nh(x, key)
