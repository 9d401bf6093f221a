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
    """A network for all sizes. `forms` are those of its inputs, and then of its outputs."""

    def __init__(
        self, template: Template, forms: Sequence[DenseLayout], trace: Trace, *, returns_one: bool
    ) -> None:
        self._template, self._forms, self._returns_one = template, forms, returns_one
        sizes = [size for form in forms for size in (*form.shape, *form.strides)]
        self._numbers: Any = trace.function(sizes, guarded=False)

    def at(self, values: Sequence[int]) -> Runner:
        """For these values of the trace's symbols."""
        numbers = iter(self._numbers(*values))

        def dense(form: DenseLayout) -> _Dense:
            shape, strides = (tuple(islice(numbers, len(form.shape))) for _ in range(2))
            return _Dense(shape, strides, form.dtype)

        tensors, count = list(map(dense, self._forms)), len(self._template.inputs)
        network = network_of(self._template.at(values))
        return Runner(network, tensors[:count], tensors[count:], self._returns_one)


class _Dense(NamedTuple):
    """A form at fixed sizes."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")

    def readable(self, x: Tensor) -> Tensor:
        fits = (x.shape, x.stride(), x.dtype) == self
        return x if fits and is_in_memory(x) else self.new().copy_(x)


class Runner(NamedTuple):
    """A network for one set of sizes, as a function of tensors."""

    network: Network
    inputs: list[_Dense]
    outputs: list[_Dense]
    returns_one: bool

    def __call__(self, *given: Tensor) -> Any:
        inputs = list(map(_Dense.readable, self.inputs, given))
        results = [each.new() for each in self.outputs]
        run_at(self.network, *map(Tensor.data_ptr, inputs + results))
        return results[0] if self.returns_one else results
