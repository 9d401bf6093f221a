"""Every post-op against PyTorch in float64, on every ISA, and inside the other primitives."""

import numpy as np
import pytest
from eltwise_cases import UNARY, sweep

import pooldnn as dnn
from pooldnn import post_op
from pooldnn.core.post_ops import PostOpKind
from tools.fuzz.running import ISAS, engine_for, run_once

torch = pytest.importorskip("torch")
F = torch.nn.functional

IN_TORCH = {
    "relu": lambda x, op: F.leaky_relu(x, op.alpha),
    "clip": lambda x, op: x.clamp(op.alpha, op.beta),
    "linear": lambda x, op: op.alpha * x + op.beta,
    "swish": lambda x, _: F.silu(x.clamp(min=-1e300)),  # its own -inf gives NaN, not the limit
    "hardswish": lambda x, _: F.hardswish(x.clamp(min=-1e300)),
    "hardsigmoid": lambda x, _: F.hardsigmoid(x),
    "gelu": lambda x, _: x.clamp(min=-1e300) * torch.special.ndtr(x),
    "gelu_tanh": lambda x, _: F.gelu(x.clamp(min=-1e100), approximate="tanh"),
    "pow": lambda x, op: x.sqrt() if op.alpha == 0.5 else x.pow(torch.full_like(x, op.alpha)),
    "elu": lambda x, op: F.elu(x, op.alpha),
    "softplus": lambda x, _: F.softplus(x, threshold=50),
}
BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "prelu": lambda x, y: torch.where(x < 0, x * y, x),
    "rsub": torch.rsub,
    "rdiv": lambda x, y: y / x,
}


def results(isa, x, op, operand=None):
    src = dnn.MemoryDesc((1, x.size), x.dtype, "nc")
    desc = dnn.EltwiseDesc(src, attr=dnn.Attributes(post_ops=[op]))
    engine, impl = (None, "ref") if isa == "ref" else (engine_for(isa), "jit")
    pd = dnn.PrimitiveDesc(desc, engine, impl=impl)
    return run_once(pd, {"src": x, "operands[0]": operand})["dst"][0]


def test_every_kind_is_covered():
    assert {op.kind for op in UNARY} | set(BINARY) == set(PostOpKind)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("isa", [*ISAS, "ref"])
def test_accuracy_and_limits(isa, dtype):
    x = sweep(dtype, 20_000)
    for op in UNARY:
        function = IN_TORCH.get(op.kind) or (lambda x, op: getattr(torch, op.kind)(x))
        exact, got = function(torch.from_numpy(x).double(), op).numpy(), results(isa, x, op)
        relative, absolute = (1e-12, 1e-14) if dtype == np.float64 else (2e-6, 1e-7)
        with np.errstate(all="ignore"):
            rounded = exact.astype(dtype)
            is_close = np.abs(got - exact) <= np.maximum(relative * np.abs(exact), absolute)
        is_same = (got == rounded) | (np.isnan(got) & np.isnan(exact))
        wrong = ~(is_same | (is_close & np.isfinite(x) & np.isfinite(rounded)))
        assert not wrong.any(), (op, x[wrong][:3], got[wrong][:3], exact[wrong][:3])


@pytest.mark.parametrize("isa", [*ISAS, "ref"])
def test_binary_post_ops_on_every_pair_of_odd_values(isa):
    odd = np.float32([0, 1.5, -3, 1e30, np.inf, -np.inf, np.nan])
    x, y = np.repeat(odd, odd.size), np.tile(odd, odd.size)
    for kind, function in BINARY.items():
        op = getattr(post_op, kind)(dnn.MemoryDesc((1, y.size), "f32", "nc"))
        expected = function(torch.from_numpy(x), torch.from_numpy(y)).numpy()
        np.testing.assert_array_equal(results(isa, x, op, y), expected, kind)


@pytest.mark.parametrize("isa", [*ISAS, "ref"])
@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("int8", -3), ("int32", 2**30 + 1)])
def test_a_quantized_operand_is_its_real_value(isa, dtype, zero):
    x, steps = np.arange(37, dtype=np.float32), np.arange(-18, 19)
    op = post_op.sub(dnn.MemoryDesc((1, 37), dtype, "nc"), dnn.Quantization(0.25, zero))
    np.testing.assert_array_equal(results(isa, x, op, (steps + zero).astype(dtype)), x - steps / 4)


def test_an_integer_dst_has_the_same_bits_on_every_isa():
    x = np.linspace(-6, 6, 4001, dtype=np.float32)
    src, dst = (dnn.MemoryDesc((1, x.size), dtype, "nc") for dtype in ("f32", "s32"))
    steps = [post_op.swish(), post_op.gelu(), post_op.tanh()]
    attr = dnn.Attributes(post_ops=steps, dst_quant=dnn.Quantization(2**-30))
    pds = (dnn.PrimitiveDesc(dnn.EltwiseDesc(src, dst, attr), engine_for(isa)) for isa in ISAS)
    assert len({run_once(pd, {"src": x})["dst"].tobytes() for pd in pds}) == 1


FLOATS, BYTES = (dnn.MemoryDesc((1, 4), dtype, "nc") for dtype in ("f32", "u8"))
BAD = {
    "approximate='fast'": lambda: post_op.gelu("fast"),
    "exponent=inf": lambda: post_op.pow(np.inf),
    "only integer tensors": lambda: post_op.add(FLOATS, dnn.Quantization(0.5)),
    "zero_point=256": lambda: post_op.mul(BYTES, dnn.Quantization(0.5, 256)),
    "one scale": lambda: post_op.div(BYTES, dnn.Quantization([0.5, 1])),
    "quant=0.5": lambda: post_op.prelu(BYTES, 0.5),
}


@pytest.mark.parametrize("complaint", BAD)
def test_bad_arguments_are_named(complaint):
    with pytest.raises(dnn.InvalidArguments, match=complaint):
        BAD[complaint]()
