"""Many exported kernels in one C program, which Python calls through a pipe."""

import mmap
import shutil
import struct
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.codegen.isa import ISAS
from pooldnn.exporting.primitive import object_and_header
from pooldnn.runtime.implementation import definition_of
from tools.fuzz import running
from tools.fuzz.comparing import Mismatch, require_equal
from tools.fuzz.problem import Dice
from tools.targets import TARGETS, riscv_cpu

STRICT_C = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
_EMULATED_CPUS = {
    "rv64gcv": [
        riscv_cpu(vlen, agnostic_ones=ones) for vlen in (128, 256, 1024) for ones in (False, True)
    ],
    "neon": [("-cpu", "cortex-a53")],  # Armv8.0, so a later instruction would be illegal
    "neon_dotprod": [("-cpu", "cortex-a76")],
    "rv64gc": [("-cpu", "rv64,v=false")],
}


def target_for(isa, *other_tools):
    target = TARGETS.get(ISAS[isa.removesuffix("-split")].arch)
    if target is None:
        pytest.skip(f"this host cannot build for {isa}")
    if target.missing:
        pytest.skip(target.missing)
    if not all(map(shutil.which, other_tools)):
        pytest.skip(f"needs the packages {', '.join(other_tools)}")
    return target


def engine_for(isa):
    """Its only tuned candidates are those of `isa`."""
    if isa in _EMULATED_CPUS:
        return dnn.Engine(isa=isa)
    if isa not in running.ISAS:
        pytest.skip(f"this host lacks {isa}")
    return running.engine_for(isa)


def _export(pd, folder, name):
    """Backward has no public export, and weights are passed so that they get guard pages too."""
    if isinstance(pd.desc, dnn.PoolingDesc) and pd.desc.prop != "backward_data":
        return dnn.export(pd, folder, name=name)[0]
    for suffix, content in zip(("o", "h"), object_and_header(pd, name), strict=True):
        (folder / f"{name}.{suffix}").write_bytes(content)
    return folder / f"{name}.o"


def _link(pds, folder, target):
    objects = [_export(pd, folder, f"k{number}") for number, pd in enumerate(pds)]
    assert not target.undefined_symbols(*objects)
    includes, cases = "", ""
    for number, pd in enumerate(pds):
        pointers = "".join(f"p[{i}], " for i in range(len(pd._program.tensors) + 1))
        includes += f'#include "k{number}.h"\n'
        cases += f"case {number}: k{number}({pointers}id, count); break;\n"
    head = "static void call(int kernel, void **p, int id, int count)"
    (folder / "kernels.h").write_text(f"{includes}{head} {{ switch (kernel) {{\n{cases}}} }}\n")
    server = Path(__file__).with_name("server.c")
    target.build(folder / "server", *STRICT_C, "-I", folder, server, *objects)
    return folder / "server"


class _Remote:
    """One kernel of a running server, in the shape of a `Primitive`."""

    def __init__(self, process, number, pd):
        self.process, self.number, self.pd = process, number, pd
        self._arguments = definition_of(pd.desc).arguments(pd.desc, pd._impl)

    def bind(self, scratchpad, operands, **tensors):
        tensors |= {f"operands[{index}]": tensor for index, tensor in enumerate(operands)}
        buffers = {
            name: (x.pages, x.array) if isinstance(x, dnn.Memory) else _at_end_of_pages(x._array)
            for name, x in tensors.items()
        }
        order = sorted(self._arguments, key=lambda name: self._arguments[name].output)
        return partial(self._call, [*map(buffers.get, order), _at_end_of_pages(scratchpad)])

    def _call(self, buffers, thread_id=0, num_threads=1):
        requests, replies = self.process.stdin, self.process.stdout
        requests.write(struct.pack("4q", self.number, thread_id, num_threads, len(buffers)))
        for pages, array in buffers:
            requests.write(struct.pack("2q", pages.size, array.ctypes.data - pages.ctypes.data))
            requests.write(pages)
        requests.flush()
        for pages, _ in buffers:
            replies.readinto(pages)
        if not replies.read(1):
            raise Mismatch(f"the program died with status {self.process.wait()}")


def _at_end_of_pages(content):
    """Whole pages that end in a copy of these bytes, and that copy."""
    lead = -content.size % mmap.PAGESIZE
    pages = np.pad(content, (lead, 0))
    return pages, pages[lead:]


def _exercise(remote, problem, oracle, dice):
    """Run it whole against one guard page, and in shuffled shares against the other."""
    shares, sides = dice.choice([2, 3, 5]), dice.sample(["start", "end"], 2)
    whole = running._Run(remote, problem.inputs, side=sides[0], scratch_threads=1).whole()
    oracle.check(whole, remote.pd.impl_name)
    shared = running._Run(remote, problem.inputs, side=sides[1], scratch_threads=shares)
    for name, values in shared.in_shares(dice.sample(range(shares), shares)).items():
        require_equal(f"{name}, in {shares} shares", values, whole[name])


def check(isa, cases, folder, turns=1):
    """Run each (pd, problem, oracle) on the CPUs that stand for `isa`, or on one in `turns`."""
    target, cpus = target_for(isa), _EMULATED_CPUS.get(isa, [()])
    turns = min(turns, len(cpus))
    program = _link([pd for pd, _, _ in cases], folder, target)
    failures = []
    for cpu, options in enumerate(cpus):
        waiting = list(enumerate(cases))[cpu % turns :: turns]
        while waiting:  # a new server takes over from one that dies
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(target.command(program, *options), cwd=folder, **pipes) as server:
                while waiting and server.poll() is None:
                    number, (pd, problem, oracle) = waiting.pop()
                    dice = Dice(f"{problem.seed} {options}")
                    try:
                        _exercise(_Remote(server, number, pd), problem, oracle, dice)
                    except Mismatch as error:
                        where = f"{problem.seed} on {pd.impl_name} {' '.join(options)}"
                        failures.append(f"{where}: {error}; {problem.summary()}")
    if failures:
        pytest.fail("\n".join([f"{len(failures)} failures", *failures[:30]]), pytrace=False)
