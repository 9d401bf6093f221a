"""Pooling one file into another, a tile at a time."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from pooldnn.cli.formats import format_of, npy
from pooldnn.cli.formats.base import Result, Source
from pooldnn.core import checks
from pooldnn.functional.axes import Options, with_named_axes
from pooldnn.functional.tiling import Tiling
from pooldnn.runtime.engine import Engine


def pool_file(path: Path, target: Path, engine: Engine, options: Options) -> tuple[str, list[str]]:
    """Returns the result's dtype and shape, and the metadata that the new file lacks."""
    reader, writer = format_of(path), format_of(target)
    source = reader.read(path, options["alg"] == "mode" or options["nodata"] is not None)
    x, options = source.data, _with_axes(source, options)
    # NPY can keep Fortran's order, in which such a source is read far faster.
    is_transposed = reader is writer is npy and not np.asarray(x).flags.c_contiguous
    if is_transposed:
        x, options["axes"] = x.T, tuple(x.ndim - 1 - axis for axis in options["axes"])
    tiling = Tiling(x.shape, x.dtype, options)
    kept = writer.write(target, Result(source, tiling, engine, options["nodata"], is_transposed))
    shape = tiling.shape[::-1] if is_transposed else tiling.shape
    return f"{tiling.dtype} {shape}", [name for name in source.metadata if name not in kept]


def _with_axes(source: Source, options: Options) -> Options:
    """A picture is pooled over its rows and columns, unless the options say otherwise."""
    shape, kernel, padding = source.data.shape, options["kernel"], options["padding"]
    is_flat = not checks.is_sequence(kernel) or len(kernel) == 2
    if source.letters and options["axes"] is None and is_flat:
        options = options | {"axes": tuple(map(source.letters.index, "YX"))}
    if isinstance(padding, tuple) and len(padding) == 1:  # one pair stands for all pooled axes
        options = with_named_axes(shape, options | {"padding": 0})
        options["padding"] = padding * len(options["axes"])
    return with_named_axes(shape, options)
