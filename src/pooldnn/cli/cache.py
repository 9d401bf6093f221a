"""Showing and clearing the cache on disk."""

from __future__ import annotations

from collections.abc import Iterator

from pooldnn.runtime import disk


def describe(*, clear: bool) -> Iterator[str]:
    folder = disk.configured_folder()
    if folder is None:
        yield "The cache is off, since POOLDNN_CACHE_DIR is empty."
        return
    cache = disk.DiskCache(folder)
    entries = cache.entries()
    amount = f"{len(entries):,} kernels, {sum(entry.size for entry in entries) / 2**20:,.1f} MB"
    yield f"folder   {folder}"
    if clear:
        for entry in entries:
            entry.path.unlink(missing_ok=True)
        yield f"removed  {amount}"
    else:
        yield f"holds    {amount} of at most {disk.MOST_BYTES >> 20} MB"
    if complaint := cache.complaint():
        yield f"It is not used, since {complaint}."
