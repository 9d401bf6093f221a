"""The thread pool, as machine code so that no Python runs between kernels.

One pool serves the process. A caller holds it for a whole run, during which no worker sleeps. A
job's work is cut into chunks: the caller claims them from the front and workers from the back, so
the caller never waits for a worker to wake, and each tends to meet the same data on every run. A
second caller that finds the pool held works alone.
"""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import I32, I64, PTR, Int, Type, Value
from pooldnn.core import system
from pooldnn.core.memory import ALIGNMENT
from pooldnn.runtime.float_mode import emit_default_mode
from pooldnn.runtime.words import MAX_THREADS, Job, Task

_CHUNKS_A_THREAD = 4
_SPINNING_NANOSECONDS = 100_000  # before a worker sleeps
_PAUSES_A_LOOK = 64  # at the clock
_CONDITION_WORDS = 8


class _Pool(IntEnum):
    """The 64-bit words of the pool, those that threads contend for on separate cache lines."""

    TICKET = 0  # three 16-bit fields: first unclaimed chunk, end of those, workers invited
    TASK = 1
    DONE = 16
    HELD = 32  # for how many threads
    WORKERS = 33
    SLEEPERS = 34
    NEW_THREAD = 35
    MUTEX = 48
    SCRATCH_KEY = 64  # outlives a fork, unlike the words before it
    CONDITIONS = 80  # one for each thread, so that only those that are invited wake
    SIZE = CONDITIONS + MAX_THREADS * _CONDITION_WORDS


class Host(NamedTuple):
    """All that the pool's code depends on."""

    arch: str
    threads: system.ThreadCalls


class PoolBuilder(Builder):
    """A function that reaches the pool."""

    def __init__(self, name: str, parameters: list[Type], host: Host) -> None:
        super().__init__(name, parameters)
        self.arch, self.threads = host.arch, host.threads
        self.pool, self._time = Value(self, PTR, "@pool"), self.effect(PTR, "alloca [2 x i64]")
        self.declarations.add(
            f"@pool = dso_local global [{int(_Pool.SIZE)} x i64] zeroinitializer, align 128"
        )

    def word(self, field: _Pool) -> Value:
        return self.pool.at(int(field), I64)

    def read(self, field: _Pool, kind: Type = I64) -> Value:
        return self.effect(kind, f"load atomic {kind}, {self.word(field)} seq_cst, align 8")

    def write(self, field: _Pool, x: Int) -> None:
        self.statement(f"store atomic {self.value(x, I64)}, {self.word(field)} release, align 8")

    def add(self, field: _Pool, amount: Int) -> None:
        self.effect(I64, f"atomicrmw add {self.word(field)}, {self.value(amount, I64)} seq_cst")

    def swap(self, field: _Pool, old: Int, new: Int) -> Value:
        """Replace `old` by `new`, and tell whether it was there."""
        values = f"{self.value(old, I64)}, {self.value(new, I64)}"
        pair = self.effect(I64, f"cmpxchg {self.word(field)}, {values} seq_cst seq_cst")
        return self.effect(Type("u", 1), f"extractvalue {{i64, i1}} {pair.name}, 1")

    def at(self, words: Value, field: IntEnum) -> Value:
        return words.at(int(field), I64)

    def get(self, words: Value, field: IntEnum, kind: Type = I64) -> Value:
        return self.load(self.at(words, field), kind)

    def put(self, words: Value, field: IntEnum, x: Int) -> None:
        self.store(self.at(words, field), self.value(x, I64))

    def _pause(self) -> None:
        if self.arch == "x86_64":
            self.call_void("llvm.x86.sse2.pause")
        elif self.arch == "aarch64":
            self.call_void("llvm.aarch64.hint", self.constant(I32, 1))

    def _nanosecond(self) -> Value:
        """Within the present second."""
        self.ask(self.threads.clock, time=self._time)
        return self.load(self._time.at(1, I64), I32).to(I64)

    def spin(self, until: Callable[[], Value]) -> Value:
        """Wait a short while for something, and tell whether it came.

        It reads a clock, since a pause takes anything from no time to 50 ns.
        """
        has_come, turns, start = self.var(until()), self.var(0), self.var(0)
        with self.when(~has_come.value), self.repeat() as again:
            self._pause()
            has_come.value = until()
            again.value = ~has_come.value
            turns.value += 1
            with self.when((turns.value % _PAUSES_A_LOOK).eq(0)):
                now = self._nanosecond()
                start.value = self.select(turns.value.eq(_PAUSES_A_LOOK), now, start.value)
                again.value &= (now - start.value + 10**9) % 10**9 < _SPINNING_NANOSECONDS
        return has_come.value

    def condition(self, thread: Int) -> Value:
        return self.word(_Pool.CONDITIONS).at(thread * _CONDITION_WORDS, I64)

    def ask(self, call: system.Call, **given: Value) -> Value:
        """Call the system. What comes back has a meaning only where it is a pointer."""
        given |= {"mutex": self.word(_Pool.MUTEX)}
        function, *wanted = call
        arguments = (given[x] if isinstance(x, str) else self.constant(I64, x) for x in wanted)
        return self.call(str(function), PTR, *arguments)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.ask(self.threads.lock)
        yield
        self.ask(self.threads.unlock)


