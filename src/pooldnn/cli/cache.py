"""Showing and clearing the cache on disk."""

from __future__ import annotations

from collections.abc import Iterator

from pooldnn.runtime import disk


def describe(*, clear: bool) -> Iterator[str]:
    folder = disk.configured_folder()
    if folder is None:
        yield "The cache is off, since POOLDNN_CACHE_DIR is empty."
        return
    caches = [disk.DiskCache(folder, part) for part in disk.PARTS]
    kernels, networks = (cache.entries() for cache in caches)
    amount = f"{len(kernels):,} kernels in {_size(kernels)}, and networks in {_size(networks)}"
    yield f"folder   {folder}"
    if clear:
        for cache, entries in zip(caches, (kernels, networks), strict=True):
            for entry in entries:
                cache.discard(entry.path.name)
        yield f"removed  {amount}"
        if left := [entry for cache in caches for entry in cache.entries()]:
            yield f"left     {_size(left)}, which is in use or cannot be removed"
    else:
        yield f"holds    {amount}, of at most {caches[0].limit >> 20:,} MB"
    if complaint := caches[0].complaint() or caches[1].complaint():
        yield f"It is not used, since {complaint}."


def _size(entries: list[disk.Entry]) -> str:
    return f"{sum(entry.size for entry in entries) / 2**20:,.1f} MB"
