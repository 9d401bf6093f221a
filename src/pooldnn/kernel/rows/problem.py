"""A problem over rows as the strategies see it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import shape_for
from pooldnn.codegen.values import F32, F64, Type
from pooldnn.core.attributes import operand_descs, prologue_of
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.formula import Formula
from pooldnn.core.real_desc import RealDesc
from pooldnn.kernel.real import RealProblem, block_of, blocked_strides
from pooldnn.kernel.sizes import RunTime, fixed_up_to
from pooldnn.kernel.view import Dim, View, nested

AXIS, ROWS = -2, -1  # the last axes of a plane. Its blocks of channels and `outer` come before.
_LONGEST_FIXED_AXIS = 64
_LONGEST_F32_SUM = 4096


class Method(ABC):
    """What is found of each row. Subclasses are frozen dataclasses."""

    keeps: ClassVar[bool] = False  # a number for each element, from one pass to the next
    vector_cycles: ClassVar[float]  # of all its passes, without the loads and stores of tensors

    @property
    @abstractmethod
    def label(self) -> str:
        """How its kernels' symbols begin."""

    @property
    def group(self) -> int:
        """How many adjacent channels share their statistics."""
        return 1

    @property
    def needs_whole_rows(self) -> bool:
        """Whether the lanes of one row cannot be combined."""
        return False

    @abstractmethod
    def emit(self, rows: Any) -> None:
        """Emit its passes, over one work item's `Rows`."""


@dataclass(frozen=True)
class Problem(RealProblem):
    """Planes of rows. Rows follow each other on the channels, or on src's closest free axis."""

    method: Method
    prologue: Formula | None  # makes each element, of src and of the views after the operands
    operand_count: int
    outer: tuple[int, ...]  # a row's further axes
    length: int  # of its innermost
    rows: int
    is_axis_blocked: bool
    is_long: bool  # in f32, the rounding of its sum would show

    @classmethod
    def of(cls, desc: RealDesc, isa: Isa, method: Method, axes: Collection[int]) -> Problem:
        """The problem whose rows span these `axes`."""
        tensors, block, dims = tensors_of(desc), block_of(desc), desc.src.dims
        by_tensor = (blocked_strides(md, block) for md in tensors.values())
        *strides, blocks = zip(*by_tensor, strict=True)
        others = {i: Dim(n, strides[i]) for i, n in enumerate(dims)}
        channels = [others.pop(1)] if block or method.group > 1 else []
        own = [others.pop(axis) for axis in axes if axis in others]
        is_axis_blocked = bool(block) and 1 in axes
        if is_axis_blocked:
            within, channels = [*nested(own, 0, 0), *channels], []
        else:
            within = nested(own, 0, 1, len(tensors))
        *planes, rows = *nested(others.values(), 0, 2 - len(channels), len(tensors)), *channels
        views = (
            View(
                name,
                md.dtype,
                (blocks[i], *(dim.strides[i] for dim in (*within, rows))),
                tuple(RunTime(dim.strides[i]) for dim in planes),
            )
            for i, (name, md) in enumerate(tensors.items())
        )
        *outer, length = (dim.extent for dim in within)
        return cls.with_views(
            desc,
            isa=isa,
            planes=tuple(RunTime(dim.extent) for dim in planes),
            views=tuple(views),
            method=method,
            prologue=prologue_of(desc.attr),
            operand_count=len(operand_descs(desc.attr)),
            outer=tuple(map(RunTime, outer)),
            length=length if is_axis_blocked else fixed_up_to(_LONGEST_FIXED_AXIS, length),
            rows=rows.extent if channels else RunTime(rows.extent),
            is_axis_blocked=is_axis_blocked,
            is_long=math.prod(outer) * length > _LONGEST_F32_SUM,
        )

    @property
    def label(self) -> str:
        return f"{self.method.label}_{self.views[0].dtype}"

    @property
    def element(self) -> Type:
        """The type in which a method gets the elements."""
        if not self.prologue:
            return self.real
        is_half = self.prologue.dtype.is_float and self.prologue.dtype.size == 2
        return F32 if is_half else storage(self.prologue.dtype)

    def shape(self, count: int, vectors: int = 1) -> Type:
        """The vector for strips over so many elements. Scalable ones leave room for sums in f64."""
        if self.isa.scalable:
            return shape_for(self.isa, F64.size, count)
        one = shape_for(self.isa, max(self.element.size, F32.size), count)
        return one.vector(one.lanes * vectors)
