"""The indices of `return_indices`, from a workspace that numbers the taps of each window."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pooldnn.core.descriptor import axes_of
from pooldnn.core.dtypes import Array
from pooldnn.core.layouts import dense_strides, memory_order
from pooldnn.core.window import Axis
from pooldnn.functional.folding import Ints
from pooldnn.pooling.desc import PoolingDesc, gaps_of

_FEW_CHANNELS = 16


def write_indices(offsets: Array, desc: PoolingDesc, indices: Array) -> None:
    """Fill `indices`. A winner in the padding has that of the element it repeats, and a gap -1."""
    axes, sizes, mode = axes_of(desc), desc.src.dims[2:], desc.padding_mode
    won = np.maximum(offsets, 0) if gaps_of(desc).fewest else offsets
    write_positions(won, axes, sizes, indices)
    for edge in _edges(axes) if mode != "constant" else ():
        taps = np.unravel_index(won[:, :, *edge], [axis.kernel for axis in axes])
        starts = np.ix_(*(a.start(np.arange(a.out)[at]) for a, at in zip(axes, edge, strict=True)))
        parts = zip(axes, starts, taps, strict=True)
        at = [mode.source(start + tap * axis.dilation, axis.size) for axis, start, tap in parts]
        indices[:, :, *edge] = np.ravel_multi_index(at, sizes)
    if won is not offsets:
        indices[offsets < 0] = -1


def _edges(axes: Sequence[Axis]) -> Iterator[list[slice]]:
    """Blocks of outputs that hold all whose windows reach the padding."""
    for number, own in enumerate(axes):
        for end in slice(own.interior.start), slice(own.interior.stop, None):
            yield [end if other == number else slice(None) for other in range(len(axes))]


def write_positions(offsets: Array, axes: Sequence[Axis], sizes: Ints, positions: Array) -> None:
    """Fill `positions` within the pooled axes, from a workspace's `offsets` within windows."""
    kernel = [axis.kernel for axis in axes]
    use_table = math.prod(kernel) <= offsets.size
    taps = np.unravel_index(np.arange(math.prod(kernel)) if use_table else offsets, kernel)
    steps = dense_strides(sizes)
    within = sum(t * a.dilation * s for t, a, s in zip(taps, axes, steps, strict=True))
    starts = np.ix_(*(a.start(np.arange(a.out)) * s for a, s in zip(axes, steps, strict=True)))
    order = memory_order(positions.shape, positions.strides)  # `take` works in C order
    in_order = positions.transpose(order)
    if use_table:
        np.take(within, offsets.transpose(order), out=in_order, mode="clip")
    else:
        positions[...] = within
    if order[-1] != 1 or not 1 < positions.shape[1] < _FEW_CHANNELS:
        positions += sum(starts)
        return
    # NumPy would loop over a pixel's few channels, unless it is given whole rows.
    row = np.empty_like(positions[(slice(1), slice(None), *[slice(1)] * (len(axes) - 1))])
    row[...] = starts[-1]
    positions += row
    positions += sum(starts[:-1])
