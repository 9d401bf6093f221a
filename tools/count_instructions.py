"""Count the instructions that QEMU executes for an exported kernel, and for a plain C loop.

Run it as `python -m tools.count_instructions`. It fails if ours take more than a quarter.
"""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import pooldnn as dnn
from pooldnn.codegen.isa import ISAS
from tools.bench.cases import AVG, LAST, LAYERS, MAX, PLANAR, Case, cross
from tools.targets import TARGETS, riscv_cpu

LEAST_RATIO = 4
EMULATOR_OPTIONS = {"rv64gcv": riscv_cpu(256), "neon": ()}
_CHANNELS = {PLANAR: 4, LAST: 16}  # tracing is slow, so the layers are cut down
_LAYERS = "resnet50.stem", "densenet.trans1", "efficientnet.se"
_STEPPING = "QEMU_SINGLESTEP=1", "QEMU_ONE_INSN_PER_TB=1"  # its names before and after QEMU 8.1
_NEITHER, _PLAIN, _OURS, _BOTH = "0123"  # the argument of plain_pooling.c


def cut_down(names) -> list[Case]:
    cases = cross([case for case in LAYERS if case.name in names], [PLANAR, LAST])
    return [replace(case, shape=(1, _CHANNELS[case.layout], *case.shape[2:])) for case in cases]


def _build(case: Case, isa: str, folder: Path) -> Path:
    src = dnn.MemoryDesc(case.shape, "f32", "nhwc" if case.layout == LAST else "nchw")
    window = {"kernel": case.kernel, "stride": case.stride, "padding": case.pad}
    desc = dnn.PoolingDesc(alg=case.alg, src=src, **window)
    kernel, _ = dnn.export(dnn.PrimitiveDesc(desc, dnn.Engine(isa=isa)), folder, name="pool")
    sizes = zip(("C", "H", "W", "OH", "OW"), case.shape[1:] + case.out_shape[2:], strict=True)
    macros = dict(
        sizes,
        KERNEL=case.kernel[0],
        STRIDE=case.stride[0],
        PAD=case.pad[0],
        IS_MAX=case.alg == MAX,
        COUNTS_PADDING=case.alg == AVG,
        CHANNELS_LAST=case.layout == LAST,
    )
    flags = ["-O2", *(f"-D{name}={value:d}" for name, value in macros.items())]
    flags += ["-march=rv64gcv"] * (isa == "rv64gcv")  # the compiler may use vectors too
    source = Path(__file__).with_name("plain_pooling.c")
    TARGETS[ISAS[isa].arch].build(folder / "pool", *flags, "-I", folder, source, kernel)
    return folder / "pool"


def _executed(command: list, image: Path) -> int:
    """The lines of QEMU's trace, which go to stderr."""
    with image.open() as stdin:
        with subprocess.Popen(command, stdin=stdin, stderr=subprocess.PIPE) as process:
            lines = sum(line.startswith(b"Trace") for line in process.stderr)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return lines


def count(case: Case, isa: str) -> tuple[int, int]:
    """The plain loop's instructions and ours, less the program's own. The results must agree."""
    target, cpu = TARGETS[ISAS[isa].arch], EMULATOR_OPTIONS[isa]
    with tempfile.TemporaryDirectory() as folder:
        program, image = _build(case, isa, Path(folder)), Path(folder, "image")
        np.random.default_rng(0).standard_normal(case.shape, np.float32).tofile(image)
        comparison = [*target.command(program, *cpu), _BOTH]
        subprocess.run(comparison, input=image.read_bytes(), check=True)
        traced = ["env", *_STEPPING, *target.command(program, *cpu, "-d", "exec,nochain")]
        idle, plain, ours = (_executed([*traced, how], image) for how in (_NEITHER, _PLAIN, _OURS))
    return plain - idle, ours - idle


def main() -> None:
    for isa in EMULATOR_OPTIONS:
        if missing := TARGETS[ISAS[isa].arch].missing:
            raise SystemExit(f"counting {missing}")
    print(f"{'layer':30}{'C':>3}  {'ISA':8}{'plain C':>11}{'pooldnn':>9}{'ratio':>7}")
    ratios = []
    for case in cut_down(_LAYERS):
        for isa in EMULATOR_OPTIONS:
            plain, ours = count(case, isa)
            ratios.append(plain / ours)
            print(f"{case.label:30}{case.shape[1]:3}  {isa:8}{plain:11,}{ours:9,}{ratios[-1]:7.1f}")
    if min(ratios) < LEAST_RATIO:
        raise SystemExit(f"a kernel needs more than 1/{LEAST_RATIO} of the plain loop's count")


if __name__ == "__main__":
    main()
