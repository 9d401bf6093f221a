"""Checking a call's tensors, and running a kernel on them."""

from __future__ import annotations

import ctypes as ct
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, OutOfMemory, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.lease import Lease
from pooldnn.core.memory import (
    bytes_of,
    in_convention_of,
    is_physical,
    require_writable,
    uninitialized,
)
from pooldnn.core.pointers import address_of
from pooldnn.runtime.cache import kernels
from pooldnn.runtime.call import KernelCall, Launch, Place, raise_out_of_memory
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, implementation_of, program_of
from pooldnn.runtime.engine import Stream, Timing, logged_by
from pooldnn.runtime.environment import log
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.implementation import Kernel, Tensors
from pooldnn.runtime.in_place import copying_first, may_be_dst, writes_once
from pooldnn.runtime.native import NativeKernel, load

_ShareFunction = ct.CFUNCTYPE(None, ct.c_void_p, ct.c_int, ct.c_int)


class Primitive:
    """A kernel ready to run, compiled or taken from the cache. Threads may share one."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self._pd = checks.instance("pd", pd, PrimitiveDesc)
        self._arguments, self._may_be_dst = arguments_of(pd), may_be_dst(pd)
        started, compilations = time.perf_counter(), kernels.compilations
        program = program_of(pd)
        self._kernel = load([program])[0] if program else implementation_of(pd).build(pd.desc)
        if "profile_create" in logged_by(pd.engine):
            cached = program and compilations == kernels.compilations
            _log_time(f"create:cache_{'hit' if cached else 'miss'}", pd, started)

    @property
    def pd(self) -> PrimitiveDesc:
        """The problem and its implementation."""
        return self._pd

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code cannot be pickled, so the receiver compiles its own."""
        return Primitive, (self.pd,)

    def bind(self, *, scratchpad: Any = None, **tensors: Any) -> BoundPrimitive:
        """Check the tensors once and return a callable that runs on them."""
        given = _flatten(tensors)
        if unknown := given.keys() - self._arguments.keys():
            takes = ", ".join(self._arguments)
            raise InvalidArguments(f"{min(unknown)} is no argument here; they are {takes}")
        if missing := [name for name in self._arguments if name not in given]:
            raise InvalidArguments(f"{missing[0]} is missing: {self._arguments[missing[0]].md}")
        arrays = {name: spec.resolve(name, given[name]) for name, spec in self._arguments.items()}
        in_dst = [n for n in self._may_be_dst if address_of(arrays[n]) == address_of(arrays["dst"])]
        apart = {name: array for name, array in arrays.items() if name not in in_dst}
        for name, spec in self._arguments.items():
            if spec.output:
                require_writable(name, arrays[name], apart)
        if scratchpad is not None:
            scratchpad = bytes_of("scratchpad", scratchpad)
            require_writable("scratchpad", scratchpad, arrays)
        kernel = self._kernel
        if in_dst and not writes_once(self.pd):
            copies = {name: uninitialized(self._arguments[name].md).array for name in in_dst}
            kernel = copying_first(copies, BoundPrimitive(self.pd, kernel, arrays | copies, None))
        return BoundPrimitive(self.pd, kernel, arrays, scratchpad)

    def execute(self, stream: Stream, **tensors: Any) -> None:
        """Bind the tensors and run once on `stream`."""
        checks.instance("stream", stream, Stream)
        run = self.bind(**tensors)
        started = time.perf_counter()
        run()
        if stream.profile:
            stream.timings.append(Timing(self.pd.impl_name, time.perf_counter() - started))

    def __call__(self, x: Any, /, **others: Any) -> Any:
        """Run on the main input `x`, and return a new output in the form that `x` came in."""
        (src_name, src), (dst_name, dst), *_ = self._arguments.items()
        if clash := others.keys() & {src_name, dst_name}:
            raise InvalidArguments(f"{min(clash)} cannot be passed here; use bind or execute")
        result = uninitialized(dst.md)
        self.bind(**{src_name: x, dst_name: result}, **others)()
        # Plain strides have no physical order of their own, so the result stays in x's.
        has_order = bool(src.md.tag or src.md.block)
        return in_convention_of(x, has_order and is_physical(x, src.md), result)


def native_kernel(primitive: Primitive) -> NativeKernel | None:
    """Its kernel, if that is generated code."""
    kernel = primitive._kernel  # noqa: SLF001
    return kernel if isinstance(kernel, NativeKernel) else None


