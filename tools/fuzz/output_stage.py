"""The output stages as the manual states them. Nothing here calls pooldnn's own arithmetic."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tools.fuzz.comparing import require_between
from tools.fuzz.post_ops import propagate

_S32 = -(2**31), 2**31 - 1
_ROUNDINGS = {
    "floor": np.floor,
    "half_even": np.round,
    "half_up": lambda x: np.floor(x + 0.5),
    "half_away": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


@dataclass(frozen=True)
class Range:
    """The least and greatest right value of each element. An open element may hold anything."""

    low: np.ndarray
    high: np.ndarray
    is_open: np.ndarray | bool = False

    def check(self, what, got):
        require_between(what, np.where(self.is_open, self.low, got), self.low, self.high)


def scale_and_zero_point(quant):
    return (quant.scale, quant.zero_point) if quant else (1.0, 0)


def per_channel(numbers, like):
    """One number, or one a channel, in a shape that broadcasts to a tensor in logical order."""
    return np.array(numbers, like.dtype).reshape(-1, *(1,) * (like.ndim - 2))


def _limits(dtype):
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _nearest_float(x, dtype):
    """In one rounding, which a cast from f64 to 16 bits does not promise."""
    info = ml_dtypes.finfo(dtype)
    spacing = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant)
    return (np.round(x / spacing) * spacing).astype(dtype)


def _nearest_integer(x, dtype, rounding):
    low, high = _limits(dtype)
    whole = _ROUNDINGS[rounding](np.where(np.isnan(x), 0, x))
    stored = np.clip(whole, low, high).astype(dtype)
    stored[whole >= high] = high  # which a float may not hold
    return stored


def _quotient(total, divisor, rounding):
    """Of Python's integers, in object arrays."""
    if rounding == "floor":
        return total // divisor
    doubled = 2 * total + divisor
    up, is_tie = doubled // (2 * divisor), doubled % (2 * divisor) == 0
    goes_down = {"half_up": False, "half_away": up <= 0, "half_even": up % 2 == 1}[rounding]
    return np.where(is_tie & goes_down, up - 1, up)


def _whole(x):
    x = np.asarray(x)
    return x if x.dtype == object else x.astype(np.int64).astype(object)


def _fixed_point(total, divisor, stage, rounding):
    x = _quotient(total * 2 ** per_channel(stage.left_shift, total), divisor, rounding)
    x = np.clip(x, *_S32)
    if stage.multiplier is not None:
        x = np.clip(_quotient(x * per_channel(stage.multiplier, x), 2**31, "half_up"), *_S32)
    return _quotient(x, 2 ** per_channel(stage.right_shift, x), rounding)


@dataclass(frozen=True)
class OutputStage:
    dtype: object  # dst's
    attr: object
    quant: object  # dst's, or None

    @property
    def fixed_point(self):
        return getattr(self.attr, "fixed_point", None)

    def of_integers(self, total, divisor=1):
        """The one right value of `total / divisor`. Both are whole; no scale applies."""
        total, divisor = map(_whole, (total, divisor))
        (_, zero_point), rounding = scale_and_zero_point(self.quant), self.attr.rounding
        if stage := self.fixed_point:
            x = _fixed_point(total, divisor, stage, rounding) + zero_point
            x = np.clip(x, stage.low, stage.high)
        else:
            x = _quotient(total + zero_point * divisor, divisor, rounding)
        stored = np.clip(x, *_limits(self.dtype.numpy)).astype(self.dtype.numpy)
        return Range(stored, stored)

    @np.errstate(all="ignore")
    def of_reals(self, real, error, inputs, arithmetic):
        """What `real ± error` may become, when a kernel computes in the type `arithmetic`."""
        info = np.finfo(arithmetic)
        eps, operands = float(info.eps), (inputs[f"operands[{i}]"] for i in range(len(inputs)))

        def widened(error, x):
            return np.where(np.isfinite(x), error + 2 * eps * np.abs(x) + float(info.tiny), 0)

        error, is_open = widened(error, real), False
        for op in self.attr.post_ops:
            is_open |= np.isfinite(real) & (np.abs(real) > info.max)
            operand = None
            if op.operand:
                scale, zero_point = scale_and_zero_point(op.quant)
                operand = scale * (next(operands).astype(np.float64) - zero_point)
            real, error, is_unknown = propagate(op, real, widened(error, real), operand, eps)
            error, is_open = widened(error, real), is_open | is_unknown
        scale, zero_point = scale_and_zero_point(self.quant)
        error = widened(error + 2 * eps * abs(zero_point) * scale, real)
        if self.attr.post_ops:
            is_open |= np.isfinite(real) & (np.abs(real) > info.max)
        return Range(self._stored(real - error), self._stored(real + error), is_open)

    def _stored(self, real):
        if self.dtype.is_float:
            return _nearest_float(real, self.dtype.numpy)
        scale, zero_point = scale_and_zero_point(self.quant)
        return _nearest_integer(real / scale + zero_point, self.dtype.numpy, self.attr.rounding)
