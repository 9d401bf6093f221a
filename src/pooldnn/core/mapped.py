"""Files as read-only arrays. Processes that map one file share its memory."""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from blake3 import blake3

from pooldnn.core import system
from pooldnn.core.dtypes import Array
from pooldnn.core.pointers import address_of

Bytes = bytes | memoryview

_CHUNK_BYTES = 1 << 20  # so that each is still in a cache when it is digested
_LEAST_RELEASED = 1 << 16


class _Mapping:
    """A mapped file, whose pages can always be read again. NumPy makes a read-only array of it."""

    def __init__(self, descriptor: int) -> None:
        length = os.fstat(descriptor).st_size
        if sys.platform == "win32":
            self._held = np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
            start = address_of(self._held)
        else:  # Python's own would keep a descriptor open, and a service has few
            start, unmap = system.map_file(descriptor, length)
            weakref.finalize(self, unmap).atexit = False
        form = {"version": 3, "typestr": "|u1", "shape": (length,)}
        self.__array_interface__ = form | {"data": (start, True)}


def mapped(file: IO[bytes]) -> Array:
    """All its bytes, which must never change. The file may be closed, and removed."""
    file.flush()
    return np.asarray(_Mapping(file.fileno()))


def is_mapped(array: Array) -> bool:
    """Whether it is a view of what `mapped` gave."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, _Mapping)


def let_go(arrays: Iterable[Array]) -> None:
    """Take those that are mapped out of the process's memory, until they are next read."""
    for array in arrays:
        if array.nbytes >= _LEAST_RELEASED and is_mapped(array):
            ends = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
            start = address_of(array) + sum(end for end in ends if end < 0)
            before = start % mmap.PAGESIZE
            system.release_pages(start - before, before + sum(map(abs, ends)) + 1)


def chunks_of(file: IO[bytes], length: int = 2**63) -> Iterator[Bytes]:
    """A file's next bytes, each lot in the same buffer. Unlike a mapping, that takes no memory."""
    buffer = memoryview(bytearray(min(length, _CHUNK_BYTES)))
    while count := file.readinto(buffer[:length]):  # type: ignore[attr-defined]
        length -= count
        yield buffer[:count]


def digest_of(chunks: Iterable[Bytes]) -> str:
    """BLAKE3, which is three times as fast as SHA-256, and as hard to forge."""
    digest = blake3()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