def _own_scratch(b: PoolBuilder, size: Value) -> Value:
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
    """The items of one of `parts` even, contiguous shares.

    The shorter ones lie in the middle, where the threads meet, so that those end together.
    """
    each, extra = b.value(items, I64) // parts, b.value(items, I64) % parts
    late = extra >> 1

    def start(number: Value) -> Value:
        return number * each + b.min(number, extra - late) + b.max(number + late - parts, 0)

    return start(part), start(part + 1)


def _part(host: Host) -> Builder:
    """`part(job, arguments, part, parts, thread)` returns 1 if memory ran out."""
    b = PoolBuilder("part", [PTR, PTR, I64, I64, I64], host)
    job, arguments, part, parts, thread = b.parameters
    with emit_default_mode(b, host.arch):
        size = b.get(job, Job.SCRATCH_BYTES)
        scratch = b.var(b.get(job, Job.SCRATCHPAD, PTR).at(thread * size))
        with b.when((size > 0) & (thread >= b.get(job, Job.SCRATCHPAD_SLOTS))):
            scratch.value = _own_scratch(b, size)
        failed = (size > 0) & scratch.value.eq(0)
        begin, end = emit_share(b, b.get(job, Job.ITEMS), part, parts)
        with b.when(~failed & (begin < end)):
            kernel = b.get(job, Job.KERNEL, PTR)
            b.statement(f"call void {kernel.name}({arguments}, {begin}, {end}, {scratch.value})")
    b.result = failed.to(I64)
    return b


def run_chunk(b: PoolBuilder, task: Value, chunk: Value, thread: Value) -> None:
    job, chunks = b.get(task, Task.JOB, PTR), b.get(task, Task.CHUNKS)
    with b.when(b.call("part", I64, job, b.at(task, Task.ARGUMENTS), chunk, chunks, thread) > 0):
        b.put(task, Task.FAILED, 1)


def _on_offer(ticket: Value, thread: Value) -> Value:
    return ((ticket & 0xFFFF) < (ticket >> 16 & 0xFFFF)) & (thread <= ticket >> 32)


def _drain(host: Host) -> Builder:
    """`drain(thread)` claims and runs chunks until none is left. Thread 0 is the caller."""
    b = PoolBuilder("drain", [I64], host)
    (thread,), done = b.parameters, b.var(0)
    with b.repeat() as again:
        ticket = b.read(_Pool.TICKET)
        again.value = _on_offer(ticket, thread)
        with b.when(again.value):
            is_caller = thread.eq(0)
            with b.when(b.swap(_Pool.TICKET, ticket, ticket + b.select(is_caller, 1, -1 << 16))):
                # Only a claimed chunk keeps the job from ending, so it is read after the claim.
                chunk = b.select(is_caller, ticket & 0xFFFF, (ticket >> 16 & 0xFFFF) - 1)
                run_chunk(b, b.read(_Pool.TASK, PTR), chunk, thread)
                done.value += 1
    with b.when(done.value > 0):
        b.add(_Pool.DONE, done.value)
    return b


