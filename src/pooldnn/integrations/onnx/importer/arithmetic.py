"""Activations, arithmetic and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Argument, Constant, Formula, select
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.graph.operators import activations, curves, views
from pooldnn.graph.operators.elementwise import applied, cast, computed_in, mapped, remainder
from pooldnn.integrations.onnx.declarations import held_dtype
from pooldnn.integrations.onnx.importer.call import Call, Importer, InNumPy

_EXPONENT_BITS = 6  # 2 ** 64 is past every integer dtype


def alike(call: Call, first: int = 0) -> list[Value]:
    """The inputs from that one on, which must have one type."""
    values = [value for value in call.inputs[first:] if value]
    if len(dtypes := dict.fromkeys(str(x.dtype.numpy) for x in values)) > 1:
        raise InvalidArguments(f"its inputs must have one type, but are {' and '.join(dtypes)}")
    return values


def _numbers(call: Call) -> list[Value]:
    if call.data.dtype == DType.boolean:
        raise InvalidArguments("it takes no booleans")
    return alike(call)


def _unary(function: Callable[..., Formula], **defaults: object) -> Importer:
    """The importer of a formula of a float, and then of the node's attributes in this order."""

    def importer(call: Call) -> Value:
        given = list(map(call.get, defaults, defaults.values()))
        return mapped(call.graph, lambda x: function(x, *given), call.x)

    return importer


def _curve(name: str, **defaults: float) -> Importer:
    """The importer of one of `core.functions`' curves, whose numbers are these attributes."""
    return _unary(lambda x, *numbers: x.then(name, *numbers), **defaults)


def _of_numbers(function: Callable[..., Formula]) -> Importer:
    """The importer of a formula of all inputs, which may be integers too."""
    return lambda call: mapped(call.graph, function, *_numbers(call))


def _chained(function: str, call: Call) -> Value:
    """A function of two operands, applied over any number of inputs."""
    return reduce(partial(applied, call.graph, function), _numbers(call))


def _sum(call: Call, *, mean: bool = False) -> Value:
    """The sum or the mean of any number of inputs, rounded once."""
    if len(call.inputs) <= 2 and not mean:
        return _chained("add", call)
    terms = [cast(call.graph, x, computed_in(call.x)) for x in alike(call)]
    total = reduce(partial(applied, call.graph, "add"), terms)
    return mapped(call.graph, lambda x: x / len(terms) if mean else x, total, dtype=call.x.dtype)


def _mod(call: Call) -> Value | InNumPy:
    (x, y), is_floored = _numbers(call), not call.get("fmod", 0)
    if x.dtype.is_float:
        shape = applied(call.graph, "add", x, y).shape
        function = np.mod if is_floored else np.fmod
        return _in_numpy("kernels have it for no floats", function, shape, x, y)
    if is_floored and recipes.is_listed(x) and y.is_constant and y.constant.all():
        rests = recipes.elements_of(x) % recipes.elements_of(y)  # with no guard
        return recipes.listed(rests, x.dtype)
    return mapped(call.graph, partial(remainder, is_floored=is_floored), x, y)


def _relu(x: Formula) -> Formula:
    return x.then("relu") if x.dtype.is_float else x.then("maximum", 0)


def _gelu(call: Call) -> Value:
    function = "gelu" if call.choice("approximate", ("none", "tanh")) == "none" else "gelu_tanh"
    return mapped(call.graph, lambda x: x.then(function), call.x)


def _selu(x: Formula, alpha: float, gamma: float) -> Formula:
    return x.then("elu", alpha) * gamma


def _clip(call: Call) -> Value:
    low, high, *_ = *call.inputs[1:], None, None
    return activations.clip(call.graph, call.data, low, high) if _numbers(call)[1:] else call.data


def _pow(call: Call) -> Value:
    x, y = call.data, call.value(1)
    number = y.constant.item() if y.is_constant and y.size == 1 else math.nan
    if math.isfinite(number) and (x.dtype.is_float or number in range(1, 1 << _EXPONENT_BITS)):
        x = views.with_rank(call.graph, x, len(y.shape))
        if x.dtype.is_float:
            return mapped(call.graph, lambda x: x.then("pow", float(number)), x)
        return mapped(call.graph, lambda x: _multiplied(x, int(number)), x)

    def power(base: Formula, exponent: Formula) -> Formula:
        real = base.dtype if base.dtype.is_float and exponent.dtype == base.dtype else DType.f64
        result = base.cast(real).then("power", exponent.cast(real))
        return result if x.dtype.is_float else result.cast(x.dtype)

    rounded = mapped(call.graph, power, x, y)
    return rounded if x.dtype.is_float or y.dtype.is_float else _exact_power(call, x, y, rounded)


def _exact_power(call: Call, x: Value, y: Value, rounded: Value) -> Value:
    """An integer power by squaring. Past 63 it is 0, 1, -1 or too large, and `rounded` serves."""

    def times(bit: int, product: Formula, square: Formula, exponent: Formula) -> Formula:
        return select(exponent.then("and", 1 << bit).then("equal", 0), product, product * square)

    def chosen(product: Formula, rounded: Formula, exponent: Formula) -> Formula:
        is_small = exponent.then("and", (1 << _EXPONENT_BITS) - 1).then("equal", exponent)
        return select(is_small, product, rounded)

    product = Value.of(np.ones((), x.dtype.numpy))
    for bit in range(_EXPONENT_BITS):
        product = mapped(call.graph, partial(times, bit), product, x, y)
        x = mapped(call.graph, lambda x: x * x, x)
    return mapped(call.graph, chosen, product, rounded, y)


