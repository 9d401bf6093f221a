"""The old operators that ONNX's version converter gets wrong or cannot take, one rule each.

Each rule's docstring says what the operator meant then, or what the converter gets wrong. A rule
that adds no node leaves the old one to the converter.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto, helper

from pooldnn.core.errors import invalid
from pooldnn.integrations.onnx.protos import STANDARD_DOMAINS, label
from pooldnn.integrations.onnx.rewriting import Rewrite, Scope

_INTEGERS = {helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in np.typecodes["AllInteger"]}


# From these opsets on, later versions of an operator only take more types or optional arguments.
# BatchNormalization later lost its training outputs, which its own rule here refuses first.
SETTLED_SINCE = {
    op_type: opset
    for opset, op_types in {
        1: """Constant Conv ConvTranspose GlobalAveragePool GlobalMaxPool Identity LRN MatMul
            Flatten Transpose AveragePool MaxPool Shape Gather Not Softplus""",
        4: "Concat",
        5: "Reshape",
        6: """Abs Cast Elu Exp HardSigmoid InstanceNormalization LeakyRelu Log Neg Reciprocal Relu
            Sigmoid Sqrt Tanh Ceil Floor""",
        7: "Add Div Gemm Mul Pow PRelu Sub And Or Equal Greater Less Cos Sin",
        8: "Expand Max Min Sum",
        9: "BatchNormalization ConstantOfShape Erf IsNaN NonZero Where",
        10: "Slice QLinearConv QuantizeLinear DequantizeLinear",
        11: "Clip Pad CumSum GatherElements Range",
        12: "GreaterOrEqual LessOrEqual",
        13: "LogSoftmax Resize Softmax Squeeze Unsqueeze ReduceSum",
        14: "HardSwish",
        17: "LayerNormalization",
        18: "ReduceL2 ReduceMax ReduceMean Split",
        20: "Gelu",
    }.items()
    for op_type in op_types.split()
}


def rewritten(node: NodeProto, scope: Scope) -> list[NodeProto]:
    """The nodes that stand for this one."""
    opsets, rule = _RULES.get(node.op_type, (range(0), _unchanged))
    if node.domain not in STANDARD_DOMAINS or scope.opset not in opsets:
        return [node]
    rule(rewrite := Rewrite(node, scope))
    return rewrite.nodes or [node]


def _unchanged(old: Rewrite) -> None:
    """The converter has no step for these, whose first version differs at most in attributes."""
    old.attributes.pop("output_sequence", None)
    if "p" in old.attributes:
        if old.attributes["p"] % 1:
            raise old.refusal("p is not a whole number")
        old.attributes["p"] = int(old.attributes["p"])
    old.finish(old.node.op_type, *old.inputs, **old.attributes)


def _aligned(old: Rewrite, axis: int) -> str:
    """The second operand, with its first axis under that axis of the first operand."""
    rank, own_rank = map(old.scope.rank, old.inputs)
    if rank is None or own_rank is None:
        raise old.refusal("it broadcasts along an axis, and its operands' ranks are unknown")
    axes = range(own_rank, rank - axis % max(rank, 1))
    return old.add("Unsqueeze", old.inputs[1], old.constant(axes)) if axes else old.inputs[1]


def _broadcast(old: Rewrite) -> None:
    """The converter ignores the value of `axis`, and needs every size to be known."""
    has_axis = old.attributes.get("broadcast") and "axis" in old.attributes
    second = _aligned(old, old.attributes["axis"]) if has_axis else old.inputs[1]
    old.finish(old.node.op_type, old.inputs[0], second)


def _prelu(old: Rewrite) -> None:
    """A vector of slopes ran along the channels."""
    if old.scope.rank(old.inputs[1]) == 1:
        old.finish("PRelu", old.inputs[0], _aligned(old, 1))


def _gemm(old: Rewrite) -> None:
    """The converter needs every size to be known."""
    old.attributes.pop("broadcast", None)
    old.finish("Gemm", *old.inputs, **old.attributes)


def _clip(old: Rewrite) -> None:
    """The converter makes f32 bounds whatever the input's type."""
    x, given = old.inputs[0], old.attributes
    old.finish("Clip", x, *(old.scalar(given[n], x) if n in given else "" for n in ("min", "max")))


