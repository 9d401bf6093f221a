"""Zarr stores in folders, read and written a few chunks at a time.

xarray is imported only for a group whose arrays have coordinates.
"""

from __future__ import annotations

import base64
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pooldnn.cli.formats import cf, ome_zarr
from pooldnn.cli.formats.base import Result, cannot_store, only, reading
from pooldnn.cli.formats.cf import holds
from pooldnn.cli.formats.meaning import HEADER, SPACING, Source, markers
from pooldnn.cli.output import destination, replacing_folder
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("zarr", "a Zarr store"):
    import zarr
    from zarr.storage import LocalStore

__all__ = ["holds", "read", "write"]

_DIMS = "_ARRAY_DIMENSIONS"  # where version 2 has the dimensions' names


@contextmanager
def read(path: Path) -> Iterator[list[Source]]:
    path.stat()
    with ExitStack() as stack:
        with reading(path, "Zarr store"):
            node = _opened(path)
            if isinstance(node, zarr.Group):
                sources = _variables(stack, path, node, None)
            else:
                sources = [_array(stack, path, node)]
        yield sources


def _array(stack: ExitStack, path: Path, array: Any) -> Source:
    """One array, with what its group says about it."""
    name, attrs = destination(path).name, dict(array.attrs)
    attrs.pop(_DIMS, None)
    if isinstance(text := attrs.get("_FillValue"), str) and text.endswith("="):
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(text))  # as xarray has it
    group = _group_at(destination(path).parent)
    source = cf.source(path, None if group is None else name, array, _dims(array), attrs)
    alone = _with_fill(source, array)
    if group is None:
        return alone
    if meaning := ome_zarr.with_group(alone.meaning, dict(group.attrs)):
        return replace(alone, meaning=meaning)
    linked = " ".join(str(attrs.get(key, "")) for key in ("coordinates", "grid_mapping")).split()
    if _dims(array) and any(key != name and key in group for key in [*_dims(array), *linked]):
        return replace(_variables(stack, destination(path).parent, group, name)[0], path=path)
    native = {HEADER: None} if group.attrs else {}
    return replace(alone, meaning=replace(alone.meaning, native=native))


def _variables(stack: ExitStack, path: Path, group: Any, name: str | None) -> list[Source]:
    arrays = dict(group.arrays())
    nameless = [key for key, array in arrays.items() if array.ndim and not _dims(array)]
    is_image = ome_zarr.levels(dict(group.attrs))
    if name is None and (nameless or is_image or not arrays or list(group.group_keys())):
        names = ", ".join(sorted(group.keys())) or "nothing"
        raise InvalidArguments(f"{path} is a group of {names}; name one, as {path / 'NAME'}")
    from pooldnn.cli.formats import datasets

    options = {"engine": "zarr", "consolidated": False, "drop_variables": nameless}
    sources = datasets.sources(path, stack.enter_context(datasets.opened(path, **options)), name)
    return [_with_fill(each, arrays[each.meaning.name]) for each in sources]


def _with_fill(source: Source, array: Any) -> Source:
    """The source with its fill value for a gap, unless it is that of `zarr.zeros` or `zarr.ones`.

    But xarray's version 2, which has the dimensions' names, gives one only to mark gaps.
    """
    fill, meaning = array.fill_value, source.meaning
    if fill is None or array.dtype.kind not in "iuf":
        return source
    if fill in (0, 1) and _DIMS not in array.attrs:
        return source
    stored = array.dtype.type(fill).astype(source.data.dtype).item()
    missing = markers(source.data.dtype, [*meaning.missing, stored])
    return replace(source, meaning=replace(meaning, missing=missing))


def _dims(array: Any) -> tuple[str, ...]:
    names = array.attrs.get(_DIMS) or getattr(array.metadata, "dimension_names", None) or ()
    return tuple(names) if all(names) else ()


def _opened(path: Path) -> Any:
    return zarr.open(LocalStore(path, read_only=True), mode="r")


def _group_at(path: Path) -> Any:
    """The group that the folder is, or None."""
    if not any((path / name).is_file() for name in (".zgroup", "zarr.json")):
        return None
    with reading(path, "Zarr store"):
        return node if isinstance(node := _opened(path), zarr.Group) else None


