"""A model that is several networks, for one set of its inputs' sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core.errors import InvalidArguments, own_memory_errors, quoted
from pooldnn.core.memory import require_writable, shared_array
from pooldnn.graph.network import Network, StepTiming
from pooldnn.graph.ports import in_order
from pooldnn.integrations.onnx.inputs import Input, form_of
from pooldnn.integrations.onnx.stages import Part, Timings


@dataclass(frozen=True)
class InStages:
    """A first network and the stages after it, with the members of a `Network`."""

    inputs: Sequence[Input]
    outputs: Mapping[str, str]  # the model's name for each
    part: Part
    first: Network | None

    def __call__(self, *arrays: Any) -> Any:
        results = self._run(arrays, None)
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, model: Callable[..., Any], tensors: dict[str, Any]) -> Callable[[], None]:
        """A run that calls `model` and copies its results, whose shapes show only then."""
        names = [*(each.name for each in self.inputs), *self.outputs]
        given = zip(map(quoted, names), in_order(names, (), tensors), strict=True)
        arrays = {field: shared_array(field, tensor) for field, tensor in given}
        inputs = list(arrays.values())[: len(self.inputs)]
        outputs = list(arrays)[len(self.inputs) :]
        for field in outputs:
            require_writable(field, arrays[field], arrays)

        def run() -> None:
            made = model(*inputs)
            results = dict(zip(outputs, made if len(outputs) > 1 else [made], strict=True))
            for field, y in results.items():
                if form_of(arrays[field]) != form_of(y):
                    raise InvalidArguments(f"{field} must be {y.dtype} of the shape {y.shape}")
            for field, y in results.items():
                arrays[field][...] = y

        return run

    def profile(self, *arrays: Any) -> list[StepTiming]:
        self._run(arrays, timings := list[StepTiming]())
        return timings

    def explain(self) -> str:
        return "\n".join(self.part.explain(self.first))

    @property
    def memory_bytes(self) -> int:
        return max(each.memory_bytes for each in (self.first, self.part.following) if each)

    @own_memory_errors()
    def _run(self, arrays: Sequence[Any], timings: Timings) -> list[Any]:
        values = {}
        for declared, array in zip(self.inputs, arrays, strict=True):
            declared.check(form_of(array))
            values[declared.name] = array
        self.part.run(self.first, values, timings)
        assert self.part.following
        self.part.following.finish(values, timings)
        # An output that has another name is an input too, or another output.
        return [values[n] if own == n else np.array(values[n]) for own, n in self.outputs.items()]
