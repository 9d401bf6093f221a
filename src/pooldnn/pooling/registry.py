"""The ranking of pooling implementations, and the gate of each family."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import ANY, Isa
from pooldnn.core.attributes import Attributes, operand_descs
from pooldnn.core.checks import LIMIT
from pooldnn.core.dtypes import DType
from pooldnn.core.lazy import lock
from pooldnn.core.memory_desc import format_tag, is_channels_last, matches_tag
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.pooling.kernels.choice import program
from pooldnn.runtime.implementation import Implementation, Kernel, Tuned

_RV64_MAX_KERNEL_WIDTH = 32
_UNTUNED_SRC = (DType.s64, DType.u64, DType.u32)
_UNTUNED_DST = (DType.u64, DType.u32)


def _vec_nchw_declines(desc: PoolingDesc, isa: Isa) -> str | None:
    """The gate of oneDNN's rv64 NCHW pooling."""
    src, dst, width = desc.src, desc.dst_desc, desc._axes[-1].kernel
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
    if any(axis.adaptive for axis in desc._axes):
        return "It takes no adaptive windows of uneven size."
    if desc.attr != Attributes():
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
    only_compares = desc.alg.is_extremum and src.dtype == dst.dtype and desc.attr == Attributes()
    if (src.dtype in _UNTUNED_SRC or dst.dtype in _UNTUNED_DST) and not only_compares:
        return f"It has no arithmetic from {src.dtype} to {dst.dtype}."
    if dst.dtype == DType.boolean and src.dtype != DType.boolean:
        return f"It has no kernel from {src.dtype} to bool."
    if desc.alg == "lp" and desc.p not in (1, 2):
        return f"It computes lp for p = 1 and 2 only, not {desc.p:g}."
    block = src.block or dst.block
    if any(md.block not in (None, block) for md in (dst, *operands)):
        return "It needs the same channel block in every blocked tensor."
    if block and src.block != dst.block and src.dims[1] % block:
        return f"It goes between plain and blocked layouts only where {block} divides the channels."
    if max(src.nbytes, dst.nbytes) >= 2**62:
        return "Its offsets have 64 bits, too few for these tensors."
    long_average = desc.alg.is_average and desc._taps > LIMIT and not dst.dtype.is_float
    if long_average and (src.dtype.size > 2 or any(axis.is_clipped for axis in desc._axes)):
        return f"Its integer averages count at most {LIMIT} taps."
    if isa.scalable and desc.prop == "backward_data":
        return "It has no backward kernel for scalable vectors."
    if desc.prop == "backward_data":
        return _backward_declines(desc)
    return None


def _backward_declines(desc: PoolingDesc) -> str | None:
    if desc.alg == "lp":
        return "It has no lp backward."
    return _has_no_gradient(desc)


def _has_no_gradient(desc: PoolingDesc) -> str | None:
    if desc.prop == "backward_data" and desc.attr.post_ops:
        return "Post-ops have no backward."
    return None


class Reference:
    name = f"ref:{ANY}"

    def declines(self, desc: PoolingDesc) -> str | None:
        return _has_no_gradient(desc)

    def build(self, desc: PoolingDesc) -> Kernel:
        with lock:
            from pooldnn.pooling.reference import ReferenceKernel  # numba is slow to import

        return ReferenceKernel(desc)


_FAMILIES = {
    "vec_nchw": _vec_nchw_declines,
    "jit_blocked": _jit_blocked_declines,
    "jit_planar": _jit_planar_declines,
}


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    tuned = [Tuned(name, isa, gate, program) for isa in isas for name, gate in _FAMILIES.items()]
    return [*tuned, Reference()]
