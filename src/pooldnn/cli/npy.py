"""Pooling one `.npy` file into another, a tile at a time."""

from __future__ import annotations

import math
from itertools import product
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from pooldnn.cli.output import progress_bar, replacing
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.functional.axes import Options, with_named_axes
from pooldnn.integrations.tiling import Span, Tiling
from pooldnn.runtime.engine import Engine

_TILE_BYTES = 1 << 25


def pool_file(
    source: Path, target: Path, engine: Engine, options: Options
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Write the result in the input's memory order, and return its shape and dtype."""
    x = _mapped(source)
    padding = options["padding"]
    if isinstance(padding, tuple) and len(padding) == 1:  # one pair stands for all pooled axes
        options = with_named_axes(x.shape, options | {"padding": 0})
        options["padding"] = padding * len(options["axes"])
    options = with_named_axes(x.shape, options)
    fortran_order = not x.flags.c_contiguous
    if fortran_order:
        x, options["axes"] = x.T, tuple(x.ndim - 1 - axis for axis in options["axes"])
    tiling = Tiling(x.shape, x.dtype, options)
    if tiling.dtype == DType.bf16.numpy:
        raise invalid("--dt", "bf16", "a .npy file cannot hold it")
    shape = tiling.shape[::-1] if fortran_order else tiling.shape
    header = {"descr": tiling.dtype.str, "fortran_order": fortran_order, "shape": shape}
    spans = _spans(tiling, x.shape, max(x.itemsize, tiling.dtype.itemsize))
    count = math.prod(map(len, spans))
    # Written, not mapped: on a full disk a mapping kills the process, and a write only fails.
    with replacing(target, [source]) as file, progress_bar(wanted=count > 1) as progress:
        npy.write_array_header_1_0(file, header)
        task = progress.add_task("", total=count)
        for tile in product(*spans):
            inputs = x[tuple(slice(span.inputs.start, span.inputs.stop) for span in tile)]
            file.write(np.ascontiguousarray(tiling.pool(inputs, tile, engine)).data)
            progress.update(task, advance=1, refresh=True)
    return shape, tiling.dtype


def _mapped(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            if not npy.MAGIC_PREFIX.startswith(file.read(len(npy.MAGIC_PREFIX))):
                raise ValueError("it does not start as one; a pickle or a .npz archive is not read")
        return np.asarray(npy.open_memmap(path, mode="r"))
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise  # it could not even be opened
        reason = str(error).partition("\n")[0]
    causes = {
        "Python objects": "it holds pickled objects, which are never loaded",
        "mmap length": "it is truncated",
        "[WinError 8]": "it is truncated",  # how Windows refuses to map past a file's end
        "EOF": "it is truncated",
    }
    cause = next((cause for sign, cause in causes.items() if sign in reason), reason)
    raise InvalidArguments(f"{path} is no usable .npy file: {cause}")


def _spans(tiling: Tiling, shape: tuple[int, ...], itemsize: int) -> list[list[Span]]:
    """Cut the outer axes first, so that the tiles follow one another in the output file."""
    spans = []
    for dimension, axis in enumerate(tiling.axes):
        slab = itemsize * math.prod(shape[dimension + 1 :])
        whole = math.prod(shape[dimension:]) * itemsize <= _TILE_BYTES
        step = max(1, _TILE_BYTES // max(slab, 1) // axis.stride) * axis.stride
        spans.append(tiling.spans(dimension, [] if whole else range(step, axis.size, step)))
        # Inner axes may be cut only where every tile is one output thick along the outer ones.
        if any(len(span.outputs) > 1 for span in spans[-1]):
            spans += [tiling.spans(inner, []) for inner in range(dimension + 1, len(shape))]
            break
    return spans
