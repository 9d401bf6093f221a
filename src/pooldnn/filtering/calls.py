"""Calling the kernels on arrays, with a plan remembered for each layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import Array, ArrayForm, DType, layout_of, parse_dtype
from pooldnn.core.pointers import address_of
from pooldnn.filtering.desc import Filter, Span
from pooldnn.filtering.problem import LINE_FILL, SRC_FILL, WEIGHTS, Problem, Term, Window
from pooldnn.filtering.separable import Separable
from pooldnn.filtering.stencil import Stencil, in_runs
from pooldnn.kernel.plan import Plan
from pooldnn.kernel.program import KernelProgram
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.engine import Engine, isas_of
from pooldnn.runtime.native import load

_PLANS_KEPT = 256

ArrayCall = Callable[[Array, Array], bool | None]  # it may tell that a sum may have overflowed


class Noted(NamedTuple):
    call: ArrayCall
    extents: list[tuple[int, int]]


def extents_of(*tensors: Array) -> list[tuple[int, int]]:
    return [(address_of(each), each.size) for each in tensors]


# While it is set, each call of a kernel is added.
noted: ContextVar[list[Noted | None] | None] = ContextVar("noted", default=None)


def make(call: ArrayCall, src: Array, dst: Array) -> bool:
    if (steps := noted.get()) is not None:
        steps.append(Noted(call, extents_of(src, dst)))
    return bool(call(src, dst))


def step_of(layout: ArrayForm, axis: int) -> RunTime:
    """The stride of an axis, in elements."""
    _, strides, dtype = layout
    return RunTime(strides[axis] // dtype.itemsize)


def isa_of(engine: Engine) -> Isa | None:
    return next((isa for isa in isas_of(engine) if not (isa.is_extension or isa.scalable)), None)


def run_kernel(what: Filter, src: Array, dst: Array, dense: int, engine: Engine) -> bool:
    """Filter arrays that are dense from the axis `dense` on, which is the row. dst may be smaller.

    It returns whether a sum may have overflowed.
    """
    return make(_call(what, (layout_of(src), layout_of(dst)), dense, engine), src, dst)


@memoized(_PLANS_KEPT)
def _call(
    what: Filter, layouts: tuple[ArrayForm, ArrayForm], dense: int, engine: Engine
) -> ArrayCall:
    isa, first, last = isa_of(engine), what.spans[0], what.spans[-1]
    assert isa
    down = first if first.axis < dense else Span(dense - 1)
    across = last if last.axis == dense else Span(dense)
    problem = _problem(what, layouts, (down, across), isa)
    if problem.can_overflow:
        problem = replace(problem, views=(*problem.views, View("overflowed", DType.u8)))
    plan: Plan
    if what.is_stencil:
        terms = [Term(*place) for place in zip_longest(down.places, across.places, fillvalue=0)]
        terms = terms if what.numbers else in_runs(terms)
        plan = Stencil.of(_with_terms(problem, terms, what))
        tables = {"numbers": _numbers(what, problem, what.numbers), "terms": np.array(terms, "i8")}
    else:
        plan = Separable.of(problem)
        tables = {
            "numbers": _numbers(what, problem, (down.weights or (1,)) + (across.weights or (1,)))
        }
    (kernel,) = load([KernelProgram.of(plan, isa)])
    step = Launch(kernel, {"src": Place(0), "dst": Place(1), "overflowed": Place(2), **tables})
    if problem.can_overflow:
        return partial(_watched, KernelCall([step], engine.threads, buffers=3))
    return KernelCall([step], engine.threads, buffers=2).on_arrays


def _watched(call: KernelCall, src: Array, dst: Array) -> bool:
    overflowed = np.zeros(1, np.uint8)
    call(*map(address_of, (src, dst, overflowed)))
    return bool(overflowed[0])


def _problem(
    what: Filter, layouts: tuple[ArrayForm, ArrayForm], spans: tuple[Span, Span], isa: Isa
) -> Problem:
    (down, across), dense = spans, spans[1].axis
    (shape, _, src_dtype), (out_shape, _, dst_dtype) = src, dst = layouts
    planes = [axis for axis in range(dense) if axis != down.axis and shape[axis] > 1]
    row, has_pixels = math.prod(shape[dense:]), across in what.spans
    dtypes = parse_dtype(src_dtype), parse_dtype(dst_dtype)

    def view(name: str, layout: ArrayForm, dtype: DType) -> View:
        rows = step_of(layout, down.axis) if dense else RunTime(0)
        return View(name, dtype, (rows,), tuple(step_of(layout, axis) for axis in planes))

    def window(span: Span) -> Window:
        sizes = (shape[span.axis], out_shape[span.axis]) if span.axis >= 0 else (1, 1)
        parity = _parity(span.weights)  # where it is -1, equal elements cancel in pairs
        anchor = None if parity < 0 else what.anchor(span.weights, *dtypes)
        return Window(*sizes, span.taps, span.before, span.mode, parity, anchor)

    return Problem(
        isa=isa,
        reduction=what.reduction,
        planes=tuple(RunTime(shape[axis]) for axis in planes) or (1,),
        views=(view("src", src, dtypes[0]), view("dst", dst, dtypes[1]), View("numbers", DType.u8)),
        down=window(down),
        across=window(across) if has_pixels else Window(row, row),
        channels=row // shape[dense] if has_pixels else 1,
        partial=what.partial_dtype(*dtypes),
    )


def _parity(weights: tuple[float, ...]) -> int:
    if weights == weights[::-1]:
        return 1
    return -(weights == tuple(-weight for weight in reversed(weights)))


def _with_terms(problem: Problem, terms: Sequence[Term], what: Filter) -> Problem:
    anchor = what.anchor(what.numbers, problem.views[0].dtype, problem.views[1].dtype)
    return replace(
        problem,
        views=(*problem.views[:3], View("terms", DType.s64), *problem.views[3:]),
        terms=RunTime(len(terms)),
        known=tuple(terms),
        rungs=RunTime(1 + max(term.rung for term in terms)),
        has_numbers=bool(what.numbers),
        anchor=anchor and replace(anchor, tap=RunTime(anchor.tap)),
    )


@np.errstate(all="ignore")
def _numbers(what: Filter, problem: Problem, weights: Sequence[float]) -> Array:
    dtype, repeats = problem.partial, problem.down.taps if what.reduction == "mean" else 1
    numbers = np.zeros(WEIGHTS + len(weights) * dtype.size, np.uint8)
    np.ndarray(1, problem.views[0].dtype.numpy, numbers, SRC_FILL)[:] = what.fill
    np.ndarray(1, dtype.numpy, numbers, LINE_FILL)[:] = what.fill * repeats
    numbers[WEIGHTS:].view(dtype.numpy)[:] = weights
    return numbers
