"""The thread pool and the entry points of a job, as machine code so that no Python runs between.

One pool serves the process. A job's work is cut into chunks: the caller claims them from the
front and workers from the back, so the caller never waits for a worker to wake, and each tends to
meet the same data on every run. A second caller that finds the pool busy works alone.
"""

from __future__ import annotations

import ctypes as ct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.isa import BASELINES
from pooldnn.codegen.values import I32, I64, PTR, Int, Type, Value
from pooldnn.core import system
from pooldnn.core.memory import ALIGNMENT
from pooldnn.runtime.float_mode import emit_default_mode

MAX_THREADS = 1024
_CHUNKS_A_THREAD = 4
_SPINS = 4000  # about 100 µs of pauses before a worker sleeps


class Job(IntEnum):
    """The 64-bit words of a bound primitive."""

    KERNEL = 0
    ITEMS = 1
    SCRATCH_BYTES = 2  # for one thread
    SCRATCHPAD = 3
    SCRATCHPAD_SLOTS = 4  # threads past these use their own memory
    THREADS = 5
    ARGUMENTS = 6


class _Pool(IntEnum):
    """The 64-bit words of the pool, those that threads contend for on separate cache lines."""

    TICKET = 0  # three 16-bit fields: first unclaimed chunk, end of those, workers invited
    JOB = 1
    CHUNKS = 2
    DONE = 16
    FAILED = 17
    BUSY = 32
    WORKERS = 33
    SLEEPERS = 34
    NEW_THREAD = 35
    MUTEX = 48
    CONDITION = 64
    SCRATCH_KEY = 80  # outlives a fork, unlike the words before it
    SIZE = 81


class Host(NamedTuple):
    """All that the pool's code depends on."""

    arch: str
    threads: system.ThreadCalls
    pool: int  # the address of its words


class _Function(Builder):
    """A function that reaches the pool."""

    def __init__(self, name: str, parameters: list[Type], host: Host) -> None:
        super().__init__(name, parameters)
        self.arch, self.threads = host.arch, host.threads
        self.pool = self.pure(PTR, f"inttoptr i64 {host.pool} to ptr")

    def word(self, field: _Pool) -> Value:
        return self.pool.at(int(field), I64)

    def read(self, field: _Pool, kind: Type = I64) -> Value:
        return self.effect(kind, f"load atomic {kind}, {self.word(field)} seq_cst, align 8")

    def write(self, field: _Pool, x: Int, order: str = "release") -> None:
        self.statement(f"store atomic {self.value(x, I64)}, {self.word(field)} {order}, align 8")

    def add(self, field: _Pool, amount: Int) -> None:
        self.effect(I64, f"atomicrmw add {self.word(field)}, {self.value(amount, I64)} seq_cst")

    def swap(self, field: _Pool, old: Int, new: Int) -> Value:
        """Replace `old` by `new`, and tell whether it was there."""
        values = f"{self.value(old, I64)}, {self.value(new, I64)}"
        pair = self.effect(I64, f"cmpxchg {self.word(field)}, {values} seq_cst seq_cst")
        return self.effect(Type("u", 1), f"extractvalue {{i64, i1}} {pair.name}, 1")

    def job(self, job: Value, field: Job, kind: Type = I64) -> Value:
        return self.load(job.at(int(field), I64), kind)

    def pause(self) -> None:
        if self.arch == "x86_64":
            self.call_void("llvm.x86.sse2.pause")
        elif self.arch == "aarch64":
            self.call_void("llvm.aarch64.hint", self.constant(I32, 1))

    def ask(self, call: system.Call, **given: Value) -> Value:
        """Call the system. What comes back has a meaning only where it is a pointer."""
        given |= {"mutex": self.word(_Pool.MUTEX), "condition": self.word(_Pool.CONDITION)}
        function, *wanted = call
        arguments = (given[x] if isinstance(x, str) else self.constant(I64, x) for x in wanted)
        return self.call(str(function), PTR, *arguments)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.ask(self.threads.lock)
        yield
        self.ask(self.threads.unlock)


