"""The elementwise problem."""

from __future__ import annotations

from typing import Any

from pooldnn.core.attributes import (
    Attributes,
    FormulaAttributes,
    fixed_point_of,
    output_stage,
    per_tensor,
)
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.core.real_desc import RealDesc, src_quant_of


class EltwiseDesc(RealDesc):
    """The output stage alone: each element of `src` goes through `attr` into `dst`.

    With no post-op it changes layout, dtype or quantization. `dst` follows `src`, and the tensor
    bound to it may be src's own.
    """

    def __init__(self, /, src: Any = None, dst: Any = None, attr: Any = None, **rest: Any) -> None:
        super().__init__(src=src, dst=dst, attr=Attributes() if attr is None else attr, **rest)

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its layout resolved."""
        return resolve_dst(self.src, self.dst, self.src.dims)

    @cached_property
    def _stage(self) -> OutputStage:
        if fixed_point_of(self.attr):
            raise InvalidArguments("eltwise has no fixed-point stage")
        src, dst, (unit, _) = self.src.dtype, self.dst_desc.dtype, src_quant_of(self)
        if isinstance(self.attr, FormulaAttributes):
            return OutputStage(Arithmetic.typed, dst, DType.f32, self.attr.formula)
        quant = per_tensor("dst_quant", self._dst_quant, dst)
        stage = output_stage(self.attr, dst, _real_type(src, dst), quant)
        return stage.with_unit(unit, is_exact=not src.is_float and unit == stage.scale)


def _real_type(src: DType, dst: DType) -> DType:
    """f32, unless that would drop bits of an integer which dst can tell."""
    has_long_integers = not src.is_float and dst != DType.f32 and src.size >= 4
    return DType.f64 if has_long_integers or DType.f64 in (src, dst) else DType.f32
