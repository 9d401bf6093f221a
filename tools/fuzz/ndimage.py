"""Random calls of `pooldnn.ndimage`, against SciPy and between guard pages."""

import math
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import scipy.ndimage

from pooldnn import ndimage
from pooldnn.core.dtypes import parse_dtype
from pooldnn.filtering import pieces
from pooldnn.functional import arrays
from tools.fuzz.comparing import Mismatch, require_between, require_equal
from tools.fuzz.guard import SIDES, guarded_bytes
from tools.fuzz.problem import Dice

_MODES = ["reflect", "constant", "nearest", "mirror", "wrap"] * 3
_MODES += ["grid-mirror", "grid-constant", "grid-wrap"]
_DTYPES = ["u1", "u1", "u2", "i2", "f4", "f4", "f8", "i4", "i8", "i1", "u4", "u8", "f2"]
_DTYPES += [">i2", ">f4"]
_LINEAR = "uniform", "gaussian", "correlate", "convolve", "sobel", "prewitt", "laplace"
_RANKING = "median_filter", "rank_filter", "percentile_filter"
# Those that are one pass over a window. The others are made of these.
NAMES = [
    name
    for name in ndimage.__all__
    if not any(word in name for word in ("binary", "tophat", "gradient", "gaussian_laplace"))
]
_SEPARABLE = "uniform", "gaussian", "maximum", "minimum"
_WINNERS = dict.fromkeys(["maximum_filter", "maximum_filter1d", "grey_dilation"], np.inf)
_WINNERS |= dict.fromkeys(["minimum_filter", "minimum_filter1d", "grey_erosion"], -np.inf)
_MOST_ELEMENTS, _MOST_READS = 150_000, 3_000_000  # SciPy must stay quick
_EPSILONS = 12  # of the largest sum that the weights could make


def _gain(options):
    """The sum of the weights' magnitudes, or more."""
    if "weights" in options:
        return np.abs(options["weights"]).sum()
    if not np.any(options.get("order", 0)):
        return 1
    impulse, bells = np.eye(1, 201, 100)[0], np.broadcast(options["sigma"], options["order"])
    responses = (scipy.ndimage.gaussian_filter1d(impulse, s, order=int(n)) for s, n in bells)
    return math.prod(max(1, np.abs(response).sum()) for response in responses)


def _require_rounded(got, expected, error):
    """An integer that does not fit wraps around."""
    if got.dtype.kind == "f":
        low, high = ((expected + each).astype(got.dtype) for each in (-error, error))
        return require_between("the result", got, low, high)
    low, high = (np.rint(expected + each).astype(np.int64) for each in (-error, error))
    above = (got.astype(np.int64) - low).astype(f"u{got.itemsize}").astype(np.int64)
    return require_between("the result, unwrapped", low + above, low, high)


def _scipys(name, x, *arguments, **options):
    """Its extrema lose NaNs, so there an infinity that wins stands in for them."""
    function = getattr(scipy.ndimage, name)
    if name not in _WINNERS or not np.isnan(x).any():
        return function(x, *arguments, **options)
    y = function(np.where(np.isnan(x), _WINNERS[name], x), *arguments, **options)
    return np.where(y == _WINNERS[name], np.nan, y)


@np.errstate(all="ignore")
def assert_as_scipy(name, x, *arguments, output=None, **options):
    """An integer mean or sum is SciPy's f64 one, rounded."""
    native = x.dtype.newbyteorder("=")
    dtype, is_linear = native if output is None else output.dtype, name.startswith(_LINEAR)
    source = x.astype(np.float64 if is_linear or native == np.float16 else native)  # it has no f16
    stored = np.float64 if is_linear or dtype == np.float16 else dtype.newbyteorder("=")
    expected = _scipys(name, source, *arguments, output=stored, **options)
    got = getattr(ndimage, name)(x, *arguments, output=output, **options)
    if got.dtype != dtype or got.shape != x.shape or not (output is None or got is output):
        raise Mismatch(f"the result is another array, of {got.dtype} and {got.shape}")
    if not is_linear:
        return require_equal("the result", got, expected.astype(dtype))
    is_wide = "f" in (native.kind, dtype.kind) or native.itemsize > 2
    largest = max(np.abs(source[np.isfinite(source)]).max(initial=0), abs(options.get("cval", 0)))
    largest *= 4**x.ndim if name in ("sobel", "prewitt", "laplace") else _gain(options)
    eps = float(np.finfo(np.float64 if is_wide else np.float32).eps)
    # SciPy's own means are running sums, whose errors add up along an axis.
    drift = sum(x.shape) * np.finfo(np.float64).eps * name.startswith("uniform")
    error = largest * (_EPSILONS * eps + drift)
    if dtype.kind == "f" and dtype.itemsize == 2:
        error += 2.0**-23 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0))  # rounded via f32
    return _require_rounded(got, expected, error)


