"""Calling the kernels on arrays, with a plan remembered for each layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.pointers import address_of
from pooldnn.core.window import ceil_div
from pooldnn.filtering.pieces import Span
from pooldnn.filtering.problem import (
    LINE_FILL,
    SRC_FILL,
    WEIGHTS,
    Problem,
    Reduction,
    Window,
    real_dtype,
    sum_dtype,
)
from pooldnn.filtering.separable import Separable
from pooldnn.filtering.stencil import BLOCK_BYTES, Stencil, Taps
from pooldnn.kernel.plan import Plan
from pooldnn.kernel.program import Program
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View
from pooldnn.runtime.call import KernelCall, Place, Step
from pooldnn.runtime.engine import Engine, isas_of
from pooldnn.runtime.native import load

_PLANS_KEPT = 256
_MOST_CHANNELS = 32  # a longer pixel fills vectors as a row of its own


class Filter(NamedTuple):
    """A separable filter. `fill` is what constant padding holds."""

    reduction: Reduction
    spans: tuple[Span, ...]
    fill: float

    def real_dtype(self, src: DType, dst: DType) -> DType:
        gain = math.prod(sum(map(abs, span.weights)) for span in self.spans if span.weights)
        return real_dtype(src, dst, gain, max(span.taps for span in self.spans))


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def is_dense_from(self, axis: int) -> bool:
        return all(
            self.shape[a] == 1
            or self.strides[a] == math.prod(self.shape[a + 1 :]) * self.dtype.itemsize
            for a in range(axis, len(self.shape))
        )

    def step(self, axis: int) -> RunTime:
        return RunTime(self.strides[axis] // self.dtype.itemsize)


def layout_of(array: Array) -> Layout:
    return Layout(array.shape, array.strides, array.dtype)


def isa_of(engine: Engine) -> Isa | None:
    return next((isa for isa in isas_of(engine) if not (isa.is_extension or isa.scalable)), None)


def dense_axis(shape: Sequence[int], spans: Sequence[Span]) -> int | None:
    """From which axis on one kernel needs its arrays dense. None if one is too few."""
    last = spans[-1].axis
    is_along = math.prod(shape[last + 1 :]) <= _MOST_CHANNELS
    return None if len(spans) > 1 + is_along else last + (not is_along)


def _call(plan: Plan, engine: Engine, **tensors: Array | Place) -> KernelCall:
    (kernel,) = load([Program.of(plan, plan.problem.isa)])
    buffers = sum(isinstance(tensor, Place) for tensor in tensors.values())
    return KernelCall([Step(kernel, tensors)], engine.threads, buffers=buffers)


@memoized(_PLANS_KEPT)
def separable_call(
    what: Filter, src: Layout, dst: Layout, dense: int, engine: Engine
) -> Callable[[Array, Array], None]:
    """For arrays that are dense from the axis `dense` on, which is the row. Rows may be fewer."""
    isa, dtypes = isa_of(engine), (parse_dtype(src.dtype), parse_dtype(dst.dtype))
    outer = [span for span in what.spans if span.axis < dense]
    down = outer[0] if outer else Span(dense - 1)
    across = what.spans[-1] if what.spans[-1].axis == dense else None
    planes = [a for a in range(dense) if a != down.axis and src.shape[a] > 1]
    partial = dtypes[0] if what.reduction.is_extremum else what.real_dtype(*dtypes)
    if what.reduction == "mean" and not dtypes[0].is_float:
        partial = sum_dtype(dtypes[0], math.prod(span.taps for span in what.spans)) or DType.f64

    def view(name: str, layout: Layout, dtype: DType) -> View:
        rows = layout.step(down.axis) if dense else RunTime(0)
        return View(name, dtype, (rows,), tuple(map(layout.step, planes)))

    def window(span: Span) -> Window:
        sizes = (src.shape[span.axis], dst.shape[span.axis]) if span.axis >= 0 else (1, 1)
        return Window(*sizes, span.taps, span.before, span.mode, span.weights == span.weights[::-1])

    row = math.prod(src.shape[dense:])
    assert isa
    problem = Problem(
        isa=isa,
        reduction=what.reduction,
        planes=tuple(RunTime(src.shape[axis]) for axis in planes) or (1,),
        views=(view("src", src, dtypes[0]), view("dst", dst, dtypes[1]), View("numbers", DType.u8)),
        down=window(down),
        across=window(across) if across else Window(row, row),
        channels=row // src.shape[dense] if across else 1,
        partial=partial,
    )
    numbers = _numbers(
        what, problem, [*(down.weights or [1]), *(across.weights if across else [1])]
    )
    return _call(
        Separable.of(problem), engine, src=Place(0), dst=Place(1), numbers=numbers
    ).on_arrays


@np.errstate(all="ignore")
def _numbers(what: Filter, problem: Problem, weights: Sequence[float]) -> Array:
    partial, repeats = problem.partial, problem.down.taps if what.reduction == "mean" else 1
    numbers = np.zeros(WEIGHTS + len(weights) * partial.size, np.uint8)
    np.ndarray(1, problem.views[0].dtype.numpy, numbers, SRC_FILL)[:] = what.fill
    np.ndarray(1, partial.numpy, numbers, LINE_FILL)[:] = what.fill * repeats
    numbers[WEIGHTS:].view(partial.numpy)[:] = weights
    return numbers


@memoized(_PLANS_KEPT)
def _stencil_call(
    reduction: Reduction, dtype: DType, sizes: tuple[int, int, bool], engine: Engine
) -> KernelCall:
    isa, (taps, blocks, has_numbers) = isa_of(engine), sizes
    names = ["src", "dst", "offsets", *["numbers"] * has_numbers]
    assert isa
    views = tuple(View(name, dtype) for name in names)
    plan = Stencil.of(Taps(isa, reduction, views, RunTime(taps), RunTime(blocks)))
    return _call(plan, engine, **{name: Place(index) for index, name in enumerate(names)})


def run_stencil(
    reduction: Reduction, src: Array, dst: Array, taps: Sequence[Array], engine: Engine
) -> None:
    """Reduce flat arrays that have spare bytes. `taps` are the offsets, then any numbers."""
    offsets, *numbers = taps
    if isa_of(engine):
        sizes = len(offsets), ceil_div(dst.nbytes, BLOCK_BYTES), bool(numbers)
        tensors = src, dst, offsets * src.itemsize, *numbers
        _stencil_call(reduction, parse_dtype(src.dtype), sizes, engine)(*map(address_of, tensors))
        return
    combine = {"max": np.maximum, "min": np.minimum}.get(reduction, np.add)
    with np.errstate(all="ignore"):
        for tap, offset in enumerate(offsets):
            x = src[offset : offset + dst.size]
            if numbers:
                x = x + numbers[0][tap] if reduction.is_extremum else x * numbers[0][tap]
            dst[...] = combine(dst, x) if tap else x
