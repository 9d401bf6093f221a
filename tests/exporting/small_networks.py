"""A model with one layer of each kind, and running an exported network between guard pages."""

import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from onnx_models import onnx_runtime, parsed, with_results
from onnxruntime import quantization

import pooldnn as dnn

STACK_BYTES = 8192  # as the manual says

_LAYERS = """
    c1 = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, stem, b24)  r1 = Relu(c1)
    c2 = Conv<pads=[1, 1, 1, 1]>(r1, dense, b24)  a2 = Add(c2, r1)  r2 = Relu(a2)
    p = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(r2)
    c3 = Conv<pads=[1, 1, 1, 1], group=24>(p, depthwise, b24)  r3 = Relu(c3)
    c4 = Conv(r3, pointwise)  s4 = Sigmoid(c4)
    up = ConvTranspose<strides=[2, 2]>(s4, spread)
    large = Resize<mode="linear">(p, , twice)
    features = Concat<axis=1>(up, large)
    mean = GlobalAveragePool(features)  flat = Flatten(mean)
    logits = Gemm<transB=1>(flat, matrix)  scores = Softmax(logits)
"""
_WEIGHTS = {
    "stem": (24, 3, 3, 3),
    "dense": (24, 24, 3, 3),
    "depthwise": (24, 1, 3, 3),
    "pointwise": (19, 24, 1, 1),
    "spread": (19, 5, 2, 2),
    "matrix": (10, 29),
    "b24": (24,),
}


@cache
def small_model(precision):
    """The model, its input, and ONNX Runtime's results."""
    rng = np.random.default_rng(0)
    weights = {
        name: np.float32(rng.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        for name, shape in _WEIGHTS.items()
    }
    feed = {"x": rng.standard_normal((1, 3, 37, 45), np.float32)}
    constants = weights | {"twice": np.float32([1, 1, 2, 2])}
    model = parsed(_LAYERS, feed, constants, outputs="scores features")
    with_results(model, feed)
    if precision == "int8":
        samples = SimpleNamespace(get_next=iter([feed, None]).__next__)
        with TemporaryDirectory() as folder:
            path, unsigned = Path(folder, "int8.onnx"), quantization.QuantType.QUInt8
            quantization.quantize_static(model, path, samples, activation_type=unsigned)
            model = onnx.load(path)
    return model, feed["x"], onnx_runtime(model, feed)


def guarded(network, target, folder):
    """A function that runs it in C, and gives outputs like `like` and the stack's bytes."""
    code, _ = dnn.export(network, folder)
    assert not target.undefined_symbols(code)
    count = len(network.input_names + network.output_names)
    pointers = ",".join(f"tensors[{index}]" for index in range(count))
    source, program = Path(__file__).with_name("guarded_network.c"), folder / "guarded"
    binding = "-Wl,-z,now"  # a lazy one would use the stack that is measured
    flags = "-std=c99", "-pthread", binding, f"-DPOINTERS={pointers}", "-I", folder
    target.build(program, *flags, source, code)

    def run(inputs, like, cpu=(), threads=0, at_end=True):
        tensors = [*inputs, *(np.full_like(x, 77) for x in like)]
        arguments = map(str, [threads, int(at_end), *(x.nbytes for x in tensors)])
        given = b"".join(x.tobytes() for x in tensors)
        reply = subprocess.check_output([*target.command(program, *cpu), *arguments], input=given)
        *parts, stack = np.split(np.frombuffer(reply, "u1"), np.cumsum([x.nbytes for x in tensors]))
        after = [p.view(x.dtype).reshape(x.shape) for p, x in zip(parts, tensors, strict=True)]
        for x, same in zip(inputs, after, strict=False):
            np.testing.assert_array_equal(same, x)
        return after[len(inputs) :], stack.view(np.int64).item()

    return run
