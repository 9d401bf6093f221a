"""Tensors that are bound to a session before a run. They are NumPy's, on the CPU."""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self

import numpy as np

from pooldnn.compat.onnxruntime.options import refuse
from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, quoted


def _require_cpu(device: str) -> None:
    if device.lower() != "cpu":
        refuse(f"the device {quoted(device)}")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """The caller's memory. Its type is NumPy's, or ONNX's number for one."""
    dtype = _dtype(element_type)
    nbytes = dtype.itemsize * prod(checks.integer("shape", n, 0) for n in shape)
    memory = (ct.c_char * nbytes).from_address(checks.integer("buffer_ptr", address, 1, 2**64 - 1))
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _dtype(element_type: Any) -> np.dtype[Any]:
    from pooldnn.integrations.onnx.declarations import numpy_dtype

    return numpy_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class OrtValue:
    """A tensor over a NumPy array, which it shares."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """A value over the array's own memory."""
        _require_cpu(device_type)
        return cls(checks.instance("numpy_obj", numpy_obj, np.ndarray))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """A value over new memory."""
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def data_type(self) -> str:
        """Its type as ONNX spells it, such as `tensor(float)`."""
        from onnx import helper

        from pooldnn.integrations.onnx.declarations import declaration

        code = helper.np_dtype_to_tensor_dtype(self._array.dtype)
        return declaration("", helper.make_tensor_type_proto(code, None)).type

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self._array.ctypes.data

    def numpy(self) -> Array:
        """Its array."""
        return self._array

    def shape(self) -> list[int]:
        """The shape of its array."""
        return list(self._array.shape)

    def device_name(self) -> str:
        """Always `cpu`."""
        return "cpu"

    def update_inplace(self, np_arr: Array) -> None:
        """Copy in an array of the same dtype and number of elements."""
        own, np_arr = self._array, checks.instance("np_arr", np_arr, np.ndarray)
        if (np_arr.size, np_arr.dtype) != (own.size, own.dtype):
            raise InvalidArguments(f"np_arr must have {own.size} elements of {own.dtype}")
        own[...] = np_arr.reshape(own.shape)


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Results are copied into bound outputs."""

    def __init__(self, session: object) -> None:  # any session can run it
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Have each run read this input."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run read this input."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Have each run read the memory at an address."""
        _require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        """Have each run write the memory at an address, or else give a new array."""
        _require_cpu(device_type)
        own = OrtValue(_array_at(buffer_ptr, element_type, shape)) if buffer_ptr else None
        self._outputs[name] = own

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run write this output."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the latest run, in the order that they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of the outputs of the latest run."""
        return [each.numpy().copy() for each in self._results]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs that were bound."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs that were bound, and their results."""
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Do nothing, since a CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """Do nothing, since a CPU has nothing to wait for."""


def run_bound(binding: IOBinding, run: Callable[[list[str], dict[str, Any]], list[Array]]) -> None:
    """Call `run` with the binding's outputs' names and its inputs, and give it the results."""
    inputs, outputs = binding._inputs, binding._outputs  # noqa: SLF001
    if not outputs:
        raise InvalidArguments("no output is bound")
    results = dict(zip(outputs, run(list(outputs), inputs), strict=True))
    bound = {name: own for name, own in outputs.items() if own}
    for name, own in bound.items():
        if (own.numpy().shape, own.numpy().dtype) != ((y := results[name]).shape, y.dtype):
            raise InvalidArguments(f"{quoted(name)} must be {y.dtype} of the shape {y.shape}")
    for name, own in bound.items():
        own.update_inplace(results[name])
    binding._results = [bound.get(name) or OrtValue(y) for name, y in results.items()]  # noqa: SLF001
