"""Small ONNX models whose weights have few bits, against ONNX Runtime. Their rows are open."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from pooldnn.integrations.onnx import load
from tools.fuzz.comparing import Mismatch, require_between
from tools.fuzz.problem import Dice

_MICROSOFT = (
    "DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits GatherBlockQuantized QAttention"
    " DynamicQuantizeLSTM"
)


@dataclass
class Model:
    """Its last node gives its result."""

    name: str
    dice: Dice
    tolerance: float = 2e-5  # of the largest result
    inputs: dict = field(default_factory=dict)  # a function from a number of rows to each
    constants: list = field(default_factory=list)
    nodes: list = field(default_factory=list)

    def input(self, make):
        self.inputs[name := f"x{len(self.inputs)}"] = make
        return name

    def reals(self, *shape):
        """An input, with None for its rows."""
        rng, offset = self.dice.arrays, self.dice.choice([0, 0, 5, -5])
        return self.input(
            lambda rows: np.float32(rng.normal(offset, 1, [n or rows for n in shape]))
        )

    def integers(self, dtype, *shape):
        """Two products of them never pass 16 bits, where ONNX Runtime may saturate."""
        return self.dice.arrays.integers(
            *(0, 128) if dtype == np.uint8 else (-64, 64), shape, dtype
        )

    def scales(self, *shape):
        return np.asarray(self.dice.arrays.uniform(0.01, 0.1, shape), np.float32)

    def op(self, operator, *inputs, results=1, **attributes):
        names = [self._named(each) for each in inputs]
        outputs = [f"y{len(self.nodes)}_{i}" for i in range(results)]
        domain = "com.microsoft" if operator in _MICROSOFT.split() else ""
        self.nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs if results > 1 else outputs[0]

    def _named(self, x):
        if x is None or isinstance(x, str):
            return x or ""
        self.constants.append(numpy_helper.from_array(np.asarray(x), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def feed(self, rows):
        return {name: make(rows) for name, make in self.inputs.items()}

    def proto(self, result=None):
        """`result` is an example of it."""

        def declared(name, x, other):
            shape = [n if n == m else None for n, m in zip(x.shape, other, strict=True)]
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), shape
            )

        others, last = self.feed(3), self.nodes[-1].output[0]
        inputs = [declared(name, x, others[name].shape) for name, x in self.feed(2).items()]
        output = helper.make_empty_tensor_value_info(last)
        if result is not None:
            output = declared(last, result, [None] * result.ndim)
        graph = helper.make_graph(self.nodes, self.name, inputs, [output], self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def summary(self):
        shapes = " ".join(str(tuple(each.dims)) for each in self.constants)
        return f"{' '.join(node.op_type for node in self.nodes)} with {shapes}"


def _sides(dice):
    return [dice.choice([1, 8, 40, 64, 100, dice.randint(1, 300)]) for _ in range(2)]


def _rows(m, depth):
    return m.reals(*m.dice.choice([(), (1,), (2,), (2, 1, 2)]), None, depth)


def _quantized_weights(m, depth, columns):
    """With their scales and their zero points, for all columns or for each."""
    dtype, shape = m.dice.choice([np.int8, np.uint8]), m.dice.choice([(), (columns,)])
    zero = m.integers(dtype, *shape) if m.dice.chance(0.6) else None
    return m.integers(dtype, depth, columns), m.scales(*shape), zero


def _scaled(m, sums, scale, weights_scale, bias):
    if m.dice.chance(0.7):
        reals = m.op("Cast", sums, to=TensorProto.FLOAT)
        m.op("Add", m.op("Mul", reals, m.op("Mul", scale, weights_scale)), bias)


def dynamic_product(m):
    depth, columns = _sides(m.dice)
    q, scale, zero = m.op("DynamicQuantizeLinear", _rows(m, depth), results=3)
    w, weights_scale, weights_zero = _quantized_weights(m, depth, columns)
    sums = m.op("MatMulInteger", q, w, zero, weights_zero)
    _scaled(m, sums, scale, weights_scale, m.scales(columns))


def two_dynamic_factors(m):
    depth, columns = _sides(m.dice)
    a, b = _rows(m, depth), m.reals(depth, columns)
    (a, scale, zero), (b, other, its_zero) = (
        m.op("DynamicQuantizeLinear", x, results=3) for x in (a, b)
    )
    _scaled(m, m.op("MatMulInteger", a, b, zero, its_zero), scale, other, m.scales(columns))


def dynamic_convolution(m):
    dice, rank = m.dice, m.dice.choice([1, 2, 2])
    groups, inputs, outputs = dice.choice([(1, 3, 16), (1, 40, 24), (2, 5, 7), (19, 1, 1)])
    kernel = [dice.choice([1, 3, 4]) for _ in range(rank)]
    window = {"group": groups, "strides": [dice.choice([1, 2]) for _ in range(rank)]}
    if dice.chance(0.3):
        window["auto_pad"] = dice.choice(["SAME_UPPER", "SAME_LOWER"])
    else:
        window["pads"] = [dice.randrange(n) for n in kernel * 2]
    x = m.reals(None, groups * inputs, *(dice.randint(4, 12) for _ in range(rank)))
    q, scale, zero = m.op("DynamicQuantizeLinear", x, results=3)
    w = m.integers(np.uint8, groups * outputs, inputs, *kernel)
    sums = m.op("ConvInteger", q, w, zero, m.integers(np.uint8), **window)
    _scaled(m, sums, scale, m.scales(), m.scales(groups * outputs, *[1] * rank))


def fused_product(m):
    depth, columns = _sides(m.dice)
    x, (w, scale, zero) = _rows(m, depth), _quantized_weights(m, depth, columns)
    bias = m.dice.choice([None, m.scales(columns)])
    if m.dice.chance(0.5):
        m.op("DynamicQuantizeMatMul", x, w, scale, zero, bias)
        return
    q, own_scale, own_zero = m.op("DynamicQuantizeLinear", x, results=3)
    m.op("MatMulIntegerToFloat", q, w, own_scale, scale, own_zero, zero, bias)


def quantized_attention(m):
    heads, width, length = m.dice.choice([(2, 16, 5), (3, 48, 20)])
    q, own_scale, own_zero = m.op("DynamicQuantizeLinear", m.reals(2, length, width), results=3)
    w, scale, zero = _quantized_weights(m, width, 3 * width)
    lengths = m.dice.choice([None, np.int32([length, 3])])
    given = q, w, m.scales(3 * width), own_scale, scale / 20, lengths, own_zero, zero
    m.op("QAttention", *given, num_heads=heads, unidirectional=m.dice.randrange(2))
    m.tolerance = 1e-4


def _bytes(m, *shape):
    return m.dice.arrays.integers(0, 256, shape, np.uint8)


def packed_product(m):
    dice, (depth, columns) = m.dice, _sides(m.dice)
    bits, size, level = dice.choice([4, 4, 8, 2]), dice.choice([16, 32, 128]), dice.choice([0, 4])
    shape = columns, math.ceil(depth / size)
    zeros = [None, _bytes(m, columns, math.ceil(shape[1] * bits / 8))]
    zeros += [m.scales(*shape) * 100] * (bits == 4)
    groups = dice.arrays.integers(0, shape[1], depth, np.int32)
    given = [_bytes(m, *shape, size * bits // 8), m.scales(*shape).ravel(), dice.choice(zeros)]
    given += [groups if bits == 4 and not depth % size and dice.chance(0.3) else None]
    given += [dice.choice([None, m.scales(columns)])]
    fields = {"K": depth, "N": columns, "bits": bits, "block_size": size, "accuracy_level": level}
    m.op("MatMulNBits", _rows(m, depth), *given, **fields)
    m.tolerance = 0.05 if level else m.tolerance


def _blocked_matrix(m, shape, axis, size, dtype):
    """Its integers, its scales and any zero points."""
    info, blocks = ml_dtypes.iinfo(dtype), list(shape)
    blocks[axis] = math.ceil(shape[axis] / size)
    integers, zeros = (
        m.dice.arrays.integers(info.min, info.max + 1, each).astype(dtype)
        for each in (shape, blocks)
    )
    return integers, m.scales(*blocks), m.dice.choice([None, zeros])


def _indices(m, extent):
    return m.input(lambda rows: m.dice.arrays.integers(-extent, extent, (2, rows)))


def dequantized_blocks(m):
    dice, shape = m.dice, _sides(m.dice)
    axis, size = dice.choice([0, 0, 1]), dice.choice([16, 32, 48, 10, 512])
    dtype = dice.choice([ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
    w = m.op(
        "DequantizeLinear",
        *_blocked_matrix(m, shape, axis, size, dtype),
        axis=axis,
        block_size=size,
    )
    use = dice.choice(["MatMul", "MatMul", "Gemm", "Gather", "Transpose"])
    if use == "Gather":
        m.op(use, w, _indices(m, shape[0]))
    elif use == "Gemm":
        m.op(use, m.reals(None, shape[1]), w, m.scales(shape[0]), transB=1)
    elif use == "Transpose":
        m.op("MatMul", _rows(m, shape[1]), m.op(use, w))
    else:
        m.op(use, _rows(m, shape[0]), w)


def packed_table(m):
    dice, size = m.dice, m.dice.choice([16, 32])
    shape, fields = (dice.randint(1, 50), size * dice.randint(1, 5)), {"block_size": size}
    if dice.chance(0.5):
        bits, blocks = dice.choice([4, 8]), shape[1] // size
        data, scales = _bytes(m, shape[0], shape[1] * bits // 8), m.scales(shape[0], blocks)
        zeros = dice.choice([None, _bytes(m, shape[0], math.ceil(blocks * bits / 8))])
        fields["bits"] = bits
    else:
        shape, axis = (shape[0], shape[1] - dice.choice([0, 5])), dice.choice([0, 1, 1])
        dtype = dice.choice([ml_dtypes.int4, ml_dtypes.uint4])
        data, scales, zeros = _blocked_matrix(m, shape, axis, size, dtype)
        fields["quantize_axis"] = axis
    m.op("GatherBlockQuantized", data, _indices(m, shape[0]), scales, zeros, **fields)


def weights_of_16_bits(m):
    depth, columns = _sides(m.dice)
    dtype = m.dice.choice([np.float16, ml_dtypes.bfloat16])
    m.op("MatMul", _rows(m, depth), (m.scales(depth, columns) - 0.05).astype(dtype).astype("f"))


def halves(m):
    depth, columns = _sides(m.dice)
    x = m.op("Cast", _rows(m, depth), to=TensorProto.FLOAT16)
    there, back = (np.float16(m.scales(*s) - 0.05) for s in ((depth, columns), (columns, depth)))
    y = m.op("Add", m.op("MatMul", m.op("Tanh", m.op("MatMul", x, there)), back), x)
    m.op(m.dice.choice(["Softmax", "Relu"]), m.op("Concat", y, m.dice.choice([x, y]), axis=-1))
    m.tolerance = 1e-2


FAMILIES = (
    dynamic_product,
    two_dynamic_factors,
    dynamic_convolution,
    fused_product,
    quantized_attention,
    packed_product,
    dequantized_blocks,
    packed_table,
    weights_of_16_bits,
    halves,
)


def generate(seed):
    family = FAMILIES[seed % len(FAMILIES)]
    family(model := Model(family.__name__, Dice(f"narrow {seed}")))
    return model


def onnx_runtime(model):
    """A function from a feed to the result."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    ort.set_default_logger_severity(4)
    session = ort.InferenceSession(model.proto().SerializeToString(), options)
    return lambda feed: session.run(None, feed)[0]


def compare(model, y, expected):
    if (y.dtype, y.shape) != (expected.dtype, expected.shape):
        raise Mismatch(f"it gives {y.dtype} {y.shape}, not {expected.dtype} {expected.shape}")
    slack = model.tolerance * float(abs(expected).max(initial=1)) if y.dtype.kind == "f" else 0
    require_between(f"the result {y.shape}", y, expected - slack, expected + slack)


def exercise(model, engine):
    oracle, net = onnx_runtime(model), None
    for rows in 1, model.dice.randint(2, 8), model.dice.randint(9, 70):
        expected = oracle(feed := model.feed(rows))
        net = net or load(model.proto(expected), engine)
        compare(model, net(**feed), expected)
