"""The ranking of convolution implementations, and the gate of each family."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.isa import ANY, Isa
from pooldnn.kernel.program import Program
from pooldnn.convolution import depthwise
from pooldnn.convolution.depthwise_phases import DepthwisePhases
from pooldnn.convolution.desc import WINOGRAD_UNITS, FilterDesc
from pooldnn.convolution.direct import Direct
from pooldnn.convolution.layer import Layer, moving_strides
from pooldnn.convolution.output import with_tables
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.planar import Planar
from pooldnn.convolution.reference import ReferenceKernel
from pooldnn.convolution.weights import PlainWeights, by_group, copied
from pooldnn.convolution.winograd import Winograd
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.window import ceil_div
from pooldnn.runtime.implementation import Implementation, Kernel, Tuned

_LARGEST_PRODUCT = 255 * 255  # of 8-bit numbers less their zero points
_MOST_SCRATCH_BYTES = 64 << 20
_MOST_UNROLLED_PRODUCTS = 2500
_MOST_DEPTHWISE_REPEATS = 4  # with more outputs for each input, broadcasting it is faster
_UNTUNED = (DType.u64, DType.u32)
_PLANS_KEPT = 256


@lru_cache(_PLANS_KEPT)
def _direct(desc: FilterDesc, isa: Isa) -> Direct | Planar:
    layer = Layer.of(desc, isa)
    plans: list[Direct | Planar] = [Direct.of(layer), *Planar.choices(layer)]
    return min(plans, key=lambda plan: plan.cycles)


@lru_cache(_PLANS_KEPT)
def _winograd(desc: FilterDesc, isa: Isa) -> Winograd:
    return Winograd.of(Layer.of(desc, isa), _winograd_units(desc))


def _depthwise(desc: FilterDesc, isa: Isa) -> Plan:
    return depthwise.plan_for(Layer.of(desc, isa))


def _phase_taps(desc: FilterDesc) -> tuple[int, ...]:
    """On the last two axes, which Winograd tiles."""
    return tuple(map(ceil_div, desc.kernel, desc.stride))[-2:]


def _winograd_units(desc: FilterDesc) -> list[int]:
    """The tiles that hold at least two outputs."""
    allowed = [desc.winograd_unit] if desc.winograd_unit else WINOGRAD_UNITS
    return [unit for unit in allowed if unit > _phase_taps(desc)[0]]


def _has_no_winograd(desc: FilterDesc) -> str | None:
    taps = _phase_taps(desc)
    what = "phases" if desc._transposed else "a kernel"
    if not desc.src.dtype.is_float:
        return f"Winograd's transforms are not exact, so they take no {desc.src.dtype}."
    if max(desc.stride[-2:]) > 1 and not desc._transposed:
        return f"Winograd needs stride 1, and this problem has {desc.stride}."
    if max(desc.dilation[-2:]) > 1:
        return f"Winograd needs dilation 1, and this problem has {desc.dilation}."
    if taps[0] != taps[-1] or taps[0] == 1:
        return f"Winograd needs {what} of square shape and at least 2 taps a side, not {taps}."
    if not _winograd_units(desc):
        unit = desc.winograd_unit or max(WINOGRAD_UNITS)
        return f"A Winograd tile of {unit} is too small for {what} of {taps[0]} taps a side."
    return None


def _sums_overflow(desc: FilterDesc, limit: int) -> str | None:
    products = math.prod(desc.kernel) * desc.src.dims[1] // desc.groups
    if not desc.src.dtype.is_float and products * _LARGEST_PRODUCT >= limit:
        return f"It sums at most {limit // _LARGEST_PRODUCT} 8-bit products, not {products}."
    return None


def _depthwise_declines(desc: FilterDesc, isa: Isa) -> str | None:
    inputs, repeats = desc.src.dims[1] // desc.groups, desc.out_channels // desc.groups
    most = min(_MOST_DEPTHWISE_REPEATS, isa.vector_bytes // desc._real_dtype.size)
    most = 1 if desc._transposed else most
    if inputs > 1 or repeats > most:
        return f"It needs groups of 1 input and at most {most} outputs, not {inputs} and {repeats}."
    plan = _depthwise(desc, isa)
    if isinstance(plan, depthwise.Depthwise) and plan.unrolled_products > _MOST_UNROLLED_PRODUCTS:
        return "The window or its borders are too wide to unroll."
    if isinstance(plan, DepthwisePhases) and (cost := plan.cycles / _direct(desc, isa).cycles) > 1:
        return f"Its estimated time is {cost:.2f} of jit_direct's."
    return _sums_overflow(desc, 2**24)


def _winograd_declines(desc: FilterDesc, isa: Isa) -> str | None:
    if desc.alg == "direct":
        return "The problem asks for alg=direct."
    if reason := _has_no_winograd(desc):
        return reason
    asked_for = desc.alg == "winograd" or desc.winograd_unit
    if not asked_for and (cost := _winograd(desc, isa).cycles / _direct(desc, isa).cycles) > 0.9:
        return f"Its estimated time is {cost:.2f} of jit_direct's; alg=winograd would force it."
    return None


def _direct_declines(desc: FilterDesc, isa: Isa) -> str | None:
    return _sums_overflow(desc, 2**31)


class _Family(NamedTuple):
    declines: Callable[[FilterDesc, Isa], str | None]
    plan: Callable[[FilterDesc, Isa], Plan]


_FAMILIES = {
    "jit_depthwise": _Family(_depthwise_declines, _depthwise),
    "jit_winograd": _Family(_winograd_declines, _winograd),
    "jit_direct": _Family(_direct_declines, _direct),
}


def _declines(name: str, desc: FilterDesc, isa: Isa) -> str | None:
    """What no generated kernel covers, and then the family's own gate."""
    src, tensors = desc.src.dtype, desc._tensors.values()
    if desc.alg == "winograd" and name != "jit_winograd":
        return "The problem asks for alg=winograd."
    if isa.scalable:
        return "It has no kernel for scalable vectors."
    if not (src.is_float or src.size == 1) or desc.dst_desc.dtype in _UNTUNED:
        return f"It has no kernel from {src} to {desc.dst_desc.dtype}."
    if any(md.block for md in tensors):
        return "It takes no blocked channels."
    if not desc.src.dims[1] or not desc.out_channels:
        return "It needs at least one input and one output channel."
    if max(md.nbytes for md in tensors) >= 2**62:
        return "Its offsets have 64 bits, too few for these tensors."
    if reason := _FAMILIES[name].declines(desc, isa):
        return reason
    if (needed := _FAMILIES[name].plan(desc, isa).scratch_bytes) > _MOST_SCRATCH_BYTES:
        return f"It would need {needed} bytes of scratch a thread, above {_MOST_SCRATCH_BYTES}."
    return None


