"""What the descriptors share whose tensors are batches of matrices."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from pooldnn.core.attributes import Attributes, output_stage, per_tensor, require_broadcastable
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.layouts import format_tag, require_layout
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst, tagged
from pooldnn.core.model import coerced
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.symbols import is_open, same


class MatricesDesc(Descriptor):
    """A problem on the last two axes of float tensors. Without a `dst`, that is in C order."""

    src: MemoryDesc
    dst: MemoryDesc | None = None
    attr: Attributes = Field(default_factory=Attributes)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in "src_quant", "weights_quant":
            if quant := getattr(self.attr, name):
                raise invalid(name, quant, "only integer tensors are quantized")
        if self.dst_desc.block or self.dst_desc.dtype == DType.boolean:
            raise invalid("dst", self.dst, "must hold numbers, with no blocked channels")
        require_broadcastable(self.attr, self.dst_desc)
        self._stage  # noqa: B018 - reading it checks dst's quantization
        return self

    @property
    def _own_format(self) -> int:
        return 3

    @property
    def src_desc(self) -> MemoryDesc:
        """The first input."""
        return self.src

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        dims = self._dst_dims
        return resolve_dst(tagged(dims, self.src.dtype, format_tag(len(dims) - 2)), self.dst, dims)

    @property
    @abstractmethod
    def _dst_dims(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def _factor_dtypes(self) -> tuple[DType, ...]: ...

    @cached_property
    def _stage(self) -> OutputStage:
        dtype = self.dst_desc.dtype
        real = DType.f64 if DType.f64 in (dtype, *self._factor_dtypes) else DType.f32
        quant = per_tensor("dst_quant", self.attr.dst_quant, dtype)
        return output_stage(self.attr, dtype, real, quant)


def matrices(
    field: str, given: object, like: MemoryDesc | None = None, *, may_be_any: bool = False
) -> MemoryDesc:
    """A checked tensor, with as many axes as `like`."""
    md = coerced(MemoryDesc, field, given)
    if (md if may_be_any else require_layout(field, md)).block:
        raise invalid(field, md, "matrices have no blocked channels")
    if like and len(md.dims) != len(like.dims):
        raise invalid(field, md, f"must have {len(like.dims)} axes, as src has")
    return md


def float_matrices(
    field: str, given: object, like: MemoryDesc | None = None, *, may_be_any: bool = False
) -> MemoryDesc:
    """The same, of floats."""
    if not (md := matrices(field, given, like, may_be_any=may_be_any)).dtype.is_float:
        raise invalid(field, md, f"must hold floats, not {md.dtype.numpy}")
    return md


def batch_of(batches: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """What the batch axes of the named tensors broadcast to."""
    if (shape := broadcast(*batches.values())) is None:
        given = " and ".join(f"{name} {batch}" for name, batch in batches.items())
        raise InvalidArguments(f"the batches of {given} do not broadcast")
    return shape


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    """What shapes of one rank broadcast to, or None. Only a size that is spelt as 1 repeats."""
    result = []
    for extents in zip(*shapes, strict=True):
        long = [extent for extent in extents if not same(extent, 1)] or [1]
        result.append(min(long, key=is_open))
        if any(extent != result[-1] for extent in long):
            return None
    return tuple(result)
