"""Counting the instructions of an emulated program."""

import subprocess

from pooldnn.codegen.isa import ISAS
from tools.targets import TARGETS, riscv_cpu

# By label: an ISA, and the emulator's options.
MACHINES = {
    "neon": ("neon", ("-cpu", "cortex-a53")),
    "neon_dotprod": ("neon_dotprod", ("-cpu", "cortex-a76")),
    "rv64gc": ("rv64gc", ("-cpu", "rv64,v=false")),
    **{f"rvv{vlen}": ("rv64gcv", riscv_cpu(vlen)) for vlen in (128, 256, 512)},
}
# For a C program. A call of it ends one count and starts the next.
MARK = 'void __attribute__((noipa)) mark(void) { __asm__ volatile(""); }\n'


def target_of(machine):
    return TARGETS[ISAS[MACHINES[machine][0]].arch]


def compiler_flags(machine):
    """The compiler may use vectors too."""
    isa = MACHINES[machine][0]
    return [f"-march={isa}"] if isa.startswith("rv") else []


def executed(machine, program, *arguments, stdin=subprocess.DEVNULL) -> list[int]:
    """The instructions before the first call of `mark`, between calls, and after the last.

    QEMU logs a block's instructions when it translates it, and then one line each time it runs it.
    """
    tracing = *MACHINES[machine][1], "-d", "op,exec,nochain"
    command = [*target_of(machine).command(program, *tracing), *arguments]
    counts, lengths, count, translated = [], {}, 0, 0
    with subprocess.Popen(command, stdin=stdin, stderr=subprocess.PIPE) as process:
        for line in process.stderr:
            if line in lengths:
                count += lengths[line]
            elif line.startswith(b" ---- "):
                translated += 1
            elif line.startswith(b"OP:"):  # a block that was too long is translated again
                translated = 0
            elif line.endswith(b"] mark\n"):
                counts.append(count)
                count = 0
            elif line.startswith(b"Trace"):
                lengths[line] = translated
                count += translated
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return [*counts, count]
