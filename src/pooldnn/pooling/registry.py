"""The ranking of pooling implementations, and the gate of each family."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.core.attributes import Attributes, fixed_point_of, operand_descs
from pooldnn.core.checks import LIMIT
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.layouts import format_tag
from pooldnn.core.lazy import compiling
from pooldnn.core.memory_desc import is_channels_last, matches_tag
from pooldnn.core.output_stage import Arithmetic
from pooldnn.kernel.plan import Plan, Refusal
from pooldnn.kernel.view import why_too_large
from pooldnn.pooling.bins import Bins
from pooldnn.pooling.bordered import Bordered, Tiles, has_border, why_no_tiles
from pooldnn.pooling.desc import PoolingDesc, gaps_of, taps_of
from pooldnn.pooling.direct import Direct
from pooldnn.pooling.flat import Flat
from pooldnn.pooling.gaps import Gaps
from pooldnn.pooling.gather import Gather
from pooldnn.pooling.problem import Problem, problem_of
from pooldnn.pooling.ranks.columns import Columns
from pooldnn.pooling.ranks.described import needs_ranks, ranks_of, why_no_ranks
from pooldnn.pooling.ranks.histogram import Histogram
from pooldnn.pooling.ranks.problem import Ranks
from pooldnn.pooling.ranks.sorting import Sorting
from pooldnn.pooling.rolling import Rolling
from pooldnn.pooling.scatter import Scatter
from pooldnn.pooling.strips import Strips
from pooldnn.pooling.sweep import Sweep
from pooldnn.pooling.wide import Wide
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Kernel,
    Reference,
    define,
)
from pooldnn.runtime.tuned import Family, Strategies, Tuned, ranked

_RV64_MAX_KERNEL_WIDTH = 32
_NO_ATTRIBUTES = Attributes()
_LONG_INTEGERS = (DType.s64, DType.u64)
_MOST_COUNTED_TAPS = 2**30


def _vec_nchw_declines(desc: PoolingDesc, isa: Isa) -> str | None:
    """The gate of oneDNN's rv64 NCHW pooling."""
    src, dst, width = desc.src, desc.dst_desc, axes_of(desc)[-1].kernel
    plain = format_tag(len(src.dims) - 2)
    if desc.prop != "forward_inference":
        return f"It runs forward_inference only, not {desc.prop}."
    if desc.alg != "max":
        return f"It computes max only, not {desc.alg}."
    if not (matches_tag(src, plain) and matches_tag(dst, plain)):
        return f"It needs src and dst in the dense {plain} layout."
    if src.dtype != dst.dtype:
        return f"It needs one dtype throughout, but src is {src.dtype} and dst is {dst.dtype}."
    if max(desc.dilation) > 1:
        return f"It takes no dilation, and this problem has {desc.dilation}."
    if any(axis.adaptive for axis in axes_of(desc)):
        return "It takes no adaptive windows of uneven size."
    if desc.attr != _NO_ATTRIBUTES:
        return "It takes no attributes."
    if 0 in src.dims:
        return "It takes no zero dimension."
    if width >= _RV64_MAX_KERNEL_WIDTH:
        return f"It needs a kernel width below {_RV64_MAX_KERNEL_WIDTH}, and this one is {width}."
    return _generator_declines(desc, isa)


def _jit_blocked_declines(desc: PoolingDesc, isa: Isa) -> str | None:
    if not desc.src.block and not is_channels_last(desc.src):
        return "It needs a blocked or channels-last layout, and src is planar."
    return _generator_declines(desc, isa)


def _jit_planar_declines(desc: PoolingDesc, isa: Isa) -> str | None:
    if desc.src.block:
        return "It needs a planar layout, and src has blocked channels."
    if is_channels_last(desc.src) and desc.src.dims[1] != 1:
        return f"It needs a planar layout, and src has {desc.src.dims[1]} channels last."
    return _generator_declines(desc, isa)


def _generator_declines(desc: PoolingDesc, isa: Isa) -> str | None:
    """What no generated kernel covers, in any family."""
    src, dst = desc.src, desc.dst_desc
    operands = operand_descs(desc.attr).values()
    if dst.dtype == DType.boolean and src.dtype != DType.boolean:
        return f"It has no kernel from {src.dtype} to bool."
    if refusal := why_too_large([src, dst]):
        return refusal
    if needs_ranks(desc):
        return _has_no_gradient(desc) or why_no_ranks(desc, isa)
    if has_border(desc) and (refusal := why_no_tiles(desc)):
        return refusal
    if refusal := _outgrows_its_lanes(desc, isa):
        return refusal
    if desc.alg == "lp" and desc.p not in (1, 2):
        return f"It computes lp for p = 1 and 2 only, not {desc.p:g}."
    block = src.block or dst.block
    if any(md.block not in (None, block) for md in (dst, *operands)):
        return "It needs the same channel block in every blocked tensor."
    if block and src.block != dst.block and src.dims[1] % block:
        return f"It goes between plain and blocked layouts only where {block} divides the channels."
    long_average = desc.alg.is_average and taps_of(desc) > LIMIT and not dst.dtype.is_float
    if long_average and (src.dtype.size > 2 or any(axis.is_clipped for axis in axes_of(desc))):
        return f"Its integer averages count at most {LIMIT} taps."
    if isa.scalable and desc.prop == "backward_data":
        return "It has no backward kernel for scalable vectors."
    if desc.alg == "lp" and desc.prop == "backward_data":
        return "It has no lp backward."
    return _has_no_gradient(desc)