def _own_scratch(b: _Function, size: Value) -> Value:
    """This thread's buffer, grown to `size` and freed when the thread ends; null on failure.

    A block starts with its capacity. It is aligned here, as Windows cannot `free` an aligned one.
    """
    key = b.read(_Pool.SCRATCH_KEY)
    block, capacity = b.var(b.ask(b.threads.get_local, key=key)), b.var(0)
    with b.when(block.value.ne(0)):
        capacity.value = b.load(block.value, I64)
    with b.when(capacity.value < size):
        b.call_void("free", block.value)
        block.value = b.call("malloc", PTR, size + ALIGNMENT)
        b.ask(b.threads.set_local, key=key, pointer=block.value)
        with b.when(block.value.ne(0)):
            b.store(block.value, size)
    past_boundary = b.pure(I64, f"ptrtoint {block.value} to i64") & ALIGNMENT - 1
    return b.select(block.value.ne(0), block.value.at(ALIGNMENT - past_boundary), 0)


def emit_share(b: Builder, items: Int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The items of one of `parts` even, contiguous shares."""
    each, extra = b.value(items, I64) // parts, b.value(items, I64) % parts
    begin = part * each + b.min(part, extra)
    return begin, begin + each + (part < extra).to(I64)


def _part(host: Host) -> Builder:
    """`part(job, part, parts, thread)` runs one part of a job, and returns 1 if memory ran out."""
    b = _Function("part", [PTR, I64, I64, I64], host)
    job, part, parts, thread = b.parameters
    with emit_default_mode(b, host.arch):
        size = b.job(job, Job.SCRATCH_BYTES)
        scratch = b.var(b.job(job, Job.SCRATCHPAD, PTR).at(thread * size))
        with b.when((size > 0) & (thread >= b.job(job, Job.SCRATCHPAD_SLOTS))):
            scratch.value = _own_scratch(b, size)
        failed = (size > 0) & scratch.value.eq(0)
        begin, end = emit_share(b, b.job(job, Job.ITEMS), part, parts)
        with b.when(~failed & (begin < end)):
            kernel, arguments = b.job(job, Job.KERNEL, PTR), job.at(int(Job.ARGUMENTS), I64)
            b.statement(f"call void {kernel.name}({arguments}, {begin}, {end}, {scratch.value})")
    b.result = failed.to(I64)
    return b


def _share(host: Host) -> Builder:
    """`share(job, thread_id, num_threads)`; an id out of range does nothing."""
    b = _Function("share", [PTR, I32, I32], host)
    job, thread, threads = b.parameters[0], *(number.to(I64) for number in b.parameters[1:])
    failed = b.var(0)
    with b.when((thread >= 0) & (thread < threads)):
        failed.value = b.call("part", I64, job, thread, threads, thread)
    b.result = failed.value
    return b


def _on_offer(ticket: Value, thread: Value) -> Value:
    return ((ticket & 0xFFFF) < (ticket >> 16 & 0xFFFF)) & (thread <= ticket >> 32)


def _drain(host: Host) -> Builder:
    """`drain(thread)` claims and runs chunks until none is left. Thread 0 is the caller."""
    b = _Function("drain", [I64], host)
    (thread,) = b.parameters
    with b.repeat() as again:
        ticket = b.read(_Pool.TICKET)
        again.value = _on_offer(ticket, thread)
        with b.when(again.value):
            is_caller = thread.eq(0)
            with b.when(b.swap(_Pool.TICKET, ticket, ticket + b.select(is_caller, 1, -1 << 16))):
                # Only a claimed chunk keeps the job from ending, so it is read after the claim.
                chunk = b.select(is_caller, ticket & 0xFFFF, (ticket >> 16 & 0xFFFF) - 1)
                job, chunks = b.read(_Pool.JOB, PTR), b.read(_Pool.CHUNKS)
                with b.when(b.call("part", I64, job, chunk, chunks, thread) > 0):
                    b.write(_Pool.FAILED, 1)
                b.add(_Pool.DONE, 1)
    return b


def _worker(host: Host) -> Builder:
    b = _Function("worker", [I64], host)
    (thread,) = b.parameters
    with b.repeat():
        b.call_void("drain", thread)
        spins = b.var(0)
        with b.repeat() as waiting:
            b.pause()
            spins.value += 1
            waiting.value = ~_on_offer(b.read(_Pool.TICKET), thread) & (spins.value < _SPINS)
        with b.when(spins.value >= _SPINS), b.locked():
            b.add(_Pool.SLEEPERS, 1)
            with b.when(~_on_offer(b.read(_Pool.TICKET), thread)):
                b.ask(b.threads.wait)
            b.add(_Pool.SLEEPERS, -1)
    return b


def _hire(b: _Function, workers: Value) -> None:
    """Start workers up to `workers`. If the system refuses one, the others do its chunks."""
    with b.loop(b.read(_Pool.WORKERS), workers) as hired:
        handle, start = b.word(_Pool.NEW_THREAD), Value(b, PTR, "@worker")
        b.ask(b.threads.start, handle=handle, function=start, argument=b.value(hired + 1, I64))
        b.write(_Pool.WORKERS, hired + 1)


def _run(host: Host) -> Builder:
    """`run(job)` does the whole job, and returns 1 if memory ran out."""
    b = _Function("run", [PTR], host)
    (job,) = b.parameters
    threads, zero, one = b.job(job, Job.THREADS), b.constant(I64, 0), b.constant(I64, 1)
    pooled, failed = b.var(threads > 1), b.var(0)
    with b.when(pooled.value):
        pooled.value = b.swap(_Pool.BUSY, 0, 1)
    with b.when(~pooled.value):
        failed.value = b.call("part", I64, job, zero, one, zero)
    with b.when(pooled.value):
        _hire(b, threads - 1)
        chunks = b.min(b.job(job, Job.ITEMS), threads * _CHUNKS_A_THREAD)
        b.write(_Pool.JOB, job)
        b.write(_Pool.CHUNKS, chunks)
        b.write(_Pool.DONE, 0)
        b.write(_Pool.FAILED, 0)
        b.write(_Pool.TICKET, (threads - 1) << 32 | chunks << 16, "seq_cst")
        with b.when(b.read(_Pool.SLEEPERS) > 0), b.locked():
            b.ask(b.threads.wake_all)
        b.call_void("drain", zero)
        spins = b.var(0)
        with b.repeat() as waiting:
            b.pause()
            spins.value += 1
            with b.when(spins.value > _SPINS):  # the worker may be waiting for this very CPU
                b.ask(b.threads.give_way)
            waiting.value = b.read(_Pool.DONE) < chunks
        failed.value = b.read(_Pool.FAILED)
        b.write(_Pool.BUSY, 0)
    b.result = failed.value
    return b


def pool_ir(host: Host) -> str:
    return module(*(emit(host) for emit in (_part, _share, _drain, _worker, _run)))


class _EntryPoints:
    def __init__(self) -> None:
        # Neither the pool nor its code is ever freed: workers may spin while Python exits.
        calloc = ct.CFUNCTYPE(ct.c_void_p, ct.c_size_t, ct.c_size_t)(("calloc", system.libc))
        self._pool = calloc(_Pool.SIZE, 8)
        ct.c_int64.from_address(self._pool + 8 * _Pool.SCRATCH_KEY).value = system.new_local_key()
        self._reset()
        system.at_fork(after_in_child=self._reset)
        host = Host(llvm.host_arch(), system.THREADS, self._pool)
        code = llvm.host_code(pool_ir(host), BASELINES[host.arch])
        library = llvm.Library(code, ["share", "run"])
        library.keep_forever()
        self.share_address = library.addresses["share"]
        # Declared argument types would double a call's cost. Pass a job as an array, or by byref.
        self.share = ct.CFUNCTYPE(ct.c_int)(self.share_address)
        self.run = ct.CFUNCTYPE(ct.c_int)(library.addresses["run"])

    def _word(self, field: _Pool) -> ct.c_void_p:
        return ct.c_void_p(self._pool + 8 * field)

    def _reset(self) -> None:
        """An idle pool with no workers, which is also what a forked child must start from."""
        ct.memset(self._pool, 0, 8 * _Pool.SCRATCH_KEY)
        system.init_locks(self._word(_Pool.MUTEX), self._word(_Pool.CONDITION))


_entry_points = cache(_EntryPoints)


def entry_points() -> _EntryPoints:
    with llvm.lock:
        return _entry_points()
