"""What a release pickled must still open and run. Add samples; never change one."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pooldnn as dnn
from tools.fuzz import convolution_oracle, pooling_oracle
from tools.fuzz.problem import Dice, Problem
from tools.fuzz.running import ISAS, run_once
from tools.fuzz.tensors import random_operand

torch = pytest.importorskip("torch")
samples = pytest.importorskip("stored_samples")  # it imports torch

FIRST, SECOND = (Path(__file__).with_name(f"format_{number}") for number in (1, 2))
each_release = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
needs_x86 = pytest.mark.skipif(samples.ISA not in ISAS, reason=f"the host lacks {samples.ISA}")


def stored(name, release=SECOND):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def inputs_and_oracle(desc):
    dice = Dice(0)
    tensors = {"src": desc.src}
    if getattr(desc, "prop", None) == "backward_data":
        tensors = {"diff_dst": desc.dst_desc}
    operands = [op.operand for op in desc.attr.post_ops if op.operand]
    tensors |= {f"operands[{index}]": md for index, md in enumerate(operands)}
    inputs = {name: random_operand(dice, md) for name, md in tensors.items()}
    if desc.src.dtype == "u8":
        inputs["src"] = dice.arrays.integers(0, 256, desc.src.dims, np.uint8)
    if isinstance(desc, dnn.PoolingDesc):
        return inputs, pooling_oracle.Oracle(Problem(0, desc, inputs))
    inputs |= samples.weights_and_bias(desc)
    return inputs, convolution_oracle.Oracle(Problem(0, desc, inputs))


def assert_solves(pd, desc):
    inputs, oracle = inputs_and_oracle(desc)
    oracle.check(run_once(pd, inputs), pd.impl_name)


@each_release
@pytest.mark.parametrize("name", samples.LAYOUTS)
def test_a_memory_descriptor(name, release):
    md, fresh = stored(f"layout_{name}", release), samples.LAYOUTS[name]
    assert {md, fresh} == {fresh}
    plain = dnn.MemoryDesc(md.dims, "f32", "nchw" if len(md.dims) == 4 else "ncw")
    x = samples.pattern(md.dims, "f4")
    np.testing.assert_array_equal(dnn.reorder(dnn.reorder(x, plain, md), fresh, plain), x)


def test_a_memory():
    memory = stored("memory")
    assert memory.desc == samples.PLANES
    np.testing.assert_array_equal(memory.array, samples.pattern(samples.PLANES.dims, "f4"))


@pytest.mark.parametrize("name", samples.LATER_PROBLEMS)
def test_a_problem_of_the_second_format(name):
    desc, fresh = stored(f"problem_{name}"), samples.LATER_PROBLEMS[name]
    assert {desc, fresh} == {fresh} and desc.format_version == 2


@each_release
@pytest.mark.parametrize("name", samples.PROBLEMS)
def test_a_problem(name, release):
    desc, fresh = stored(f"problem_{name}", release), samples.PROBLEMS[name]
    assert {desc, fresh} == {fresh}
    assert_solves(dnn.PrimitiveDesc(desc), fresh)


@each_release
@pytest.mark.parametrize("name", [pytest.param("capped", marks=needs_x86), "reference"])
def test_an_engine(name, release):
    engine, desc = stored(f"engine_{name}", release), samples.PROBLEMS["max"]
    assert {"isa": engine.isa, "threads": engine.threads} == samples.ENGINES[name]
    pd = dnn.PrimitiveDesc(desc, engine)
    assert pd.impl_name.endswith(f":{engine.isa}")
    assert_solves(pd, desc)
    assert dnn.max_pool(np.float32([1, 3, 2, 0]), 2, engine=engine).tolist() == [3, 2]


@needs_x86
@pytest.mark.parametrize("name", samples.CHOICES)
def test_a_primitive_descriptor(name):
    pd, fresh = stored(f"primitive_desc_{name}"), samples.chosen(name)
    assert (pd.desc, pd.impl_name, pd.engine.threads) == (fresh.desc, samples.CHOICES[name], 2)
    assert pd.impl_name in pd.explain()
    assert_solves(pd, fresh.desc)


def call(primitive, inputs, weights=None):
    """The main output. It and the inputs are in logical order."""
    desc, others = primitive.pd.desc, {"weights": weights}
    backward = "diff_dst" in inputs
    x, md = (inputs["diff_dst"], desc.dst_desc) if backward else (inputs["src"], desc.src)
    memory = dnn.Memory(md)
    memory.array[...] = x if md.tag == "nchw" else np.moveaxis(x, 1, -1)
    others["operands"] = [x for name, x in inputs.items() if name.startswith("operands")]
    if desc.workspace_desc:
        others["workspace"] = dnn.Memory(desc.workspace_desc)
    y = primitive(memory.array, **others)
    return {"diff_src" if backward else "dst": y if md.tag == "nchw" else np.moveaxis(y, -1, 1)}


@needs_x86
@pytest.mark.parametrize("name", samples.CHOICES)
def test_a_primitive(name):
    primitive, desc = stored(f"primitive_{name}"), samples.PROBLEMS[name]
    assert (primitive.pd.desc, primitive.pd.impl_name) == (desc, samples.CHOICES[name])
    (inputs, oracle), weights = inputs_and_oracle(desc), None
    if "weights" in inputs:
        weights = primitive.pd.pack_weights(inputs["weights"], inputs["bias"])
    oracle.check(call(primitive, inputs, weights), primitive.pd.impl_name)


@each_release
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("saved_by", ["pickle", "torch"])
def test_a_converted_model(saved_by, rank, release):
    if saved_by == "pickle":
        ours = stored("networks", release)[rank - 1]
    else:
        ours = torch.load(release / "networks.pt", weights_only=False)[rank - 1]
    converted = samples.convert(samples.network(rank))
    assert list(map(type, ours)) == list(map(type, converted))
    x = torch.randn(2, 2, *[11] * rank, generator=torch.Generator().manual_seed(0))
    x.requires_grad_()
    got, expected = ours(x), samples.network(rank)(x)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, expected)))


@pytest.mark.parametrize("name", samples.CHOICES)
def test_todays_pickles_name_only_what_users_can(name):
    modules = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    pd = samples.chosen(name)
    assert pd.scratchpad_size() >= 0  # which makes its plan
    copy = Recording(io.BytesIO(pickle.dumps(pd))).load()
    assert (copy.desc, copy.impl_name) == (pd.desc, pd.impl_name)
    homes = ".desc", ".dispatch", ".engine", "builtins"
    assert all(module.endswith(homes) or ".core." in module for module in modules), modules


def test_a_later_choice_survives_pickling():
    pd = dnn.PrimitiveDesc(samples.PROBLEMS["max"], dnn.Engine(isa=samples.ISA)).next_impl()
    assert pickle.loads(pickle.dumps(pd)).impl_name == pd.impl_name


def test_a_new_process_opens_them():
    code = "import pickle, sys; [print(pickle.load(open(p, 'rb'))) for p in sys.argv[1:]]"
    paths = sorted(FIRST.glob("[elp]*.pickle")) + sorted(SECOND.glob("[elp]*.pickle"))
    done = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, text=True)
    assert len(done.stdout.splitlines()) == len(paths), done.stderr
