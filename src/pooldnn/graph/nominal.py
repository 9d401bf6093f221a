"""Dispatching a convolution alike for pictures of every size, so that its weights keep one form."""

from __future__ import annotations

import math
from typing import NamedTuple

from pooldnn.convolution.desc import BaseConvolutionDesc
from pooldnn.core.cache import memoized
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Error
from pooldnn.core.memory_desc import MemoryDesc, format_tag, is_channels_last
from pooldnn.runtime.dispatch import PrimitiveDesc, implementation_of, program_of
from pooldnn.runtime.engine import Engine, registered_on

# Networks double their channels where they halve the picture. This is 112 pixels at 64 channels.
_SIDE_BY_CHANNELS = 7168
_SHORTEST_SIDE, _LONGEST_SIDE = 14, 224
_LAYERS_KEPT = 2048
_SIZED_FIELDS = {"src", "dst", "attr", "padding", "output_padding", "format_version"}


class _Tensor(NamedTuple):
    channels: int
    dtype: DType
    is_channels_last: bool

    @classmethod
    def of(cls, md: MemoryDesc) -> _Tensor:
        return cls(md.dims[1], md.dtype, is_channels_last(md))

    def desc(self, sizes: tuple[int, ...]) -> MemoryDesc:
        tag = format_tag(len(sizes), channels_last=self.is_channels_last)
        return MemoryDesc((1, self.channels, *sizes), self.dtype, tag)


class _Choice(NamedTuple):
    impl: str
    strategy: str
    winograd_unit: int | None


def for_any_picture(desc: Descriptor, engine: Engine) -> PrimitiveDesc:
    """What the layer's nominal picture gets, if that takes this one. History has no say."""
    if not isinstance(desc, BaseConvolutionDesc) or any(
        impl.declines(desc) is None for impl in registered_on(engine)
    ):
        return PrimitiveDesc(desc, engine)
    names = (name for name in type(desc).model_fields if name not in _SIZED_FIELDS)
    fields = tuple((name, getattr(desc, name)) for name in names)
    tensors = _Tensor.of(desc.src), _Tensor.of(desc.dst_desc)
    try:
        if choice := _nominal_choice(type(desc), fields, *tensors, engine.isa):
            unit = choice.winograd_unit
            fixed = desc.model_copy(update={"winograd_unit": unit}) if unit else desc
            return PrimitiveDesc(fixed, engine, impl=choice.impl, strategy=choice.strategy)
    except Error:
        pass
    return PrimitiveDesc(desc, engine)


@memoized(_LAYERS_KEPT)
def _nominal_choice(
    kind: type[BaseConvolutionDesc],
    fields: tuple[tuple[str, object], ...],
    src: _Tensor,
    dst: _Tensor,
    isa: str,
) -> _Choice | None:
    given, engine = dict(fields), Engine(isa=isa)
    rank = len(given["kernel"])  # type: ignore[arg-type]
    side = _SIDE_BY_CHANNELS / math.sqrt(max(src.channels * dst.channels, 1))
    side = min(max(side, _SHORTEST_SIDE), _LONGEST_SIDE)
    desc = kind(src=src.desc((round(side ** (2 / rank)),) * rank), padding="same_upper", **given)
    pd = PrimitiveDesc(desc.model_copy(update={"dst": dst.desc(desc.dst_desc.dims[2:])}), engine)
    if (program := program_of(pd)) is None:
        return None
    plan = program.plan
    unit = getattr(plan, "winograd_unit", None)
    return _Choice(implementation_of(pd).name, plan.name, unit)
