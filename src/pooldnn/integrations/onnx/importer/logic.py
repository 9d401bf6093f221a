"""Comparisons, logic and selection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Formula, select
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators.elementwise import mapped
from pooldnn.integrations.onnx.importer.arithmetic import alike
from pooldnn.integrations.onnx.importer.call import Call, Importer


def _comparison(function: Callable[..., Formula]) -> Importer:
    return lambda call: mapped(call.graph, function, *alike(call))


def _condition(call: Call) -> Value:
    if call.data.dtype != DType.boolean:
        raise InvalidArguments(f"it takes booleans, not {call.data.dtype.numpy}")
    return call.data


def _logical(function: Callable[..., Formula]) -> Importer:
    return lambda call: mapped(call.graph, function, _condition(call), *alike(call)[1:])


def _is_infinite(call: Call) -> Value:
    high = math.inf if call.get("detect_positive", 1) else math.nan  # nothing equals NaN
    low = -math.inf if call.get("detect_negative", 1) else math.nan

    def is_either(x: Formula) -> Formula:
        return x.then("equal", high).then("or", x.then("equal", low))

    return mapped(call.graph, is_either, call.x)


def _is_nan(call: Call) -> Value:
    return mapped(call.graph, lambda x: x.then("equal", x).then("xor", True), call.x)


def _bitwise(function: Callable[..., Formula]) -> Importer:
    def importer(call: Call) -> Value:
        if call.data.dtype.is_float or call.data.dtype == DType.boolean:
            raise InvalidArguments(f"it takes integers, not {call.data.dtype.numpy}")
        return mapped(call.graph, function, *alike(call))

    return importer


def _shift(call: Call) -> Any:
    function = f"shift_{call.choice('direction', ('LEFT', 'RIGHT')).lower()}"
    return _bitwise(lambda x, y: x.then(function, y))(call)


IMPORTERS: dict[str, Importer] = {
    "BitShift": _shift,
    "Equal": _comparison(lambda x, y: x.then("equal", y)),
    "Greater": _comparison(lambda x, y: y.then("less", x)),
    "GreaterOrEqual": _comparison(lambda x, y: y.then("less_or_equal", x)),
    "Less": _comparison(lambda x, y: x.then("less", y)),
    "LessOrEqual": _comparison(lambda x, y: x.then("less_or_equal", y)),
    "And": _logical(lambda x, y: x.then("and", y)),
    "Not": _logical(lambda x: x.then("xor", True)),
    "Or": _logical(lambda x, y: x.then("or", y)),
    "Xor": _logical(lambda x, y: x.then("xor", y)),
    "BitwiseAnd": _bitwise(lambda x, y: x.then("and", y)),
    "BitwiseNot": _bitwise(lambda x: x.then("xor", -1)),
    "BitwiseOr": _bitwise(lambda x, y: x.then("or", y)),
    "BitwiseXor": _bitwise(lambda x, y: x.then("xor", y)),
    "IsInf": _is_infinite,
    "IsNaN": _is_nan,
    "Where": lambda call: mapped(call.graph, select, _condition(call), *alike(call, 1)),
}
