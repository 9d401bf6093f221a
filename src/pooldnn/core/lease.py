"""Keeping the memory under arrays in place. A reference to the array alone does not."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pooldnn.core.dlpack import Export, TorchPlace, is_torch_tensor
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments


class Lease:
    """While it lives, the arrays' owners refuse to resize or close.

    PyTorch cannot be made to refuse, so its tensors are watched instead.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._held: list[object] = []
        self._watched: list[tuple[str, TorchPlace]] = []
        for name, array in arrays.items():
            self._hold(name, array)
        self._require_in_place()

    def _hold(self, name: str, owner: Any) -> None:
        while isinstance(owner, np.ndarray):
            if owner.base is None:
                # A weak reference stops even `resize(refcheck=False)`.
                self._held.append(weakref.ref(owner))
                return
            owner = owner.base
        if isinstance(owner, Export):
            self._watched += [(name, owner.place)] if owner.place else []
        elif is_torch_tensor(owner):
            self._watched.append((name, TorchPlace(owner)))
        elif isinstance(inner := getattr(owner, "base", None), np.ndarray):  # as_strided's
            self._hold(name, inner)
        else:
            self._hold_buffer(name, owner)

    def _hold_buffer(self, name: str, owner: Any) -> None:
        """`np.memmap` and `np.ndarray(buffer=...)` give their own export back at once."""
        with suppress(TypeError):  # no buffer, such as a capsule, which holds its memory itself
            try:
                view = memoryview(owner)
            except ValueError as error:
                raise InvalidArguments(f"{name} lies in memory that has gone: {error}") from None
            self._held.append(view)
            if isinstance(view.obj, np.ndarray):
                self._hold(name, view.obj)

    def _require_in_place(self) -> None:
        for name, place in self._watched:
            if place.has_moved():
                raise InvalidArguments(f"{name} has moved to other storage; bind it again")

    def guarding(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, behind a check if any of the memory can move."""

        def checked(*arguments: int) -> Any:
            self._require_in_place()
            return run(*arguments)

        return checked if self._watched else run
