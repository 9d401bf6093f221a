"""XNNPACK, through LiteRT."""

from __future__ import annotations

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tools.bench.cases import AVG, MAX, Case
from tools.bench.runners import Prepared
from tools.bench.tensors import pack, unpack


def _litert_model(case: Case) -> bytes:
    def tensor(shape: tuple[int, ...]) -> object:
        t = schema.TensorT()
        t.shape, t.buffer = [shape[0], *shape[2:], shape[1]], 0
        t.type = getattr(schema.TensorType, case.dtype.upper())
        if case.dtype != "float32":
            t.quantization = schema.QuantizationParametersT()
            t.quantization.scale, t.quantization.zeroPoint = [1.0], [0]
        return t

    window, op, code = schema.Pool2DOptionsT(), schema.OperatorT(), schema.OperatorCodeT()
    window.padding = schema.Padding.SAME if any(case.pad) else schema.Padding.VALID
    (window.filterHeight, window.filterWidth), (window.strideH, window.strideW) = (
        case.kernel,
        case.stride,
    )
    op.inputs, op.outputs = [0], [1]
    op.builtinOptionsType, op.builtinOptions = schema.BuiltinOptions.Pool2DOptions, window
    kinds = schema.BuiltinOperator
    code.builtinCode = kinds.MAX_POOL_2D if case.alg == MAX else kinds.AVERAGE_POOL_2D
    code.deprecatedBuiltinCode = code.builtinCode
    graph, model = schema.SubGraphT(), schema.ModelT()
    graph.tensors, graph.operators = [tensor(case.shape), tensor(case.out_shape)], [op]
    graph.inputs, graph.outputs = [0], [1]
    model.version, model.buffers = 3, [schema.BufferT()]
    model.operatorCodes, model.subgraphs = [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def litert(case: Case, x: np.ndarray, threads: int) -> Prepared:
    """XNNPACK runs all but the uint8 average. It pads only as SAME and never counts padding."""
    expressible = not any(case.pad) or (case.stride == (1, 1) and case.alg != AVG)
    if not expressible or case.filters or case.training or case.dtype == "bfloat16":
        return None
    if case.layout != "channels_last" or len(case.kernel) != 2:
        return None
    interpreter = Interpreter(model_content=_litert_model(case), num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, pack(x, case))
    return interpreter.invoke, lambda: unpack(interpreter.get_tensor(1), case)
