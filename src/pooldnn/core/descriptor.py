"""What every primitive's descriptor says about its problem."""

from __future__ import annotations

from abc import ABC, abstractmethod

from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.model import Versioned
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.window import Axis


class Descriptor(Versioned, ABC):
    """A problem. It knows nothing of the implementations that solve it.

    Its public members are promised to users, so the rest of pooldnn uses the functions below.
    """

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
    @abstractmethod
    def _stage(self) -> OutputStage: ...


def axes_of(desc: Descriptor) -> tuple[Axis, ...]:
    """The window on each spatial axis. A deconvolution's run from its dst to its src."""
    return desc._axes  # noqa: SLF001


def stage_of(desc: Descriptor) -> OutputStage:
    return desc._stage  # noqa: SLF001
