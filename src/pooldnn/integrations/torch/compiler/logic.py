"""ATen's comparisons, logic, selection and casts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Unimplemented
from pooldnn.core.formula import Formula, select
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators.elementwise import cast, mapped
from pooldnn.integrations.torch.compiler.arithmetic import operand
from pooldnn.integrations.torch.compiler.sizes import DTYPES

aten = torch.ops.aten
_REAL, _TRUTH = DType.f32, DType.boolean


def _typed(function: Callable[..., Formula], *dtypes: DType) -> Callable[..., Value]:
    """An importer for a formula whose operands must have these dtypes."""

    def importer(graph: Builder, *given: Any) -> Value:
        operands = list(map(operand, given))
        if (found := tuple(x.dtype for x in operands)) != dtypes:
            raise Unimplemented(f"its operands are {found}, not {dtypes}")
        return mapped(graph, function, *operands)

    return importer


def _to_copy(graph: Builder, x: Value, dtype: torch.dtype | None, *_: Any) -> Value:
    return cast(graph, x, DTYPES[dtype] if dtype else x.dtype)


IMPORTERS: dict[Any, Callable[..., Value]] = {
    aten.eq: _typed(lambda x, y: x.then("equal", y), _REAL, _REAL),
    aten.ne: _typed(lambda x, y: x.then("equal", y).then("xor", True), _REAL, _REAL),
    aten.lt: _typed(lambda x, y: x.then("less", y), _REAL, _REAL),
    aten.le: _typed(lambda x, y: x.then("less_or_equal", y), _REAL, _REAL),
    aten.gt: _typed(lambda x, y: y.then("less", x), _REAL, _REAL),
    aten.ge: _typed(lambda x, y: y.then("less_or_equal", x), _REAL, _REAL),
    aten.isnan: _typed(lambda x: x.then("equal", x).then("xor", True), _REAL),
    aten.logical_not: _typed(lambda x: x.then("xor", True), _TRUTH),
    aten.bitwise_not: _typed(lambda x: x.then("xor", True), _TRUTH),
    aten.bitwise_and: _typed(lambda x, y: x.then("and", y), _TRUTH, _TRUTH),
    aten.bitwise_or: _typed(lambda x, y: x.then("or", y), _TRUTH, _TRUTH),
    aten.where.self: _typed(select, _TRUTH, _REAL, _REAL),
    aten.masked_fill: _typed(lambda x, mask, fill: select(mask, fill, x), _REAL, _TRUTH, _REAL),
    aten._to_copy: _to_copy,
}
