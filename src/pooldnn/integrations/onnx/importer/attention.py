"""Attention and rotary positions, as ONNX and ONNX Runtime each define them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid
from pooldnn.core.formula import Constant, Formula, select
from pooldnn.core.symbols import greatest
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import indexing, views
from pooldnn.graph.operators.attention import Scores, join_heads, rotate, split_heads
from pooldnn.graph.operators.elementwise import applied, cast, mapped
from pooldnn.graph.operators.linear import multiply_add
from pooldnn.integrations.onnx.importer.call import Call, Importer

_LENGTH = 2  # the axis, in (batch, heads, length, features)


def _number(size: int) -> Value:
    return recipes.listed(size, DType.s64)


def _by_batch(call: Call, x: Value) -> Value:
    """A vector of integers, on the scores' first axis."""
    return views.reshape(call.graph, cast(call.graph, x, DType.s64), (x.size, 1, 1, 1))


def _after(call: Call, index: int, new: Value) -> Value:
    """The new keys or values, behind the past that this input holds."""
    return views.concat(call.graph, [call.floats(index), new], _LENGTH) if call.has(index) else new


# ONNX's own


def _attention(call: Call) -> list[Value]:
    graph, (q, k, v) = call.graph, map(call.floats, range(3))
    if is_joined := len(q.shape) == 3:
        q = split_heads(graph, q, call.required("q_num_heads"))
        k, v = (split_heads(graph, x, call.required("kv_num_heads")) for x in (k, v))
    if any(len(x.shape) != 4 for x in (q, k, v)):
        raise InvalidArguments("it takes tensors of 3 or 4 axes")
    if call.has(4) != call.has(5):
        raise InvalidArguments("it takes a past of both keys and values, or of neither")
    if call.outputs > 3 and call.get("scale", 1.0) < 0:  # its definition takes the scale's root
        raise Unimplemented("networks give no scores for a negative scale")
    if call.get("softmax_precision", 0) == TensorProto.DOUBLE and q.dtype != DType.f64:
        q = cast(graph, q, DType.f64)
    present = [_after(call, 4, k), _after(call, 5, v)]
    past, (k, v) = present[0].shape[_LENGTH] - k.shape[_LENGTH], present
    mask = call.value(3) if call.has(3) else None
    if mask and mask.shape and mask.shape[-1] < k.shape[_LENGTH]:  # it hides the keys past its end
        k, v = (views.select(graph, x, _LENGTH, 0, mask.shape[-1]) for x in present)
    scores = Scores(graph, q, k, v)
    scores.cap(max(call.get("softcap", 0.0), 0))
    if mask:
        scores.mask(mask)
    offset, is_causal = _number(past), bool(call.get("is_causal", 0))
    before, after = (call.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if call.has(6):
        lengths = _by_batch(call, call.value(6))
        scores.show_keys(most=applied(graph, "sub", lengths, _number(1)))
        offset = applied(graph, "sub", lengths, _number(q.shape[_LENGTH]))
        after, is_causal = 0 if is_causal else after, False
    own = scores.query_positions(offset)
    least, most = (
        applied(graph, function, own, _number(reach)) if reach >= 0 else None
        for function, reach in (("sub", before), ("add", after))
    )
    scores.show_keys(least=least, most=most)
    fields = {"causal": True, "past": past} if is_causal else {}
    y = cast(graph, scores.attend(scale=call.get("scale", None), **fields), call.x.dtype)
    return [join_heads(graph, y) if is_joined else y, *present]


def _rotated(call: Call, angles: Sequence[Value], heads: int) -> Value:
    """The first input, of three axes or four, rotated by these cosines and sines."""
    graph, x, width = call.graph, call.x, call.get("rotary_embedding_dim", 0)
    apart = x if len(x.shape) == 4 else split_heads(graph, x, heads)
    pairs = (width or apart.shape[-1]) // 2
    if any(each.shape[-1] != pairs for each in angles):
        raise invalid("cos_cache", angles[0], f"needs an angle for each of {pairs} pairs")
    y = rotate(graph, apart, *angles, interleaved=bool(call.get("interleaved", 0)))
    return y if apart is x else join_heads(graph, y)


def _rotary_embedding(call: Call) -> Value:
    angles = _angles(call, 1, call.value(3)) if call.has(3) else [call.floats(1), call.floats(2)]
    return _rotated(call, angles, call.get("num_heads", 0))


def _angles(call: Call, first: int, positions: Value) -> list[Value]:
    """The cosines and the sines at these positions, from the tables among the inputs."""
    return [indexing.take(call.graph, call.floats(i), positions, 0) for i in (first, first + 1)]


# ONNX Runtime's


def _positions_from(call: Call, starts: Value, length: int) -> Value:
    """The positions that count on from each start, as (batch, length)."""
    column = views.reshape(call.graph, cast(call.graph, starts, DType.s64), (starts.size, 1))
    return applied(call.graph, "add", column, recipes.positions(length))


def _rotary_by_offset(call: Call) -> Value:
    call.take_only(4, "interleaved num_heads rotary_embedding_dim", scale=[1.0])
    x, positions, pairs = call.x, call.value(1), call.floats(2).shape[-1]
    if len(positions.shape) < 2:
        positions = _positions_from(call, positions, x.shape[-2])
    heads = call.get("num_heads", 0) or x.shape[-1] // (2 * pairs)
    return _rotated(call, _angles(call, 2, positions), heads)


def _padded_attention(
    call: Call, tensors: Sequence[Value], mask: int, bias: int, past: int
) -> Value:
    """ONNX Runtime's attention. A mask adds a finite number, so a hidden row is not zeros."""
    graph, scores = call.graph, Scores(call.graph, *tensors)
    fill, batch = call.get("mask_filter_value", -10000.0), scores.shape[0]
    given = call.value(mask) if call.has(mask) else None

    def penalty(kept: Formula) -> Formula:
        zero = Constant.of(0, DType.f32)
        return select(kept.then("less_or_equal", 0), Constant.of(fill, DType.f32), zero)

    if given and len(given.shape) == 1:
        if given.size not in (batch, 2 * batch):
            raise Unimplemented(f"its mask of the shape {given.shape} is no list of lengths")
        ends = _by_batch(call, views.sliced(graph, given, 0, 0, batch))
        starts = views.sliced(graph, given, 0, batch, None)
        last = applied(graph, "sub", ends, _number(1))
        first = _by_batch(call, starts) if starts.size else None
        scores.show_keys(least=first, most=last, fill=fill)
    elif given:
        if len(given.shape) > 3:
            raise Unimplemented(f"its mask has the shape {given.shape}")
        rows = views.reshape(graph, given, (given.shape[0], 1, *(1, *given.shape[1:])[-2:]))
        scores.mask(mapped(graph, penalty, rows))
    if call.has(bias):
        scores.mask(call.floats(bias))
    causal = {"causal": True, "past": past} if call.get("unidirectional", 0) else {}
    return join_heads(graph, scores.attend(scale=call.get("scale", 0.0) or None, **causal))


def _projected_attention(call: Call) -> list[Value]:
    call.take_only(6, "num_heads mask_filter_value qkv_hidden_sizes scale unidirectional")
    joined = multiply_add(call.graph, call.x, call.floats(1), call.floats_if_given(2))
    return attend_projections(call, joined)


def attend_projections(call: Call, joined: Value) -> list[Value]:
    """ONNX Runtime's `Attention`, from its queries, keys and values side by side."""
    graph, widths = call.graph, call.get("qkv_hidden_sizes", [joined.shape[-1] // 3] * 3)
    parts = views.split(graph, joined, 2, widths)
    q, *own = (split_heads(graph, x, call.required("num_heads")) for x in parts)
    present = [views.with_rank(graph, x, 5) for x in own]
    if call.has(4):
        pasts = views.split(graph, call.floats(4), 0, [1, 1])
        present = [views.concat(graph, each, -2) for each in zip(pasts, present, strict=True)]
    k, v = (views.reshape(graph, x, x.shape[1:]) for x in present)
    y = _padded_attention(call, (q, k, v), 3, 5, k.shape[_LENGTH] - q.shape[_LENGTH])
    return [y, views.concat(graph, present, 0)] if call.outputs > 1 else [y]


def _multi_head_attention(call: Call) -> list[Value]:
    call.take_only(8, "num_heads mask_filter_value scale unidirectional")
    if not call.has(2) or len(call.x.shape) != 3:
        raise Unimplemented("networks take its queries, keys and values only as three tensors")
    graph, heads, given = call.graph, call.required("num_heads"), list(map(call.floats, range(3)))
    if call.has(3):  # keys and values that come in heads have their bias already
        width, bias = call.x.shape[-1], call.floats(3)
        parts = views.split(graph, bias, 0, [width, width, bias.size - 2 * width])
        given = [
            applied(graph, "add", x, part) if len(x.shape) == 3 else x
            for x, part in zip(given, parts, strict=True)
        ]
    q, k, v = (split_heads(graph, x, heads) if len(x.shape) == 3 else x for x in given)
    present = [_after(call, 6, k), _after(call, 7, v)]
    past = present[0].shape[_LENGTH] - k.shape[_LENGTH]
    return [_padded_attention(call, (q, *present), 4, 5, past), *present]


def _group_query_attention(call: Call) -> list[Value]:
    """GroupQueryAttention. Each member of the batch has a past of its own length."""
    known = "num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved"
    call.take_only(11, known, causal=[1], smooth_softmax=[-1, 0])
    graph, (q, k, v) = call.graph, _grouped_heads(call)
    count, held = q.shape[_LENGTH], call.floats(3).shape[_LENGTH] if call.has(3) else 0
    last = _by_batch(call, call.value(5))
    starts = mapped(graph, lambda x, n: (x + 1 - n).then("maximum", 0), last, _number(count))
    if call.value(6).is_constant or recipes.is_listed(call.value(6)):
        total = greatest(call.sizes(6)[0], held)
    else:
        total = held + count
        starts = applied(graph, "add", starts, _zero_if_equal(call, call.value(6), total))
    if call.get("do_rotary", 0):
        positions = call.value(9) if call.has(9) else _positions_from(call, starts, count)
        angles, is_paired = _angles(call, 7, positions), bool(call.get("rotary_interleaved", 0))
        q, k = (rotate(graph, x, *angles, interleaved=is_paired) for x in (q, k))
    places = views.reshape(graph, recipes.positions(total), (1, 1, total, 1))

    def source(place: Formula, start: Formula, held: Formula, count: Formula) -> Formula:
        """Which row goes to a place, among the past, the new keys and a row of zeros."""
        new = (place - start).then("minimum", count) + held
        return select(place.then("less", start), place, new)

    picks = mapped(graph, source, places, starts, _number(held), _number(count))
    present = []
    for index, x in (3, k), (4, v):
        zeros = views.filled(graph, resized(x.shape, _LENGTH, 1), np.zeros((), x.dtype.numpy))
        parts = [call.floats(index), x, zeros] if call.has(index) else [x, zeros]
        every = views.concat(graph, parts, _LENGTH)
        present.append(indexing.take_along(graph, every, picks, _LENGTH))
    scores = Scores(graph, q, *present)
    scores.cap(call.get("softcap", 0.0))
    if call.has(10):
        scores.mask(call.floats(10))
    own, window = scores.query_positions(starts), call.get("local_window_size", -1)
    least = applied(graph, "sub", own, _number(window - 1)) if window > 0 else None
    scores.show_keys(least=least, most=applied(graph, "minimum", own, last))
    y = scores.attend(scale=call.get("scale", 0.0) or None, causal=True, past=total - count)
    return [join_heads(graph, y), *present]


def _grouped_heads(call: Call) -> list[Value]:
    own, shared = call.required("num_heads"), call.required("kv_num_heads")
    counts = own, shared, shared
    if call.has(1):
        return [split_heads(call.graph, call.floats(i), n) for i, n in enumerate(counts)]
    return views.split(call.graph, split_heads(call.graph, call.x, sum(counts)), 1, counts)


def _zero_if_equal(call: Call, given: Value, size: int) -> Value:
    """A zero, whose step stops the run unless a length that is data equals that size."""
    graph, zero = call.graph, Value.of(np.zeros(1, np.int64))
    excess = mapped(graph, lambda x, n: (x.cast(DType.s64) - n).then("abs"), given, _number(size))
    with graph.naming("total_sequence_length, less the lengths of the past and of the keys"):
        return indexing.take(graph, zero, excess, 0)


IMPORTERS: dict[str, Importer] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
    "com.microsoft.Attention": _projected_attention,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.RotaryEmbedding": _rotary_by_offset,
}
