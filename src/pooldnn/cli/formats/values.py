"""Pooling what a file's numbers stand for: without its gaps, unpacked, and weighed by opacity."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.cli.formats.meaning import FULL_SCALE, ScaleOffset, Source
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.functional.axes import Keywords
from pooldnn.functional.tiling import Span, TiledCall, place_of
from pooldnn.pooling.desc import Algorithm
from pooldnn.pooling.gaps import Gaps, held_by, is_nan
from pooldnn.runtime.engine import Engine

Tile = Sequence[Span]

SELECTING = "max", "min", "mode"  # each gives one of a window's own values
DERIVING = "sum", "lp", "var", "std"  # each gives a new quantity, with a range of its own


@dataclass(frozen=True)
class Holds:
    """What an output format can say about the values of one source."""

    marker: bool = False  # which number marks a gap
    packing: bool = False
    decodes: bool = False  # whether readers apply an attribute such as `scale_factor`
    brightness: bool = False  # that the dtype's full scale is white
    saturated: bool = False  # whether a value that does not fit may take the nearest that does
    widest: str | None = None  # the dtype of a sum or a variance, if 64 bits are too many


class Values:
    """The values of one source's result, a tile at a time.

    Where the kernels can pool the stored numbers as they are, they do. Otherwise a tile becomes
    floats with NaN for its gaps, and what comes of those is stored again.
    """

    def __init__(self, source: Source, options: Keywords, holds: Holds, engine: Engine) -> None:
        self._source, self._engine, self._alg = source, engine, Algorithm(options["alg"])
        meaning, stored = source.meaning, source.data.dtype.newbyteorder("=")
        asked, given = options["dtype"] and parse_dtype(options["dtype"]), options["nodata"]
        self.is_derived = self._alg in DERIVING
        self._missing = meaning.missing
        if given is not None:
            given = held_by(parse_dtype(stored, "x.dtype"), "nodata", given)
            self._missing = (given, *(number for number in meaning.missing if number != given))
        self._has_gaps = bool(self._missing or meaning.valid_range or source.mask)

        # The result's dtype, and how it marks a gap.
        self.packing, self._unpacking = meaning.packing, None
        if meaning.packing and not (holds.packing and self._commutes(meaning.packing, options)):
            self.packing, self._unpacking = None, meaning.packing
            asked = asked or parse_dtype(np.result_type(stored, *meaning.packing, np.float32))
        if self.is_derived and not (asked or parse_dtype(stored).is_float) and self._alg != "lp":
            asked = holds.widest and parse_dtype(holds.widest)
        plain = options | {"dtype": asked, "nodata": None, "fill_value": 0}
        windows = TiledCall(source.data.shape, stored, plain | {"skipna": self._may_skip(options)})
        self.dtype: np.dtype[Any] = windows.dtype
        self.marker = self._marker(given, holds)
        # What the format cannot declare, nobody could tell from a value.
        self.hides_gaps = self.marker is not None and not (
            holds.marker or given is not None or is_nan(self.marker)
        )

        # A picture that changes its depth keeps its white, and its full opacity.
        scales = FULL_SCALE.get(self.dtype.name), FULL_SCALE.get(stored.name)
        self._deepening = scales[0] / scales[1] if scales[0] and scales[1] else 1
        is_brightness = meaning.is_picture and holds.brightness and not self._unpacking
        is_label = meaning.palette is not None or (self._alg == "mode" and stored.kind != "b")
        is_brightness &= not (self.is_derived or is_label)
        self._gain = self._deepening if is_brightness else 1
        self._opaque = scales[0] or scales[1] or 1
        self._alpha = None if meaning.is_premultiplied else meaning.alpha
        self._saturates = holds.saturated or not (asked or self.is_derived)
        # Whether a stored number stands for the same in the result as in the source.
        self.keeps_encoding = self.marker == meaning.marker and not (
            self.is_derived or self._unpacking or self._gain != 1
        )

        # Whether the kernels can take the stored numbers, or need them decoded into floats.
        numbers = [number for number in self._missing if not is_nan(number)]
        options = options | {"skipna": options["skipna"] or len(numbers) < len(self._missing)}
        # The kernels move a result off `nodata`, but not off another marker.
        new_marker = self.marker if numbers and self.marker != numbers[0] else None
        fits = self._always_fits(stored, windows, new_marker)
        # Floats would round such a sum, so the kernels take it, and an extreme tells an overflow.
        self._is_long_sum = self._alg == "sum" and not (fits or asked or self._has_gaps)
        self._is_direct = (
            len(numbers) <= 1
            and not (meaning.valid_range or source.mask or self._unpacking)
            and not (numbers and self.marker is not None and is_nan(self.marker))
            and self._alpha is None
            and self._gain == 1
            and (fits or self._is_long_sum or (self._saturates and new_marker is None))
        )
        if self._is_direct:
            own: Keywords = {"nodata": numbers[0] if numbers else None, "dtype": asked}
            if numbers and self.marker != own["nodata"]:
                own["fill_value"] = self.marker
            self._work, options = stored, options | own
        else:
            is_narrow = stored.itemsize == 1 or stored == np.float32
            self._work = np.dtype(np.float32 if is_narrow and not self._unpacking else np.float64)
            hides = self._alpha is not None and not self._alg.is_average
            options |= {"nodata": None, "skipna": self._may_skip(options) or hides}
            options["dtype"] = DType.f64 if self.is_derived else None
        self.tiling = TiledCall(source.data.shape, self._work, options)

    def of(self, tile: Tile) -> Array:
        """A tile's values. They are masked where there is a gap and no number to mark it."""
        x = self.tiling.read(self._source.data, tile)
        if self._is_direct:
            y = np.asarray(self._pool(x, tile))
            if self._is_long_sum:
                self._require_fit(int(y.min(initial=0)) - 1, int(y.max(initial=0)) + 1)
            return y
        with np.errstate(all="ignore"):
            x = self._decoded(x, tile)
            y = self._pool(x, tile) if self._alpha is None else self._pool_visible(x, tile)
            return self._encoded(y if self._gain == 1 else y * self._gain)

    def _pool(self, x: Array, tile: Tile) -> Any:
        return self.tiling.pool(x, tile, self._engine)

    def _may_skip(self, options: Keywords) -> bool:
        return bool(options["skipna"] or self._has_gaps)

    def _commutes(self, packing: ScaleOffset, options: Keywords) -> bool:
        """Whether the result of the stored numbers stands for the result of the values."""
        counts_zeros = (
            self._alg == "avg_include_padding"
            and options["padding_mode"] == "constant"
            and options["padding"] not in (0, "valid")
            and not self._may_skip(options)
        )
        return not (
            self.is_derived
            or (self._alg in SELECTING and (packing.scale < 0).any())
            or (counts_zeros and packing.offset.any())
            or (options["dtype"] and parse_dtype(options["dtype"]).is_float)
        )

    def _marker(self, given: float | None, holds: Holds) -> float | None:
        """The number for a gap in the result: the source's own, unless a value may be that too."""
        dtype, meaning = parse_dtype(self.dtype), self._source.meaning
        if given is not None and not is_nan(given):
            return held_by(dtype, "nodata", given)
        if not self._has_gaps:
            return None
        is_alike = not (self.is_derived or self._unpacking)
        own = meaning.marker if is_alike else None
        if dtype.is_float:
            keeps = holds.marker and own is not None and self.dtype.itemsize >= 4
            return own if keeps and abs(own or 0) <= np.finfo(self.dtype).max else math.nan
        if dtype == DType.boolean:
            return None
        least, most = dtype.bounds
        if own is not None and least <= own <= most and own == int(own):
            return int(own)
        low, high = meaning.valid_range or (-math.inf, math.inf)
        if not is_alike:
            return least or most
        return least if least < low else most if most > high else None

    def _always_fits(self, stored: np.dtype[Any], windows: TiledCall, marker: float | None) -> bool:
        """Whether the dtype holds every possible result, with `marker` to spare at one end."""
        source, result = parse_dtype(stored), parse_dtype(self.dtype)
        if result.is_float or source.is_float:
            return result.is_float
        (least, most), taps = source.bounds, math.prod(axis.kernel for axis in windows.axes)
        if self._alg in ("sum", "lp"):
            least, most = least * taps, max(most, -least) * taps
        elif self.is_derived:
            least, most = 0, (most - least) ** (2 if self._alg == "var" else 1)
        low, high = result.bounds
        return low <= least and most <= high and marker not in (least, most)

    def _decoded(self, stored: Array, tile: Tile) -> Array:
        x, source = stored.astype(self._work), self._source
        if self._unpacking:
            x *= self._by_sample(self._unpacking.scale, tile)
            x += self._by_sample(self._unpacking.offset, tile)
        for number in self._missing:
            x[stored == number] = np.nan
        if limits := source.meaning.valid_range:
            x[(stored < limits[0]) | (stored > limits[1])] = np.nan
        if source.mask:
            x[self.tiling.read(source.mask, tile)] = np.nan
        return x

    def _by_sample(self, numbers: Array, tile: Tile) -> Array:
        """One number, or one for each sample, in the shape that suits a tile's inputs."""
        axis = self._source.meaning.samples_axis
        if axis is None or numbers.size == 1:
            return numbers.reshape(())
        own = numbers[np.asarray(self.tiling.sources(axis, tile[axis]))]
        return np.reshape(own, (-1, *[1] * (len(tile) - 1 - axis)))

    def _pool_visible(self, x: Array, tile: Tile) -> Array:
        """Pool pixels with an alpha. A mean weighs them by it, and the others skip clear ones."""
        axis, alpha = self._source.meaning.samples_axis, self._alpha
        assert axis is not None and alpha is not None
        only = Span(range(alpha, alpha + 1), range(alpha, alpha + 1))
        opacity = self.tiling.read(self._source.data, [*tile[:axis], only, *tile[axis + 1 :]])
        samples = np.arange(self._source.data.shape[axis])[place_of(tile)[axis]]
        own = (*[slice(None)] * axis, samples == alpha)
        if self._alg.is_average:
            weights = opacity.astype(self._work)
            weights = np.where(np.isnan(x), x, weights) if self._has_gaps else weights
            x *= weights
            y, total = self._pool(x, tile), self._pool(weights, tile)
            y /= np.where(total == 0, 1, total)
            y[own] = np.broadcast_to(total, y.shape)[own]
        else:
            np.copyto(x, np.nan, where=opacity == 0)
            if not self.is_derived:
                x[own] = opacity
            y = self._pool(x, tile)
            if self.is_derived:  # of opacities, that would be no opacity
                y[own] = np.where(np.isnan(y[own]), 0, self._opaque / self._deepening)
            if self.marker is None:
                y[np.isnan(y)] = 0
        y[own] *= self._deepening / self._gain
        return np.asarray(y)

    def _encoded(self, exact: Array) -> Array:
        dtype, marker, is_gap = parse_dtype(self.dtype), self.marker, np.isnan(exact)
        if dtype.is_float:
            y = exact.astype(self.dtype)
        else:
            y = self._integers(np.rint(exact), is_gap, *dtype.bounds)
        if marker is None or is_nan(marker):
            return y if dtype.is_float or not is_gap.any() else np.ma.MaskedArray(y, is_gap)
        # A value must not read as a gap, so it moves to the nearest other number.
        if (is_taken := (y == marker) & ~is_gap).any():
            down, up = np.array(Gaps(reserved=marker).stand_ins(dtype), y.dtype)
            y[is_taken] = np.where(exact[is_taken] < marker, down, up)
        y[is_gap] = marker
        return y

    def _require_fit(self, *extremes: float) -> None:
        least, most = parse_dtype(self.dtype).bounds
        for extreme in extremes:
            if not (least <= extreme <= most or self._saturates):
                raise InvalidArguments(
                    f"{self._source.path} gives {extreme:g}, which {self.dtype} cannot hold; "
                    "pass a wider --dt"
                )

    def _integers(self, rounded: Array, is_gap: Array, least: float, most: float) -> Array:
        rounded[is_gap] = 0
        self._require_fit(rounded.min(initial=0), rounded.max(initial=0))
        top = rounded.dtype.type(most)  # which may have been rounded up
        top = top if int(top) <= most else np.nextafter(top, 0)
        return np.asarray(rounded.clip(least, top, out=rounded).astype(self.dtype))
