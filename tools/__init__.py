"""Programs for working on pooldnn. They are not part of the installed package."""

import os
import tempfile

# No test or benchmark may read the user's kernels, or another run's. This goes with the process.
_CACHE = tempfile.TemporaryDirectory(prefix="pooldnn-", ignore_cleanup_errors=True)
os.environ["POOLDNN_CACHE_DIR"] = _CACHE.name
