"""netCDF files. xarray reads them and writes their coordinates, and netCDF4 takes the tiles."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats import cf
from pooldnn.cli.formats.base import Result, cannot_store, only, reading
from pooldnn.cli.formats.cf import holds
from pooldnn.cli.formats.meaning import Source, markers
from pooldnn.cli.output import replacing_by_name
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("netcdf", "a netCDF file"):
    import netCDF4
    import xarray  # noqa: F401 - so that its absence names this extra

from pooldnn.cli.formats import datasets

__all__ = ["holds", "read", "write"]


@contextmanager
def read(path: Path) -> Iterator[list[Source]]:
    """The variables at `path`, which is a file, or goes on within one to a group or a variable."""
    file = next((each for each in (path, *path.parents) if each.is_file()), path)
    file.stat()
    with ExitStack() as stack:
        with reading(path, "netCDF file"):
            group, name = _group_and_variable(file, path.relative_to(file).parts)
            stored = stack.enter_context(datasets.opened(file, engine="netcdf4", group=group))
            sources = datasets.sources(file, stored, name)
        yield list(map(_with_default_fill, sources))


def _group_and_variable(file: Path, names: Sequence[str]) -> tuple[str, str | None]:
    with netCDF4.Dataset(file.absolute()) as root:
        group: Any = root
        for at, name in enumerate(names):
            if name not in group.groups:
                return group.path, "/".join(names[at:])
            group = group.groups[name]
        if group.groups:
            found = ", ".join([*group.groups, *group.variables])
            inner = file.joinpath(*names, "NAME")
            raise InvalidArguments(f"{file} has groups; name one of {found}, as {inner}")
        return group.path, None


def _with_default_fill(source: Source) -> Source:
    """The source with netCDF's default fill value for a gap, unless it declares its own.

    Real data reach the default of a short or an unsigned integer, so that is a value, as in xarray.
    """
    dtype, meaning = source.data.dtype, source.meaning
    if meaning.missing or dtype.itemsize < 4 or dtype.kind == "u":
        return source
    missing = markers(dtype, [netCDF4.default_fillvals[dtype.str[1:]]])
    return replace(source, meaning=replace(meaning, missing=missing, is_marker_declared=False))


def write(path: Path, results: Sequence[Result]) -> set[str]:
    first = results[0] if results[0].meaning.dims else only(path, results)
    for result in results:
        if result.dtype.itemsize == 2 and result.dtype.kind not in "iu":
            raise cannot_store(path, f"{result.dtype} values", "pass --dt f32")
    coords = datasets.coordinates_of(path, first)
    coords.attrs = _storable(coords.attrs)
    for variable in coords.variables.values():
        variable.attrs = _storable(variable.attrs)
    with replacing_by_name(path, [first.source.path]) as new:
        try:
            coords.to_netcdf(new, engine="netcdf4")
            with netCDF4.Dataset(new, "a") as file:
                for result in results:
                    _write_variable(file, result)
        except (RuntimeError, AttributeError) as error:  # how netCDF4 reports a disk or a name
            raise InvalidArguments(f"{path}: {error}") from None
    return cf.kept(first)


def _write_variable(file: Any, result: Result) -> None:
    attrs, is_bool = _storable(cf.attributes(result)), result.dtype == bool
    dims = cf.dims_of(result.meaning) or [f"dim_{n}" for n in range(len(result.shape))]
    for dim, size in zip(dims, result.shape, strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    variable = file.createVariable(
        result.meaning.name or cf.USUAL_NAME,
        np.int8 if is_bool else result.dtype,
        dims,
        fill_value=cf.declared_marker(result),
    )
    variable.setncatts(attrs | ({"dtype": "bool"} if is_bool else {}))
    variable.set_auto_maskandscale(False)
    for place, values in result.tiles(result.blocks()):
        variable[place] = values


def _storable(attrs: dict[Any, Any]) -> dict[Any, Any]:
    """The attributes, with JSON for each that is neither text nor numbers, as Zarr's may be."""

    def fits(item: Any) -> bool:
        if type(item) is int:
            return -(2**63) <= item < 2**64
        return not isinstance(item, bool | list | dict | None)

    def is_plain(x: Any) -> bool:
        items = x if isinstance(x, list) else [x]
        return len({isinstance(item, str) for item in items}) == 1 and all(map(fits, items))

    return {name: x if is_plain(x) else json.dumps(x) for name, x in attrs.items()}