def _pad(old: Rewrite) -> None:
    """The converter makes an f32 value whatever the input's type."""
    x, given = old.inputs[0], old.attributes
    pads = old.constant(given.get("pads", given.get("paddings")))
    value = old.scalar(given.get("value", 0.0), x)
    old.finish("Pad", x, pads, value, mode=given.get("mode", "constant"))


def _softmax(old: Rewrite) -> None:
    """It ran over all axes from `axis` on. The converter's reshape fails on empty tensors."""
    x, axis = old.inputs[0], old.attributes.get("axis", 1)
    rank = old.scope.rank(x)
    if rank is not None and not -rank <= axis <= rank:
        raise invalid("axis", axis, f"the input of {label(old.node)} has {rank} axes")
    if axis == -1 or axis + 1 == rank:
        old.finish(old.node.op_type, x, axis=-1)
    else:
        rows = old.add(old.node.op_type, old.add("Flatten", x, axis=axis), axis=-1)
        old.finish("Reshape", rows, old.add("Shape", x), allowzero=1)


def _squeeze(old: Rewrite) -> None:
    """An empty list of axes meant all of them."""
    if old.attributes.get("axes") == []:
        old.finish("Squeeze", old.inputs[0])


def _batch_normalization(old: Rewrite) -> None:
    """More outputs meant training, and `spatial=0` statistics for each position."""
    if any(old.node.output[1:]):
        raise old.refusal("it has the outputs of training")
    del old.node.output[1:]
    if not old.attributes.get("spatial", 1):
        x, scale, bias, mean, variance = old.inputs
        epsilon = old.scalar(old.attributes.get("epsilon", 1e-5), x)
        factor = old.add("Div", scale, old.add("Sqrt", old.add("Add", variance, epsilon)))
        old.finish("Add", old.add("Mul", old.add("Sub", x, mean), factor), bias)


def _group_normalization(old: Rewrite) -> None:
    """It had a scale and a bias for each group. The converter needs the input's type."""
    x, *parameters = old.inputs
    groups = old.constant([old.attributes.get("num_groups", 1)])
    repeats = old.add("Div", old.add("Shape", x, start=1, end=2), groups)
    columns = (old.add("Reshape", each, old.constant([-1, 1])) for each in parameters)
    tables = (old.add("Expand", each, repeats) for each in columns)
    vectors = (old.add("Reshape", each, old.constant([-1])) for each in tables)
    if old.scope.element_type(x) == TensorProto.DOUBLE:
        old.attributes["stash_type"] = TensorProto.DOUBLE
    old.finish("GroupNormalization", x, *vectors, **old.attributes)


def _dropout(old: Rewrite) -> None:
    """The mask had the input's type."""
    x, (y, *mask) = old.inputs[0], old.node.output
    if any(mask) and mask[0] in old.scope.names.read:
        old.node.output[:] = mask
        old.finish("Expand", old.scalar(1, x), old.add("Shape", x))
    old.node.output[:] = [y]
    old.finish("Identity", x)


def _upsample(old: Rewrite) -> None:
    """The converter renames its result, which branches and loops then cannot find."""
    given = old.attributes
    if "height_scale" in given:
        given["scales"] = [1, 1, given["height_scale"], given["width_scale"]]
    scales = old.constant(given["scales"], np.float32) if "scales" in given else old.inputs[1]
    mode = given.get("mode", "nearest").replace("bilinear", "linear")
    old.finish("Resize", old.inputs[0], "", scales, **_asymmetric(mode, "floor"))