def _outgrows_its_lanes(desc: PoolingDesc, isa: Isa) -> str | None:
    src, dst, attr = desc.src.dtype, desc.dst_desc.dtype, desc.attr
    has_gaps = gaps_of(desc) != Gaps()
    if src in _LONG_INTEGERS and (attr.src_quant or attr.dst_quant or fixed_point_of(attr)):
        return f"It has no quantized arithmetic on {src}."
    is_wide = src in (*_LONG_INTEGERS, DType.u32) and not desc.alg.is_extremum
    if (has_gaps or is_wide) and taps_of(desc) > _MOST_COUNTED_TAPS:
        return f"It counts gaps, and sums {src}, over at most {_MOST_COUNTED_TAPS} taps."
    is_real = stage_of(desc).arithmetic == Arithmetic.real
    if isa.scalable and is_real and dst in (DType.u32, DType.u64):
        return f"It has no conversion from floats to {dst} for scalable vectors."
    if has_gaps and desc.prop == "backward_data":
        return "It has no backward with gaps."
    return None


def _has_no_gradient(desc: PoolingDesc) -> str | None:
    if desc.prop != "backward_data":
        return None
    if desc.attr.post_ops:
        return "Post-ops have no backward."
    if desc.alg in ("var", "std", "median", "mode"):
        return f"There is no backward for {desc.alg}."
    if gaps_of(desc) != Gaps() and not desc.alg.is_extremum:
        return "With gaps, only max and min have a backward."
    return None


def _build_reference(desc: PoolingDesc) -> Kernel:
    with compiling:
        from pooldnn.pooling.reference import ReferenceKernel  # numba is slow to import

    return ReferenceKernel(desc)


def _problem(desc: PoolingDesc, isa: Isa) -> Problem | Tiles | Ranks:
    if needs_ranks(desc):
        return ranks_of(desc, isa)
    return Tiles.of(_plan_of_tile, desc, isa) if has_border(desc) else problem_of(desc, isa)


STRATEGIES = (Sweep, Flat, Wide, Rolling, Bins, Direct, Strips, Gather, Scatter)
_REDUCING, _RANKING = (*STRATEGIES, Bordered), (Sorting, Columns, Histogram)


def _eligible(desc: PoolingDesc) -> Strategies:
    return _RANKING if needs_ranks(desc) else _REDUCING


_FAMILIES = tuple(
    Family(name, gate, _problem, (*_REDUCING, *_RANKING), eligible=_eligible)
    for name, gate in (
        ("vec_nchw", _vec_nchw_declines),
        ("jit_blocked", _jit_blocked_declines),
        ("jit_planar", _jit_planar_declines),
    )
)


def _plan_of_tile(desc: PoolingDesc, isa: Isa) -> Plan | Refusal:
    refusals = []
    for tuned in (Tuned(family, isa) for family in _FAMILIES):
        if (refusal := tuned.declines(desc)) is None:
            return tuned.plan(desc)
        refusals.append(refusal)
    return " ".join(dict.fromkeys(refusals))


def _arguments(desc: PoolingDesc, impl: Implementation) -> dict[str, Argument]:
    backward = desc.prop == "backward_data"
    if backward:
        arguments = {"diff_dst": Argument(desc.dst_desc), "diff_src": Argument(desc.src, True)}
        if desc.alg == "lp":
            arguments["src"] = Argument(desc.src)
    else:
        arguments = {"src": Argument(desc.src), "dst": Argument(desc.dst_desc, True)}
    if desc.workspace_desc:
        arguments["workspace"] = Argument(desc.workspace_desc, output=not backward)
    return arguments | {name: Argument(md) for name, md in operand_descs(desc.attr).items()}


def _backward(desc: PoolingDesc) -> PoolingDesc:
    if desc.prop != "forward_training":
        raise invalid("prop", desc.prop.value, "only forward_training has a backward")
    return desc.model_copy(update={"prop": "backward_data"})


_ranking = ranked(_FAMILIES, Reference(_build_reference, _has_no_gradient))
define(PoolingDesc, Definition(_ranking, _arguments, _backward))
