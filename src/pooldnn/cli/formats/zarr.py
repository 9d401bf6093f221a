"""Zarr stores in folders, read and written a few chunks at a time."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import Any

from pooldnn.cli.formats import base
from pooldnn.cli.formats.base import NAMES, Result, Source, cannot_store, reading
from pooldnn.cli.output import replacing_folder
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("zarr", "a Zarr store"):
    import zarr
    from zarr.storage import LocalStore

_CHUNK_BYTES = 1 << 22


def read(path: Path, as_classes: bool) -> Source:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    with reading(path, "Zarr store"):
        array = _opened(path)
        if isinstance(array, zarr.Group):
            names = ", ".join(sorted(array.keys())) or "nothing"
            raise InvalidArguments(f"{path} is a group of {names}; name one, as {path / 'NAME'}")
    attributes = dict(array.attrs)
    names = attributes.pop("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    metadata = {f"the attribute {name!r}": None for name in attributes}
    return Source(path, array, metadata=metadata | ({NAMES: names} if names else {}))


def write(path: Path, result: Result) -> list[str]:
    tiling, source = result.tiling, result.source
    if tiling.dtype == DType.bf16.numpy:
        raise cannot_store(path, "bf16 values", "pass --dt f32")
    if path.is_dir() and any(path.iterdir()):
        with reading(path, "Zarr array, so it is not replaced"):
            if isinstance(_opened(path), zarr.Group):
                raise InvalidArguments(f"{path} is a group, and is not replaced by one array")
    rank = len(tiling.shape)
    grain = getattr(source.data, "chunks", None)
    spans = tiling.blocks(
        base.TILE_BYTES if grain else _CHUNK_BYTES, range(rank), grain or [1] * rank
    )
    chunks = [max(1, len(along[0].outputs)) for along in spans]
    with replacing_folder(path, [source.path]) as folder:
        array = zarr.create_array(
            LocalStore(folder),
            shape=tiling.shape,
            dtype=tiling.dtype,
            chunks=tuple(map(min, chunks, grain or chunks)),
            dimension_names=source.metadata.get(NAMES),
        )
        for place, values in result.tiles(spans):
            array[place] = values
    return [NAMES]


def _opened(path: Path) -> Any:
    return zarr.open(LocalStore(path, read_only=True), mode="r")
