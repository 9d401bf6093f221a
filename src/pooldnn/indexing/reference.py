"""The references, in NumPy. They raise where a kernel would report a fault."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.descriptor import tensors_of
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.errors import out_of_range
from pooldnn.core.memory import assign, logical
from pooldnn.core.numerics import cast
from pooldnn.indexing.desc import (
    BlendDesc,
    GatherDesc,
    RankDesc,
    ScatterDesc,
    SuppressionDesc,
    combined,
)
from pooldnn.runtime.implementation import Tensors


def assign_result(result: Callable[..., Array], desc: Any, tensors: Tensors) -> None:
    """Write dst by one of the functions below, which take a descriptor and its arrays by name."""
    arrays = {name: logical(tensors[name], md) for name, md in tensors_of(desc).items()}
    assign(tensors["dst"], desc.dst_desc, result(desc, **arrays))


def _require_within(indices: Array, entries: int, error: Callable[[int], Exception]) -> None:
    if (outside := indices[(indices < -entries) | (indices >= entries)]).size:
        raise error(int(outside[0]))


def gather(desc: GatherDesc, src: Array, indices: Array, **_: Array) -> Array:
    _require_within(indices, desc.entries, desc.meaning_of_fault.error)
    return np.take_along_axis(src, indices, desc.axis)


def scatter(desc: ScatterDesc, src: Array, dst: Array, indices: Array, **_: Array) -> Array:
    return scattered(dst, indices, src, desc.combine)


def scattered(dst: Array, indices: Array, src: Array, combine: str | None) -> Array:
    _require_within(indices, dst.shape[1], partial(out_of_range, entries=dst.shape[1]))
    result, formula = dst.copy(), combined(combine, parse_dtype(dst.dtype))
    for turn in range(src.shape[1]):
        at = np.broadcast_to(indices, src.shape)[:, turn, None]
        new = formula.compute([src[:, turn, None], np.take_along_axis(result, at, 1)])
        np.put_along_axis(result, at, new, 1)
    return result


def blend(desc: BlendDesc, src: Array, indices: Array, weights: Array, **_: Array) -> Array:
    read = np.take_along_axis(src[:, :, None], indices[:, None], 3).astype(np.float64)
    terms = np.where(indices[:, None] < 0, 0, read) * weights[:, None]
    return cast(terms.max(2) if desc.is_max else terms.sum(2), desc.dst_desc.dtype)


def rank(desc: RankDesc, src: Array, **_: Array) -> Array:
    x = src.astype(np.float64) if desc.src.dtype.is_float else src
    if not desc.largest:
        return np.argsort(x, kind="stable")[..., : desc.count]
    backwards = np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.asarray(x.shape[-1] - 1 - backwards[..., : desc.count])


def suppress(desc: SuppressionDesc, src: Array, boxes: Array, limits: Array, **_: Array) -> Array:
    (least_score, most_overlap), kept = limits.ravel(), np.full(desc.dst_desc.dims, -1)
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(-1)
    for image, row in np.ndindex(src.shape[:2]):
        own, scores, area = boxes[image], src[image, row], areas[image]
        left = np.argsort(-scores, kind="stable")
        left = left[scores[left] > least_score]
        for place in range(desc.count):
            if not left.size:
                break
            kept[image, row, place] = best = left[0]
            left = left[1:]
            sides = np.minimum(own[best, 2:], own[left, 2:])
            shared = (sides - np.maximum(own[best, :2], own[left, :2])).clip(0).prod(-1)
            left = left[~(shared / (area[best] + area[left] - shared) > most_overlap)]
    return kept
