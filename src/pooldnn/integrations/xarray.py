"""Importing this gives every DataArray and Dataset `.dnn.coarsen` and `.dnn.rolling`.

They take xarray's arguments and give its results, and are lazy on Dask. Variables that hold no
numbers, such as dates, are left to xarray, and so are the coordinates.
"""

from __future__ import annotations

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.functional import pooling
from pooldnn.functional.arrays import plain
from pooldnn.functional.axes import Keywords
from pooldnn.integrations.extras import requiring

with requiring("xarray"):
    import xarray as xr

__all__: list[str] = []

_EXTREMES = "min", "max"


class Windows(ABC):
    """What `coarsen` and `rolling` return. NaN takes no part, unless `skipna` is False."""

    def __init__(self, data: Any, windows: dict[Any, int]) -> None:
        for dim in windows:
            if dim not in data.dims:
                raise invalid("dim", dim, f"is none of the dimensions {tuple(data.dims)}")
        if not windows:
            raise InvalidArguments(f"give a window on one of the dimensions {tuple(data.dims)}")
        self._data = data
        self._sizes = {dim: checks.integer(str(dim), plain(size)) for dim, size in windows.items()}

    def sum(
        self,
        keep_attrs: bool | None = None,
        *,
        skipna: bool | None = None,
        min_count: int | None = None,
    ) -> Any:
        """Each window's sum, or NaN where it has fewer than `min_count` values."""
        return self._reduce("sum", keep_attrs, skipna=skipna, min_count=min_count)

    def mean(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Any:
        """Each window's mean."""
        return self._reduce("mean", keep_attrs, skipna=skipna)

    def min(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Any:
        """Each window's minimum."""
        return self._reduce("min", keep_attrs, skipna=skipna)

    def max(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Any:
        """Each window's maximum."""
        return self._reduce("max", keep_attrs, skipna=skipna)

    def median(self, keep_attrs: bool | None = None, *, skipna: bool | None = None) -> Any:
        """Each window's median."""
        return self._reduce("median", keep_attrs, skipna=skipna)

    def quantile(
        self, q: float, keep_attrs: bool | None = None, *, skipna: bool | None = None
    ) -> Any:
        """Each window's quantile `q`, from 0 to 1, interpolated as in NumPy."""
        return self._reduce(
            "quantile", keep_attrs, skipna=skipna, quantile=checks.real("q", plain(q))
        )

    def var(
        self, keep_attrs: bool | None = None, *, skipna: bool | None = None, ddof: int = 0
    ) -> Any:
        """Each window's variance, over its count less `ddof`."""
        return self._reduce("var", keep_attrs, skipna=skipna, ddof=ddof)

    def std(
        self, keep_attrs: bool | None = None, *, skipna: bool | None = None, ddof: int = 0
    ) -> Any:
        """Each window's standard deviation."""
        return self._reduce("std", keep_attrs, skipna=skipna, ddof=ddof)

    def _reduce(self, name: str, keep_attrs: bool | None, **given: Any) -> Any:
        data, options = self._data, {key: plain(x) for key, x in given.items() if x is not None}
        checks.flag("skipna", options.get("skipna", True))
        checks.integer("min_count", options.get("min_count", 0), 0)
        keeps = xr.get_options()["keep_attrs"] if keep_attrs is None else keep_attrs

        def reduced(variable: Any) -> Any:
            if sizes := {dim: size for dim, size in self._sizes.items() if dim in variable.dims}:
                result = xr.Variable(variable.dims, self._values(name, variable, sizes, options))
            else:
                result = variable.copy()
            result.attrs = variable.attrs if keeps else {}
            return result

        if isinstance(data, xr.DataArray):
            result = reduced(data.variable)
            return xr.DataArray(result, self._coords(bool(keeps), result), name=data.name)
        variables = {key: reduced(array.variable) for key, array in data.data_vars.items()}
        return xr.Dataset(variables, self._coords(bool(keeps), None), data.attrs if keeps else None)

    @abstractmethod
    def _values(
        self, name: str, variable: Any, sizes: dict[Any, int], options: Keywords
    ) -> Any: ...

    @abstractmethod
    def _coords(self, keep_attrs: bool, result: Any) -> Any:
        """The coordinates that go with the `result` of a DataArray, or with None for a Dataset."""

    def _for_each(self, field: str, value: Any, allowed: tuple[Any, ...]) -> dict[Hashable, Any]:
        """Each dimension's choice, from a mapping or one for all. `allowed[0]` is the default."""
        each = value if isinstance(value, Mapping) else dict.fromkeys(self._sizes, value)
        for dim, choice in each.items():
            if dim not in self._data.dims:
                raise invalid(field, value, f"there is no dimension {dim!r}")
            if choice not in allowed:
                raise invalid(field, choice, f"must be one of {', '.join(map(str, allowed))}")
        return {dim: each.get(dim, allowed[0]) for dim in self._sizes}


class _Coarsen(Windows):
    def __init__(
        self, data: Any, windows: dict[Any, int], boundary: Any, side: Any, coord_func: Any
    ) -> None:
        super().__init__(data, windows)
        self._boundary = self._for_each("boundary", boundary, ("exact", "trim", "pad"))
        self._side = self._for_each("side", side, ("left", "right"))
        is_each = isinstance(coord_func, Mapping)
        self._coord_func = coord_func if is_each else dict.fromkeys(self._data.dims, coord_func)
        for dim, size in self._sizes.items():
            if self._boundary[dim] == "exact" and (length := self._data.sizes[dim]) % size:
                complaint = f"does not divide the length {length}; pass boundary='trim' or 'pad'"
                raise invalid(str(dim), size, complaint)

    def _coords(self, keep_attrs: bool, result: Any) -> Any:
        coords = {}
        for key, coord in self._data.coords.items():
            coords[key] = coord
            if result is not None and key == self._data.name:
                coords[key] = result
            elif result is None or self._sizes.keys() & set(coord.dims):
                function = self._coord_func.get(key, "mean")
                window = self._sizes, function, self._boundary, self._side, keep_attrs
                coords[key] = coord.variable.coarsen(*window)
        return coords

    def _values(self, name: str, variable: Any, sizes: dict[Any, int], options: Keywords) -> Any:
        kept, padding = variable, dict.fromkeys(sizes, (0, 0))
        for dim, size in sizes.items():
            length, is_left = variable.sizes[dim], self._side[dim] == "left"
            if self._boundary[dim] == "pad":
                padding[dim] = (0, -length % size) if is_left else (-length % size, 0)
            elif rest := length % size:
                kept = kept.isel({dim: slice(length - rest) if is_left else slice(rest, None)})
        if not _holds_numbers(kept):
            name, options = _for_xarray(name, kept, options)
            return variable.coarsen(sizes, name, self._boundary, self._side, **options).data
        dtype, is_padded = variable.dtype, any(map(any, padding.values()))
        if dtype.kind != "f" and is_padded:  # as xarray makes room for NaN
            dtype = np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)
        elif dtype.kind != "f" and name == "sum":
            dtype = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
        elif dtype.kind != "f" and name not in _EXTREMES:
            dtype = np.dtype(np.float64)
        options = {"skipna": True, "min_count": int(name != "sum")} | options
        if dtype.kind != "f":
            options["skipna"] = False
            dtype = dtype if options["min_count"] <= math.prod(sizes.values()) else np.dtype(float)
        elif is_padded and not options["skipna"]:  # xarray's padding is NaN, and spoils its block
            options |= {"skipna": True, "min_count": math.prod(sizes.values())}
        windows = {dim: (size, size, padding[dim]) for dim, size in sizes.items()}
        return _pooled(name, kept, windows, dtype, options)


class _Rolling(Windows):
    def __init__(self, data: Any, windows: dict[Any, int], min_periods: Any, center: Any) -> None:
        super().__init__(data, windows)
        min_periods = plain(min_periods)
        self._fewest = None if min_periods is None else checks.integer("min_periods", min_periods)
        self._center = self._for_each("center", center, (False, True))

    def _coords(self, keep_attrs: bool, result: Any) -> Any:
        return self._data.coords

    def _values(self, name: str, variable: Any, sizes: dict[Any, int], options: Keywords) -> Any:
        if not _holds_numbers(variable):
            name, options = _for_xarray(name, variable, options)
            rolling = xr.DataArray(variable).rolling(sizes, self._fewest, self._center)
            return getattr(rolling, name)(**options).data
        windows = {}
        for dim, size in sizes.items():
            before = size // 2 if self._center[dim] else size - 1
            windows[dim] = size, 1, (before, size - 1 - before)
        fewest = max(self._fewest or math.prod(sizes.values()), options.get("min_count", 0))
        dtype = variable.dtype if variable.dtype.kind == "f" else np.dtype(np.float64)
        options = {"skipna": True} | options | {"min_count": fewest}
        return _pooled(name, variable, windows, dtype, options)


def _holds_numbers(variable: Any) -> bool:
    dtype = variable.dtype
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and variable.size > 0


def _for_xarray(name: str, variable: Any, options: Keywords) -> tuple[str, Keywords]:
    """The reduction to leave to xarray. It has no quantile, but of nothing that is the median."""
    if name != "quantile":
        return name, options
    if variable.size:
        raise InvalidArguments(f"a variable of {variable.dtype} has no quantile; drop it first")
    return "median", {}


def _pooled(
    name: str, variable: Any, windows: dict[Any, Any], dtype: np.dtype[Any], options: Keywords
) -> Any:
    """The variable's pooled data. `windows` has each dimension's kernel, stride and padding."""
    moving = {dim: window for dim, window in windows.items() if window[0] > 1}
    windows = moving or dict([windows.popitem()])
    x, dtype = variable.data, dtype.newbyteorder("=")
    if name not in _EXTREMES:
        options = options | {"dtype": dtype}
    elif x.dtype.kind != dtype.kind:
        x = x.astype(dtype)
    if name == "mean":
        name, options = "avg", options | {"count_include_pad": False}
    is_lazy = variable.chunks is not None
    calls = importlib.import_module("pooldnn.integrations.dask") if is_lazy else pooling
    axes = variable.get_axis_num(list(windows))
    kernel, stride, padding = zip(*windows.values(), strict=True)
    return getattr(calls, f"{name}_pool")(x, kernel, stride, padding, axes=axes, **options)


def _windows(dim: Mapping[Any, int] | None, keywords: dict[str, int]) -> dict[Any, int]:
    if dim is not None and (keywords or not isinstance(dim, Mapping)):
        raise invalid("dim", dim, "give the windows as one mapping, or as keywords")
    return keywords if dim is None else dict(dim)


class Accessor:
    """`data.dnn`, on a DataArray or a Dataset."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def coarsen(
        self,
        dim: Mapping[Any, int] | None = None,
        boundary: Any = "exact",
        side: Any = "left",
        coord_func: Any = "mean",
        **window_kwargs: int,
    ) -> Windows:
        """Blocks that do not overlap, as in xarray's `coarsen`."""
        return _Coarsen(self._data, _windows(dim, window_kwargs), boundary, side, coord_func)

    def rolling(
        self,
        dim: Mapping[Any, int] | None = None,
        min_periods: int | None = None,
        center: Any = False,
        **window_kwargs: int,
    ) -> Windows:
        """A window that ends on each element, or lies around it, as in xarray's `rolling`."""
        return _Rolling(self._data, _windows(dim, window_kwargs), min_periods, center)


xr.register_dataarray_accessor("dnn")(Accessor)
xr.register_dataset_accessor("dnn")(Accessor)
