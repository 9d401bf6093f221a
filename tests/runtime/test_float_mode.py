"""Results under each floating-point mode that a caller may be in, set by the C library."""

import ctypes as ct
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np
import pytest
import torch

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.runtime.cache import kernels
from tools.fuzz import convolution, pooling
from tools.fuzz.running import run_once, tuned_acceptors

if sys.platform == "win32":
    C, STEP = ct.CDLL("ucrtbase"), 0x100
else:
    C, STEP = ct.CDLL(None), {"x86_64": 0x400, "aarch64": 0x400000, "riscv64": 1}[llvm.host_arch()]


@contextmanager
def directed_rounding(number):
    """Down, up and toward zero are 1 to 3 steps, in an order that depends on the system."""
    assert C.fesetround(number * STEP) == 0
    try:
        yield
    finally:
        C.fesetround(0)


@contextmanager
def flush_to_zero():
    if not torch.set_flush_denormal(True):
        pytest.skip("this host cannot flush subnormals")
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


MODES = {f"rounding {n}": partial(directed_rounding, n) for n in (1, 2, 3)}
MODES["flush to zero"] = flush_to_zero


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def arithmetic():
    """Differs between any two of the modes."""
    return (np.float32([1, -1, 5, 1e-38]) / np.float32([3, 3, 3, 8])).tobytes()


@pytest.mark.parametrize(("isa", "threads"), [(None, 1), (None, 2), ("any", 1)])
def test_ties_and_subnormals_are_exact_and_the_caller_keeps_its_mode(mode, isa, threads):
    engine, usual = dnn.Engine(isa=isa, threads=threads), arithmetic()
    pixels = np.random.default_rng(0).integers(-128, 128, (512, 512), np.int8)
    means = np.rint(pixels.reshape(256, 2, 256, 2).mean((1, 3)))
    tiny = np.full((512, 512), 3, np.int32).view(np.float32)
    with mode():
        before = arithmetic()
        averaged = dnn.avg_pool(pixels, 2, engine=engine)
        summed = dnn.sum_pool(tiny, 2, engine=engine)
        assert arithmetic() == before != usual
    assert np.array_equal(averaged, means)
    assert (summed.view(np.int32) == 12).all()


def test_a_share_from_compiled_code_runs_in_the_default_mode(mode):
    x, y = np.float32([[[1, 2**-24, 1, 3 * 2**-24, 2**-149, 0]]]), np.empty((1, 1, 3), np.float32)
    desc = dnn.PoolingDesc(alg="sum", src=dnn.MemoryDesc(x.shape, "f32", "ncw"), kernel=2)
    run = dnn.Primitive(dnn.PrimitiveDesc(desc)).bind(src=x, dst=y)
    with mode():
        run.c_function(run.c_argument, 0, 1)
    assert y.ravel().tolist() == [1, 1 + 2**-22, 2**-149]


@pytest.mark.parametrize("primitive", [pooling, convolution], ids=["pooling", "convolution"])
def test_a_kernel_made_in_another_mode_gives_the_same_bits(monkeypatch, primitive):
    def outputs(problem):
        monkeypatch.setattr(kernels, "_entries", {})
        monkeypatch.setenv("POOLDNN_CACHE_DIR", "")
        results = run_once(dnn.PrimitiveDesc(problem.desc.model_copy()), problem.inputs)
        return {name: values.tobytes() for name, values in results.items()}

    problems = map(primitive.generate, count())
    tuned = (problem for problem in problems if tuned_acceptors(problem.desc, dnn.Engine()))
    for mode, problem in zip([*MODES.values()] * 2, tuned, strict=False):
        with mode():
            found = outputs(problem)
        assert found == outputs(problem), problem.summary()