def _asymmetric(mode: str, rounding: str) -> dict[str, str]:
    return {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}


def _resize(old: Rewrite) -> None:
    """Opset 13 dropped a coordinate mode, which differs from `half_pixel` by half a pixel."""
    given = old.attributes
    if old.scope.opset == 10:
        _first_resize(old)
    elif given.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if (given.get("mode", "nearest"), given.get("nearest_mode")) != ("nearest", "floor"):
            raise old.refusal("tf_half_pixel_for_nn is taken only with nearest_mode=floor")
        given |= {"coordinate_transformation_mode": "half_pixel"}
        given |= {"nearest_mode": "round_prefer_ceil"}
        if any(old.inputs[3:]):
            old.inputs[2] = ""
        old.finish("Resize", *old.inputs, **given)


def _first_resize(old: Rewrite) -> None:
    """`nearest` rounded down on the axes that grow, and up on those that shrink."""
    (x, scales), mode = old.inputs, old.attributes.get("mode", "nearest")
    known = old.scope.value(scales)
    if mode != "nearest" or (known is not None and (known >= 1).all()):
        old.finish("Resize", x, "", scales, **_asymmetric(mode, "floor"))
        return
    if known is None or (known > 1).any():
        one = old.constant(1, np.float32)
        x = old.add("Resize", x, "", old.add("Max", scales, one), **_asymmetric(mode, "floor"))
        scales = old.add("Min", scales, one)
    old.finish("Resize", x, "", scales, **_asymmetric(mode, "ceil"))


def _scatter(old: Rewrite) -> None:
    """The converter renames its result, as it does Upsample's."""
    old.finish("ScatterElements", *old.inputs, **old.attributes)


def _pooling(old: Rewrite) -> None:
    """With `ceil_mode`, old opsets infer a window too many, and the converter trips over that."""
    if old.attributes.get("ceil_mode") or (old.node.op_type, old.scope.opset) == ("LpPool", 1):
        _unchanged(old)


def _scan(old: Rewrite) -> None:
    """The converter drops the batch axis from the shapes, but not from the data."""
    raise old.refusal("it scans a batch of sequences")


def _through_floats(old: Rewrite) -> None:
    """These no longer take integers."""
    if (element_type := old.scope.element_type(old.inputs[0])) in _INTEGERS:
        x = old.add("Cast", old.inputs[0], to=TensorProto.DOUBLE)
        axes = [old.constant(old.attributes.pop("axes"))] if "axes" in old.attributes else []
        y = old.add(old.node.op_type, x, *old.inputs[1:], *axes, **old.attributes)
        old.finish("Cast", y, to=element_type)


_RULES: dict[str, tuple[range, Callable[[Rewrite], None]]] = {
    op_type: (opsets, rule)
    for op_types, opsets, rule in [
        ("GlobalLpPool", range(2), _unchanged),
        ("GRU LSTM RNN", range(7), _unchanged),
        ("Add Sub Mul Div Pow And Or Xor Equal Greater Less", range(7), _broadcast),
        ("PRelu", range(7), _prelu),
        ("Gemm", range(7), _gemm),
        ("Scan", range(9), _scan),
        ("Dropout", range(10), _dropout),
        ("Upsample", range(10), _upsample),
        ("Clip", range(11), _clip),
        ("Pad", range(11), _pad),
        ("Scatter", range(11), _scatter),
        ("Softmax LogSoftmax Hardmax", range(13), _softmax),
        ("Squeeze", range(13), _squeeze),
        ("Resize", range(13), _resize),
        ("Erf", range(13), _through_floats),
        ("BatchNormalization", range(14), _batch_normalization),
        ("LayerNormalization", range(17), _unchanged),
        ("GroupNormalization", range(21), _group_normalization),
        ("MaxPool AveragePool LpPool", range(22), _pooling),
        ("ReduceLogSum ReduceLogSumExp", range(28), _through_floats),
    ]
    for op_type in op_types.split()
}
