"""Draw docs/arrays.png: `python -m tools.arrays_picture`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import pooldnn as dnn
from pooldnn import ndimage

TARGET = Path(__file__).parents[1] / "docs" / "arrays.png"
SIDE, BLOCK, MARGIN, CAPTION = 192, 8, 8, 22
COLD, WARM, GAP = (20, 60, 140), (250, 215, 110), (235, 235, 235)


def terrain(rng, sigma):
    """A smooth random field from 0 to 1."""
    x = ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), sigma)
    return (x - x.min()) / np.ptp(x)


def painted(x):
    colours = np.add(COLD, x[..., None] * np.subtract(WARM, COLD))
    pixels = np.where(np.isnan(colours), GAP, colours).astype(np.uint8)
    return Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.NEAREST)


def panels():
    rng = np.random.default_rng(3)
    is_gap = (terrain(rng, 14) > 0.68) | (rng.random((SIDE, SIDE)) < 0.05)
    ocean = np.where(is_gap, np.nan, terrain(rng, 18))
    yield "A grid with gaps", ocean
    yield f"avg_pool({BLOCK}, skipna=True)", dnn.avg_pool(ocean, BLOCK, skipna=True)
    steps = np.round(terrain(rng, 12) * 4) / 4
    speckled = np.where(rng.random(steps.shape) < 0.15, rng.integers(0, 2, steps.shape), steps)
    yield "A speckled picture", speckled
    yield "median_filter(5)", ndimage.median_filter(speckled, 5)


def main():
    shown = list(panels())
    page = Image.new("RGB", (len(shown) * (SIDE + MARGIN) - MARGIN, SIDE + CAPTION), "white")
    for index, (caption, x) in enumerate(shown):
        left = index * (SIDE + MARGIN)
        page.paste(painted(x), (left, 0))
        ImageDraw.Draw(page).text((left + 2, SIDE + 3), caption, "black", font_size=13)
    page.quantize(48, dither=Image.Dither.NONE).save(TARGET, optimize=True)


if __name__ == "__main__":
    main()