def _multiplied(x: Formula, count: int) -> Formula:
    if count == 1:
        return x
    half = _multiplied(x, count // 2)
    return half * half * x if count % 2 else half * half


def _of_angle(exact: np.ufunc, *functions: Callable[[Formula], Formula]) -> Importer:
    """The importer of formulas that apply in turn in f32. NumPy's `exact` serves for f64."""

    def importer(call: Call) -> Value | InNumPy:
        if (x := call.x).dtype == DType.f64:
            return _in_numpy("kernels have it for no float64", exact, x.shape, x)
        for function in functions[:-1]:
            x = mapped(call.graph, function, x, dtype=DType.f32)
        return mapped(call.graph, functions[-1], x, dtype=call.x.dtype)

    return importer


def _in_numpy(reason: str, function: Callable[..., Any], shape: Shape, *inputs: Value) -> InNumPy:
    return InNumPy(reason, lambda *arrays: [function(*arrays)], inputs, [(shape, inputs[0].dtype)])


def _determinant(call: Call) -> InNumPy:
    x, shape = call.x, call.x.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InvalidArguments(f"the shape {shape} holds no square matrices")
    return _in_numpy("no kernel has it", lambda x: np.linalg.det(x.astype(float)), shape[:-2], x)


def _sign(x: Formula) -> Formula:
    below, above = x.then("less", 0), Constant.of(0, x.dtype).then("less", x)
    return select(above, Constant.of(1, x.dtype), select(below, Constant.of(-1, x.dtype), x))


def _cast(call: Call) -> Value:
    return cast(call.graph, call.data, held_dtype(call.required("to")))


def _cast_like(call: Call) -> Value:
    x, dtype = call.data, call.value(1).dtype
    if x.is_constant and x.dtype != dtype:  # so that it can still be a layer's weights
        return Value.of(Argument(0, x.dtype).cast(dtype).compute([x.constant]))
    return cast(call.graph, x, dtype)


IMPORTERS: dict[str, Importer] = {
    "Ceil": _curve("ceil"),
    "Elu": _curve("elu", alpha=1.0),
    "Erf": _curve("erf"),
    "Exp": _curve("exp"),
    "Floor": _curve("floor"),
    "HardSigmoid": _curve("hardsigmoid", alpha=0.2, beta=0.5),
    "HardSwish": _curve("hardswish"),
    "LeakyRelu": _curve("relu", alpha=0.01),
    "Log": _curve("log"),
    "Round": _curve("round"),
    "Acos": _of_angle(np.arccos, curves.tangent_of_half_acos, lambda x: curves.atan(x) * 2),
    "Asin": _of_angle(np.arcsin, curves.tangent_of_asin, curves.atan),
    "Atan": _of_angle(np.arctan, curves.atan),
    "Acosh": _unary(curves.acosh),
    "Asinh": _unary(curves.asinh),
    "Atanh": _unary(curves.atanh),
    "Expm1": _unary(curves.expm1),
    "Log1p": _unary(curves.log1p),
    "Cosh": _unary(curves.cosh),
    "Sinh": _unary(curves.sinh),
    "Det": _determinant,
    "Cos": _of_angle(np.cos, lambda x: x.then("cos")),
    "Sin": _of_angle(np.sin, lambda x: x.then("sin")),
    "Tan": _of_angle(np.tan, lambda x: x.then("sin") / x.then("cos")),
    "Sigmoid": _curve("sigmoid"),
    "Softplus": _curve("softplus"),
    "Sqrt": _curve("sqrt"),
    "Tanh": _curve("tanh"),
    "Celu": _unary(activations.celu, alpha=1.0),
    "Gelu": _gelu,
    "Mish": _unary(activations.mish),
    "Reciprocal": _unary(lambda x: x.then("pow", -1)),
    "Selu": _unary(_selu, alpha=1.6732632423543772, gamma=1.0507009873554805),
    "Softsign": _unary(activations.softsign),
    "Swish": _unary(activations.swish, alpha=1.0),
    "Abs": _of_numbers(lambda x: x.then("abs")),
    "Neg": _of_numbers(lambda x: x * -1),
    "Sign": _of_numbers(_sign),
    "Relu": _of_numbers(_relu),
    "Clip": _clip,
    "PRelu": lambda call: applied(call.graph, "prelu", call.x, call.floats(1)),
    "Add": partial(_chained, "add"),
    "Sub": partial(_chained, "sub"),
    "Mul": partial(_chained, "mul"),
    "Div": partial(_chained, "div"),
    "Max": partial(_chained, "maximum"),
    "Min": partial(_chained, "minimum"),
    "Sum": _sum,
    "Mean": partial(_sum, mean=True),
    "Mod": _mod,
    "Pow": _pow,
    "Cast": _cast,
    "CastLike": _cast_like,
}
