"""One model's place in the disk cache: its networks as a pickle, and their weights as files."""

from __future__ import annotations

import io
import pickle
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, Any

import numpy as np

from pooldnn.core import system
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import compiling
from pooldnn.core.mapped import chunks_of, digest_of, mapped
from pooldnn.core.memory import ALIGNMENT, aligned_bytes
from pooldnn.core.pointers import address_of
from pooldnn.core.symbols import Scope
from pooldnn.runtime import disk

_LEAST_SHARED = 1 << 16  # fewer bytes go into the pickle
_GROWTH = 8  # of weights when they are packed, at most


class Weights:
    """Aligned bytes that never change. With a `digest`, they are that file of the cache, mapped."""

    def __init__(self, array: Array, digest: str | None = None) -> None:
        self.array, self.digest = array, digest

    def __reduce__(self) -> tuple[Any, ...]:
        return (_found, (self.digest,)) if self.digest else (_aligned, (self.array,))


def _found(digest: str) -> Weights:
    if not (cache := disk.usable_cache(disk.NETWORKS)):
        raise FileNotFoundError(digest)
    with cache.checked(digest) as file:
        return Weights(mapped(file), digest)


def _aligned(array: Array) -> Weights:
    (copy := aligned_bytes(array.nbytes, zeroed=False))[:] = array.reshape(-1).view(np.uint8)
    return Weights(copy)


class Address(int):
    """Where something lies among weights. Its pickle follows them to their new place."""

    place: tuple[Weights, int]

    def __new__(cls, weights: Weights, offset: int) -> Address:
        address = super().__new__(cls, address_of(weights.array) + offset)
        address.place = weights, offset
        return address

    def plus(self, nbytes: int) -> Address:
        weights, offset = self.place
        return Address(weights, offset + nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Address, self.place


def pickled(network: object) -> bytes:
    """A pickle for this source only. It raises `PicklingError` for what would not come back."""
    with compiling:
        import cloudpickle  # functions of sizes are generated, and have no names

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: object) -> Any:
            # A trace belongs to the planning, and a seeded stream would lose its place.
            if isinstance(part, Scope) or type(part).__name__ == "Generator":
                raise pickle.PicklingError(f"it holds a {type(part).__name__}")
            return super().reducer_override(part)

    Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(network)
    return file.getvalue()


def new_file(cache: disk.DiskCache | None) -> IO[bytes]:
    """A file with no name, for what is read too seldom to be worth memory."""
    if cache:
        with suppress(OSError):
            return cache.new_file()
    return system.transient_file(tempfile.gettempdir())


class Shelf:
    """Where a model that came from a file may put things. Without a cache, it keeps none of them.

    `is_stale` says that the model's networks have learnt more than the entry holds.
    """

    def __init__(self, cache: disk.DiskCache | None) -> None:
        self.cache, self.is_stale = cache, False
        self.room = cache.limit - cache.limit // 16 if cache else 0  # the rest is for its kernels
        self._whole, self._weights_bytes = self.room, 0

    def can_spare(self, nbytes: int) -> bool:
        """Whether that leaves room for the packed weights, which may be yet to come."""
        return bool(self.room) and nbytes + (self._weights_bytes or _GROWTH * nbytes) < self._whole

    def read(self, key: str | None) -> Any:
        """What `write` was given, or None."""
        if self.cache and key and (contents := self.cache.read(key)):
            # Its weights may have gone, or a library that it names may have changed.
            with compiling, suppress(Exception):
                self._weights_bytes, entry = pickle.loads(contents)
                return entry
        return None

    def write(self, key: str | None, entry: object) -> bool:
        """Tell whether it could. After one failure it tries no more."""
        if self.cache and key and self.room:
            with suppress(pickle.PicklingError, RecursionError):
                contents = pickled((self._weights_bytes, entry))
                if len(contents) <= min(self.room, disk.LARGEST_ENTRY):
                    self.cache.write(key, contents)
                    return True
        self.room = 0
        return False

    def shared(self, nbytes: int, write: Callable[[IO[bytes]], None]) -> Weights | None:
        """What `write` writes, as a file of the cache. All processes that write the same map one.

        None if they are too few for that, or if the cache cannot take them.
        """
        if nbytes < _LEAST_SHARED:
            return None
        self.room = max(self.room - nbytes, 0)
        self._weights_bytes = self._whole - self.room
        if self.cache and self.room:
            with suppress(OSError):
                with self.cache.new_file() as file:
                    write(file)
                    file.seek(0)
                    digest = digest_of(chunks_of(file))
                    with suppress(OSError):
                        return _found(digest)
                    self.cache.add(file, digest)
                with self.cache.opened(digest) as file:
                    return Weights(mapped(file), digest)
        self.room = 0
        return None

    def aside(self, arrays: Iterable[Array]) -> list[Array] | None:
        """Copies that take no memory until they are read. None if no file can hold them."""
        with suppress(OSError), new_file(self.cache) as file:
            places = list[tuple[Any, ...]]()
            for array in arrays:
                order = np.argsort([-abs(step) for step in array.strides], kind="stable")
                dense = np.ascontiguousarray(array.transpose(order))
                places.append((dense.shape, dense.dtype, file.tell(), np.argsort(order)))
                file.write(dense.reshape(-1).view(np.uint8).data)
                file.write(bytes(-file.tell() % ALIGNMENT))
            whole = mapped(file)
            return [np.ndarray(n, kind, whole, at).transpose(axes) for n, kind, at, axes in places]
        return None
