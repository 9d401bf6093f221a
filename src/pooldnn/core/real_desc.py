"""What primitives share that have no weights, and work on the real values of one tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from pooldnn.core.attributes import (
    Attributes,
    Quantization,
    operand_descs,
    output_stage,
    per_tensor,
    prologue_inputs,
    prologue_of,
    require_broadcastable,
)
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid
from pooldnn.core.layouts import require_layout
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import assign, logical
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst
from pooldnn.core.model import coerced
from pooldnn.core.output_stage import OutputStage


class RealDesc(Descriptor):
    """src is dequantized as it is read, and the result goes through the output stage."""

    src: MemoryDesc
    dst: MemoryDesc | None = None
    attr: Attributes = Field(default_factory=Attributes)

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        given["src"] = require_layout("src", coerced(MemoryDesc, "src", given["src"]))
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.attr.weights_quant:
            raise invalid("weights_quant", self.attr.weights_quant, "this problem has no weights")
        require_broadcastable(self.attr, self.dst_desc)
        src_quant_of(self)
        self._stage  # noqa: B018 - reading it checks dst's quantization
        return self

    @property
    def _own_format(self) -> int:
        return 2

    @property
    def src_desc(self) -> MemoryDesc:
        """The input."""
        return self.src

    @property
    def _dst_quant(self) -> Quantization | None:
        """An integer dst that has none takes src's."""
        inherited = None if self.dst_desc.dtype.is_float else self.attr.src_quant
        return self.attr.dst_quant or inherited

    @cached_property
    def _stage(self) -> OutputStage:
        dtypes = self.src.dtype, self.dst_desc.dtype
        is_wide = any(dtype.size >= 4 and dtype != DType.f32 for dtype in dtypes)
        quant = per_tensor("dst_quant", self._dst_quant, dtypes[1])
        return output_stage(self.attr, dtypes[1], DType.f64 if is_wide else DType.f32, quant)


class RescalingDesc(RealDesc):
    """One whose result has src's dims, and a range of its own."""

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its layout resolved."""
        return resolve_dst(self.src, self.dst, self.src.dims)

    @property
    def _dst_quant(self) -> Quantization | None:
        """src's range says nothing about that of the result."""
        return self.attr.dst_quant


def src_quant_of(desc: RealDesc) -> tuple[float, int]:
    return per_tensor("src_quant", desc.attr.src_quant, desc.src.dtype)


def real_values(desc: RealDesc, stored: Array) -> Array:
    """Elements of src as the f64 numbers that they stand for."""
    scale, zero_point = src_quant_of(desc)
    unit = float(stage_of(desc).real.numpy.type(scale))
    return (stored.astype(np.float64) - zero_point) * unit


def read_elements(desc: RealDesc, tensors: Mapping[str, Array]) -> Array:
    """All that it works on, in logical order: f64 numbers, or the integers of a prologue."""
    stored = logical(tensors["src"], desc.src)
    if not (prologue := prologue_of(desc.attr)):
        return real_values(desc, stored)
    inputs = [logical(tensors[name], md) for name, md in prologue_inputs(desc.attr).items()]
    x = np.broadcast_to(prologue.compute([stored, *inputs]), stored.shape)
    return x.astype(np.float64) if prologue.dtype.is_float else x


def write_result(desc: Any, tensors: Mapping[str, Array], result: Array) -> None:
    """Take a whole result, in logical order, through the output stage to dst."""
    operands = [logical(tensors[name], md) for name, md in operand_descs(desc.attr).items()]
    assign(tensors["dst"], desc.dst_desc, stage_of(desc).apply(result, operands))
