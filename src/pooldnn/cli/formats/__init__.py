"""The files that `pooldnn run` reads and writes. A name's extension tells the format."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import cast

from pooldnn.cli.formats.base import Format
from pooldnn.core.errors import InvalidArguments

_MODULES = {
    **dict.fromkeys((".png", ".jpg", ".jpeg"), "pictures"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    ".zarr": "zarr",
}


def format_of(path: Path) -> Format:
    """A folder within a Zarr store is an array of it. Any other extension is NPY."""
    name = _MODULES.get(path.suffix.lower(), "npy")
    if path.is_dir() and any(folder.suffix.lower() == ".zarr" for folder in path.parents):
        name = "zarr"
    try:
        return cast(Format, importlib.import_module(f"{__name__}.{name}"))
    except ModuleNotFoundError as error:
        raise InvalidArguments(f"{path}: {error}") from None
