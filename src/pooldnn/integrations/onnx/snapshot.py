"""Copies of a model's files, so that nothing that happens to those can reach a network."""

from __future__ import annotations

import io
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

import numpy as np

from pooldnn.core.cpus import alongside
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.lazy import cached_property
from pooldnn.core.mapped import Bytes, digest_of, let_go, mapped
from pooldnn.runtime.disk import DiskCache
from pooldnn.runtime.shelf import new_file

_CHUNK_BYTES = 8 << 20


class Snapshot:
    """Bytes that never change. These are in memory."""

    def __init__(self, data: Array) -> None:
        self._data = data

    @property
    def data(self) -> Array:
        return self._data

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    @cached_property
    def digest(self) -> str:
        return digest_of(_chunks(self._data))

    def let_go(self) -> None:
        """Give back its pages, until it is next read."""
        let_go([self._data])

    def keep(self) -> None:
        """Leave it in the disk cache, if it is new there."""


class MappedSnapshot(Snapshot):
    """The bytes that `read` gives, in a file: the disk cache's, if that has them already.

    That one is checked only when it is first read, which a warm start does not do. If a copy must
    be made, `meanwhile` is called during that.
    """

    def __init__(
        self,
        read: Callable[[], Iterable[Bytes]],
        cache: DiskCache | None,
        meanwhile: Callable[[], object] = tuple,
    ) -> None:
        self._cache, self._read_again = cache, None
        self._new: IO[bytes] | None = None
        if cache:
            self.digest = digest_of(read())
            with suppress(OSError, ValueError), cache.opened(self.digest) as file:
                self._data, self._read_again = mapped(file), read
                return
        self._data, self.digest = alongside(partial(self._copied, read), meanwhile)

    @classmethod
    def of_bytes(cls, data: Array, cache: DiskCache | None) -> MappedSnapshot:
        """A snapshot of bytes in memory, which keeps no reference to them."""
        snapshot = cls(lambda: [data.data], cache)
        _ = snapshot.data
        return snapshot

    @property
    def data(self) -> Array:
        if self._cache and (read := self._read_again):
            if digest_of(_chunks(self._data)) != self.digest:
                self._cache.discard(self.digest)
                data, digest = self._copied(read)
                if digest != self.digest:
                    raise InvalidArguments("the model's file has changed, and its copy is damaged")
                self._data = data
            self._read_again = None
        return self._data

    def keep(self) -> None:
        file, self._new = self._new, None
        if self._cache and file:
            with suppress(OSError), file:
                self._cache.add(file, self.digest)

    def _copied(self, read: Callable[[], Iterable[Bytes]]) -> tuple[Array, str]:
        """A copy of the bytes, and the copy's digest: the original may change meanwhile."""
        with suppress(OSError, ValueError), ExitStack() as stack:  # the latter is for no bytes
            file = stack.enter_context(new_file(self._cache))
            digest, data = digest_of(_written(read(), file)), mapped(file)
            if self._cache:
                self._new = file
                weakref.finalize(self, stack.pop_all().close)
            return data, digest
        digest = digest_of(_written(read(), memory := io.BytesIO()))
        return np.frombuffer(memory.getvalue(), np.uint8), digest


def _written(chunks: Iterable[Bytes], file: IO[bytes]) -> Iterator[Bytes]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk


def _chunks(data: Array) -> Iterator[Bytes]:
    for start in range(0, data.size, _CHUNK_BYTES):
        yield (chunk := data[start : start + _CHUNK_BYTES]).data
        let_go([chunk])
