"""The files that `pooldnn run` reads and writes. A name's extension tells the format."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import cast

from pooldnn.cli.formats.base import Format
from pooldnn.core.errors import InvalidArguments

_MODULES = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".webp", ".bmp"), "pictures"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".nc", ".nc4"), "netcdf"),
    ".zarr": "zarr",
    ".npy": "npy",
}
_NAMELESS = "", ".dat"  # extensions that promise no format


def format_of(path: Path, *, is_output: bool = False) -> Format:
    """The module that reads or writes `path`.

    A name within a Zarr store or a netCDF file is one of its arrays. An input of an unknown
    extension is tried as NPY, which its first bytes must confirm.
    """
    name = _MODULES.get(path.suffix.lower())
    for folder in path.parents:
        holder = _MODULES.get(folder.suffix.lower())
        is_array = not path.is_file() and (name is None or path.is_dir())
        if (holder == "zarr" and is_array) or (holder == "netcdf" and folder.is_file()):
            name = holder
    if name is None and is_output and path.suffix.lower() not in _NAMELESS:
        known = ", ".join(_MODULES)
        raise InvalidArguments(f"{path}: {path.suffix} files are not written; use one of {known}")
    return cast(Format, importlib.import_module(f"{__name__}.{name or 'npy'}"))
