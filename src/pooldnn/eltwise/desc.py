"""The elementwise problem."""

from __future__ import annotations

from typing import Any, Self

from pydantic import Field, model_validator

from pooldnn.core.attributes import (
    Attributes,
    fixed_point_of,
    operand_descs,
    per_tensor,
    require_broadcastable,
)
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, require_layout, resolve_dst
from pooldnn.core.output_stage import OutputStage


class EltwiseDesc(Descriptor):
    """The output stage alone: each element of `src` goes through `attr` into `dst`.

    With no post-op it changes layout, dtype or quantization. `dst` follows `src`, and the tensor
    bound to it may be src's own.
    """

    src: MemoryDesc
    dst: MemoryDesc | None = None
    attr: Attributes = Field(default_factory=Attributes)

    def __init__(self, /, src: Any = None, dst: Any = None, attr: Any = None, **rest: Any) -> None:
        super().__init__(src=src, dst=dst, attr=Attributes() if attr is None else attr, **rest)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given["src"] = require_layout("src", MemoryDesc._coerce("src", given["src"]))
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_broadcastable(self.attr, self.dst_desc)
        if self.attr.weights_quant:
            raise invalid("weights_quant", self.attr.weights_quant, "eltwise has no weights")
        if fixed_point_of(self.attr):
            raise InvalidArguments("eltwise has no fixed-point stage")
        self._stage  # noqa: B018 - reading it checks the quantization
        return self

    @property
    def _own_format(self) -> int:
        return 2

    @property
    def src_desc(self) -> MemoryDesc:
        """The input."""
        return self.src

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its layout resolved."""
        return resolve_dst(self.src, self.dst, self.src.dims)

    @cached_property
    def _stage(self) -> OutputStage:
        src, dst, attr = self.src.dtype, self.dst_desc.dtype, self.attr
        unit, _ = per_tensor("src_quant", attr.src_quant, src)
        inherited = None if dst.is_float else attr.src_quant
        quant = per_tensor("dst_quant", attr.dst_quant or inherited, dst)
        stage = OutputStage.of(attr, dst, _real_type(src, dst), quant)
        return stage.with_unit(unit, is_exact=not src.is_float and unit == stage.scale)


def _real_type(src: DType, dst: DType) -> DType:
    """f32, unless that would drop bits of an integer which dst can tell."""
    has_long_integers = not src.is_float and dst != DType.f32 and src.size >= 4
    return DType.f64 if has_long_integers or DType.f64 in (src, dst) else DType.f32


def tensors_of(desc: EltwiseDesc) -> dict[str, MemoryDesc]:
    return {"src": desc.src, "dst": desc.dst_desc, **operand_descs(desc.attr)}


def src_zero_point(desc: EltwiseDesc) -> int:
    return per_tensor("src_quant", desc.attr.src_quant, desc.src.dtype)[1]
