"""A network's inputs and outputs: checking the caller's tensors, and making new ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, OutOfMemory, quoted
from pooldnn.core.layouts import DESCRIBED_RANKS, dense_strides, require_distinct_elements
from pooldnn.core.memory import (
    Memory,
    as_array,
    assign,
    logical,
    physical,
    shared_array,
    uninitialized,
)
from pooldnn.graph.ir.values import Value

if TYPE_CHECKING:
    from pooldnn.core.memory_desc import MemoryDesc


class TensorInfo(NamedTuple):
    """An input or an output of a network. A size that is open is text."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None  # None where a model does not say


class Port:
    """An input or an output, at fixed sizes."""

    def __init__(self, name: str, value: Value) -> None:
        self.name, self.value, md = name, value, value.layout
        self._dims, self._dtype = value.shape, value.dtype.numpy
        self._shape = md.shape if md else value.shape
        self.nbytes = md.nbytes if md else value.nbytes
        if math.prod(filter(None, self._shape)) * value.dtype.size >= 2**63:
            kind = "is too large:" if self.nbytes else "is empty, but"
            raise OutOfMemory(f"{quoted(name)} {kind} its shape {self._shape} overflows")
        self.new: Callable[[], Array] = partial(np.empty, self._shape, self._dtype)
        steps = dense_strides(self._shape)
        self._strides: tuple[int, ...] | None = tuple(n * value.dtype.size for n in steps)
        if md and not md.tag:
            self.new, self._strides = lambda: uninitialized(md).array, None
        self.is_channels_last = bool(md and md.tag and md.tag.endswith("wc"))

    @property
    def _md(self) -> MemoryDesc | None:
        return self.value.desc if len(self._dims) in DESCRIBED_RANKS else None

    @property
    def _field(self) -> str:
        return quoted(self.name)

    def shared(self, given: object) -> Array:
        """The tensor's own memory, in its physical shape."""
        if self._md:
            return physical(self._field, given, self._md)
        array = self._checked(shared_array(self._field, given), self._dims)
        if not array.flags.c_contiguous:
            raise InvalidArguments(f"{self._field} must be contiguous in C order")
        return array

    def readable(self, given: Any) -> Array:
        """The tensor's own memory, or a copy in this port's layout if it has other strides."""
        if (
            type(given) is np.ndarray
            and given.strides == self._strides
            and given.shape == self._shape
            and given.dtype == self._dtype
        ):
            return given
        if type(given) is np.ndarray and not self.value.layout:  # with no descriptor to build
            return np.asarray(self._checked(given, self._dims), order="C")
        with suppress(InvalidArguments):
            return self.shared(given)
        is_physical = self.came_physical(given)
        shape = self._shape if is_physical else self._dims
        array = self._checked(as_array(self._field, given), shape)
        copy = self.new()
        if self._md and not self._md.tag:
            require_distinct_elements(self._field, self._md)
        if self._md and not is_physical:
            assign(copy, self._md, array)
        else:
            copy[...] = array
        return copy

    def came_physical(self, given: object) -> bool:
        """Whether it has the shape of the memory, and not N, C, spatial. Strides settle a tie."""
        if not isinstance(given, np.ndarray) or given.shape != self._shape:
            return False
        if not self.is_channels_last or self._shape != self._dims or given.flags.c_contiguous:
            return True
        return not np.moveaxis(given, 1, -1).flags.c_contiguous

    def in_logical_order(self, array: Array) -> Array:
        return logical(array, self._md) if self._md and self.is_channels_last else array

    def as_memory(self, array: Array) -> Any:
        if not self._md:
            return array
        if self._md.tag:
            return Memory(self._md, array)
        memory = uninitialized(self._md)
        memory.array[...] = array
        return memory

    def _checked(self, array: Array, shape: tuple[int, ...]) -> Array:
        if array.dtype != self._dtype:
            raise InvalidArguments(f"{self._field} has dtype {array.dtype}, not {self._dtype}")
        if array.shape != shape:
            wanted = " or ".join(map(str, dict.fromkeys([self._shape, self._dims])))
            raise InvalidArguments(f"{self._field} has shape {array.shape}, not {wanted}")
        return array


def in_order(names: list[str], first: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    """A call's tensors, one for each name."""
    rest = names[len(first) :]
    if len(first) > len(names):
        complaint = f"{len(first)} tensors are too many"
    elif extra := named.keys() - rest:
        complaint = f"{quoted(min(extra))} is {'given twice' if min(extra) in names else 'unknown'}"
    elif missing := [name for name in rest if name not in named]:
        complaint = f"{quoted(missing[0])} is missing"
    else:
        return *first, *(named[name] for name in rest)
    raise InvalidArguments(f"{complaint}: the network takes {quoted(names)}")
