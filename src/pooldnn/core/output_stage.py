"""What turns a primitive's result into what is stored, and its model in NumPy.

`kernel.output` emits the same arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from pooldnn.core import numerics
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.formula import Argument, Formula
from pooldnn.core.precision import Rounding

PER_CHANNEL_FIELDS = ("unit", "left_shift", "multiplier", "right_shift")


class Arithmetic(StrEnum):
    real = "real"  # through floats: the unit, the formula, then dst's quantization
    exact = "exact"  # from integers to integers, with no float between
    fixed_point = "fixed_point"  # as `FixedPoint` describes it
    typed = "typed"  # the formula alone, from src as it is stored to dst as it is stored


@dataclass(frozen=True)
class OutputStage:
    """A tuple has one number for each channel. An empty one stands for a table in memory."""

    arithmetic: Arithmetic
    dtype: DType  # of dst
    real: DType  # of the float steps
    formula: Formula  # of the result, and then of the operands
    unit: float | tuple[float, ...] = 1.0  # what one unit of the result is worth
    scale: float = 1.0
    zero_point: int = 0
    rounding: Rounding = Rounding.half_even
    left_shift: int | tuple[int, ...] = 0
    multiplier: int | tuple[int, ...] | None = None
    right_shift: int | tuple[int, ...] = 0
    bounds: tuple[int, int] = DType.s32.bounds

    def with_unit(self, unit: float | tuple[float, ...], *, is_exact: bool) -> OutputStage:
        """`is_exact`: the result is an integer, and its unit is dst's own."""
        if self.arithmetic == Arithmetic.fixed_point:
            return self
        if is_exact and not self.has_formula and not self.dtype.is_float:
            return replace(self, arithmetic=Arithmetic.exact, scale=1.0)
        return replace(self, unit=unit)

    @property
    def has_formula(self) -> bool:
        return not isinstance(self.formula, Argument)

    @property
    def changes_nothing(self) -> bool:
        """Whether a result in dst's dtype, with dst's zero point, may be stored as it is."""
        is_plain = self.dtype.is_float and self.unit == 1 and not self.has_formula
        return is_plain or self.arithmetic == Arithmetic.exact

    @np.errstate(all="ignore")
    def apply(self, result: Array, operands: Sequence[Array] = (), divisor: Any = 1) -> Array:
        """Finish `result / divisor`, from which src's zero point is gone. Channels lie last.

        Operands are as stored, and broadcast to the result.
        """
        if self.arithmetic == Arithmetic.typed:
            return self.formula.compute([result, *operands])
        divisor = np.asarray(divisor)
        if self.arithmetic == Arithmetic.fixed_point:
            return self._fixed_point(result.astype(object), divisor)
        if self.arithmetic == Arithmetic.exact:
            total = result + self.zero_point * divisor
            return numerics.cast(numerics.divide_exactly(total, divisor, self.rounding), self.dtype)
        number = self.real.numpy.type
        x = result.astype(number) * np.asarray(self.unit, number) / divisor.astype(number)
        x = self.formula.compute([x, *operands]).astype(number, copy=False)
        if not self.dtype.is_float:
            x = x / number(self.scale) + number(self.zero_point)
        return numerics.cast(x, self.dtype, self.rounding)

    def _fixed_point(self, result: Array, divisor: Array) -> Array:
        shifted = result * 2 ** np.asarray(self.left_shift).astype(object)
        x = numerics.divide_exactly(shifted, divisor, self.rounding)
        x = np.clip(x, *DType.s32.bounds).astype(np.int64)
        if self.multiplier is not None:
            x = np.clip((x * np.asarray(self.multiplier) + 2**30) >> 31, *DType.s32.bounds)
        x = numerics.divide_exactly(x, 1 << np.asarray(self.right_shift), self.rounding)
        return numerics.cast(np.clip(x + self.zero_point, *self.bounds), self.dtype)
