"""The closed forms of window geometry, against counting tap by tap."""

import itertools

import pytest

from pooldnn import InvalidArguments
from pooldnn.core.window import adaptive_axis, sliding_axes


def window_starts(size, kernel, stride, dilation, before, after, ceil_mode):
    extent, usable = (kernel - 1) * dilation + 1, size + min(after, 0)
    overhang = stride - 1 if ceil_mode else 0
    starts = range(-before, size + after - extent + overhang + 1, stride)
    return [s for s in starts if usable > 0 and not (ceil_mode and s >= usable)]


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_sliding_windows(ceil_mode):
    ranges = (1, 2, 3, 7), (1, 2, 3), (1, 2, 3, 5), (1, 2, 4, 5), range(7), (-2, -1, 0, 1, 3, 8)
    for case in itertools.product(*ranges):
        size, kernel, stride, dilation, before, after = case
        arguments = [size], [kernel], [stride], [dilation], ((before, after),), ceil_mode
        if not (starts := window_starts(*case, ceil_mode)):
            with pytest.raises(InvalidArguments, match="no output window"):
                sliding_axes(*arguments)
            continue
        (axis,) = sliding_axes(*arguments)
        usable, outputs = size + min(after, 0), range(axis.out)
        real = [[k for k in range(kernel) if 0 <= s + k * dilation < usable] for s in starts]
        padded = [sum(s + k * dilation < size + after for k in range(kernel)) for s in starts]
        assert [axis.start(o) for o in outputs] == starts, case
        assert [list(axis.taps(o)) for o in outputs] == real, case
        assert [axis.padded_taps(o) for o in outputs] == padded, case
        assert list(axis.interior) == [o for o in outputs if len(real[o]) == kernel], case
        assert axis.has_empty_window == ([] in real), case


def test_adaptive_bins():
    for size, out in itertools.product(range(1, 30), repeat=2):
        axis = adaptive_axis(size, out)
        bins = [range(o * size // out, -(-(o + 1) * size // out)) for o in range(out)]
        assert [[axis.start(o) + k for k in axis.taps(o)] for o in range(out)] == [*map(list, bins)]
        assert axis.kernel == max(map(len, bins)), (size, out)
