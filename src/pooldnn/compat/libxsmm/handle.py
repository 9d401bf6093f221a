"""The pooling handle: what is bound to it, and LIBXSMM's checks in LIBXSMM's order."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from pooldnn.compat.buffers import raw_bytes, typed
from pooldnn.compat.errors import NativeError, reported_as
from pooldnn.compat.libxsmm.problem import Problem
from pooldnn.compat.libxsmm.types import (
    ComputeKind,
    Err,
    PoolingDesc,
    Tensor,
    TensorDatalayout,
    TensorFormat,
    TensorType,
    link_tensor,
)
from pooldnn.compat.structs import member
from pooldnn.core import checks
from pooldnn.core.errors import invalid
from pooldnn.runtime.engine import Engine

Result = TypeVar("Result")
Share = Callable[[], None]


class Pooling:
    """`libxsmm_dnn_pooling`. The engine's ISA decides the channel block's cap."""

    def __init__(self, pooling_desc: PoolingDesc, *, engine: Engine | None = None) -> None:
        engine = Engine() if engine is None else engine
        with reported_as(Err.CREATE_HANDLE):
            self._problem: Problem | None = Problem(pooling_desc, engine)
        self._has_scratch = False
        self._given: dict[TensorType, Any] = {}
        self._tensors: dict[TensorType, Tensor] = {}
        self._shares: dict[tuple[ComputeKind, int, int], Share] = {}

    def create_tensor_datalayout(self, type: TensorType) -> TensorDatalayout:
        """The layout that a slot expects."""
        problem = _live(self)
        with reported_as(Err.UNKNOWN_TENSOR_TYPE):
            return problem.layout(member("type", type, TensorType))

    def get_scratch_size(self) -> int:
        """The bytes that `bind_scratch` needs, by LIBXSMM's formula."""
        return _live(self).scratch_size

    def bind_scratch(self, scratch: Any) -> None:
        """Take a contiguous buffer of at least `get_scratch_size()` bytes."""
        with reported_as(Err.SCRATCH_NOT_ALLOCED):
            size, needed = raw_bytes("scratch", scratch).size, _live(self).scratch_size
        if size < needed:
            cause = f"scratch has {size} bytes, but the handle needs {needed}"
            raise NativeError(Err.SCRATCH_NOT_ALLOCED, cause)
        self._has_scratch = True

    def release_scratch(self) -> None:
        """Forget the scratch."""
        _live(self)
        self._has_scratch = False

    def bind_tensor(self, tensor: Any, type: TensorType) -> None:
        """Keep a reference to a linked `Tensor`, or to an array that is flat or in its shape."""
        slot = _slot(type)
        problem = _live(self, Err.INVALID_HANDLE_TENSOR)
        if tensor is None:
            raise NativeError(Err.INVALID_HANDLE_TENSOR, f"tensor=None cannot be {slot.name}")
        layout = problem.layout(slot)
        shapes = layout.shape, (math.prod(layout.shape),)
        if isinstance(tensor, Tensor) and tensor.layout != layout:
            raise _mismatch(_described(tensor.layout), layout)
        data = tensor.data if isinstance(tensor, Tensor) else tensor
        with reported_as(Err.MISMATCH_TENSOR):
            array = typed("tensor", data)
        if array is not None and array.shape not in shapes:
            raise _mismatch(str(array.shape), layout)
        linked = link_tensor(layout, data)
        self._given[slot], self._tensors[slot], self._shares = tensor, linked, {}

    def get_tensor(self, type: TensorType) -> Any:
        """What was bound to a slot, or None."""
        slot = _slot(type)
        _live(self)
        return self._given.get(slot)

    def release_tensor(self, type: TensorType) -> None:
        """Forget what was bound to a slot."""
        slot = _slot(type)
        _live(self)
        self._given.pop(slot, None)
        self._tensors.pop(slot, None)
        self._shares = {}

    def execute_st(self, kind: ComputeKind, start_thread: int, tid: int) -> None:
        """Do the share of thread `tid - start_thread` on the calling thread.

        No barrier follows, so the shares may run in any order or all at once.
        """
        problem, share = _live(self), None
        # Checking them again would take as long as a small layer.
        if type(kind) is ComputeKind and type(start_thread) is type(tid) is int:
            share = self._shares.get((kind, start_thread, tid))
        share = share or self._share(problem, _pass(kind), start_thread, tid)
        if not self._has_scratch:
            raise NativeError(Err.SCRATCH_NOT_ALLOCED, "no scratch is bound")
        share()

    def _share(self, problem: Problem, kind: ComputeKind, first: int, tid: int) -> Share:
        first = checks.integer("start_thread", first, 0)
        tid = checks.integer("tid", tid, first, first + problem.desc.threads - 1)
        if (share := self._shares.get((kind, first, tid))) is None:
            self._require_runnable(problem, kind)
            with reported_as(Err.INVALID_TENSOR):
                share = problem.share(kind, tid - first, self._tensors)
        return self._shares.setdefault((kind, first, tid), share)

    def _require_runnable(self, problem: Problem, kind: ComputeKind) -> None:
        with reported_as(Err.INVALID_FORMAT_FUSEDBN):
            form = member("buffer_format", problem.desc.buffer_format, TensorFormat)
            if form != TensorFormat.LIBXSMM:
                raise invalid("buffer_format", form.name, "only the blocked format LIBXSMM runs")
        if unbound := [slot.name for slot in problem.slots(kind) if slot not in self._tensors]:
            raise NativeError(Err.DATA_NOT_BOUND, f"{kind.name} needs {' and '.join(unbound)}")
        problem.pooling_type()

    def impl_name(self, kind: ComputeKind = ComputeKind.FWD) -> str:
        """The pooldnn implementation that runs this pass."""
        problem = _live(self)
        problem.pooling_type()
        return problem.dispatch(_pass(kind), problem.planes_of(0)).impl_name