def _worker(host: Host) -> Builder:
    b = PoolBuilder("worker", [I64], host)
    (thread,) = b.parameters
    with b.repeat():
        b.call_void("drain", thread)
        with b.when(~b.spin(lambda: _on_offer(b.read(_Pool.TICKET), thread))):
            with b.locked():
                b.add(_Pool.SLEEPERS, 1)
                is_wanted = thread < b.read(_Pool.HELD)
                with b.when(~is_wanted):
                    b.ask(b.threads.wait, condition=b.condition(thread))
                b.add(_Pool.SLEEPERS, -1)
            with b.when(is_wanted):  # the caller may be waiting for this very CPU
                b.ask(b.threads.give_way)
    return b


def functions(host: Host) -> list[Builder]:
    """What the code below calls."""
    return [_part(host), _drain(host), _worker(host)]


def try_to_hold(b: PoolBuilder, threads: Value) -> Value:
    """Take the pool and wake its workers, unless another caller has it."""
    is_ours = b.swap(_Pool.HELD, 0, threads)
    with b.when(is_ours):
        # If the system refuses a thread, the others do its chunks.
        with b.loop(b.read(_Pool.WORKERS), threads - 1) as hired:
            handle, start = b.word(_Pool.NEW_THREAD), Value(b, PTR, "@worker")
            b.ask(b.threads.new_condition, condition=b.condition(hired + 1))
            b.ask(b.threads.start, handle=handle, function=start, argument=b.value(hired + 1, I64))
            b.write(_Pool.WORKERS, hired + 1)
        with b.when(b.read(_Pool.SLEEPERS) > 0), b.locked(), b.loop(1, threads) as invited:
            b.ask(b.threads.wake, condition=b.condition(invited))
    return is_ours


def release(b: PoolBuilder) -> None:
    b.write(_Pool.HELD, 0)


def run_together(b: PoolBuilder, task: Value, threads: Value) -> None:
    """Do a task with the held pool, and wait until all of it is done."""
    most_chunks = b.get(b.get(task, Task.JOB, PTR), Job.MOST_CHUNKS)
    chunks = b.max(b.min(most_chunks // threads, _CHUNKS_A_THREAD), 1) * threads
    # Few and long items are shared more evenly one by one.
    is_coarse = most_chunks.eq(b.get(b.get(task, Task.JOB, PTR), Job.ITEMS))
    chunks = b.select(is_coarse, b.min(most_chunks, threads * _CHUNKS_A_THREAD), chunks)
    b.put(task, Task.CHUNKS, chunks)
    b.write(_Pool.DONE, 0)
    b.write(_Pool.TASK, task)
    b.write(_Pool.TICKET, (threads - 1) << 32 | chunks << 16)
    b.call_void("drain", b.constant(I64, 0))
    with b.when(~b.spin(lambda: b.read(_Pool.DONE) >= chunks)), b.repeat() as waiting:
        b.ask(b.threads.give_way)  # a worker may be waiting for this very CPU
        waiting.value = b.read(_Pool.DONE) < chunks


def set_up(pool: int) -> None:
    """Prepare the words at this address, and again in a forked child, which has no workers."""

    def reset() -> None:
        ct.memset(pool, 0, 8 * _Pool.SCRATCH_KEY)
        system.init_lock(ct.c_void_p(pool + 8 * _Pool.MUTEX))

    ct.c_int64.from_address(pool + 8 * _Pool.SCRATCH_KEY).value = system.new_local_key()
    reset()
    system.at_fork(after_in_child=reset)
