"""Small models from text, and ONNX Runtime, unoptimised, as their oracle."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from pooldnn.integrations.onnx.protos import all_nodes

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def declaration(name, array, dims=None):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, dims or array.shape)


def onnx_runtime(model, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feed)


def parsed(body, inputs, constants, opset=18, outputs="y"):
    """With those of the constants that the body names. Its outputs claim to be f32 scalars."""
    results = ", ".join(f"float {name}" for name in outputs.split())
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g () => ({results}) {{ {body} }}")
    model.graph.input.extend(declaration(*each) for each in inputs.items())
    for name in sorted({name for n in all_nodes(model.graph) for name in n.input} & {*constants}):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(constants[name]), name))
    return model


def with_results(model, feed):
    """Declare the outputs as ONNX Runtime finds them, and give its results."""
    for output in model.graph.output:
        output.ClearField("type")
    expected = onnx_runtime(model, feed)
    for output, array in zip(model.graph.output, expected, strict=True):
        output.CopyFrom(declaration(output.name, array))
    return expected


def assert_close(results, expected):
    results = results if isinstance(results, tuple) else [results]
    for ours, theirs in zip(results, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        tolerance = 1e-2 if theirs.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
