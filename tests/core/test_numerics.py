"""The references' rounding, against Python's exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from pooldnn.core import numerics

HALF = Fraction(1, 2)
ROUNDINGS = {
    "half_even": round,
    "half_away": lambda x: math.floor(abs(x) + HALF) * (1 if x > 0 else -1),
    "half_up": lambda x: math.floor(x + HALF),
    "floor": math.floor,
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("divisor", [1, 2, 3, 4, 14, -2, -7])
def test_integer_quotients(rounding, divisor):
    totals = [*range(-45, 45), 2**61 + 1, -(2**61) - 1]
    quotients = numerics.divide_exactly(np.array(totals, object), divisor, rounding)
    assert quotients.tolist() == [ROUNDINGS[rounding](Fraction(t, divisor)) for t in totals]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_floats_on_and_beside_a_tie(rounding):
    ties = np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, -(2**23) - 1])
    x = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    expected = [ROUNDINGS[rounding](Fraction(value)) for value in x.tolist()]
    assert numerics.round_float(x, rounding).tolist() == expected
