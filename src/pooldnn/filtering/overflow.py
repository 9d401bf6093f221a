"""Sums of float64 that overflow on the way to a result that fits. They are made again, smaller.

Every other dtype is summed in a type with room to spare.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.filtering.desc import Filter

_LARGEST = float(np.finfo(np.float64).max)
_TERMS_A_TAP = 4  # a tap may join its mirror image, and each be measured from the anchor


def is_possible(what: Filter, x: Array, out: Array) -> bool:
    """Whether the dtypes or the constant padding allow it, whatever x holds."""
    if what.reduction.is_extremum or out.dtype.kind in "iub":
        return False
    is_wide = x.dtype.kind == "f" and x.itemsize == 8
    return is_wide or _is_huge(what, what.fill)


def is_at_hand(what: Filter, x: Array) -> bool:
    """Whether x or the constant padding holds a number that is large enough."""
    ends = np.fmin.reduce(x, axis=None), np.fmax.reduce(x, axis=None), what.fill
    return any(_is_huge(what, float(end)) for end in ends)


@np.errstate(all="ignore")
def mend(what: Filter, x: Array, out: Array, apply: Callable[[Filter, Array, Array], bool]) -> None:
    """Replace the results that are not finite. Shrinking would cost the tiniest others digits."""
    scale = 2.0 ** -math.frexp(_growth(what))[1]
    shrunk = np.multiply(x, scale, dtype=np.float64, order="C")
    apply(what._replace(fill=what.fill * scale), shrunk, shrunk)
    np.copyto(out, np.divide(shrunk, scale, out=shrunk), "unsafe", ~np.isfinite(out))


def _is_huge(what: Filter, number: float) -> bool:
    return bool(number) and abs(number) * _growth(what) > _LARGEST


def _growth(what: Filter) -> float:
    """How many times larger than the largest element a partial sum can be."""
    if what.reduction == "mean":
        return math.prod(span.taps for span in what.spans)
    return math.prod(_TERMS_A_TAP * max(1, sum(map(abs, each))) for each in what.factors)
