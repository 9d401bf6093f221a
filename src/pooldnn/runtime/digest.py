"""Digests of memory, made as fast as it can be read, that tell whether it has changed.

Each block of 8 KB gets two sums of NH, the hash inside UMAC. Its 32-bit words are added to those of
a random key, and neighbours are multiplied into 64 bits:

    (x0 + k0) * (x1 + k1) + (x2 + k2) * (x3 + k3) + ...

The second sum reads the key from further on. Two blocks of one length that differ, in whatever way,
have the same digest for at most one key in 2**64.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, PTR, U8, U32, U64, Value
from pooldnn.core.dtypes import DType
from pooldnn.core.memory import aligned_bytes
from pooldnn.core.pointers import address_of
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.program import KernelProgram
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.native import load

_BLOCK_BYTES = 8192  # so that the key stays in the first cache
_BYTES_AHEAD = 1024  # a fifth faster than no prefetch on Zen 3, and as fast as a plain sum
_BYTES_A_CYCLE = 16
_SUMS = 2

_KEY = aligned_bytes(_BLOCK_BYTES + (_SUMS - 1) * CACHE_LINE)
_KEY[:] = np.frombuffer(os.urandom(_KEY.size), np.uint8)


class Digester:
    """Makes the digests of buffers of these lengths in bytes. They hold only in this process."""

    def __init__(self, lengths: Sequence[int], isa: Isa) -> None:
        starts = [np.arange(0, length, _BLOCK_BYTES) for length in lengths]
        counts = list(map(len, starts))
        buffer, start = np.repeat(range(len(lengths)), counts), np.concatenate(starts)
        length = np.minimum(np.take(lengths, buffer) - start, _BLOCK_BYTES)
        blocks = np.stack([buffer, start, length], axis=1, dtype=np.int64)
        ends = list(accumulate((count * _SUMS * U64.size for count in counts), initial=0))
        self._parts, self._bytes = [slice(*pair) for pair in pairwise(ends)], ends[-1]
        plan = _Sums.of(_Problem(isa, RunTime(len(blocks))))
        (kernel,) = load([KernelProgram.of(plan, isa)])
        fixed = {"blocks": blocks, "key": _KEY}
        step = Launch(kernel, {"addresses": Place(0), "sums": Place(1), **fixed})
        self._call = KernelCall([step], 1, buffers=2)

    def __call__(self, addresses: Sequence[int], threads: int) -> list[bytes]:
        """One digest for each buffer."""
        table, sums = np.array(addresses, np.uint64), np.empty(self._bytes, np.uint8)
        self._call(address_of(table), address_of(sums), threads=threads)
        return list(map(sums.tobytes().__getitem__, self._parts))


@dataclass(frozen=True)
class _Problem:
    isa: Isa
    blocks: int

    label = "digest"
    planes = ()
    views = tuple(View(name, DType.u8) for name in ("addresses", "blocks", "key", "sums"))


@dataclass(frozen=True)
class _Sums(Plan):
    """A work item is a block: three words that give its buffer, its start and its length."""

    name = "nh"

    @classmethod
    def of(cls, problem: _Problem) -> _Sums:
        return cls(problem)

    @property
    def cycles(self) -> float:
        return float(self.problem.blocks * _BLOCK_BYTES / _BYTES_A_CYCLE)

    @property
    def grid(self) -> Sequence[int]:
        return (self.problem.blocks,)

    @property
    def scratch_bytes(self) -> int:
        return CACHE_LINE

    def emit(self, b: KernelBuilder) -> None:
        addresses, blocks, key, results = b.tensors
        wide = U64.vector(b.isa.vector_bytes // U64.size)
        with b.loop(b.begin, b.end) as item:
            buffer, start, length = (b.load(blocks.at(3 * item + i, I64), I64) for i in range(3))
            block = b.load(addresses.at(buffer, I64), PTR).at(start)
            sums, whole = [b.var(0, wide) for _ in range(_SUMS)], length & -CACHE_LINE
            with b.loop(0, whole, CACHE_LINE) as at:
                b.prefetch(block.at(at).at(_BYTES_AHEAD))
                _add_line(b, sums, block.at(at), key.at(at))
            with b.when(whole < length):
                _add_line(b, sums, _padded(b, block.at(whole), length - whole), key.at(whole))
            for index, lanes in enumerate(sums):
                total = b.call(f"llvm.vector.reduce.add.{wide.suffix}", U64, lanes.value)
                b.store(results.at(_SUMS * item + index, U64), total)


def _add_line(b: KernelBuilder, sums: Sequence[Var], line: Value, key: Value) -> None:
    words = U32.vector(b.isa.vector_bytes // U32.size)
    for at in range(0, CACHE_LINE, b.isa.vector_bytes):
        x = b.load(line.at(at), words, alignment=1)
        for index, total in enumerate(sums):
            keyed = x + b.load(key.at(at + index * CACHE_LINE), words)
            pairs = b.bitcast(keyed, total.value.type)
            total.value += (pairs & 0xFFFFFFFF) * (pairs >> 32)


def _padded(b: KernelBuilder, tail: Value, length: Value) -> Value:
    """A copy of a buffer's last bytes, with zeros up to a whole line."""
    b.store(b.scratch, b.constant(U8.vector(CACHE_LINE), 0))
    with b.loop(0, length) as at:
        b.store(b.scratch.at(at), b.load(tail.at(at), U8))
    return b.scratch