def _flatten(tensors: dict[str, Any]) -> dict[str, Any]:
    """Give each item of the `operands` list a name of its own, and drop what is None."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    operands = given.pop("operands", ())
    if not isinstance(operands, list | tuple):
        raise invalid("operands", type(operands), "must be a list of tensors")
    return given | {f"operands[{index}]": tensor for index, tensor in enumerate(operands)}


def _log_time(event: str, pd: PrimitiveDesc, started: float) -> None:
    milliseconds = 1e3 * (time.perf_counter() - started)
    log.info("pooldnn,%s,%s,%r,%.4f", event, pd.impl_name, pd.desc, milliseconds)


class BoundPrimitive:
    """A primitive with its tensors. It holds their memory and reads it anew on each run."""

    def __init__(
        self,
        pd: PrimitiveDesc,
        kernel: Kernel | NativeKernel,
        tensors: Tensors,
        scratchpad: Array | None,
    ) -> None:
        self._pd, self._kernel, self._tensors, self._scratchpad = pd, kernel, tensors, scratchpad
        self._require_scratchpad(1)
        self._call: KernelCall | None = None
        self._share: Callable[[int, int], Any]
        self._run: Callable[[], Any]
        if isinstance(kernel, NativeKernel):
            steps = [Launch(kernel, tensors)]
            self._call = KernelCall(steps, pd.engine.threads, scratchpad=scratchpad)
            job = ct.byref(ct.c_int64.from_address(self._call.first_job))
            self._share, self._run = partial(kernel.entry.share, job), self._call.bound()
        else:
            self._share = partial(_run_python, kernel, tensors)
            self._run = partial(self._share, 0, 1)
        extra = {} if scratchpad is None else {"scratchpad": scratchpad}
        self._lease = lease = Lease({**tensors, **extra})
        self._share, self._run = lease.guarding(self._share), lease.guarding(self._run)
        # A run on up to this many threads needs no check and no log.
        self._quick_threads = 0 if "profile_exec" in logged_by(pd.engine) else checks.LIMIT
        if scratchpad is not None and (each := pd.scratchpad_size(1)):
            self._quick_threads = min(self._quick_threads, scratchpad.size // each)
        self._is_quick = pd.engine.threads <= self._quick_threads

    def __call__(self, thread_id: int | None = None, num_threads: int | None = None) -> None:
        """Run it all on the engine's threads, or one share on this thread.

        Shares write disjoint outputs and meet at no barrier, so they may run in any order.
        """
        if thread_id is None and num_threads is None and self._is_quick:
            failed = self._run()
        elif (
            type(thread_id) is int
            and type(num_threads) is int
            and 0 <= thread_id < num_threads <= self._quick_threads
        ):
            failed = self._share(thread_id, num_threads)
        else:
            failed = self._check_and_run(thread_id, num_threads)
        if failed:
            raise_out_of_memory()

    def _check_and_run(self, thread_id: object, num_threads: object) -> Any:
        run, threads = self._run, self._pd.engine.threads
        if thread_id is not None or num_threads is not None:
            threads = checks.integer("num_threads", num_threads)
            thread = checks.integer("thread_id", thread_id, 0, threads - 1)
            run = partial(self._share, thread, threads)
        self._require_scratchpad(threads)
        started = time.perf_counter()
        failed = run()
        if "profile_exec" in logged_by(self._pd.engine):
            _log_time("exec", self._pd, started)
        return failed

    def _require_scratchpad(self, threads: int) -> None:
        if self._scratchpad is None:
            return
        size, needed = self._scratchpad.size, self._pd.scratchpad_size(threads)
        if size < needed:
            raise InvalidArguments(
                f"scratchpad has {size} bytes, but num_threads={threads} needs {needed}"
            )

    @cached_property
    def c_function(self) -> Any:
        """`void f(void *argument, int thread_id, int num_threads)`, as a ctypes function.

        It is valid while this object lives and no bound PyTorch tensor's storage is resized or
        moved, which it cannot notice. Only a tuned kernel runs without the GIL.
        """
        if isinstance(self._kernel, NativeKernel):
            return _ShareFunction(self._kernel.entry.share_address)
        share = self._share
        return _ShareFunction(lambda _, i, count: share(i, count) if 0 <= i < count else None)

    @property
    def c_argument(self) -> int:
        """The address to pass to `c_function`."""
        return 0 if self._call is None else self._call.first_job


@default_mode()
def _run_python(kernel: Kernel, tensors: Tensors, thread_id: int, num_threads: int) -> None:
    """What a user's kernel returns is no status."""
    try:
        kernel(tensors, thread_id, num_threads)
    except MemoryError as error:
        raise OutOfMemory(str(error)) from None


def unchecked(primitive: Primitive, **others: Array) -> Callable[[Array, Array], None] | None:
    """Runs from any src to any dst that fit. None where Python must run or log the call."""
    kernel, engine = native_kernel(primitive), primitive.pd.engine
    if kernel is None or logged_by(engine):
        return None
    step = Launch(kernel, {"src": Place(0), "dst": Place(1), **others})
    return KernelCall([step], engine.threads, buffers=2).on_arrays
