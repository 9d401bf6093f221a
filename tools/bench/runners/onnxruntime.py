"""ONNX Runtime, on a model of one node."""

from __future__ import annotations

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from tools.bench.cases import AVG_EX, DECONV, MAX, Case
from tools.bench.runners import Prepared
from tools.bench.tensors import buffers, weights


def _onnx_model(case: Case) -> bytes:
    kind = {"float32": TensorProto.FLOAT, "uint8": TensorProto.UINT8}[case.dtype]
    window = {"kernel_shape": case.kernel, "strides": case.stride, "pads": case.pad * 2}
    constants = [numpy_helper.from_array(weights(case), "w")] if case.filters else []
    if case.filters:
        op = "ConvTranspose" if case.alg == DECONV else "Conv"
        node = helper.make_node(op, ["x", "w"], ["y"], group=case.groups, **window)
    elif case.alg == MAX:
        node = helper.make_node("MaxPool", ["x"], ["y"], **window)
    elif case.kernel == case.shape[2:]:
        node = helper.make_node("GlobalAveragePool", ["x"], ["y"])
    else:
        include = int(case.alg != AVG_EX)
        node = helper.make_node("AveragePool", ["x"], ["y"], count_include_pad=include, **window)
    x = helper.make_tensor_value_info("x", kind, case.shape)
    y = helper.make_tensor_value_info("y", kind, case.out_shape)
    graph = helper.make_graph([node], "case", [x], [y], constants)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _plain_onnx(case: Case) -> bool:
    typed = case.dtype == "float32" or (case.dtype == "uint8" and case.alg == MAX)
    return typed and case.layout == "planar" and not case.training


def onnxruntime(case: Case, x: np.ndarray, threads: int, optimize: bool = True) -> Prepared:
    if not _plain_onnx(case):
        return None
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(_onnx_model(case), options, providers=["CPUExecutionProvider"])
    src, dst = buffers(case, x)
    binding = session.io_binding()
    binding.bind_cpu_input("x", src)
    binding.bind_output("y", "cpu", 0, dst.dtype, dst.shape, dst.ctypes.data)
    return lambda: session.run_with_iobinding(binding), lambda _keep=src: dst


def ort_plain(case: Case, x: np.ndarray, threads: int) -> Prepared:
    """Without the rewrite to a blocked layout, whose two reorders a lone node may not repay."""
    return onnxruntime(case, x, threads, optimize=False)
