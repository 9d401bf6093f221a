import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

from pooldnn.cli.model_inputs import opened
from pooldnn.cli.shell import app
from tools.fuzz.running import ISAS


@pytest.fixture
def model(tmp_path):
    def run(body, *options):
        header = '<ir_version: 8, opset_import: ["": 18]>'
        proto = onnx.parser.parse_model(f"{header} g (float[N,4,8,8] x) => (float y) {{ {body} }}")
        proto.graph.initializer.append(numpy_helper.from_array(np.ones((4, 4, 3, 3), "f"), "w"))
        proto.graph.node[0].name = "first\x1b[2J\nnode"
        onnx.save(proto, path := tmp_path / "model.onnx")
        return CliRunner().invoke(app, ["model", str(path), "--seconds", "0", *options])

    return run


def test_a_profile_and_an_explanation(model):
    result = model("c = Conv(x, w) y = Relu(c)", "--shape", "2x4x8x8", "--profile", "--explain")
    assert result.exit_code == 0, result.output
    assert "output y: float32 (2, 4, 6, 6)" in result.output
    (row,) = (line for line in result.output.splitlines() if "100.0%" in line)
    _, milliseconds, rate, *_ = row.split()
    assert 2 * 2 * 36 * 144 / float(rate) / 1e6 == pytest.approx(float(milliseconds), 0.5, 1e-3)
    assert (
        result.output.count("convolution+relu") == result.output.count(r"first\x1b[2J\nnode") == 2
    )


@pytest.mark.usefixtures("without_curves")
def test_a_model_that_needs_the_evaluator(model):
    result = model("c = Conv(x, w) y = Atan(c)", "--shape", "x=1,4,8,8", "--explain")
    assert result.exit_code == 0, result.output
    assert "evaluator: Atan node 'y'" in result.output
    assert "median" in result.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "'x' has open sizes ('N', 4, 8, 8): give --shape"),
        (["--shape", "big"], "--shape='big'"),
        (["--shape", "z=1,4,8,8"], "no input 'z'"),
        (["--shape", "1,3,8,8"], "'x' has shape (1, 3, 8, 8)"),
        (["--shape", "1,4,8,8", "--profile"], "Atan node"),
    ],
)
@pytest.mark.usefixtures("without_curves")
def test_bad_input(model, options, message):
    result = model("y = Atan(x)", *options)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.skipif("avx2" not in ISAS, reason="integers may not repay on this CPU")
def test_a_fast_run_says_how_far_it_is_from_a_full_one(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18]>
        g (float[40,256] x) => (float[40,256] y, float[40,256] same, int64[40,1] top)
        { y = MatMul(x, w)  same = Relu(x)  top = ArgMax<axis=1>(x) }"""
    proto, w = onnx.parser.parse_model(text), np.random.default_rng(1).normal(size=(256, 256))
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(w), "w"))
    onnx.save(proto, path := tmp_path / "model.onnx")
    command = ["model", str(path), "--seconds", "0", "--isa", "avx2"]
    assert "--precision" not in CliRunner().invoke(app, command).output
    *_, y, same, top = (
        CliRunner().invoke(app, [*command, "--precision", "fast"]).output.splitlines()
    )
    assert 1e-5 < float(y.split()[1]) < 1e-3 and y.endswith("from --precision full")
    assert [same, top] == [f"{name}: the same as with --precision full" for name in ("same", "top")]
    refused = CliRunner().invoke(app, [*command, "--precision", "half"])
    assert refused.exit_code and "precision='half'" in refused.output


def test_several_inputs_some_of_them_given(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18]>
        g (int64[N, T] ids, int64[N, T] mask, int64[1] count, float[?] x)
        => (int64[2, ?] y, float[?] z)
        { both = Add(ids, mask)  y = NonZero(both)  z = Tile(x, count) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.ones(5))
    command = ["model", str(path), "--seconds", "0", "--shape", "2,7", "--profile"]
    command += ["--input", f"x={tmp_path / 'x.npy'}", "--input"]
    output = CliRunner().invoke(app, [*command, "count=3"]).output
    assert "y: int64 (2, 14)" in output and "z: float32 (15,)" in output and "both" in output
    for bad, message in (
        ("count=1,2", "2 numbers"),
        ("count=a", "NAME=NUMBERS"),
        ("n=1", "no input"),
    ):
        result = CliRunner().invoke(app, [*command, bad])
        assert result.exit_code == 2 and message in result.output


def test_made_up_floats_are_random_in_bfloat16_too(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 22]>
        same (bfloat16[8] x) => (bfloat16[8] y) { y = Identity(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    _, (x,) = opened(tmp_path / "model.onnx", [])
    assert len(set(x.tolist())) == 8
