"""Typed formulas on every ISA, beside NumPy and Python's own integers."""

import math

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import select
from pooldnn.graph.operators import curves
from pooldnn.graph.operators.elementwise import mapped
from tools.fuzz.running import ISAS, engine_for

ENGINES = pytest.mark.parametrize("isa", [*ISAS, "any"])


def results(isa, functions, *arrays):
    """Of each function on every combination of the arrays' elements."""
    graph, arrays = dnn.Graph(), [x.ravel() for x in np.meshgrid(*arrays)]
    values = [graph.input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(arrays)]
    for name, function in functions.items():
        graph.output(name, mapped(graph._builder, function, *values))
    net = dnn.Network(graph, engine_for(isa))
    assert ("ref:any" in net.explain()) == (isa == "any")
    return arrays, dict(zip(functions, net(*arrays), strict=True))


def cut_quotient(x, y):
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@ENGINES
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_integers_are_exact_and_wrap(isa, dtype):
    info = np.iinfo(dtype)
    numbers = np.array(
        [info.min, info.min + 1, 0, 1, 7, info.max // 3, info.max - 1, info.max], dtype
    )
    numbers = np.concatenate([numbers, np.array([-1, -7]).astype(dtype)])
    functions = {
        "polynomial": lambda x, y: x * y - x + 3,
        "quotient": lambda x, y: x / y,
        "choice": lambda x, y: select(x.then("less", y), x.then("maximum", 5), y),
        "order": lambda x, y: x.then("less_or_equal", y).then("xor", x.then("equal", y)),
    }
    (x, y), got = results(isa, functions, numbers, numbers)
    quotients = [
        cut_quotient(*pair) % 2**info.bits for pair in zip(x.tolist(), y.tolist(), strict=True)
    ]
    expected = {
        "polynomial": x * y - x + 3,
        "quotient": np.array(quotients, np.uint64).astype(dtype),
        "choice": np.where(x < y, np.maximum(x, 5), y),
        "order": x < y,
    }
    for name, wanted in expected.items():
        np.testing.assert_array_equal(got[name], wanted, strict=True)


@ENGINES
def test_floats_compare_and_are_cut_toward_zero(isa):
    numbers = np.float32([-math.inf, -3e9, -2.9, -0.5, -0.0, 0.99, 2.5, 300.7, 3e9, math.nan])
    functions = {
        "less": lambda x, y: x.then("less", y),
        "equal": lambda x, y: x.then("equal", y),
        "choice": lambda x, y: select(x.cast(DType.boolean), y, x),
        "s32": lambda x, y: x.cast(DType.s32).then("maximum", y.cast(DType.s32)),
        "s64": lambda x, y: x.cast(DType.s64).then("minimum", y.cast(DType.s64)),
    }
    (x, y), got = results(isa, functions, numbers, numbers)

    def cut(values, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        finite = np.nan_to_num(values.astype(float)).tolist()
        return np.array([min(max(int(each), low), high) for each in finite], dtype)

    expected = {
        "less": x < y,
        "equal": x == y,
        "choice": np.where(x != 0, y, x),
        "s32": np.maximum(cut(x, np.int32), cut(y, np.int32)),
        "s64": np.minimum(cut(x, np.int64), cut(y, np.int64)),
    }
    for name, wanted in expected.items():
        np.testing.assert_array_equal(got[name], wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inverse_hyperbolic_functions_of_the_largest_numbers(dtype):
    numbers = np.array([1, 2, 2.0**59, 2.0**61, np.finfo(dtype).max, np.inf], dtype)
    _, found = results("any", {"asinh": curves.asinh, "acosh": curves.acosh}, numbers)
    np.testing.assert_allclose(found["asinh"], np.arcsinh(numbers), 4 * np.finfo(dtype).eps)
    np.testing.assert_allclose(found["acosh"], np.arccosh(numbers), 4 * np.finfo(dtype).eps)
