"""The algorithms, as what a partial result holds and how two of them combine."""

from __future__ import annotations

from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction.base import Reduction
from pooldnn.pooling.reduction.counted import Counted
from pooldnn.pooling.reduction.extremum import Extremum, HalfExtremum, SkippingExtremum
from pooldnn.pooling.reduction.long_sum import LongSum
from pooldnn.pooling.reduction.norm import Norm
from pooldnn.pooling.reduction.variance import Variance

__all__ = ["Reduction", "reduction_for"]


def reduction_for(problem: Problem) -> Reduction:
    gaps, dtype = problem.gaps, problem.src.dtype
    counts = gaps.in_src or gaps.fewest > 0
    if problem.alg.is_spread:
        return Variance(problem)
    if problem.alg.is_extremum:
        return _extremum_among_gaps(problem) if counts else _extremum(problem)
    kind = Norm if problem.alg == "lp" else LongSum if dtype in ("s64", "u64") else Reduction
    return Counted(kind(problem)) if counts else kind(problem)


def _extremum(problem: Problem) -> Reduction:
    if problem.has_workspace:
        return Extremum(problem, least_bits=32)
    return HalfExtremum(problem) if problem.src.dtype in ("f16", "bf16") else Extremum(problem)


def _extremum_among_gaps(problem: Problem) -> Reduction:
    gaps = problem.gaps
    has_spare_value = gaps.skips_nan if problem.src.dtype.is_float else gaps.in_src
    if has_spare_value and gaps.fewest == 1 and not problem.has_workspace:
        return SkippingExtremum(problem)
    return Counted(Extremum(problem, least_bits=32))