def write(path: Path, results: Sequence[Result]) -> set[str]:
    """Write one array, or a group where there are coordinates to go with it."""
    first = results[0] if results[0].meaning.dims else only(path, results)
    meaning, source = first.meaning, first.source.path
    if any(result.dtype == DType.bf16.numpy for result in results):
        raise cannot_store(path, "bf16 values", "pass --dt f32")
    version: Any = 2 if any((source / name).is_file() for name in (".zarray", ".zgroup")) else 3
    is_image, coords = ome_zarr.GROUP in meaning.native, None
    has_size = meaning.spacing and not is_image and not _is_printed(first)
    if meaning.coords is not None or meaning.grid or has_size:
        from pooldnn.cli.formats import datasets

        coords = datasets.coordinates_of(path, first)
    is_group = is_image or coords is not None
    names = [result.meaning.name or cf.USUAL_NAME for result in results] if is_group else []
    with replacing_folder(path, [source]) as folder, warnings.catch_warnings(action="ignore"):
        version = _version_within_group(path, first, is_group) or version
        _require_nothing_lost(path, [*names, *(() if coords is None else coords.variables)])
        if coords is not None:
            coords.to_zarr(folder, zarr_format=version, consolidated=False)
        elif is_image:
            attrs = ome_zarr.group_attributes(meaning)
            zarr.create_group(LocalStore(folder), zarr_format=version, attributes=attrs)
        for result, name in zip(results, names or [""], strict=True):
            _write_array(folder / name, result, version)
        if coords is not None:
            zarr.consolidate_metadata(LocalStore(folder))
    return (cf.kept(first) | {ome_zarr.GROUP}) - (set() if is_group else {SPACING})


def _is_printed(result: Result) -> bool:
    """Whether a result's pixel size is only dots per inch, which are not worth a group."""
    return all(step.unit in ("inch", "cm", "") for step in result.meaning.spacing.values())


def _version_within_group(path: Path, result: Result, is_group: bool) -> Any:
    """The version of the group that holds `path`, if any. Nothing in it may come to be wrong."""
    version, sizes = None, dict(zip(cf.dims_of(result.meaning), result.shape, strict=False))
    for folder in destination(path).parents:
        if (group := _group_at(folder)) is None:
            break
        with reading(folder, "Zarr store"):
            levels = [folder / level for level in ome_zarr.levels(dict(group.attrs))]
        if destination(path) in levels:
            raise InvalidArguments(
                f"{path} is a level of the image {folder}, whose voxel size would no longer fit "
                "it; write a store of its own"
            )
        others = [array for name, array in group.arrays() if folder / name != destination(path)]
        theirs = [pair for x in others for pair in zip(_dims(x), x.shape, strict=False)]
        clashes = any(sizes.get(dim, size) != size for dim, size in theirs)
        if clashes or (is_group and theirs) or group.metadata.consolidated_metadata:
            raise InvalidArguments(
                f"{path} lies in the group {folder}, whose dimensions or consolidated metadata "
                "would no longer fit it; write a store of its own"
            )
        version = group.metadata.zarr_format
    return version


def _require_nothing_lost(path: Path, names: Sequence[str]) -> None:
    """Refuse to replace anything but an array, or a group of no more than the result's `names`."""
    if path.is_dir() and any(path.iterdir()):
        with reading(path, "Zarr array, so it is not replaced"):
            old = _opened(path)
        others = {each.name for each in path.iterdir() if not each.name.startswith(".z")}
        others -= {"zarr.json", *names}
        if isinstance(old, zarr.Group) and (others or not names):
            lost = f", which would lose {', '.join(sorted(others))}" if others else ""
            raise InvalidArguments(f"{path} is a group{lost}, and is not replaced")


def _write_array(folder: Path, result: Result, version: Any) -> None:
    spans, grain = result.blocks(), getattr(result.source.data, "chunks", None)
    chunks = [max(1, len(along[0].outputs)) for along in spans]
    attrs, dims = cf.as_json(cf.attributes(result)), cf.dims_of(result.meaning)
    marker = cf.declared_marker(result)
    if version == 2 and dims and ome_zarr.GROUP not in result.meaning.native:
        attrs[_DIMS] = dims
    elif marker is not None:
        text = base64.b64encode(struct.pack("<d", marker)).decode()  # as xarray has a float
        attrs["_FillValue"] = text if result.dtype.kind == "f" else marker
    array = zarr.create_array(
        LocalStore(folder),
        shape=result.shape,
        dtype=result.dtype,
        chunks=tuple(map(min, chunks, grain or chunks)),
        fill_value=result.meaning.marker if _DIMS in attrs else result.meaning.marker or 0,
        attributes=attrs,
        dimension_names=dims if dims and version == 3 else None,
        chunk_key_encoding={"name": "v2", "separator": "/"} if version == 2 else None,
        zarr_format=version,
    )
    for place, values in result.tiles(spans):
        array[place] = values
