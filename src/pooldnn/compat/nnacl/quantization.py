"""NNACL's int8 output stage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pooldnn.compat.nnacl.parameter import ActType, ConvParameter, ConvQuantArg, QuantArg
from pooldnn.compat.nnacl.translation import activation
from pooldnn.core import checks
from pooldnn.core.attributes import FixedPoint, FixedPointAttributes, Quantization
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.numerics import round_float

_FILTER_PER_CHANNEL = 2
_MAX_SHIFT = 31


@np.errstate(over="ignore", under="ignore")
def init_conv_quant_arg(conv_param: ConvParameter) -> ConvQuantArg:
    """A copy of `conv_quant_arg` in which all that was left empty has NNACL's value."""
    checks.instance("conv_param", conv_param, ConvParameter)
    given = checks.instance("conv_quant_arg", conv_param.conv_quant_arg, ConvQuantArg)
    if given.per_channel not in (0, _FILTER_PER_CHANNEL):
        raise invalid("per_channel", given.per_channel, "only the filter (2) may be per channel")
    counts = {conv_param.output_channel} if given.per_channel else {1, conv_param.output_channel}
    (src,) = _quant_args("input_quant_args", given.input_quant_args, {1})
    (dst,) = _quant_args("output_quant_args", given.output_quant_args, {1})
    filters = _quant_args("filter_quant_args", given.filter_quant_args, counts)

    reals = [float(np.float32(src.scale) * np.float32(each.scale)) / dst.scale for each in filters]
    if math.inf in reals:
        raise invalid("input_quant_args", given.input_quant_args, "the scales' product overflows")
    multipliers, exponents = zip(*map(_quantize_multiplier, reals), strict=True)
    low, high = DType.s8.bounds
    if (act := activation(conv_param)) != ActType.No:
        low = dst.zp
    if act == ActType.Relu6:
        six = np.float32(6) / np.float32(dst.scale) + np.float32(dst.zp)
        high = int(min(high, round_float(np.array(six), "half_away").item()))

    def filled(name: str, derived: Sequence[int], least: int, most: int) -> list[int]:
        value = getattr(given, name)
        if not (items := _items(value)):
            return list(derived)
        if len(items) != len(derived):
            raise invalid(name, value, f"needs {len(derived)} values, or none")
        return [checks.integer(name, item, least, most) for item in items]

    return ConvQuantArg(
        [src],
        filters,
        [dst],
        reals,
        filled("left_shift", [max(e, 0) for e in exponents], 0, checks.LIMIT),
        filled("right_shift", [min(e, 0) for e in exponents], -checks.LIMIT, 0),
        filled("quant_multiplier", multipliers, 0, checks.LIMIT),
        filled("out_act_min", [low], *DType.s8.bounds),
        filled("out_act_max", [high], *DType.s8.bounds),
        _FILTER_PER_CHANNEL if len(filters) > 1 else given.per_channel,
    )


def attributes(param: ConvParameter) -> FixedPointAttributes:
    quant = init_conv_quant_arg(param)
    (low,), (high,) = quant.out_act_min, quant.out_act_max
    if low > high:
        raise invalid("out_act_min", low, f"exceeds out_act_max={high}")
    # A longer left shift saturates just the same, and a longer right shift leaves 0.
    pairs = zip(quant.quant_multiplier, quant.right_shift, strict=True)
    stage = FixedPoint(
        left_shift=tuple(min(shift, _MAX_SHIFT) for shift in quant.left_shift),
        multiplier=tuple(factor if shift >= -_MAX_SHIFT else 0 for factor, shift in pairs),
        right_shift=tuple(min(-shift, _MAX_SHIFT) for shift in quant.right_shift),
        low=low,
        high=high,
    )
    zero_points = [each.zp for each in quant.filter_quant_args]
    return FixedPointAttributes(
        src_quant=Quantization(1, quant.input_quant_args[0].zp),
        weights_quant=Quantization(1, zero_points if any(zero_points) else 0),
        dst_quant=Quantization(1, quant.output_quant_args[0].zp),
        rounding="half_away",
        fixed_point=stage,
    )


def _items(value: Any) -> list[Any]:
    """What a C pointer points at: a sequence, or one value alone."""
    return list(value) if checks.is_sequence(value) else [value]


def _quant_args(field: str, given: object, counts: set[int]) -> list[QuantArg]:
    args = [checks.instance(field, item, QuantArg) for item in _items(given)]
    if len(args) not in counts:
        wanted = " or ".join(map(str, sorted(counts)))
        raise invalid(field, given, f"int8 needs {wanted} QuantArg here, not {len(args)}")
    checked = []
    for arg in args:
        scale = float(np.float32(checks.real(f"{field}.scale", arg.scale)))
        if not 0 < scale < math.inf:
            raise invalid(f"{field}.scale", arg.scale, "must be positive and finite as an f32")
        checked.append(QuantArg(scale, checks.integer(f"{field}.zp", arg.zp, *DType.s8.bounds)))
    return checked


def _quantize_multiplier(real: float) -> tuple[int, int]:
    """`real` as a multiplier in units of 2**-31, and a power of two."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    return (multiplier // 2, exponent + 1) if multiplier == 2**31 else (multiplier, exponent)