def _special_weights(dice, sizes):
    """Those of a blur or a derivative, which may mirror themselves."""
    weights = dice.arrays.random(sizes)
    if (parity := dice.choice([-1, 0, 1])) < 0:
        return weights - np.flip(weights)
    weights = weights + parity * np.flip(weights)
    return weights / weights.sum() if dice.chance(0.5) else weights - weights.mean()


def _random_options(name, dice, rank):
    rng = dice.arrays
    axes = sorted(dice.sample(range(rank), 1 if name.endswith("1d") else dice.randint(1, rank)))
    takes_all_taps = not name.startswith(_SEPARABLE)
    lengths = [1, 2, 3, 4] if takes_all_taps and len(axes) > 1 else [1, 2, 3, 5, 6, 9, 20, 75]
    sizes = [dice.choice(lengths) for _ in axes]
    origins = [dice.randint(-(size // 2), (size - 1) // 2) for size in sizes]
    options = {"mode": dice.choice(_MODES), "cval": dice.choice([0, 7, 90])}
    if name.startswith(_LINEAR):
        options["cval"] = dice.choice([0, 7, -2.5, 0.1])
    if name in ("sobel", "prewitt"):
        return options | {"axis": axes[0], "mode": [dice.choice(_MODES) for _ in range(rank)]}
    if name == "laplace":
        return options | {"axes": axes, "mode": [dice.choice(_MODES) for _ in axes]}
    per_axis = {"size": sizes, "origin": origins}
    if name.startswith("gaussian"):
        per_axis = {
            "sigma": [size / 8 for size in sizes],
            "order": [dice.choice([0, 0, 1, 2]) * (size > 2) for size in sizes],
        }
    elif name.startswith(("correlate", "convolve")):
        options["weights"], per_axis = rng.integers(-3, 4, sizes) / 4, {"origin": origins}
        if dice.chance(0.5):
            options["weights"] = _special_weights(dice, sizes)
    elif (
        not name.endswith("1d") and max(sizes) < 7 and "uniform" not in name and dice.random() < 0.6
    ):
        options["footprint"], per_axis = rng.random(sizes) < 0.7, {"origin": origins}
        options["footprint"].flat[-1] = True
        if name.startswith("grey") and dice.random() < 0.6:
            options["structure"] = rng.integers(0, 60, sizes)
    count = int(np.sum(options["footprint"]) if "footprint" in options else math.prod(sizes))
    if name == "rank_filter":
        options["rank"] = dice.randint(-count, count - 1)
    if name == "percentile_filter":
        options["percentile"] = dice.choice([0, 100, dice.uniform(-100, 100), dice.uniform(0, 100)])
    if name.endswith("1d"):
        axis = axes[0] - dice.choice([0, rank])
        return options | {key: values[0] for key, values in per_axis.items()} | {"axis": axis}
    if name.startswith(_SEPARABLE) and "footprint" not in options:
        dice.shuffle(axes)
    if name in ("uniform_filter", "gaussian_filter"):
        options["mode"] = [dice.choice(_MODES) for _ in axes]
    return options | per_axis | {"axes": axes}


def _random_shape(name, dice, rank, options):
    while True:
        shape = [dice.choice([1, 2, 3, 5, 17, dice.randint(6, 80)]) for _ in range(rank)]
        if dice.chance(0.3):
            shape[dice.randrange(rank)] = dice.choice([64, 256, dice.randint(100, 3000)])
        taps = 1
        if not name.startswith(_SEPARABLE) or "footprint" in options:
            # SciPy's windows over several axes read garbage once they pass the array several times.
            for axis in options.get("axes", ()):
                shape[axis] = max(shape[axis], 20 if len(options["axes"]) == 1 else 3)
            window = options.get("weights", options.get("footprint"))
            taps = np.prod(options.get("size", 9)) if window is None else window.size
        if math.prod(shape) <= min(_MOST_ELEMENTS, _MOST_READS // taps):
            return shape


def _random_values(dice, shape, dtype, *, is_small):
    """Small ones fit every dtype, with any structure's heights, and round in none."""
    if is_small:
        return (dice.arrays.integers(480, 540, shape) / 8).astype(dtype)
    if dtype.kind == "f":
        spread, offset = dice.choice([1, 100]), dice.choice([0, 0, 5000])
        return (dice.arrays.standard_normal(shape) * spread + offset).astype(dtype)
    low, high = parse_dtype(dtype.newbyteorder("=")).bounds
    low, high = max(low, -(2**40)), min(high, 2**40)  # SciPy computes in f64
    values = dice.arrays.integers(low, high, shape, endpoint=True)
    return (values if dice.chance(0.7) else np.where(values % 2, low, high)).astype(dtype)


class _Placed:
    """An array beside a guard page. It may be transposed, reversed, and spaced out."""

    def __init__(self, dice, values):
        rank, is_view = values.ndim, dice.chance(0.4)
        order = dice.sample(range(rank), rank) if dice.chance(0.25) else list(range(rank))
        steps = [dice.choice([1, 1, -1, 2, -3]) if is_view else 1 for _ in order]
        extents = [(values.shape[axis] - 1) * abs(steps[axis]) + 1 for axis in order]
        memory = guarded_bytes(math.prod(extents) * values.itemsize, dice.choice(SIDES))
        self.whole = memory.view(values.dtype).reshape(extents).transpose(np.argsort(order))
        self.index = tuple(slice(None, None, step) for step in steps)
        self.array = self.whole[self.index]
        self.array[...] = values
        self.initial = self.whole.copy()

    def require_untouched(self, *, but_for_its_elements):
        if but_for_its_elements:
            self.initial[self.index] = self.array
        if self.whole.tobytes() != self.initial.tobytes():
            raise Mismatch("bytes outside the output were written to")


@dataclass(frozen=True)
class Call:
    seed: int
    name: str
    options: dict
    x: np.ndarray = field(repr=False)
    output: str | None  # a dtype, or "input"

    def summary(self):
        options = {key: np.asarray(value).tolist() for key, value in self.options.items()}
        return f"{self.name} of {self.x.dtype}{self.x.shape} into {self.output}, {options!s:.300}"


def generate(seed, name=None):
    dice = Dice(f"ndimage {name} {seed}")
    name, rank = name or dice.choice(NAMES), dice.choice([1, 2, 2, 2, 3, 3, 4])
    rank += name in _RANKING and rank == 1  # there SciPy ignores the holes of a footprint
    options = _random_options(name, dice, rank)
    shape, dtype = _random_shape(name, dice, rank, options), np.dtype(dice.choice(_DTYPES))
    output = dice.choice([None, "input", dtype.str, dtype.str, dice.choice(["f4", "f8", "i4"])])
    # C leaves it open what SciPy stores for a float that does not fit an integer.
    is_small = "structure" in options or (output == "i4" and dtype.itemsize > 2)
    x = _random_values(dice, shape, dtype, is_small=is_small)
    knows_nan = name in _WINNERS or name.startswith(("gaussian", "correlate", "convolve"))
    if knows_nan and dtype.kind == "f" and output != "i4" and dice.chance(0.3):
        x.flat[dice.arrays.integers(x.size, size=3)] = np.nan
        if name not in _WINNERS:
            x.flat[dice.arrays.integers(x.size, size=2)] = np.inf, -np.inf
    return Call(seed, name, options, x, output)


def exercise(call, engine):
    dice = Dice(f"running {call.seed}")
    src = dst = _Placed(dice, call.x)
    if call.output not in (None, "input"):
        dst = _Placed(dice, np.full(call.x.shape, 111, call.output))
    with (
        mock.patch.object(arrays, "default_engine", lambda: engine),
        mock.patch.object(pieces, "_PIECE_BYTES", dice.choice([4096, 1 << 15, 1 << 19])),
    ):
        assert_as_scipy(call.name, src.array, output=call.output and dst.array, **call.options)
    src.require_untouched(but_for_its_elements=call.output == "input")
    dst.require_untouched(but_for_its_elements=True)
