"""Running one of a graph's networks on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pooldnn.core.trace import Trace
from pooldnn.graph.ir.values import Shape
from pooldnn.graph.network import Network, network_of, run_at
from pooldnn.graph.template import Template
from pooldnn.integrations.torch.compiler.sizes import DenseLayout, is_in_memory


class Part:
    """A network for all sizes. `layouts` are those of its inputs, and then of its outputs."""

    def __init__(
        self, template: Template, layouts: Sequence[DenseLayout], trace: Trace, *, returns_one: bool
    ) -> None:
        self._template, self._layouts, self._returns_one = template, layouts, returns_one
        sizes = [size for layout in layouts for size in (*layout.shape, *layout.strides)]
        self._numbers: Any = trace.function(sizes, guarded=False)

    def at(self, values: Sequence[int]) -> SizedPart:
        """The part at these values of the trace's symbols."""
        numbers = iter(self._numbers(*values))

        def sized(layout: DenseLayout) -> _SizedLayout:
            shape, strides = (tuple(islice(numbers, len(layout.shape))) for _ in range(2))
            return _SizedLayout(shape, strides, layout.dtype)

        tensors, count = list(map(sized, self._layouts)), len(self._template.inputs)
        network = network_of(self._template.at(values))
        return SizedPart(network, tensors[:count], tensors[count:], self._returns_one)


class _SizedLayout(NamedTuple):
    """A `DenseLayout` at fixed sizes."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")

    def readable(self, x: Tensor) -> Tensor:
        fits = (x.shape, x.stride(), x.dtype) == self
        return x if fits and is_in_memory(x) else self.new().copy_(x)


class SizedPart(NamedTuple):
    """A network for one set of sizes, as a function of tensors."""

    network: Network
    inputs: list[_SizedLayout]
    outputs: list[_SizedLayout]
    returns_one: bool

    def __call__(self, *given: Tensor) -> Any:
        inputs = list(map(_SizedLayout.readable, self.inputs, given))
        results = [each.new() for each in self.outputs]
        run_at(self.network, *map(Tensor.data_ptr, inputs + results))
        return results[0] if self.returns_one else results
