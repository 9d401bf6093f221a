"""The instructions of an exported pooling kernel, and of a plain C loop."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import pooldnn as dnn
from tools.bench.cases import AVG, LAST, LAYERS, MAX, PLANAR, Case, cross
from tools.count_instructions.trace import MACHINES, compiler_flags, executed, target_of

LEAST_RATIO = 4
COUNTED_ON = "rvv256", "neon"
_CHANNELS = {PLANAR: 4, LAST: 16}  # tracing is slow, so the layers are cut down
_LAYERS = "resnet50.stem", "densenet.trans1", "efficientnet.se"
_NEITHER, _PLAIN, _OURS, _BOTH = "0123"  # the argument of plain_pooling.c


def cut_down(names) -> list[Case]:
    cases = cross([case for case in LAYERS if case.name in names], [PLANAR, LAST])
    return [replace(case, shape=(1, _CHANNELS[case.layout], *case.shape[2:])) for case in cases]


def _build(case: Case, machine: str, folder: Path) -> Path:
    src = dnn.MemoryDesc(case.shape, "f32", "nhwc" if case.layout == LAST else "nchw")
    window = {"kernel": case.kernel, "stride": case.stride, "padding": case.pad}
    desc = dnn.PoolingDesc(alg=case.alg, src=src, **window)
    engine = dnn.Engine(isa=MACHINES[machine][0])
    kernel, _ = dnn.export(dnn.PrimitiveDesc(desc, engine), folder, name="pool")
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
    flags += compiler_flags(machine)
    source = Path(__file__).with_name("plain_pooling.c")
    target_of(machine).build(folder / "pool", *flags, "-I", folder, source, kernel)
    return folder / "pool"


def _executed(machine: str, program: Path, how: str, image: Path) -> int:
    with image.open() as stdin:
        return sum(executed(machine, program, how, stdin=stdin))


def count(case: Case, machine: str) -> tuple[int, int]:
    """The plain loop's instructions and ours, less the program's own. The results must agree."""
    target, cpu = target_of(machine), MACHINES[machine][1]
    with tempfile.TemporaryDirectory() as folder:
        program, image = _build(case, machine, Path(folder)), Path(folder, "image")
        np.random.default_rng(0).standard_normal(case.shape, np.float32).tofile(image)
        comparison = [*target.command(program, *cpu), _BOTH]
        subprocess.run(comparison, input=image.read_bytes(), check=True)
        ways = _NEITHER, _PLAIN, _OURS
        idle, plain, ours = (_executed(machine, program, how, image) for how in ways)
    return plain - idle, ours - idle


def report() -> None:
    """It fails if ours take more than a quarter."""
    print(f"{'layer':30}{'C':>3}  {'ISA':8}{'plain C':>11}{'pooldnn':>9}{'ratio':>7}")
    ratios = []
    for case in cut_down(_LAYERS):
        for machine in COUNTED_ON:
            plain, ours = count(case, machine)
            ratios.append(plain / ours)
            layer = f"{case.label:30}{case.shape[1]:3}"
            print(f"{layer}  {machine:8}{plain:11,}{ours:9,}{ratios[-1]:7.1f}")
    if min(ratios) < LEAST_RATIO:
        raise SystemExit(f"a kernel needs more than 1/{LEAST_RATIO} of the plain loop's count")
