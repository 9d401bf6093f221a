"""Seeing any strided array as N, C and spatial axes, with no copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory_desc import MemoryDesc, format_tag, matches_tag

Ints = tuple[int, ...]


def pooled_axes(rank: int, axes: Any, field: str, window: Any) -> Ints:
    """The axes that `axes` names, or else those that the rank and the `window` argument imply."""
    if axes is not None:
        listed = axes if checks.is_sequence(axes) else [axes]
        if not 1 <= len(listed) <= min(3, rank):
            raise invalid("axes", axes, f"must name one to three of x's {rank} axes")
        named = tuple(checks.integer("axes", axis, -rank, rank - 1) % rank for axis in listed)
        if len(set(named)) < len(named):
            raise invalid("axes", axes, "names an axis twice")
        return named
    if rank == 0:
        raise InvalidArguments("x is a scalar, with no axis to pool")
    count = len(window) if checks.is_sequence(window) else None
    if rank == 3 and count in (None, 2):
        raise invalid(
            field, window, "x could be C×H×W or H×W×C; pass axes=(1, 2) or axes=(0, 1) to say which"
        )
    if count is None and rank > 5:
        raise invalid(field, window, f"x has {rank} axes; pass axes to say which to pool")
    count = (rank if rank <= 2 else rank - 2) if count is None else count
    if not 1 <= count <= min(3, rank):
        raise invalid(field, window, f"must cover one to three of x's {rank} axes")
    return tuple(range(rank - count, rank))


def memory_order(shape: Ints, strides: Ints) -> Ints:
    """The axes from outermost to innermost. One that takes no step stays where it is."""
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


@dataclass(frozen=True)
class Folding:
    """Groups of an array's axes: any that are looped over, then N, C and the spatial ones."""

    groups: tuple[Ints, ...]
    looped: int

    @classmethod
    def of(cls, shape: Ints, spatial: Ints, order: Ints, layouts: Sequence[Ints]) -> Folding:
        """Merge the other axes, outermost first, wherever all the `layouts` of strides allow."""

        def continues(outer: int, inner: int) -> bool:
            seamless = (steps[outer] == steps[inner] * shape[inner] for steps in layouts)
            return shape[outer] == 1 or all(seamless)

        others = [axis for axis in order if axis not in spatial]
        groups: list[Ints] = [(0,), (1,)]
        if others != [0, 1] or order[0] != 0 or order[-1] not in spatial or len(shape) < 4:
            groups = [tuple(axis for axis in others if shape[axis] == 1)]
            for axis in (axis for axis in others if shape[axis] != 1):
                if not groups[-1] or continues(groups[-1][-1], axis):
                    groups[-1] += (axis,)
                else:
                    groups.append((axis,))
            groups = [()] * (2 - len(groups)) + groups
        return cls((*groups, *((axis,) for axis in spatial)), len(groups) - 2)

    def shape(self, shape: Ints) -> Ints:
        return tuple(math.prod(shape[axis] for axis in group) for group in self.groups)

    def view(self, array: Array) -> Array:
        order = [axis for group in self.groups for axis in group]
        return array.transpose(order).reshape(self.shape(array.shape), copy=False)

    def desc(self, shape: Ints, strides: Ints, dtype: DType) -> MemoryDesc:
        """One looped slice, by its tag if it has one. `strides` count elements."""
        dims = self.shape(shape)[self.looped :]
        steps = [strides[group[-1]] if group else 0 for group in self.groups[self.looped :]]
        steps = [step if extent > 1 else 0 for extent, step in zip(dims, steps, strict=True)]
        strided = MemoryDesc(dims, dtype, strides=steps)
        for channels_last in False, True:
            tag = format_tag(len(dims) - 2, channels_last=channels_last)
            if 0 in dims or matches_tag(strided, tag):
                return MemoryDesc(dims, dtype, tag)
        return strided
