"""Seeing any strided array as N, C and spatial axes, with no copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.layouts import format_tag
from pooldnn.core.memory_desc import MemoryDesc, matches_tag

Ints = tuple[int, ...]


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
        """One looped slice's descriptor, by its tag if it has one. `strides` count elements."""
        dims = self.shape(shape)[self.looped :]
        steps = [strides[group[-1]] if group else 0 for group in self.groups[self.looped :]]
        steps = [step if extent > 1 else 0 for extent, step in zip(dims, steps, strict=True)]
        strided = MemoryDesc(dims, dtype, strides=steps)
        for channels_last in False, True:
            tag = format_tag(len(dims) - 2, channels_last=channels_last)
            if 0 in dims or matches_tag(strided, tag):
                return MemoryDesc(dims, dtype, tag)
        return strided