def _program(name: str, desc: FilterDesc, isa: Isa) -> Program:
    plan, tensors, batch = _FAMILIES[name].plan(desc, isa), desc._tensors, desc.src.dims[0]
    primitive = "deconv" if desc._transposed else "conv"
    return Program(
        name=f"{primitive}_{name}_{desc.src.dtype}_{isa.name}",
        isa=isa,
        code=plan,
        tensors=(*tensors, "weights"),
        sizes=tuple(moving_strides(md)[0] for md in tensors.values()),
        items=batch * plan.items,
        scratch_bytes=plan.scratch_bytes,
        nanoseconds=batch * plan.layer.products // isa.vector_bytes,
    )


class Reference:
    name = f"ref:{ANY}"

    def declines(self, desc: FilterDesc) -> str | None:
        return _has_no_winograd(desc) if desc.alg == "winograd" else None

    def build(self, desc: FilterDesc) -> Kernel:
        return ReferenceKernel(desc)


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    tuned: list[Implementation] = [
        Tuned(name, isa, partial(_declines, name), partial(_program, name))
        for isa in isas
        for name in _FAMILIES
    ]
    return [*tuned, Reference()]


def pack(impl: Implementation, desc: FilterDesc, weights: PlainWeights) -> Array:
    """The array that `impl` gets as its weights."""
    if not isinstance(impl, Tuned):
        return copied(weights)
    plan = _FAMILIES[impl.family].plan(desc, impl.isa)
    filters = by_group(desc, weights, np.int16 if plan.layer.is_integer else desc._real_dtype.numpy)
    return with_tables(
        desc,
        plan.layer,
        weights.bias,
        plan.pack(filters.reshape(*filters.shape[:3], *plan.layer.kernel)),
    )
