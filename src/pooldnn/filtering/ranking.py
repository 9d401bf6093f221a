"""An element of some rank from each window of an array, by pooling's ranking strategies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import Array, ArrayForm, DType, layout_of, parse_dtype
from pooldnn.core.formula import Argument
from pooldnn.core.layouts import dense_strides
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.core.window import Axis, PaddingMode
from pooldnn.filtering import pieces
from pooldnn.filtering.calls import ArrayCall, isa_of, make, step_of
from pooldnn.filtering.desc import Span
from pooldnn.kernel.plan import Plan, cheapest, cost
from pooldnn.kernel.program import KernelProgram
from pooldnn.kernel.view import StridedAxis
from pooldnn.pooling.gaps import Gaps
from pooldnn.pooling.ranks.columns import Columns
from pooldnn.pooling.ranks.footprint import Footprint
from pooldnn.pooling.ranks.histogram import Histogram
from pooldnn.pooling.ranks.keys import Keys
from pooldnn.pooling.ranks.problem import Ranks
from pooldnn.pooling.ranks.sorting import Sorting
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.native import load

_PLANS_KEPT = 256
_MOST_AXES = 3  # that a kernel slides over
_MOST_GATHERED = 1 << 20  # elements of windows at a time
# A footprint's sorting network is its own, and with many taps takes up to a second to compile.
_FEW_TAPS, _CYCLES_THAT_REPAY_A_TAP = 64, 300_000


def apply(
    x: Array, out: Array, spans: Sequence[Span], wanted: tuple[int, float], engine: Engine
) -> None:
    """`wanted` is the rank, and what constant padding holds. `out` may be `x`."""
    spans, (rank, fill), dtype = tuple(sorted(spans)), wanted, pieces.stored_dtype(x.dtype)
    is_plain = x.dtype == out.dtype == dtype and x.flags.aligned and out.flags.aligned
    is_direct = is_plain and spans[0].mode != "constant" and not np.may_share_memory(x, out)
    if is_direct and _in_a_kernel(x, out, spans, rank, engine):
        return
    (fill,) = pieces.own_numbers([fill], dtype)
    inside = tuple(span._replace(before=0, mode=PaddingMode.edge) for span in spans)
    for piece, band in pieces.padded_pieces(x, out, spans, fill, dtype):
        results = pieces.blank(piece.shape if len(spans) > _MOST_AXES else band.shape, dtype)
        if not _in_a_kernel(*_within_three_axes(piece, results, inside), rank, engine):
            results = _selected(piece, inside, rank)
        pieces.store(band, results[tuple(map(slice, band.shape))], rounds=False)


def _places(spans: Sequence[Span]) -> list[Array]:
    """Where each tap lies on each of the window's axes."""
    if spans[0].places:
        return [np.array(span.places) for span in spans]
    return list(np.indices([span.taps for span in spans]).reshape(len(spans), -1))


def _within_three_axes(
    piece: Array, results: Array, spans: tuple[Span, ...]
) -> tuple[Array, Array, tuple[Span, ...]]:
    """The outer axes become one, on which the window has holes. Results in the padding are junk."""
    if len(spans) <= _MOST_AXES:
        return piece, results, spans
    *outer, _, _ = spans
    last, places = outer[-1].axis, _places(spans)
    steps = dense_strides(piece.shape[: last + 1])
    joined = sum(at * steps[span.axis] for span, at in zip(outer, places, strict=False))
    merged = [Span(0, int(np.max(joined)) + 1, places=tuple(np.ravel(joined).tolist()))]
    for span, at in zip(spans[-2:], places[-2:], strict=True):
        merged.append(span._replace(axis=span.axis - last, places=tuple(at.tolist())))
    src, dst = (each.reshape(-1, *piece.shape[last + 1 :]) for each in (piece, results))
    for span in merged:
        dst = dst[(slice(None),) * span.axis + (slice(dst.shape[span.axis] - span.taps + 1),)]
    return src, dst, tuple(span for span in merged if span.taps > 1)


def _in_a_kernel(
    src: Array, dst: Array, spans: tuple[Span, ...], rank: int, engine: Engine
) -> bool:
    """Tell whether one takes it."""
    layouts = layout_of(src), layout_of(dst)
    if len(spans) <= _MOST_AXES and (call := _call(layouts, spans, rank, engine)):
        make(call, src, dst)
        return True
    return False


@memoized(_PLANS_KEPT)
def _call(
    layouts: tuple[ArrayForm, ArrayForm], spans: tuple[Span, ...], rank: int, engine: Engine
) -> ArrayCall | None:
    if not (isa := isa_of(engine)):
        return None
    (shape, _, given), (out_shape, _, _) = layouts
    dtype = parse_dtype(given)

    def axis(index: int, size: int, out: int) -> StridedAxis:
        _, taps, before, *_ = next((span for span in spans if span.axis == index), Span(index))
        window = Axis(size, out, taps, before=before, after=out + taps - 1 - size - before)
        steps = tuple(int(step_of(layout, index)) * (size > 1) for layout in layouts)
        return StridedAxis(window, size, steps)

    used = np.zeros([span.taps for span in spans] if spans[0].places else (), bool)
    used[tuple(span.places for span in spans if span.places)] = True
    stage = OutputStage(Arithmetic.exact, dtype, DType.f64, Argument(0, DType.f64))
    problem = Ranks.of(
        map(axis, range(len(shape)), shape, out_shape),
        isa=isa,
        keys=Keys(dtype, False, Gaps(), stage),
        mode=spans[0].mode,
        has_holes=False,
        rank=rank,
        footprint=Footprint.of(used) if used.ndim else None,
    )
    if not (plan := _plan(problem)):
        return None
    (kernel,) = load([KernelProgram.of(plan, isa)])
    runs = np.frombuffer(getattr(plan, "table", b""), np.int64).copy()
    step = Launch(kernel, {"src": Place(0), "dst": Place(1), "runs": runs})
    return KernelCall([step], engine.threads, buffers=2).on_arrays


def _plan(problem: Ranks) -> Plan | None:
    counting = cheapest([Columns.of(problem), Histogram.of(problem)])
    taps = problem.footprint.taps if problem.footprint else 0
    if counting and taps > _FEW_TAPS and cost(counting) < taps * _CYCLES_THAT_REPAY_A_TAP:
        return counting
    return cheapest([Sorting.of(problem), counting or ""])


def _selected(piece: Array, spans: Sequence[Span], rank: int) -> Array:
    """The ranks by NumPy, from each window's own copy. A NaN sorts last, and is then the result."""
    windows = sliding_window_view(piece, [s.taps for s in spans], tuple(s.axis for s in spans))
    results, taps = np.empty(windows.shape[: piece.ndim], piece.dtype), _places(spans)
    step = max(1, _MOST_GATHERED // len(taps[0]))
    for first in range(0, results.size, step):
        places = np.unravel_index(np.arange(first, min(first + step, results.size)), results.shape)
        values = np.partition(windows[(*(place[:, None] for place in places), *taps)], (rank, -1))
        results[places] = np.where(np.isnan(values[:, -1]), values[:, -1], values[:, rank])
    return results
