"""What kernels assume of the data caches."""

from pooldnn.core.window import ceil_div

CACHE_LINE = 64
PAGE = 4096  # addresses this far apart share one set of the first-level cache
# A larger problem comes from main memory on every run. At 18 MB, storing past the caches still
# takes half as long again.
CACHED_BYTES = 20 << 20


def spread(row_bytes: int) -> int:
    """A pitch for rows in scratch: an odd number of lines, so that they use every cache set."""
    return (ceil_div(row_bytes, CACHE_LINE) // 2 * 2 + 1) * CACHE_LINE
