"""Pooling as plain loops, to be checked by eye.

Tensors are (planes, D, H, W). A window table has one row an output: the first real tap's position,
the number of real taps, their spacing, and the first real tap's number within the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import compiling

Tables = tuple[Array, Array, Array]
Function = TypeVar("Function", bound=Callable[..., object])


def _helper(function: Function) -> Function:
    return cast(Function, numba.njit(nogil=True, error_model="numpy")(function))


def _compiled(function: Function) -> Function:
    dispatcher: Any = _helper(function)

    def call(*arguments: object) -> None:
        with compiling:
            loop = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        loop(*arguments)

    return cast(Function, call)


@_helper
def _window(tables: Tables, od: int, oh: int, ow: int) -> Iterator[tuple[int, int, int]]:
    """The real elements of one window, in row-major order."""
    depth, height, width = tables[0][od], tables[1][oh], tables[2][ow]
    for d in range(depth[1]):
        for h in range(height[1]):
            for w in range(width[1]):
                yield depth[0] + d * depth[2], height[0] + h * height[2], width[0] + w * width[2]


@_compiled
def find_winners(x: Array, is_value: Array, tables: Tables, is_max: bool, winners: Array) -> None:
    """The (d, h, w) of each window's first extreme value, or of its first NaN."""
    for plane, od, oh, ow in np.ndindex(winners.shape[:4]):
        best, is_first = (0, 0, 0), True
        for position in _window(tables, od, oh, ow):
            leader, value = x[plane][best], x[plane][position]
            beats = value > leader if is_max else value < leader
            wins = is_first or (leader == leader and (beats or value != value))
            if wins and is_value[plane][position]:
                best, is_first = position, False
        for axis in range(3):
            winners[plane, od, oh, ow, axis] = best[axis]


@_compiled
def add_up(x: Array, tables: Tables, sums: Array) -> None:
    for plane, od, oh, ow in np.ndindex(sums.shape):
        for position in _window(tables, od, oh, ow):
            sums[plane, od, oh, ow] += x[plane][position]


@_compiled
def take_norms(x: Array, tables: Tables, p: float, norms: Array) -> None:
    """Scaled by a power of two near the largest magnitude, so that no power overflows."""
    for plane, od, oh, ow in np.ndindex(norms.shape):
        largest = 0.0
        for position in _window(tables, od, oh, ow):
            largest = np.maximum(largest, abs(x[plane][position]))
        if p == np.inf or not 0 < largest < np.inf:
            norms[plane, od, oh, ow] = largest
            continue
        # A power of two keeps small integers exact, but only the largest itself bounds a high p.
        unit = 2.0 ** (np.floor(np.log2(largest)) - 1) if p <= 2 and largest > 1e-300 else largest
        total = 0.0
        for position in _window(tables, od, oh, ow):
            total += (abs(x[plane][position]) / unit) ** p
        norms[plane, od, oh, ow] = unit * (np.sqrt(total) if p == 2 else total ** (1 / p))


@_compiled
def add_squared_deviations(x: Array, is_value: Array, tables: Tables, squares: Array) -> None:
    """Measured from the first value, so that equal ones give exactly 0."""
    for plane, od, oh, ow in np.ndindex(squares.shape):
        first, total, count = 0.0, 0.0, 0
        for position in _window(tables, od, oh, ow):
            if is_value[plane][position]:
                first = first if count else x[plane][position]
                total, count = total + (x[plane][position] - first), count + 1
        for position in _window(tables, od, oh, ow):
            if is_value[plane][position]:
                squares[plane, od, oh, ow] += (x[plane][position] - first - total / count) ** 2


@_compiled
def find_middles(x: Array, is_value: Array, tables: Tables, part: float, pairs: Array) -> None:
    """The values around that quantile of each window, or for a `part` below 0 its mode twice.

    A NaN, which sorts last, beats both.
    """
    for plane, od, oh, ow in np.ndindex(pairs.shape[:4]):
        window = _window(tables, od, oh, ow)
        values = np.sort(np.array([x[plane][at] for at in window if is_value[plane][at]]))
        if not len(values):
            continue
        position = part * (len(values) - 1)
        low, high = int(np.floor(position)), int(np.ceil(position))
        if values[-1] != values[-1]:
            low = high = len(values) - 1
        elif part < 0:
            repeats = np.searchsorted(values, values, "right") - np.arange(len(values))
            low = high = int(np.argmax(repeats))
        pairs[plane, od, oh, ow, 0], pairs[plane, od, oh, ow, 1] = values[low], values[high]


@_compiled
def spread(dy: Array, tables: Tables, dx: Array) -> None:
    for plane, od, oh, ow in np.ndindex(dy.shape):
        for position in _window(tables, od, oh, ow):
            dx[plane][position] += dy[plane, od, oh, ow]


@_compiled
def route(dy: Array, workspace: Array, tables: Tables, kernel: Array, dx: Array) -> None:
    """Send each gradient to its window's winner. An offset that names no real tap is dropped."""
    for plane, od, oh, ow in np.ndindex(dy.shape):
        depth, height, width = tables[0][od], tables[1][oh], tables[2][ow]
        offset = workspace[plane, od, oh, ow]
        d = offset // (kernel[1] * kernel[2]) - depth[3]
        h = offset // kernel[2] % kernel[1] - height[3]
        w = offset % kernel[2] - width[3]
        if 0 <= d < depth[1] and 0 <= h < height[1] and 0 <= w < width[1]:
            position = depth[0] + d * depth[2], height[0] + h * height[2], width[0] + w * width[2]
            dx[plane][position] += dy[plane, od, oh, ow]


@_compiled
def spread_norms(dy: Array, x: Array, norms: Array, tables: Tables, p: float, dx: Array) -> None:
    """A zero has no gradient. At p = inf the first largest magnitude takes all of it."""
    for plane, od, oh, ow in np.ndindex(dy.shape):
        norm = norms[plane, od, oh, ow]
        for position in _window(tables, od, oh, ow):
            value = x[plane][position]
            if value == 0 or (p == np.inf and abs(value) < norm):
                continue
            share = 1.0 if p == np.inf else (abs(value) / norm) ** (p - 1)
            dx[plane][position] += dy[plane, od, oh, ow] * np.sign(value) * share
            if p == np.inf:
                break
