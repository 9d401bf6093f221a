"""What every primitive's descriptor says about its problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic import SerializerFunctionWrapHandler, model_serializer

from pooldnn.core.attributes import operand_descs, prologue_inputs
from pooldnn.core.dtypes import DType
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.model import Versioned
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.precision import Precision
from pooldnn.core.window import Axis


class Descriptor(Versioned, ABC):
    """A problem. It knows nothing of the implementations that solve it.

    Its public members are promised to users, so the rest of pooldnn uses the functions below.
    """

    _is_internal: ClassVar[bool] = False  # only networks make it, and no user's code meets it

    @property
    @abstractmethod
    def src_desc(self) -> MemoryDesc:
        """The input."""

    @property
    @abstractmethod
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""

    @property
    def workspace_desc(self) -> MemoryDesc | None:
        """What forward training saves for backward, or None."""
        return None

    @property
    def _axes(self) -> tuple[Axis, ...]:
        return ()

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        """The inputs beside src and the operands, by their argument names."""
        return {}

    @property
    @abstractmethod
    def _stage(self) -> OutputStage: ...


class ExtendedDescriptor(Descriptor):
    """A descriptor of format 1 that has gained fields. It stays in that until one is used."""

    _added_fields: ClassVar[tuple[str, ...]]

    @property
    def _unused_fields(self) -> list[str]:
        fields = type(self).model_fields
        return [
            name
            for name in self._added_fields
            if name not in fields or getattr(self, name) == fields[name].default
        ]

    @property
    def _own_format(self) -> int:
        return 1 if len(self._unused_fields) == len(self._added_fields) else 2

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, serialize: SerializerFunctionWrapHandler) -> Any:
        unused = self._unused_fields
        return {name: value for name, value in serialize(self).items() if name not in unused}


def axes_of(desc: Descriptor) -> tuple[Axis, ...]:
    """The window on each spatial axis. A deconvolution's run from its dst to its src."""
    return desc._axes  # noqa: SLF001


def is_internal(desc: Descriptor | type[Descriptor]) -> bool:
    return desc._is_internal  # noqa: SLF001


def stage_of(desc: Descriptor) -> OutputStage:
    return desc._stage  # noqa: SLF001


def is_fast(desc: Any) -> bool:
    """Whether its products of floats may be made in scaled integers."""
    is_single = desc.src.dtype.is_float and stage_of(desc).real == DType.f32
    return bool(desc.attr.precision == Precision.fast and is_single)


def tensors_of(desc: Any) -> dict[str, MemoryDesc]:
    """The arguments of a forward descriptor, less any packed weights and workspace."""
    own = {"src": desc.src_desc, "dst": desc.dst_desc}
    others: dict[str, MemoryDesc] = desc._other_inputs  # noqa: SLF001
    return own | operand_descs(desc.attr) | prologue_inputs(desc.attr) | others
