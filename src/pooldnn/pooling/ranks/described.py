"""Which pooling descriptors the ranking strategies take, and how they see one."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.core.attributes import Attributes
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.window import Axis, PaddingMode
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.view import StridedAxis, moving_strides
from pooldnn.pooling.desc import PoolingDesc, gaps_of
from pooldnn.pooling.ranks.keys import Keys
from pooldnn.pooling.ranks.problem import Ranks


def needs_ranks(desc: PoolingDesc) -> bool:
    return desc.alg in ("median", "mode")


def why_no_ranks(desc: PoolingDesc, isa: Isa) -> Refusal | None:
    if isa.scalable:
        return f"It has no {desc.alg} for scalable vectors."
    if desc.src.block or desc.dst_desc.block:
        return f"It has no {desc.alg} of blocked channels."
    if desc.attr != Attributes(rounding=desc.attr.rounding):
        return f"Its {desc.alg} takes no attribute but rounding."
    if any(axis.adaptive for axis in axes_of(desc)):
        return f"It has no {desc.alg} of uneven bins."
    return None


def ranks_of(desc: PoolingDesc, isa: Isa) -> Ranks:
    src, dst, gaps, windows = desc.src, desc.dst_desc, gaps_of(desc), axes_of(desc)
    strides = zip(moving_strides(src), moving_strides(dst), strict=True)
    axes = map(StridedAxis, (*(Axis(n, n) for n in src.dims[:2]), *windows), src.dims, strides)
    if desc.padding_mode != "constant":
        windows = tuple(axis.over_padding for axis in windows)
    is_clipped = any(axis.is_clipped for axis in windows)
    is_edge = desc.padding_mode == "constant" and not is_clipped  # which no window reads
    return Ranks.of(
        isa=isa,
        keys=Keys(src.dtype, desc.alg == "mode", gaps, stage_of(desc)),
        mode=PaddingMode.edge if is_edge else desc.padding_mode,
        has_holes=is_clipped or gaps.in_src or gaps.fewest > 0,
        axes=axes,
        quantile=desc.quantile,
    )
