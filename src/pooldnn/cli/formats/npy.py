"""NumPy's `.npy` files, mapped to be read and written a tile at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from pooldnn.cli.formats.base import Result, cannot_store, only
from pooldnn.cli.formats.meaning import Source
from pooldnn.cli.formats.values import Holds
from pooldnn.cli.output import replacing
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments


@contextmanager
def read(path: Path) -> Iterator[list[Source]]:
    yield [Source(path, _mapped(path))]


def holds(path: Path, source: Source) -> Holds:
    return Holds(saturated=True)


def write(path: Path, results: Sequence[Result]) -> set[str]:
    result = only(path, results)
    dtype, shape, is_fortran = result.dtype, result.shape, result.is_transposed
    if dtype == DType.bf16.numpy:
        raise cannot_store(path, "bf16 values", "pass --dt f32")
    header = {
        "descr": dtype.str,
        "fortran_order": is_fortran,
        "shape": shape[:: -1 if is_fortran else 1],
    }
    with replacing(path, [result.source.path]) as file:
        npy.write_array_header_1_0(file, header)
        result.write_raw(file)
    return set()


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