def create_pooling(pooling_desc: PoolingDesc, *, engine: Engine | None = None) -> Pooling:
    """A handle for a copy of the descriptor."""
    return Pooling(pooling_desc, engine=engine)


def destroy_pooling(handle: Pooling) -> None:
    """Drop all that the handle holds. From then on it behaves as a null handle."""
    _live(handle)
    handle._problem, handle._given, handle._tensors, handle._shares = None, {}, {}, {}  # noqa: SLF001


def as_function(method: Callable[..., Result]) -> Callable[..., Result]:
    """A method as the header declares it, with a first parameter named `handle`."""

    @wraps(method)
    def function(handle: Pooling, *arguments: Any, **named: Any) -> Result:
        return method(handle, *arguments, **named)

    signature = inspect.signature(method)
    first, *others = signature.parameters.values()
    parameters = [first.replace(name="handle"), *others]
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function


def _live(handle: object, code: Err = Err.INVALID_HANDLE) -> Problem:
    if not isinstance(handle, Pooling) or handle._problem is None:  # noqa: SLF001
        raise NativeError(code, "the handle is destroyed, or is not from create_pooling")
    return handle._problem  # noqa: SLF001


def _slot(value: object) -> TensorType:
    with reported_as(Err.UNKNOWN_TENSOR_TYPE):
        slot = member("type", value, TensorType)
        if slot in (TensorType.INPUT, TensorType.OUTPUT):
            raise invalid("type", slot.name, "is no slot; say REGULAR or GRADIENT")
    return slot


def _pass(value: object) -> ComputeKind:
    with reported_as(Err.INVALID_KIND):
        kind = member("kind", value, ComputeKind)
        if kind not in (ComputeKind.FWD, ComputeKind.BWD):
            raise invalid("kind", kind.name, "must be FWD or BWD")
    return kind


def _described(layout: TensorDatalayout) -> str:
    return f"{layout.shape} of {layout.datatype.name} in format {layout.format.name}"


def _mismatch(given: str, layout: TensorDatalayout) -> NativeError:
    cause = f"the tensor is {given}, but {layout.tensor_type.name} needs {_described(layout)}"
    return NativeError(Err.MISMATCH_TENSOR, cause)
