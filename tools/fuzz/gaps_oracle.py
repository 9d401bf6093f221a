"""What a problem with gaps must give, from all its windows at once. It runs none of pooldnn."""

import numpy as np

from pooldnn.core.dtypes import DType
from tools.fuzz.comparing import Mismatch, require_equal
from tools.fuzz.output_stage import OutputStage, Range, scale_and_zero_point
from tools.fuzz.running import run_reference

_PADDING, _OUTSIDE = -1, -2


def _positions(axis, mode):
    """For each output and tap, the element that it reads."""
    filler = {"constant_values": _PADDING} if mode == "constant" else {}
    line = np.pad(np.arange(axis.size), (axis.before, axis.after), str(mode), **filler)
    o, tap = np.arange(axis.out)[:, None], np.arange(axis.kernel)
    if axis.adaptive:
        at = o * axis.size // axis.out + tap
        return np.where(at < -(-(o + 1) * axis.size // axis.out), at, _OUTSIDE)
    return np.append(line, _OUTSIDE)[np.minimum(o * axis.stride + tap * axis.dilation, len(line))]


def _windows(desc, x):
    """The taps along a last axis, and for each the least of its positions."""
    rank, tables = len(desc._axes), []
    for i, axis in enumerate(desc._axes):
        shape = np.ones(2 * rank, int)
        shape[[i, rank + i]] = axis.out, axis.kernel
        tables.append(_positions(axis, desc.padding_mode).reshape(shape))
    taps = x[:, :, *(np.maximum(table, 0) for table in tables)]
    least = np.min(np.broadcast_arrays(*tables), axis=0)
    return taps.reshape(*desc.dst_desc.dims, -1), least.reshape(*desc.dst_desc.dims[2:], -1)


def _pick(taps, index):
    return np.take_along_axis(taps, index[..., None], -1)[..., 0]


class Oracle:
    """Making one checks the reference."""

    @np.errstate(all="ignore")
    def __init__(self, problem, *, use_torch=False):
        desc = self.desc = problem.desc
        taps, least = _windows(desc, problem.inputs["src"])
        self.taps = taps.astype(np.float64) if desc.src.dtype.is_float else taps
        self.is_value = (least >= 0) & ((self.taps == self.taps) | (not desc.skipna))
        if desc.nodata is not None:
            self.is_value &= self.taps != desc.nodata
        self.count, self.padded = self.is_value.sum(-1), (least != _OUTSIDE).sum(-1)
        self.has_gaps = desc.skipna or desc.nodata is not None
        self.has_nan = (self.is_value & (self.taps != self.taps)).any(-1)
        self.scale, self.zero_point = scale_and_zero_point(desc.attr.src_quant)
        self.is_gap = self.count < self._fewest()
        self.range = self._with_gaps(self._off_nodata(self._range(problem.inputs)))
        self.check(run_reference(desc, problem.inputs), "ref")

    def check(self, outputs, impl_name=""):
        self.range.check("dst", outputs["dst"])
        if self.moves.any() and (self.moves & (outputs["dst"] == self.nodata)).any():
            raise Mismatch("a window with values gives nodata")
        if "workspace" in outputs:
            got = outputs["workspace"].astype(np.int64)
            best = self._ranked(np.full_like(self.count, 0) if self.desc.alg == "min" else None)
            first = (self.is_value & (self.taps == best[..., None])).argmax(-1)
            named = _pick(self.taps, np.clip(got, 0, self.taps.shape[-1] - 1))
            expected = np.where(self.has_nan & (named != named), got, first)  # any NaN may win
            require_equal("workspace", got, np.where(self.is_gap, -1, expected))

    def _fewest(self):
        desc = self.desc
        divides_by_count = self.has_gaps and desc.alg.is_average and not desc.divisor_override
        may_be_empty = desc.alg in ("sum", "lp") or (desc.alg.is_average and not divides_by_count)
        asked = desc.min_count if self.has_gaps or desc.min_count > 1 else 0
        return max(asked, 0 if may_be_empty else desc.ddof + 1)

    def _off_nodata(self, right):
        """A result that may be nodata may be either of its neighbours."""
        desc, dtype = self.desc, right.low.dtype
        self.moves = np.zeros_like(self.is_gap)
        if desc.nodata is None or desc.fill_value not in (None, desc.nodata):
            return right
        if desc.dst_desc.dtype.is_float:
            self.nodata = np.array(desc.nodata, float).astype(dtype)
            below, above = np.nextafter(self.nodata, np.array([-np.inf, np.inf], dtype))
            is_held = np.isinf(self.nodata) == np.isinf(float(desc.nodata))
        else:
            self.nodata, (low, high) = desc.nodata, desc.dst_desc.dtype.bounds
            is_held = low <= desc.nodata <= high
            near = (min(max(int(desc.nodata) + i, low), high) if is_held else 0 for i in (-1, 1))
            below, above = map(dtype.type, near)
        self.moves = ~self.is_gap & (self.count > 0) & is_held
        lands = self.moves & (right.low <= self.nodata) & (self.nodata <= right.high)
        low = np.where(lands, np.minimum(right.low, below), right.low)
        return Range(low, np.where(lands, np.maximum(right.high, above), right.high), right.is_open)

    def _with_gaps(self, right):
        if not self.is_gap.any():
            return right
        fill = next(x for x in (self.desc.fill_value, self.desc.nodata, np.nan) if x is not None)
        low, high = (np.where(self.is_gap, x.dtype.type(fill), x) for x in (right.low, right.high))
        return Range(low, high, right.is_open & ~self.is_gap)

    def _sorted(self):
        return np.take_along_axis(self.taps, np.lexsort((self.taps, ~self.is_value)), -1)

    def _ranked(self, rank=None):
        """The value of this rank in each window, or its greatest."""
        return _pick(self._sorted(), np.maximum(self.count - 1 if rank is None else rank, 0))

    def _mode(self):
        ordered, number = self._sorted(), np.arange(self.taps.shape[-1])
        starts_run = ordered != np.roll(ordered, 1, -1)
        repeats = number - np.maximum.accumulate(np.where(starts_run, number, 0), -1)
        return _pick(ordered, np.where(number < self.count[..., None], repeats, -1).argmax(-1))

    def _fraction(self, kind):
        """Each result but a norm or a spread, as a total of numbers of `kind`, and a divisor."""
        desc, count = self.desc, self.count
        if desc.alg == "sum" or desc.alg.is_average:
            total = np.where(self.is_value, self.taps.astype(kind) - self.zero_point, 0).sum(-1)
            counts_padding = desc.alg == "avg_include_padding" and not self.has_gaps
            divisor = np.maximum(self.padded if counts_padding else count, 1)
            return total, 1 if desc.alg == "sum" else desc.divisor_override or divisor
        ranks = {"min": [0 * count], "max": [None], "median": [(count - 1) // 2, count // 2]}
        picked = [self._mode()] if desc.alg == "mode" else [*map(self._ranked, ranks[desc.alg])]
        if desc.src.dtype.is_float:
            return np.where(self.has_nan, np.nan, sum(x / len(picked) for x in picked)), 1
        return sum(x.astype(kind) - self.zero_point for x in picked), len(picked)

    def _real(self):
        """Each result, and how far a kernel's may lie from it."""
        desc = self.desc
        x = np.where(self.is_value, self.taps.astype(np.float64) - self.zero_point, 0) * self.scale
        roundings = 16 + min(desc._taps, 300)
        eps = np.finfo(np.float32 if desc.src.dtype in ("f32", "f16", "bf16") else np.float64).eps
        if desc.alg == "lp":
            norm = np.where(self.has_nan, np.nan, np.hypot.reduce(x, -1, initial=0))
            return norm, norm * roundings * eps
        if desc.alg.is_spread:
            x = self.taps.astype(np.float64)  # scaled last, or its roundings would not cancel
            x = np.where(self.is_value, x - _pick(x, self.is_value.argmax(-1))[..., None], 0)
            x = np.where(self.is_value, x - (x.sum(-1) / self.count)[..., None], 0)
            variance = (x * x).sum(-1) / (self.count - desc.ddof) * self.scale**2
            # A mean is known to a rounding of the largest value, and equal values have no error.
            largest = abs(np.where(self.is_value, self.taps, 0).astype(np.float64)).max(-1)
            std, blur = np.sqrt(variance), largest * self.scale * roundings * 2.0**-51
            blur = np.where(std > 0, blur + 1e-150, 0)
            return (std, blur) if desc.alg == "std" else (variance, blur * (2 * std + blur))
        total, divisor = self._fraction(np.float64 if desc.src.dtype.is_float else object)
        real = total.astype(np.float64) * self.scale / divisor
        if desc.alg.is_order_statistic:
            return real, 0 * real
        return real, abs(x).sum(-1) / abs(divisor) * roundings * eps

    def _range(self, inputs):
        desc, dtype, attr = self.desc, self.desc.dst_desc.dtype, self.desc.attr
        quant = None if dtype.is_float else attr.dst_quant or attr.src_quant
        stage = OutputStage(dtype, attr, quant)
        takes_powers, is_whole = desc.alg in ("lp", "var", "std"), not desc.src.dtype.is_float
        is_unscaled = scale_and_zero_point(quant) == (self.scale, self.zero_point)
        if is_whole and is_unscaled and not (takes_powers or dtype.is_float or attr.post_ops):
            return stage.of_integers(*self._fraction(object))
        is_wide = DType.f64 in (desc.src.dtype, dtype) or (takes_powers and is_whole)
        real, error = self._real()
        error = np.where(np.isfinite(error), error, 0)
        right = stage.of_reals(real, error, inputs, np.float64 if is_wide else np.float32)
        overflows = np.isfinite(real) & (abs(real) > np.finfo(np.float32).max) & (not is_wide)
        return Range(right.low, right.high, right.is_open | overflows)
