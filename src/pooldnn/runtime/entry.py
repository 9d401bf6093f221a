"""The two ways from Python or C into kernels: `run` a whole table, or do one `share` of a job."""

from __future__ import annotations

import ctypes as ct

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.values import BOOL, I32, I64, PTR, U8, Value
from pooldnn.core import system
from pooldnn.core.lazy import compiled_once
from pooldnn.runtime import threads as pool
from pooldnn.runtime.compiling import lasting_library
from pooldnn.runtime.threads import Host, PoolBuilder
from pooldnn.runtime.words import Frame, Job, Table, Task

_LEAST_NANOSECONDS = 10  # of a job


def _share(host: Host) -> Builder:
    """`share(job, thread_id, num_threads)`, of a job with no buffers. A wrong id does nothing."""
    b = PoolBuilder("share", [PTR, I32, I32], host)
    job, thread, threads = b.parameters[0], *(number.to(I64) for number in b.parameters[1:])
    failed, arguments = b.var(0), b.at(job, Job.ARGUMENTS)
    with b.when((thread >= 0) & (thread < threads)):
        failed.value = b.call("part", I64, job, arguments, thread, threads, thread)
    b.result = failed.value
    return b


def _chunks(host: Host) -> Builder:
    """`chunks(begin, end, task)`, which another library's `parallel_for` calls back."""
    b = PoolBuilder("chunks", [I64, I64, PTR], host)
    begin, end, task = b.parameters
    with b.loop(begin, end) as index:
        chunk = b.value(index, I64)
        pool.run_chunk(b, task, chunk, chunk)
    return b


def _prepare(b: PoolBuilder, task: Value, job: Value, frame: Value) -> Value:
    """Fill `task` with this run's arguments, and return the job's length in words."""
    count, numbers = b.get(job, Job.ARGUMENT_COUNT), b.at(job, Job.ARGUMENTS)
    b.put(task, Task.JOB, job)
    with b.loop(0, count) as index:
        base = b.load(frame.at(b.load(numbers.at(count + index, I64), I64), I64), I64)
        argument = base + b.load(numbers.at(index, I64), I64)
        b.store(b.at(task, Task.ARGUMENTS).at(index, I64), argument)
    return 2 * count + int(Job.ARGUMENTS)


def _hand_over(b: PoolBuilder, task: Value, threads: Value, parallel_for: Value) -> None:
    b.put(task, Task.CHUNKS, threads)
    call = f"call i32 {parallel_for.name}(i64 0, {threads}, i64 1, ptr @chunks, {task})"
    with b.when(b.effect(I32, call).ne(0)):
        b.put(task, Task.FAILED, 1)


def _run(host: Host) -> Builder:
    """`run(frame)` does every job in turn. It stops with 1 if memory runs out.

    If a job reports a fault in the watched buffer, it stops with `~place`. If it pauses, so that
    Python can handle signals, it gives the place to resume at.
    """
    b = PoolBuilder("run", [PTR], host)
    (frame,) = b.parameters
    table, zero = b.get(frame, Frame.TABLE, PTR), b.constant(I64, 0)
    size = b.get(table, Table.MOST_ARGUMENTS) + int(Task.ARGUMENTS)
    task = b.effect(PTR, f"alloca i64, {size}, align 64")
    most_threads = b.min(b.get(frame, Frame.THREADS), b.get(table, Table.MOST_THREADS))
    parallel_for = b.get(table, Table.PARALLEL_FOR, PTR)
    place, end = b.var(b.max(b.get(frame, Frame.RESUME), int(Table.JOBS))), b.get(table, Table.END)
    has_pool, patience = b.var(False, BOOL), b.var(b.get(table, Table.PATIENCE))
    b.put(task, Task.FAILED, 0)
    watched, unwatched = b.get(table, Table.WATCHED), b.effect(PTR, "alloca i64")
    fault = b.select(watched.ne(0), b.load(frame.at(watched, I64), PTR), unwatched)
    b.store(fault, zero)
    with b.when(place.value < end), b.repeat() as again:
        job = table.at(here := place.value, I64)
        place.value += _prepare(b, task, job, frame)
        threads = b.min(b.get(job, Job.THREADS), most_threads)
        is_wide, is_foreign = threads > 1, parallel_for.ne(0)
        with b.when(is_wide & is_foreign):
            _hand_over(b, task, threads, parallel_for)
        with b.when(is_wide & ~is_foreign & ~has_pool.value):
            has_pool.value = pool.try_to_hold(b, most_threads)
        with b.when(is_wide & has_pool.value):
            pool.run_together(b, task, threads)
        with b.when(~(is_wide & (is_foreign | has_pool.value))):
            b.put(task, Task.CHUNKS, 1)
            pool.run_chunk(b, task, zero, zero)
        with b.when(b.load(fault, I64).ne(0), rarely=True):
            b.put(task, Task.FAILED, ~here)
        with b.when((target := b.get(job, Job.JUMP)).ne(0)):
            flag = b.load(b.load(b.at(task, Task.ARGUMENTS).at(1, I64), PTR), U8)
            place.value = b.select(flag.eq(0), target, place.value)
        patience.value -= b.get(job, Job.NANOSECONDS) + _LEAST_NANOSECONDS
        goes_on = b.get(task, Task.FAILED).eq(0) & (place.value < end)
        with b.when(goes_on & (patience.value < 0), rarely=True):
            b.put(task, Task.FAILED, place.value)
        again.value = goes_on & (patience.value >= 0)
    with b.when(has_pool.value):
        pool.release(b)
    b.result = b.get(task, Task.FAILED)
    return b


def entry_ir(host: Host) -> str:
    return module(*pool.functions(host), _share(host), _chunks(host), _run(host))


class _EntryPoints:
    def __init__(self) -> None:
        host = Host(llvm.host_arch(), system.THREADS)
        library = lasting_library("entry", lambda: entry_ir(host), ["share", "run", "pool"])
        pool.set_up(library.addresses["pool"])
        self.share_address, self.run_address = library.addresses["share"], library.addresses["run"]
        # Declared argument types would double a call's cost. Pass words as bytes, or by byref.
        self.share = ct.CFUNCTYPE(ct.c_int)(self.share_address)
        self.run = ct.CFUNCTYPE(ct.c_int)(self.run_address)


entry_points = compiled_once(_EntryPoints)
