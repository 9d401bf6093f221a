"""Checking a problem against the reference, and timing it."""

from __future__ import annotations

import statistics
from dataclasses import replace

import ml_dtypes
import numpy as np

from pooldnn.cli.benchdnn import Problem
from pooldnn.cli.report import Measurement
from pooldnn.cli.settings import Settings
from pooldnn.cli.timing import durations
from pooldnn.core import system
from pooldnn.core.descriptor import axes_of
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, OutOfMemory, Unimplemented
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive

_ELEMENTS_AT_A_TIME = 1 << 20
_F32_EPSILON = float(np.finfo(np.float32).eps)


def measure(
    problem: Problem, settings: Settings, engine: Engine, impl: str | None, seconds: float
) -> Measurement:
    dt = ":".join(dict.fromkeys((settings.src_dtype, settings.dst_dtype)))
    what = problem.text, problem.name, problem.repeats, settings.alg, settings.tag(problem), dt
    result = Measurement(*what, engine.threads)
    try:
        desc = settings.describe(problem)
        pd = PrimitiveDesc(desc, engine, impl=impl)
    except (InvalidArguments, Unimplemented) as error:
        summary, *refusals = map(str.strip, str(error).splitlines())
        return replace(result, status="skipped", reason=" ".join(refusals) or summary)
    result = replace(result, impl=pd.impl_name)
    try:
        _require_memory(desc.src.nbytes + 2 * desc.dst_desc.nbytes)
        src, dst = _random(desc.src), Memory(desc.dst_desc)
        dst.array.view(np.uint8).fill(0xFF)  # so that an output left unwritten shows
        run = Primitive(pd).bind(src=src, dst=dst)
        run()
        expected = Primitive(PrimitiveDesc(desc, engine, impl="ref:any"))(src)
    except MemoryError as error:
        return replace(result, status="failed", reason=str(error))
    if difference := _difference(desc, dst.array.reshape(-1), expected.array.reshape(-1)):
        return replace(result, status="mismatch", reason=difference)
    samples = list(durations(run, seconds))
    median = statistics.median(samples)
    return replace(
        result,
        min_us=round(min(samples) * 1e6, 2),
        median_us=round(median * 1e6, 2),
        gb_per_s=round((desc.src.nbytes + desc.dst_desc.nbytes) / median / 1e9, 2),
    )


def _require_memory(nbytes: int) -> None:
    """Refuse more than is installed, which the system would grant, and then kill the process."""
    installed = system.installed_memory()
    if nbytes > installed:
        raise OutOfMemory(f"the check needs {nbytes} bytes, and this machine has {installed}")


def _random(md: MemoryDesc) -> Memory:
    """A tensor of integers over their whole range, or of floats between -1 and 1."""
    memory, rng = Memory(md), np.random.default_rng(0)
    flat = memory.array.reshape(-1)
    for first in range(0, flat.size, _ELEMENTS_AT_A_TIME):
        part = flat[first : first + _ELEMENTS_AT_A_TIME]
        if md.dtype.is_float:
            part[:] = 2 * rng.random(part.size) - 1
        else:
            part[:] = rng.integers(*md.dtype.bounds, part.size, part.dtype, endpoint=True)
    if md.block and (tail := md.dims[1] % md.block):
        memory.array[:, -1, ..., tail:] = 0
    return memory


def _tolerance(desc: PoolingDesc) -> tuple[float, float] | None:
    """The relative and absolute error that the order of a float sum explains; None if none."""
    src, dst = desc.src.dtype, desc.dst_desc.dtype
    if desc.alg.is_extremum or not (src.is_float or dst.is_float or desc.alg == "lp"):
        return None
    epsilon = float(np.finfo(np.float64).eps) if src == dst == "f64" else _F32_EPSILON
    largest = 1 if src.is_float else src.bounds[1]
    taps = np.prod([float(min(axis.kernel, axis.size)) for axis in axes_of(desc)])
    summing = 4 * epsilon * float(taps**0.5)
    absolute = summing * largest * (1 if desc.alg.is_average else float(taps**0.5))
    if not dst.is_float:
        return summing, absolute + 1
    precision = ml_dtypes.finfo(dst.numpy)
    return summing + float(precision.eps), absolute + float(precision.smallest_subnormal)


def _difference(desc: PoolingDesc, got: Array, expected: Array) -> str | None:
    """The first output that differs from the reference's, in words."""
    tolerance = _tolerance(desc)
    for first in range(0, got.size, _ELEMENTS_AT_A_TIME):
        ours, theirs = (array[first : first + _ELEMENTS_AT_A_TIME] for array in (got, expected))
        if tolerance is None:
            agrees = ours == theirs
        else:
            agrees = np.isclose(ours.astype(np.float64), theirs.astype(np.float64), *tolerance)
        if not agrees.all():
            at = first + int(agrees.argmin())
            where = list(map(int, np.unravel_index(at, desc.dst_desc.shape)))
            return f"dst{where} is {got[at]}, and ref gives {expected[at]}"
    return None
