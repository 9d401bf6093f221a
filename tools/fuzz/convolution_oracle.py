"""What a convolution must give: PyTorch's sums in float64, and the manual's output stage."""

import numpy as np

import pooldnn as dnn
from pooldnn.core.descriptor import is_fast
from pooldnn.core.dtypes import DType
from pooldnn.core.layouts import format_tag
from tools.fuzz.comparing import require_between, require_equal
from tools.fuzz.output_stage import OutputStage, per_channel, scale_and_zero_point
from tools.fuzz.post_ops import is_approximate
from tools.fuzz.running import run_reference

# A direct sum may be off by this many epsilons of its own terms' magnitudes, added up. The worst
# case grows with their number, but the errors of terms of random sign mostly cancel.
_DIRECT_EPSILONS = 8
_WINOGRAD_TOLERANCE = {np.float32: 2e-4, np.float64: 1e-12}  # of the largest sum
_WINOGRAD_LOCAL_TOLERANCE = 3e-4  # of the largest magnitude among a pixel's channels of one group
_FAST_TOLERANCE, _FAST_WINOGRAD_TOLERANCE = 1e-3, 1e-2  # of `_norms`, and of a pixel's largest sum


def _leading_pads(desc):
    """Worked out afresh from ONNX's rule for `same`."""
    if not isinstance(desc.padding, str):
        return [before for before, _ in desc.padding]
    sizes = desc.src.dims[2:], desc.dst_desc.dims[2:]
    large, small = sizes[::-1] if isinstance(desc, dnn.DeconvolutionDesc) else sizes
    extra = getattr(desc, "output_padding", [0] * len(large))
    axes = zip(large, small, desc.kernel, desc.stride, desc.dilation, extra, strict=True)
    totals = [max(0, (o - 1) * s + (k - 1) * d + 1 + e - i) for i, o, k, s, d, e in axes]
    return [(total + (desc.padding == "same_lower")) // 2 for total in totals]


def torch_sums(desc, x, weights, bias=None):
    """In float64, which is exact for 8-bit problems. Zero points are taken off."""
    import torch  # slow to import
    import torch.nn.functional as F

    rank, out, pads = len(desc.kernel), desc.dst_desc.dims[2:], _leading_pads(desc)
    transposed, groups = isinstance(desc, dnn.DeconvolutionDesc), desc.groups
    x = x.astype(np.float64) - (desc.attr.src_quant.zero_point if desc.attr.src_quant else 0)
    weights = weights.astype(np.float64)
    if desc.attr.weights_quant:
        zero = np.broadcast_to(desc.attr.weights_quant.zero_point, desc.out_channels)
        if transposed:
            zero = np.repeat(zero.reshape(groups, -1), len(weights) // groups, axis=0)
        weights -= zero.reshape(len(weights), -1, *(1,) * rank)
    options = {"stride": desc.stride, "dilation": desc.dilation, "groups": groups}
    weights = torch.from_numpy(weights)
    if transposed:
        y = getattr(F, f"conv_transpose{rank}d")(torch.from_numpy(x), weights, **options).numpy()
        ends = [(0, max(0, p + n - m)) for p, n, m in zip(pads, out, y.shape[2:], strict=True)]
        y = np.pad(y, [(0, 0), (0, 0), *ends])
        y = y[:, :, *(slice(before, before + n) for before, n in zip(pads, out, strict=True))]
    else:
        if not isinstance(desc.padding, str):  # a border continues what a negative padding leaves
            x = x[:, :, *(slice(after if after < 0 else None) for _, after in desc.padding)]
        axes = zip(pads, out, desc.kernel, desc.stride, desc.dilation, x.shape[2:], strict=True)
        ends = [(p, (o - 1) * s + (k - 1) * d + 1 - p - i) for p, o, k, s, d, i in axes]
        widths = [(0, 0), (0, 0), *((before, max(0, after)) for before, after in ends)]
        x = np.pad(x, widths, str(desc.padding_mode))
        y = getattr(F, f"conv{rank}d")(torch.from_numpy(x), weights, **options).numpy()
        y = y[:, :, *map(slice, out)]
    return y if bias is None else y + bias.astype(np.float64).reshape(-1, *(1,) * rank)


def _reference_sums(desc, inputs):
    dst = dnn.MemoryDesc(desc.dst_desc.dims, "f64", "any")
    attr = {
        name: dnn.Quantization(1.0, quant.zero_point)
        for name in ("src_quant", "weights_quant")
        if (quant := getattr(desc.attr, name))
    }
    return run_reference(desc.model_copy(update={"dst": dst, "attr": attr}), inputs)["dst"]


def _magnitudes(desc, inputs):
    """The sums of the terms' absolute values."""
    x = inputs["src"].astype(np.float64) - scale_and_zero_point(desc.attr.src_quant)[1]
    return _absolute_sums(desc, src=x, weights=inputs["weights"], bias=inputs["bias"])


def _norms(desc, inputs):
    """Each window's times its filter's."""
    x, w = (inputs[name].astype(np.float64) ** 2 for name in ("src", "weights"))
    windows = _absolute_sums(desc, src=x, weights=np.ones_like(w), bias=None)
    return np.sqrt(windows * _absolute_sums(desc, src=np.ones_like(x), weights=w, bias=None))


def _absolute_sums(desc, **terms):
    terms = {name: None if t is None else abs(t.astype(np.float64)) for name, t in terms.items()}
    src = dnn.MemoryDesc(desc.src.dims, "f64", format_tag(len(desc.kernel)))
    plain = {"src": src, "dst": None, "attr": {}, "weights_dtype": None}
    return run_reference(desc.model_copy(update=plain), terms)["dst"]


class Oracle:
    """Making one checks the reference itself against PyTorch."""

    def __init__(self, problem, *, use_torch=True):
        desc, inputs = problem.desc, problem.inputs
        sums = _reference_sums(desc, inputs)
        is_whole = self.is_whole = not (desc.src.dtype.is_float or desc.weights_dtype)
        magnitudes = None if is_whole else _magnitudes(desc, inputs)
        if use_torch:
            expected = torch_sums(desc, inputs["src"], inputs["weights"], inputs["bias"])
            slack = 0 if is_whole else 1e-13 * magnitudes
            require_between("the reference's sums", sums, expected - slack, expected + slack)
        self.desc, self.inputs, self.sums, self.magnitudes = desc, inputs, sums, magnitudes
        self.stage = OutputStage(desc.dst_desc.dtype, desc.attr, desc.attr.dst_quant)
        is_wide = DType.f64 in (desc.src.dtype, desc.dst_desc.dtype, desc.weights_dtype)
        self.arithmetic = np.float64 if is_wide else np.float32
        self.rounding = _FAST_TOLERANCE * _norms(desc, inputs) if is_fast(desc) else 0
        self.range = self._integer_range() if is_whole else self._direct_range(magnitudes)
        self.expected = run_reference(desc, inputs)["dst"]
        self.check({"dst": self.expected})

    def _around(self, real, error):
        return self.stage.of_reals(real, error, self.inputs, self.arithmetic)

    def _scaled(self, error):
        scale = scale_and_zero_point(self.desc.attr.src_quant)[0]
        return self._around(self.sums * scale, (error + self.rounding) * scale)

    def _direct_range(self, magnitudes):
        return self._scaled(_DIRECT_EPSILONS * np.finfo(self.arithmetic).eps * magnitudes)

    def _winograd_range(self):
        by_group = self.magnitudes.reshape(
            len(self.sums), self.desc.groups, -1, self.sums[0, 0].size
        )
        local = np.broadcast_to(by_group.max(2, keepdims=True), by_group.shape)
        overall = _WINOGRAD_TOLERANCE[self.arithmetic] * np.abs(self.sums).max()
        error = np.minimum(_WINOGRAD_LOCAL_TOLERANCE * local, overall)
        if is_fast(self.desc):
            loudest = abs(self.sums).reshape(by_group.shape).max(2, keepdims=True)
            error = error + _FAST_WINOGRAD_TOLERANCE * loudest
        return self._scaled(error.reshape(self.sums.shape))

    def _integer_range(self):
        attr = self.desc.attr
        quants = attr.src_quant, attr.weights_quant, attr.dst_quant
        src, weights, dst = (scale_and_zero_point(quant)[0] for quant in quants)
        scales = src * per_channel(weights, self.sums)
        is_raw = not (self.stage.dtype.is_float or attr.post_ops or dst != 1 or (scales != 1).any())
        if is_raw or self.stage.fixed_point:
            return self.stage.of_integers(self.sums)
        return self._around(self.sums * scales, 0)

    def check(self, outputs, impl_name=""):
        """Raise `Mismatch` unless dst, in logical order, is right. Only Winograd gets more room."""
        if "winograd" in impl_name:
            self._winograd_range().check("dst", outputs["dst"])
        else:
            self.range.check("dst", outputs["dst"])
        if self.is_whole and not is_approximate(self.desc.attr):
            got = np.where(self._may_round_twice(), self.expected, outputs["dst"])
            require_equal("dst", got, self.expected)

    def _may_round_twice(self):
        """Channels whose bias could take a sum of bytes past s32. The excess is added as a float.

        They still have to lie in the range, which is one value wherever no float is involved.
        """
        bias, weights = self.inputs["bias"], self.inputs["weights"]
        if bias is None or self.desc.src.dtype.size > 1:
            return False
        room = DType.s32.bounds[1] - 255 * 255 * (weights.size // len(bias))
        return per_channel(abs(bias.astype(np.int64)), self.sums) > room
