"""The arrays and the oracles that the tests of `pooldnn run` share."""

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from pooldnn.cli.shell import app

RGBA = np.random.default_rng(0).integers(0, 256, (32, 48, 4), np.uint8)
RGB, GREY = RGBA[..., :3].copy(), RGBA[..., 0].copy()
CLASSES, COLOURS = GREY % 5, RGB[0, :5]
HALVE = "-k", "2"
MEAN = *HALVE, "--alg=mean"


def halved(x):
    """The maxima of 2×2 blocks along the first two axes."""
    return x.reshape(len(x) // 2, 2, -1, 2, *x.shape[2:]).max((1, 3))


def blocks(x):
    """The 2×2 blocks of the last two axes, with each one's four values along a new last axis."""
    *outer, rows, columns = x.shape
    x = x.reshape(*outer, rows // 2, 2, columns // 2, 2).swapaxes(-3, -2)
    return x.reshape(*x.shape[:-2], 4)


def opened(name):
    with Image.open(name) as picture:
        return picture.copy()


def warning_of(*arguments):
    result = CliRunner().invoke(app, ["run", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stderr
