"""Keeping `nodata` for gaps: a result that lands on it moves to the nearest other value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pooldnn.codegen.conversions import as_stored
from pooldnn.codegen.values import Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.precision import Rounding
from pooldnn.pooling.gaps import Gaps

_HALF_MAGNITUDE = 0x7FFF


def off_nodata(
    b: VectorBuilder, gaps: Gaps, stage: OutputStage, stored_by: Callable[[OutputStage], Value]
) -> Value:
    """What `stored_by(stage)` gives, moved. Rounding down too tells on which side the truth is."""
    stored, dtype = stored_by(stage), stage.dtype
    if gaps.reserved is None:
        return stored
    reserved = as_stored(gaps.reserved, dtype)
    below, above = (b.constant(stored.type, as_stored(x, dtype)) for x in gaps.stand_ins(dtype))
    if dtype.is_float and dtype.size == 2 and gaps.reserved == 0:  # of either sign
        return b.select((stored & _HALF_MAGNITUDE).eq(0), above, stored)
    lands = stored.eq(reserved)
    if dtype.is_float or gaps.reserved in dtype.bounds:
        return b.select(lands, above, stored)
    moved = b.var(stored)
    with b.when(b.any(lands) if lands.type.lanes else lands, rarely=True):
        floored = stored_by(replace(stage, rounding=Rounding.floor))
        moved.value = b.select(lands, b.select(floored.eq(reserved), above, below), stored)
    return moved.value
