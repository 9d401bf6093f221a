"""Calls of `pooldnn.ndimage`. They have no descriptor, so their plans are caught on the way."""

import itertools
from functools import partial
from unittest import mock

import numpy as np

import pooldnn as dnn

_TARGETS = "avx512", "avx2", "sse41", "neon", "rv64gc"  # filters have no scalable kernel
_MODES = "reflect", "constant", "nearest", "mirror", "wrap"
_PICTURES = {"grey": (90, 700), "rgb": (90, 300, 3)}
_DIAMOND = np.add.outer(*[abs(np.arange(-4, 5))] * 2) <= 4

# name: the function, and its window
_CALLS = {
    "max3": ("maximum_filter", {"size": 3}),
    "min301": ("minimum_filter", {"size": (9, 301)}),
    "box3": ("uniform_filter", {"size": 3}),
    "box14": ("uniform_filter", {"size": 14}),
    "gaussian1": ("gaussian_filter", {"sigma": 1}),
    "gaussian8": ("gaussian_filter", {"sigma": 8, "order": (0, 1)}),
    "weights": ("correlate", {"weights": np.full((5, 5), 0.04)}),
    "diamond": ("maximum_filter", {"footprint": _DIAMOND}),
    "heights": ("grey_erosion", {"structure": np.eye(3)}),
}


class _Caught(Exception):
    pass


def _first_program(call, shape, dtype, mode, engine):
    from pooldnn import ndimage

    def catch(programs):
        raise _Caught(*programs)

    function, window = _CALLS[call]
    with (
        mock.patch("pooldnn.functional.arrays.default_engine", lambda: engine),
        mock.patch("pooldnn.filtering.calls.load", catch),
    ):
        try:
            getattr(ndimage, function)(np.zeros(shape, dtype), mode=mode, axes=(0, 1), **window)
        except _Caught as caught:
            return caught.args[0]
    raise dnn.Error(f"{function} loaded no kernel")


def filters():
    """By name: a function from an engine to the program, and the target."""
    modes, others = itertools.cycle(_MODES), itertools.cycle(["u2", "f8", "i2", "i8"])
    found = {}
    for call, (picture, shape) in itertools.product(_CALLS, _PICTURES.items()):
        variants = [*itertools.product(_TARGETS, ["u1", "f4"]), (_TARGETS[0], next(others))]
        for (target, dtype), mode in zip(variants, modes, strict=False):
            program = partial(_first_program, call, shape, dtype, mode)
            found[f"filter-{call}-{picture}-{mode}-{dtype}-{target}"] = program, target
    return found
