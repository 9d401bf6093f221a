"""A softmax as the strategies see it: planes of rows, each row along the axis."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.symbols import is_open
from pooldnn.kernel.real import RealProblem, block_of, blocked_strides
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import Dim, View, nested
from pooldnn.softmax.desc import SoftmaxDesc

AXIS, ROWS = 1, 2  # the axes of a plane, after its blocks of channels
_LONGEST_FIXED_AXIS = 64
_LONGEST_F32_SUM = 4096


@dataclass(frozen=True)
class Problem(RealProblem):
    """Of the other axes, the rows are the one that is closest in src, or else blocked channels."""

    log: bool
    length: int  # of the axis
    rows: int
    is_axis_blocked: bool
    sums_in_f64: bool  # in f32, the rounding of a long sum would show

    @classmethod
    def of(cls, desc: SoftmaxDesc, isa: Isa) -> Problem:
        tensors, block, dims = tensors_of(desc), block_of(desc), desc.src.dims
        *strides, blocks = zip(
            *(blocked_strides(md, block) for md in tensors.values()), strict=True
        )
        others = {i: Dim(n, strides[i]) for i, n in enumerate(dims)}
        axis, is_axis_blocked = others.pop(desc.axis), bool(block) and desc.axis == 1
        channels = [others.pop(1)] if block and not is_axis_blocked else []
        *outer, rows = *nested(others.values(), 0, 2 - len(channels)), *channels
        views = (
            View(
                name,
                md.dtype,
                (blocks[i], axis.strides[i], rows.strides[i]),
                tuple(RunTime(other.strides[i]) for other in outer),
            )
            for i, (name, md) in enumerate(tensors.items())
        )
        is_short = not is_open(axis.extent) and axis.extent <= _LONGEST_FIXED_AXIS
        is_fixed = is_axis_blocked or is_short
        return cls.with_views(
            desc,
            isa=isa,
            planes=tuple(RunTime(other.extent) for other in outer),
            views=tuple(views),
            log=desc.log,
            length=axis.extent if is_fixed else RunTime(axis.extent),
            rows=rows.extent if channels else RunTime(rows.extent),
            is_axis_blocked=is_axis_blocked,
            sums_in_f64=axis.extent > _LONGEST_F32_SUM,
        )

    @property
    def label(self) -> str:
        return f"{'log_' * self.log}softmax_{self.views[0].dtype}"
