"""Tensors that are bound to a session before a run. They are NumPy's, on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from pooldnn.compat.onnxruntime.options import refuse
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, quoted


def _require_cpu(device: str) -> None:
    if device.lower() != "cpu":
        refuse(f"the device {quoted(device)}")


class OrtValue:
    """An array, which it shares."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """Over the same memory."""
        _require_cpu(device_type)
        return cls(numpy_obj)

    def numpy(self) -> Array:
        """Its array."""
        return self._array

    def shape(self) -> list[int]:
        """That of its array."""
        return list(self._array.shape)

    def device_name(self) -> str:
        """Always `cpu`."""
        return "cpu"

    def update_inplace(self, np_arr: Array) -> None:
        """Copy other elements in."""
        np.copyto(self._array, np_arr, "no")


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Results are copied into bound outputs."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Each run reads it."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads it."""
        self._inputs[name] = ortvalue

    def bind_output(
        self, name: str, device_type: str = "cpu", device_id: int = 0, **buffer: Any
    ) -> None:
        """Each run gives a new array for it."""
        _require_cpu(device_type)
        if buffer.get("buffer_ptr"):
            refuse("buffer_ptr")
        self._outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes it."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the latest run, in the order that they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of the same."""
        return [each.numpy().copy() for each in self._results]

    def clear_binding_inputs(self) -> None:
        """Forget them."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget them."""
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """A CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """A CPU has nothing to wait for."""


def run_bound(binding: IOBinding, run: Callable[[list[str], dict[str, Any]], list[Array]]) -> None:
    inputs, outputs = binding._inputs, binding._outputs  # noqa: SLF001
    results = dict(zip(outputs, run(list(outputs), inputs), strict=False))
    bound = {name: own for name, own in outputs.items() if own}
    for name, own in bound.items():
        if (own.numpy().shape, own.numpy().dtype) != ((y := results[name]).shape, y.dtype):
            raise InvalidArguments(f"{quoted(name)} must be {y.dtype} of the shape {y.shape}")
    for name, own in bound.items():
        own.update_inplace(results[name])
    binding._results = [bound.get(name) or OrtValue(y) for name, y in results.items()]  # noqa: SLF001
