"""Telling a wrong result from one that rounded differently."""

import numpy as np


class Mismatch(AssertionError):
    """A kernel did something wrong."""


def _require(good, what, got, **expected):
    if good.all():
        return
    first = tuple(np.argwhere(~good)[0].tolist())
    wanted = ", ".join(f"{name} {values[first]}" for name, values in expected.items())
    raise Mismatch(
        f"{what}: {np.count_nonzero(~good)} of {good.size} are wrong; "
        f"the first, at {first}, is {got[first]} ({wanted})"
    )


@np.errstate(all="ignore")
def require_equal(what, got, expected):
    """By value: any NaN is as good as another, and so is a zero of either sign."""
    same = (got == expected) | ((got != got) & (expected != expected))
    _require(same, what, got, expected=expected)


@np.errstate(all="ignore")
def require_between(what, got, low, high):
    inside = ((low <= got) & (got <= high)) | ((got != got) & ((low != low) | (high != high)))
    _require(inside, what, got, least=low, most=high)
