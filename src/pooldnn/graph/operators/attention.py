"""Attention, and what surrounds it in a transformer: heads, and rotary positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Argument, Constant, Formula, select
from pooldnn.core.symbols import same
from pooldnn.dot_attention.desc import masked
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.products import Attention
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import computed_in, mapped
from pooldnn.graph.operators.windows import windowed

_MOST_POSITIONS = 2**24  # which f32 counts exactly


class Scores:
    """An attention that is being put together, of tensors (*batch, heads, length, features).

    Each method changes the scores in its turn. No tensor as large as they is made.
    """

    def __init__(self, graph: Builder, q: Value, k: Value, v: Value) -> None:
        rank = max(len(x.shape) for x in (q, k, v))
        self._graph, self._inputs = graph, list[Value]()
        self._tensors = [views.with_rank(graph, x, rank) for x in (q, k, v)]
        self._formula: Formula = Argument(0, computed_in(q))
        self.shape = (*self._tensors[0].shape[:-1], k.shape[-2])

    def apply(self, function: Callable[..., Formula], *operands: Value) -> None:
        """Apply a function of the scores, and of tensors that broadcast to them."""
        arguments = []
        for x in (views.aligned_to(self._graph, each, self.shape) for each in operands):
            pairs = zip(x.shape, self.shape, strict=False)
            if len(x.shape) > len(self.shape) or any(not same(a, 1) and a != b for a, b in pairs):
                raise InvalidArguments(f"the shape {x.shape} does not broadcast to {self.shape}")
            self._inputs.append(x)
            arguments.append(Argument(len(self._inputs), x.dtype))
        self._formula = function(self._formula, *arguments)

    def cap(self, limit: float) -> None:
        """`limit * tanh(scores / limit)`, unless the limit is 0."""
        if limit:
            self.apply(lambda x: (x / limit).then("tanh") * limit)

    def mask(self, mask: Value) -> None:
        """Add floats, or hide the keys for which booleans are false."""
        self.apply(masked, mask)

    def show_keys(
        self, *, least: Value | None = None, most: Value | None = None, fill: float | None = None
    ) -> None:
        """Hide the keys whose positions lie outside these bounds, or else add `fill` to them."""
        if not (least or most):
            return
        if self.shape[-1] > _MOST_POSITIONS:
            raise invalid("keys", self.shape[-1], f"must be at most {_MOST_POSITIONS}")
        keys = recipes.positions(self.shape[-1])
        keys = mapped(self._graph, lambda x: x.cast(DType.f32), keys)

        def hidden(x: Formula, low: Formula, high: Formula) -> Formula:
            other = Constant.of(-math.inf, x.dtype) if fill is None else x + fill
            return select(low.then("less_or_equal", high), x, other)

        for bound, order in (least, 1), (most, -1):
            if bound:
                real = mapped(self._graph, lambda x: x.cast(DType.f32), bound)
                self.apply(hidden, *(real, keys)[::order])

    def query_positions(self, offset: Value) -> Value:
        """Each query's number plus the offset, as a column."""
        numbers = recipes.positions(count := self.shape[-2])
        column = views.reshape(self._graph, numbers, (count, 1))
        return mapped(self._graph, lambda x, y: x + y.cast(DType.s64), column, offset)

    def attend(self, **fields: Any) -> Value:
        """The result, with `Attention`'s other fields."""
        q, k, v = self._tensors
        inputs = q, *self._inputs, k, v
        return windowed(self._graph, Attention, *inputs, prologue=self._formula, **fields)


def split_heads(graph: Builder, x: Value, heads: int) -> Value:
    """From (batch, length, heads · features) to (batch, heads, length, features)."""
    if len(x.shape) != 3 or heads < 1 or x.shape[2] % heads:
        raise invalid("heads", heads, f"must divide the last of the three axes of {x.shape}")
    apart = views.reshape(graph, x, (*x.shape[:2], heads, x.shape[2] // heads))
    return views.transpose(graph, apart, (0, 2, 1, 3))


def join_heads(graph: Builder, x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, features = x.shape
    by_token = views.transpose(graph, x, (0, 2, 1, 3))
    return views.reshape(graph, by_token, (batch, length, heads * features))


def rotate(graph: Builder, x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Turn pairs of x's first features: neighbours, or else one from each half of them.

    x is (batch, heads, length, features). cos and sin are (batch, length, pairs).
    """
    pairs, features = cos.shape[-1], x.shape[-1]
    if len(cos.shape) != 3 or cos.shape != sin.shape or 2 * pairs > features:
        shapes = f"{cos.shape} and {sin.shape}"
        raise InvalidArguments(f"angles of the shapes {shapes} do not fit {x.shape}")
    x = views.transpose(graph, x, (0, 2, 1, 3))
    cos, sin = (views.reshape(graph, each, (*cos.shape[:2], 1, pairs)) for each in (cos, sin))
    step, second = (2, 1) if interleaved else (1, pairs)
    real, imaginary = (views.select(graph, x, 3, first, pairs, step) for first in (0, second))
    parts = [
        mapped(graph, lambda a, b, c, s: a * c - b * s, real, imaginary, cos, sin),
        mapped(graph, lambda a, b, c, s: a * s + b * c, real, imaginary, cos, sin),
    ]
    if interleaved:
        columns = [views.reshape(graph, each, (*each.shape, 1)) for each in parts]
        parts = [views.reshape(graph, views.concat(graph, columns, 4), (*x.shape[:3], 2 * pairs))]
    if 2 * pairs < features:
        parts.append(views.select(graph, x, 3, 2 * pairs, features - 2 * pairs))
    return views.transpose(graph, views.concat(graph, parts, 3), (0, 2, 1, 3))
