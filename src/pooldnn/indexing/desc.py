"""The problems of gathering, scattering, blending, ranking and suppressing."""

from __future__ import annotations

from abc import abstractmethod
from typing import Annotated

from pydantic import Field, SkipValidation

from pooldnn.core.attributes import Attributes, output_stage
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Fault, InvalidArguments
from pooldnn.core.formula import Argument, Formula
from pooldnn.core.lazy import cached_property
from pooldnn.core.matrices import broadcast
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst, tagged
from pooldnn.core.output_stage import OutputStage


class IndexingDesc(Descriptor):
    """A problem that only moves or finds elements, and so has no output stage."""

    _is_internal = True

    src: MemoryDesc
    dst: MemoryDesc | None = None
    attr: Attributes = Field(default_factory=Attributes)

    @property
    def src_desc(self) -> MemoryDesc:
        """The first input."""
        return self.src

    @property
    def _stage(self) -> OutputStage:
        return output_stage(self.attr, self.src.dtype, DType.f32, (1.0, 0))


class _WithIndices(IndexingDesc):
    """A problem that takes indices, of which a negative one counts from the end.

    One out of range takes entry 0, and is written to `fault`, after a 1.
    """

    indices: MemoryDesc
    fault: MemoryDesc | None = None
    complaint: str | None = None  # what that means, if the indices are none of the model's

    @property
    def meaning_of_fault(self) -> Fault:
        return Fault(self.complaint, self.entries)

    @property
    @abstractmethod
    def entries(self) -> int:
        """How many an index can name."""

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return {"indices": self.indices} | ({"fault": self.fault} if self.fault else {})


class GatherDesc(_WithIndices):
    """`np.take_along_axis(src, indices, axis)`. On each other axis, an extent of 1 repeats."""

    axis: int

    @property
    def entries(self) -> int:
        """How many an index can name."""
        return self.src.dims[self.axis]

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        table = [1 if axis == self.axis else n for axis, n in enumerate(self.src.dims)]
        if (dims := broadcast(tuple(table), self.indices.dims)) is None:
            raise InvalidArguments(
                f"indices of the shape {self.indices.dims} do not fit {self.src.dims}"
            )
        return resolve_dst(self.src, self.dst, dims)


class ScatterDesc(_WithIndices):
    """`np.put_along_axis(dst, indices, src, 1)`, of three axes. It leaves the rest of dst.

    Elements are written in the order of that axis, each as `combine(old, new)` if there is one.
    """

    dst: MemoryDesc
    combine: str | None = None

    @property
    def entries(self) -> int:
        """How many an index can name."""
        return self.dst.dims[1]

    @property
    def dst_desc(self) -> MemoryDesc:
        """What it changes."""
        return self.dst


def combined(function: str | None, dtype: DType) -> Formula:
    """What a scatter stores, of the new element and then the old one."""
    real = DType.f32 if dtype.is_float and dtype.size < 4 else dtype
    new, old = (Argument(index, dtype) for index in range(2))
    return old.cast(real).then(function, new.cast(real)).cast(dtype) if function else new


class BlendDesc(IndexingDesc):
    """For each place, the sum or the greatest of some weighted pixels.

    src is (pictures, channels, pixels). `indices` and `weights` are (pictures or 1, taps, places),
    and dst is (pictures, channels, places). Indices are in range, or negative for a pixel of zeros.
    """

    indices: MemoryDesc
    weights: MemoryDesc
    is_max: bool

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        return resolve_dst(self.src, self.dst, (*self.src.dims[:2], self.indices.dims[2]))

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return {"indices": self.indices, "weights": self.weights}


class _Finding(IndexingDesc):
    """A problem that finds `count` positions along the last of three axes, at most its length."""

    count: Annotated[int, SkipValidation]

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The positions."""
        dims = (*self.src.dims[:2], self.count)
        return resolve_dst(tagged(dims, DType.s64, "ncw"), self.dst, dims)


class RankDesc(_Finding):
    """The positions of each row's largest or smallest elements, in order.

    Of equal ones the first comes first, and NaN is the largest.
    """

    largest: bool


class SuppressionDesc(_Finding):
    """The boxes that each row of f32 scores keeps, best first, and then -1.

    `boxes` is (batch, boxes, 4), with the lesser corner first. `limits` is (1, 2): a box is kept if
    its score is above the first, and its overlap with each better one that was kept is at most the
    second.
    """

    boxes: MemoryDesc
    limits: MemoryDesc

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return {"boxes": self.boxes, "limits": self.limits}
