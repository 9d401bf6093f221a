"""How exact a product must be, and how a result is rounded."""

from enum import StrEnum


class Precision(StrEnum):
    full = "full"
    fast = "fast"  # a permission, which no kernel is bound to use


class Rounding(StrEnum):
    half_even = "half_even"
    half_away = "half_away"
    half_up = "half_up"
    floor = "floor"
