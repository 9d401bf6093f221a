"""ATen's attention, and the operators that `nn.Transformer`'s layers become in inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pooldnn.core.errors import Unimplemented
from pooldnn.core.formula import Constant, Formula, select
from pooldnn.dot_attention.desc import Zeroed
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.attention import Scores, join_heads, split_heads
from pooldnn.graph.operators.elementwise import applied, mapped
from pooldnn.graph.operators.linear import multiply_add
from pooldnn.graph.operators.normalization import Affine, layer_norm
from pooldnn.integrations.torch.compiler.arithmetic import require_fixed

aten = torch.ops.aten
_KEY_PADDING = 1  # the type of a mask with a row for each member of the batch


def _attention(graph: Builder, q: Value, k: Value, v: Value, *rest: Any) -> Value:
    dropout, causal, mask, scale = rest
    require_fixed(scale)
    if dropout:
        raise Unimplemented("it drops weights at random")
    scores = Scores(graph, q, k, v)
    if mask:
        scores.mask(mask)
    return scores.attend(causal=causal, scale=scale)


def _linear(graph: Builder, x: Value, weights: Value, bias: Value) -> Value:
    return multiply_add(graph, x, views.transpose(graph, weights, (1, 0)), bias)


def _heads(graph: Builder, inputs: Sequence[Value], heads: int, *rest: Any) -> Value:
    """Multi-head attention with its projections. A mask hides the keys for which it is not 0."""
    *joined, weights, bias, mask, mask_type = rest
    thirds = (views.split(graph, x, 0, [x.shape[0] // 3] * 3) for x in joined)
    projected = (_linear(graph, *each) for each in zip(inputs, *thirds, strict=True))
    scores = Scores(graph, *(split_heads(graph, x, heads) for x in projected))

    def hidden(score: Formula, mask: Formula) -> Formula:
        return select(mask.then("equal", 0), score, Constant.of(-np.inf, score.dtype))

    if mask and mask_type == _KEY_PADDING:
        mask = views.reshape(graph, mask, (mask.shape[0], 1, 1, mask.shape[1]))
    if mask:
        scores.apply(hidden, mask)
    return _linear(graph, join_heads(graph, scores.attend(zeroed=Zeroed.none)), weights, bias)


def _multi_head(graph: Builder, q: Value, k: Value, v: Value, _width: int, *rest: Any) -> Value:
    *arguments, _needs_weights, _averages_them, mask_type = rest
    return _heads(graph, (q, k, v), *arguments, mask_type)


def _encoder_layer(graph: Builder, x: Value, _width: int, heads: int, *rest: Any) -> Value:
    projections, (is_gelu, norm_first, epsilon), norms = rest[:4], rest[4:7], rest[7:11]
    wide, narrow, mask = rest[11:13], rest[13:15], rest[15:]
    require_fixed(epsilon)

    def feed_forward(y: Value) -> Value:
        y = mapped(graph, lambda y: y.then("gelu" if is_gelu else "relu"), _linear(graph, y, *wide))
        return _linear(graph, y, *narrow)

    def attend(y: Value) -> Value:
        return _heads(graph, (y, y, y), heads, *projections, *mask)

    for block, (scale, shift) in (attend, norms[:2]), (feed_forward, norms[2:]):
        affine = Affine(scale, shift, epsilon)
        x = applied(graph, "add", block(layer_norm(graph, x, -1, affine) if norm_first else x), x)
        x = x if norm_first else layer_norm(graph, x, -1, affine)
    return x


IMPORTERS: dict[Any, Callable[..., Value]] = {
    aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    aten._native_multi_head_attention: _multi_head,
    aten._transformer_encoder_layer_fwd: _encoder_layer,
}
