"""What every tuned kernel supplies to the registry."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import BOOL, Int, Value
from pooldnn.convolution.layer import Layer
from pooldnn.convolution.output import Image
from pooldnn.core.dtypes import Array


@dataclass(frozen=True)
class Plan(ABC):
    """How one layer is computed: all that its kernel and its packed weights depend on."""

    layer: Layer

    @property
    @abstractmethod
    def grid(self) -> tuple[int, ...]:
        """The work items of one image."""

    @property
    @abstractmethod
    def scratch_bytes(self) -> int: ...

    @abstractmethod
    def pack(self, filters: Array) -> Array:
        """From (groups, outputs, inputs, D, H, W) to an array whose C order the kernel reads."""

    @abstractmethod
    def emit(self, b: KernelBuilder) -> None: ...

    @property
    def items(self) -> int:
        return math.prod(self.grid)

    def each_item(self, b: KernelBuilder) -> Iterator[tuple[Image, list[Int], Value]]:
        """Emit the body for each item's image and coordinates, and whether it needs new inputs.

        It needs none where only the last coordinate differs from the item just before.
        """
        is_first = b.var(True, BOOL)
        with b.grid(b.begin, b.end, [0, *self.grid]) as (n, *coordinates):
            moved = is_first.value | b.compare("eq", coordinates[-1], 0)
            is_first.value = b.constant(BOOL, False)
            yield Image(b, self.layer, n), coordinates, moved
