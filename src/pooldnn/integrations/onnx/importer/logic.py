"""Comparisons, logic and selection."""

from __future__ import annotations

from collections.abc import Callable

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


IMPORTERS: dict[str, Importer] = {
    "Equal": _comparison(lambda x, y: x.then("equal", y)),
    "Greater": _comparison(lambda x, y: y.then("less", x)),
    "GreaterOrEqual": _comparison(lambda x, y: y.then("less_or_equal", x)),
    "Less": _comparison(lambda x, y: x.then("less", y)),
    "LessOrEqual": _comparison(lambda x, y: x.then("less_or_equal", y)),
    "And": _logical(lambda x, y: x.then("and", y)),
    "Not": _logical(lambda x: x.then("xor", True)),
    "Or": _logical(lambda x, y: x.then("or", y)),
    "Xor": _logical(lambda x, y: x.then("xor", y)),
    "Where": lambda call: mapped(call.graph, select, _condition(call), *alike(call, 1)),
}
