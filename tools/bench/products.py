"""`dnn.matmul` and `dnn.attention` beside NumPy and PyTorch, on drawn shapes and strides."""

import math
import random
import statistics
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn.functional import scaled_dot_product_attention

import pooldnn as dnn
from tools.bench.figures import Figure
from tools.bench.timing import ROUNDS, median_seconds

_MOST_PRODUCTS, _MOST_ELEMENTS = 3e9, 3e7
_PROBLEMS, _LONG_SECONDS = 100, 1e-5


def _side(dice, most):
    """Half of them are round numbers, as real layers' are."""
    side = math.exp(dice.uniform(0, math.log(most)))
    return 1 << round(math.log2(side)) if dice.random() < 0.5 else round(side)


def _matrices(dice, rng, *shape):
    """In C order, transposed, or a slice of wider rows."""
    *batch, rows, columns = shape
    match form := dice.choice(["", "", ".T", "[:]"]):
        case ".T":
            return rng.standard_normal((*batch, columns, rows), np.float32).mT, form
        case "[:]":
            return rng.standard_normal((*batch, rows, columns + 24), np.float32)[..., 24:], form
    return rng.standard_normal(shape, np.float32), form


def _matmul(dice, rng, engine):
    while True:
        batch = () if dice.random() < 0.6 else (_side(dice, 2000),)
        rows, depth, columns = (_side(dice, 300 if batch else 4096) for _ in range(3))
        elements = math.prod(batch) * (rows * depth + depth * columns + rows * columns)
        if math.prod(batch) * rows * depth * columns < _MOST_PRODUCTS and elements < _MOST_ELEMENTS:
            break
    a, left = _matrices(dice, rng, *batch, rows, depth)
    b, right = _matrices(dice, rng, *batch[: dice.random() < 0.8], depth, columns)
    calls = {"pooldnn": partial(dnn.matmul, a, b, engine=engine), "numpy": partial(np.matmul, a, b)}
    calls["torch"] = partial(torch.matmul, *map(torch.from_numpy, (a, b)))
    return f"{a.shape}{left} @ {b.shape}{right}", calls


def _attention(dice, rng, engine):
    while True:
        batch, groups, heads = _side(dice, 16), _side(dice, 12), dice.choice([1, 1, 1, 4])
        keys, features = _side(dice, 4096), dice.choice([16, 32, 40, 64, 64, 96, 128])
        queries = dice.choice([keys, keys, 1, _side(dice, 512)])
        if batch * groups * heads * features * max(queries, 50) * keys < _MOST_PRODUCTS / 2:
            break
    is_split = dice.random() < 0.5  # from rows that hold all heads

    def tensor(heads, length):
        shape = (batch, length, heads, features) if is_split else (batch, heads, length, features)
        x = rng.standard_normal(shape, np.float32)
        return x.swapaxes(1, 2) if is_split else x

    given = [tensor(groups * heads, queries), tensor(groups, keys), tensor(groups, keys)]
    kind = dice.choice(["", "", "causal" * (queries == keys), "padding", "bias"])
    if kind == "padding":
        given.append(np.arange(keys) < rng.integers(1, keys + 1, (batch, 1, 1, 1)))
    elif kind == "bias":
        given.append(rng.standard_normal((queries, keys), np.float32))
    options = {"is_causal": kind == "causal", "enable_gqa": heads > 1}
    calls = {
        "pooldnn": partial(dnn.attention, *given, causal=kind == "causal", engine=engine),
        "torch": partial(scaled_dot_product_attention, *map(torch.from_numpy, given), **options),
    }
    return f"{given[0].shape} on {given[1].shape} {'split ' * is_split}{kind}", calls


def measure(match="", threads=1, seed=0):
    """The faster peer's time over ours, for each problem and then for all."""
    engine, rng = dnn.Engine(threads=threads), np.random.default_rng(seed)
    torch.set_num_threads(threads)
    for name, draw in {"matmul": _matmul, "attention": _attention}.items():
        dice, ratios, long = random.Random(seed), [], []
        for _ in range(_PROBLEMS * (match in name)):
            label, calls = draw(dice, rng, engine)
            with threadpool_limits(threads):
                ours, theirs = (np.asarray(calls[each]()) for each in ("pooldnn", "torch"))
                np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
                rounds = [list(map(median_seconds, calls.values())) for _ in range(ROUNDS)]
            own, *peers = np.median(rounds, axis=0)
            ratios.append(min(peers) / own)
            long += ratios[-1:] * bool(min(peers) >= _LONG_SECONDS)
            yield Figure(f"{name} {label}, {1e6 * own:.1f} µs", ratios[-1], "x")
        for label, some in ("all", ratios), ("those of 10 µs or more", long):
            if some:
                yield Figure(f"{name}: mean of {label}", statistics.geometric_mean(some), "x")
                yield Figure(f"{name}: least of {label}", min(some), "x")
