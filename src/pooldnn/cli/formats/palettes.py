"""The colours of a picture that stores indices into a palette."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.cli.formats.meaning import Lazy, Source, Where
from pooldnn.core.dtypes import Array


def opaque(colours: Array) -> Array:
    """A palette from rows of red, green and blue."""
    return np.pad(colours.astype(np.uint8), [(0, 0), (0, 1)], constant_values=255)


def with_colours(source: Source, nodata: float | None) -> Source:
    """A palette's colours in place of its indices. A gap becomes transparent."""
    meaning, indices, mask = source.meaning, source.data, source.mask
    assert meaning.palette is not None
    palette = meaning.palette.copy()
    gaps = meaning.missing if nodata is None else (nodata, *meaning.missing)
    palette[np.isin(range(len(palette)), gaps), 3] = 0
    samples = 4 if mask or palette[:, 3].min() < 255 else 3
    palette = palette[:, :samples]

    def colours(where: Where) -> Array:
        x = palette[:, where[-1]].take(indices[where[:-1]], axis=0, mode="clip")
        if mask:
            x[mask[where[:-1]]] = 0
        return np.asarray(x)

    coloured = replace(
        meaning,
        letters=f"{meaning.letters}S",
        colour="rgb",
        alpha=3 if samples == 4 else None,
        is_picture=True,
        palette=None,
        missing=(),
        packing=None,
        bands=(),
    )
    return Source(source.path, Lazy((*indices.shape, samples), palette.dtype, colours), coloured)
