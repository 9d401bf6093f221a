"""8-bit convolution beside ONNX Runtime's QLinearConv, on one thread.

The peer runs in both layouts: the standard operator is planar, and Microsoft's own takes
channels-last. Weights have 7 bits, since its AVX2 kernel saturates on larger ones.
"""

import os
import statistics
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import pooldnn as dnn
from tools.bench.cases import CONV, LAST, LAYERS, PLANAR, Case, cross
from tools.bench.figures import Figure
from tools.bench.runners.pooldnn import format_tag
from tools.bench.tensors import buffers, make_input
from tools.bench.timing import best_seconds

_SRC_SCALE, _DST_SCALE, _ZERO_POINT = 0.02, 0.05, 128


def _parameters(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, their scales and a bias, which together fill dst's range."""
    rng = np.random.default_rng(1)
    w = rng.integers(-64, 64, case.weights_shape, np.int8)
    scales = rng.uniform(0.02, 0.04, case.filters) / np.sqrt(w[0].size)
    return w, scales.astype(np.float32), rng.integers(-999, 999, case.filters, np.int32)


def _ours(case: Case, src: np.ndarray, dst: np.ndarray):
    w, scales, bias = _parameters(case)
    attr = dnn.Attributes(
        src_quant=dnn.Quantization(_SRC_SCALE, _ZERO_POINT),
        weights_quant=dnn.Quantization(scales.tolist()),
        dst_quant=dnn.Quantization(_DST_SCALE, _ZERO_POINT),
    )
    desc = dnn.ConvolutionDesc(
        src=dnn.MemoryDesc(case.shape, "u8", format_tag(case)),
        out_channels=case.filters,
        kernel=case.kernel,
        stride=case.stride,
        padding=case.pad,
        groups=case.groups,
        attr=attr,
    )
    pd = dnn.PrimitiveDesc(desc, dnn.Engine(threads=1))
    return dnn.Primitive(pd).bind(src=src, weights=pd.pack_weights(w, bias), dst=dst)


def _theirs(case: Case, src: np.ndarray, dst: np.ndarray):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime as ort

    w, scales, bias = _parameters(case)
    constants = {
        "x_scale": np.float32(_SRC_SCALE),
        "x_zero": np.uint8(_ZERO_POINT),
        "w": w,
        "w_scale": scales,
        "w_zero": np.zeros(case.filters, np.int8),
        "y_scale": np.float32(_DST_SCALE),
        "y_zero": np.uint8(_ZERO_POINT),
        "bias": bias,
    }
    fields = {"strides": case.stride, "pads": case.pad * 2, "group": case.groups}
    if case.layout == LAST:
        fields |= {"domain": "com.microsoft", "channels_last": 1}
    graph = helper.make_graph(
        [helper.make_node("QLinearConv", ["x", *constants], ["y"], **fields)],
        "case",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, src.shape)],
        [helper.make_tensor_value_info("y", TensorProto.UINT8, dst.shape)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", src)
    binding.bind_output("y", "cpu", 0, dst.dtype, dst.shape, dst.ctypes.data)
    return lambda: session.run_with_iobinding(binding)


def measure() -> Iterator[Figure]:
    layers = [case for case in LAYERS if case.alg == CONV]
    for layout in PLANAR, LAST:
        ratios = []
        for case in cross(layers, [layout], dtype="uint8"):
            src, dst = buffers(case, make_input(case))
            expected = np.empty_like(dst)
            ours, theirs = best_seconds(_ours(case, src, dst), _theirs(case, src, expected))
            if np.abs(dst.astype(int) - expected).max() > 1:
                raise SystemExit(f"{case.label}: the results differ by more than a rounding")
            ratios.append(theirs / ours)
            times = f"{ours * 1e6:.0f} µs against {theirs * 1e6:.0f}"
            yield Figure(f"{case.label}: {times}", ratios[-1], "×")
        yield Figure(f"geometric mean, {layout}", statistics.geometric_mean(ratios), "×")
