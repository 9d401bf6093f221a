"""`pooldnn export MODEL.onnx`, and the program that it writes."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from pooldnn import InvalidArguments
from pooldnn.exporting.names import check_name
from tools.targets import TARGETS

SHAPE = "--shape=1,32,24,24"
CONVOLUTION = "c = Conv<pads=[1, 1, 1, 1]>(x, w) y = Relu(c)"


def save(body, outputs="float y"):
    header = '<ir_version: 8, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{header} g (float[N,32,H,W] x) => ({outputs}) {{ {body} }}")
    weights = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, "m.onnx")


def test_the_program_checks_the_object_and_times_it(pooldnn):
    if (target := TARGETS["aarch64"]).missing:
        pytest.skip(target.missing)
    save("y = MaxPool<kernel_shape=[2, 2]>(x) h = Cast<to=10>(y)", "float y, float16 h")
    pooldnn("export", "m.onnx", "--shape=1,32,5,5", "--isa=neon", "--main", "--name=run")
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread"
    target.build("main", *strict, "main.c", "run.o")

    def run(*arguments):
        done = subprocess.run([*target.command("main"), *arguments], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, report = run("run.bin", "3", "0.05")
    assert (status, report.count("matches")) == (0, 2)
    assert re.search(r"neon, 3 thread.*best [\d.]+ ms", report)
    stored = Path("run.bin").read_bytes()
    for wrong in 9.0, np.nan:
        Path("run.bin").write_bytes(stored[:-8] + np.float64(wrong).tobytes())
        status, report = run()
        assert status == 1 and "output 0 matches" in report and "output 1 DIFFERS" in report
    Path("run.bin").write_bytes(stored[:-8])
    assert run()[0] == run("missing")[0] == run("run.bin", "0")[0] == 2


def test_the_sizes_are_printed_and_direct_weights_are_smaller(pooldnn):
    save(CONVOLUTION)
    weights = {}
    for alg in "auto", "direct":
        report = pooldnn("export", "m.onnx", SHAPE, "--isa=neon", f"--alg={alg}", f"--out={alg}")
        sizes = dict(re.findall(r"(code|weights|memory) +(\d+) bytes", report.replace(",", "")))
        code, weights[alg] = int(sizes["code"]), int(sizes["weights"])
        assert code > 0 and 0 < Path(alg, "net.o").stat().st_size - code - weights[alg] < 4096
        assert f"({sizes['memory']}L + " in Path(alg, "net.h").read_text()
        assert {path.name for path in Path(alg).iterdir()} == {"net.o", "net.h"}
    assert 32 * 32 * 9 * 4 <= weights["direct"] < weights["auto"] / 1.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.onnx"], "the input 'x' has open sizes ('N', 32, 'H', 'W'): give --shape"),
        (["m.onnx", "--shape=1,3,8,8"], "'x'"),
        (["m.onnx", SHAPE, "--isa=any"], "ref:any is not generated code"),
        (["m.onnx", SHAPE, "--alg=max"], "must be auto or direct"),
        (["m.onnx", SHAPE, "--name=int"], "name='int'"),
        (["m.onnx", SHAPE, "--dt=u8"], "--dt is only for a pooling problem"),
        (["missing.onnx"], "missing.onnx"),
        (["ic1iw4kw2", "--main"], "--main is only for a model"),
    ],
)
def test_bad_input_writes_nothing(pooldnn, arguments, message):
    save(CONVOLUTION)
    assert message in pooldnn("export", *arguments, "--out=build", code=2)
    assert not Path("build").exists()


def test_no_function_that_the_program_calls_can_be_the_networks_name(pooldnn):
    if (target := TARGETS["aarch64"]).missing:
        pytest.skip(target.missing)
    save("y = Relu(x)")
    pooldnn("export", "m.onnx", SHAPE, "--isa=neon", "--main")
    for level in "-O0", "-O2":
        target.build("main.o", level, "-c", "main.c")
        called = target.undefined_symbols("main.o") - {"net_step"}
        assert "pthread_create" in called
        for name in called:
            with pytest.raises(InvalidArguments, match="C library|reserved"):
                check_name(name)
