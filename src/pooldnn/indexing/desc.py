"""The gathering problem."""

from __future__ import annotations

from pydantic import Field

from pooldnn.core.attributes import Attributes
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.lazy import cached_property
from pooldnn.core.matrices import broadcast
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst
from pooldnn.core.output_stage import OutputStage


class GatherDesc(Descriptor):
    """`np.take_along_axis(src, indices, axis)`. On each other axis, an extent of 1 repeats.

    A negative index counts from the end. One out of range takes entry 0, and is written to
    `fault`, after a 1.
    """

    _is_internal = True

    src: MemoryDesc
    indices: MemoryDesc
    fault: MemoryDesc | None = None
    axis: int
    dst: MemoryDesc | None = None
    attr: Attributes = Field(default_factory=Attributes)

    @property
    def src_desc(self) -> MemoryDesc:
        """The table."""
        return self.src

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        table = [1 if axis == self.axis else n for axis, n in enumerate(self.src.dims)]
        if (dims := broadcast(tuple(table), self.indices.dims)) is None:
            raise InvalidArguments(
                f"indices of the shape {self.indices.dims} do not fit {self.src.dims}"
            )
        return resolve_dst(self.src, self.dst, dims)

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return {"indices": self.indices} | ({"fault": self.fault} if self.fault else {})

    @property
    def _stage(self) -> OutputStage:
        return OutputStage.of(self.attr, self.src.dtype, DType.f32, (1.0, 0))


def out_of_range(index: int, entries: int) -> InvalidArguments:
    return InvalidArguments(f"the index {index} is out of range for an axis of {entries} entries")
