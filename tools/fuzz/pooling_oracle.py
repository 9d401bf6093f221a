"""What a pooling problem's outputs must be, by the reference, PyTorch and the manual."""

import numpy as np

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from tools.fuzz.comparing import require_between, require_equal
from tools.fuzz.output_stage import OutputStage, scale_and_zero_point
from tools.fuzz.post_ops import is_approximate, shows_sign_of_zero
from tools.fuzz.running import run_reference

_SUMMING = {"alg": "sum", "divisor_override": None}


def _in_f64(desc, **inputs):
    """The reference's outputs with dense f64 tensors and no attributes."""
    tag = format_tag(len(desc.src.dims) - 2)
    src = dnn.MemoryDesc(desc.src.dims, "f64", tag)
    plain = desc.model_copy(update={"src": src, "dst": None, "attr": dnn.Attributes()})
    return run_reference(plain, inputs)


def positions(desc, workspace):
    """From offsets within windows to positions within planes; -1 where no element is named."""
    rest, position, step = workspace.astype(np.int64), 0, 1
    is_real = (rest >= 0) & (rest < desc._taps)
    for index, (axis, size) in enumerate(zip(desc._axes[::-1], desc.src.dims[:1:-1], strict=True)):
        rest, tap = np.divmod(rest, axis.kernel)
        rows = [(axis.start(o), axis.taps(o).start, axis.taps(o).stop) for o in range(axis.out)]
        start, first, stop = np.array(rows).T.reshape(3, -1, *(1,) * index)
        is_real &= (first <= tap) & (tap < stop)
        position, step = position + (start + tap * axis.dilation) * step, step * size
    return np.where(is_real, position, -1)


class Oracle:
    """Making one checks the reference itself, against PyTorch where that applies."""

    def __init__(self, problem, *, use_torch=True):
        self.desc, self.inputs = problem.desc, problem.inputs
        self.expected = run_reference(self.desc, self.inputs)
        self.is_open = not problem.has_answer or 0 in self.desc.src.dims
        self.torch = self.range = None
        self.is_bitwise = False  # whether every implementation must give the reference's values
        if self.is_open:
            return
        if use_torch:
            from tools.fuzz import pooling_torch  # slow to import

            self.torch = pooling_torch if pooling_torch.applies(self.desc) else None
        with np.errstate(all="ignore"):
            self._backward() if self.desc.prop == "backward_data" else self._forward()
        self.check(self.expected)

    def check(self, outputs, impl_name=""):
        """Raise `Mismatch` unless the outputs, in logical order, are right, whoever made them."""
        if self.is_open:
            return
        for name, got in outputs.items():
            if name == "workspace":
                self._check_winners(name, positions(self.desc, got))
                continue
            if self.range:
                self.range.check(name, got)
            if self.is_bitwise and not is_approximate(self.desc.attr):
                require_equal(name, got, self.expected[name])

    def _check_winners(self, what, got):
        """Any NaN of a window may win."""
        expected = positions(self.desc, self.expected["workspace"])
        planes = self.inputs["src"].reshape(*got.shape[:2], -1).astype(np.float64)
        winners = np.take_along_axis(planes, got.reshape(*got.shape[:2], -1), -1)
        excused = np.isnan(winners).reshape(got.shape) & (got >= 0)
        require_equal(f"{what}, as positions", np.where(excused, expected, got), expected)

    def _error(self, magnitude, dtype):
        """Of a sum in any order, whose terms' magnitudes add up to `magnitude`."""
        roundings = 16 + min(self.desc._taps, 300)  # the errors of many more mostly cancel
        return np.where(np.isfinite(magnitude), magnitude, 0) * roundings * np.finfo(dtype).eps

    def _check_against_torch(self, ours, theirs, magnitude):
        slack = self._error(magnitude, np.float64) + 1e-12 * np.nan_to_num(magnitude, posinf=0)
        slack += 1e-150  # PyTorch's powers underflow
        require_between("ref against PyTorch", ours, theirs - slack, theirs + slack)

    def _forward(self):
        desc = self.desc
        has_integer_results = not (desc.src.dtype.is_float or desc.alg == "lp")
        is_exact = desc.alg.is_extremum or has_integer_results
        # Either of two tied zeros may win.
        self.is_bitwise = has_integer_results or (is_exact and not shows_sign_of_zero(desc.attr))
        scale, zero_point = scale_and_zero_point(desc.attr.src_quant)
        x = (self.inputs["src"].astype(np.float64) - zero_point) * scale
        real = _in_f64(desc, src=x)["dst"]
        magnitude = 0 * real if desc.alg.is_extremum else abs(_in_f64(desc, src=abs(x))["dst"])
        if self.torch:
            theirs, indices = self.torch.forward(desc, x)
            self._check_against_torch(real, theirs, magnitude)
            # PyTorch points a window of −inf at its corner, even where that is padding.
            if desc.workspace_desc and desc.src.dtype not in (DType.s64, DType.u64):
                ours = positions(desc, self.expected["workspace"])
                self._check_winners("ref against PyTorch", np.where(np.isinf(real), ours, indices))
        dtype, attr = desc.dst_desc.dtype, desc.attr
        quant = None if dtype.is_float else attr.dst_quant or attr.src_quant
        stage = OutputStage(dtype, attr, quant)
        is_unscaled = scale_and_zero_point(quant) == (scale, zero_point)
        stays_whole = has_integer_results and is_unscaled and not (dtype.is_float or attr.post_ops)
        if has_integer_results and desc.src.dtype.size == 8:
            return  # f64 does not hold them, so the reference has the only word
        if stays_whole or stage.fixed_point:
            self.range = stage.of_integers(*self._fraction(zero_point))
            return
        accumulator = np.float64 if desc.src.dtype == DType.f64 else np.float32
        error = self._error(magnitude, np.float64 if is_exact else accumulator)
        is_wide = DType.f64 in (desc.src.dtype, dtype)
        is_wide |= desc.alg == "lp" and not desc.src.dtype.is_float
        self.range = stage.of_reals(real, error, self.inputs, np.float64 if is_wide else np.float32)

    def _fraction(self, zero_point):
        """Each window's result as a whole total and a whole divisor."""
        desc, x = self.desc, self.inputs["src"].astype(np.float64) - zero_point
        if not desc.alg.is_average:
            return _in_f64(desc, src=x)["dst"], 1
        summing, ones = desc.model_copy(update=_SUMMING), np.ones_like(x)
        taps, share = (_in_f64(each, src=ones)["dst"] for each in (summing, desc))
        return _in_f64(summing, src=x)["dst"], np.where(taps, np.round(taps / share), 1)

    def _backward(self):
        desc, dy = self.desc, self.inputs["diff_dst"].astype(np.float64)
        real = _in_f64(desc, **self.inputs)["diff_src"]
        magnitude = abs(_in_f64(desc, **self.inputs | {"diff_dst": abs(dy)})["diff_src"])
        if self.torch and desc.alg not in ("max", "min", "lp"):
            theirs = self.torch.backward(desc, np.zeros(desc.src.dims), dy)
            self._check_against_torch(real, theirs, magnitude)
        both_wide = desc.src.dtype == desc.dst_desc.dtype == DType.f64
        accumulator = np.float64 if both_wide else np.float32
        stage = OutputStage(desc.src.dtype, dnn.Attributes(), None)
        self.range = stage.of_reals(real, self._error(magnitude, accumulator), {}, accumulator)
