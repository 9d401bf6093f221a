"""How often the strategy with the cheapest estimate is not the fastest, and by how much.

It ends with each strategy's largest win. One that wins nowhere can be deleted.
"""

import itertools
import math
import statistics
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

import pooldnn as dnn
from pooldnn.convolution.desc import weights_shape
from pooldnn.core.layouts import format_tag
from pooldnn.core.memory import assign
from tools.bench.cases import DECONV, LAYERS
from tools.bench.figures import Figure
from tools.bench.timing import best_seconds
from tools.fuzz.pooling import valid_workspace
from tools.fuzz.problem import Dice
from tools.fuzz.running import forced_strategies

_TIE = 1.05  # closer times than this are noise
_MEAN = "avg_exclude_padding"


def _window(kernel, stride=1, **others):
    return {"kernel": kernel, "stride": stride, "padding": "same", **others}


# Near the borders between strategies, where the networks' layers seldom lie.
_POOLS = {
    "7x7": ("max", (32, 40, 40), _window(7)),
    "11x11": (_MEAN, (3, 120, 160), _window(11)),
    "17x17": ("max", (32, 48, 48), _window(17)),
    "31x31": (_MEAN, (3, 120, 160), _window(31)),
    "row25": ("max", (16, 2000), _window(25)),
    "row60s4": (_MEAN, (16, 4000), _window(60, 4)),
    "column21": (_MEAN, (16, 100, 64), _window((21, 1))),
    "5x5x5": (_MEAN, (16, 12, 24, 24), _window(5)),
    "7x7x7": ("max", (16, 12, 24, 24), _window(7)),
    "5x5s3": (_MEAN, (256, 17, 17), _window(5, 3)),
    "4x4s4": ("max", (128, 56, 56), _window(4, 4)),
    "8x8s8": (_MEAN, (64, 64, 64), _window(8, 8)),
    "16x16s16": (_MEAN, (3, 256, 256), _window(16, 16)),
    "32x32s32": ("max", (8, 256, 256), _window(32, 32)),
    "dilated": ("max", (64, 40, 40), _window(3, dilation=2)),
    "bins": (_MEAN, (128, 30, 30), {"output_size": 7}),
    "rows": (_MEAN, (64, 40, 40), {"output_size": (40, 1)}),
    "columns": (_MEAN, (64, 40, 40), {"output_size": (1, 40)}),
    "global3": (_MEAN, (512, 3, 3), {"output_size": 1}),
    "thumbnail": (_MEAN, (3, 500, 700), {"output_size": (96, 128)}),
    "rolling": (_MEAN, (1, 100_000), _window(1000)),
    "median3": ("median", (1, 256, 256), _window(3)),
    "median15": ("median", (1, 128, 256), _window(15)),
    "median41": ("median", (1, 128, 256), _window(41)),
}
_CONVOLUTIONS = {
    "3x3.small": ((256, 7, 7), _window(3, out_channels=256)),
    "3x3.thin": ((16, 56, 56), _window(3, out_channels=16)),
    "3x3.to_rgb": ((32, 64, 64), _window(3, out_channels=3)),
    "5x5": ((32, 28, 28), _window(5, out_channels=64)),
    "1x1.thin": ((24, 56, 56), _window(1, out_channels=144)),
}
_DECONVOLUTIONS = {
    "up.to_rgb": ((64, 32, 32), _window(4, 2, padding=1, out_channels=3)),
    "up.mask": ((64, 12, 12), _window(16, 8, padding=4, out_channels=1)),
    "up.depthwise": ((64, 32, 32), _window(4, 2, padding=1, out_channels=64, groups=64)),
}


def problems():
    """By label. Max pooling also trains, and runs on bytes."""
    pools, filters = dict(_POOLS), {k: (dnn.ConvolutionDesc, *v) for k, v in _CONVOLUTIONS.items()}
    filters |= {name: (dnn.DeconvolutionDesc, *each) for name, each in _DECONVOLUTIONS.items()}
    for case in LAYERS:
        fields = _window(case.kernel, case.stride, padding=case.pad)
        if case.filters:
            kind = dnn.DeconvolutionDesc if case.alg == DECONV else dnn.ConvolutionDesc
            fields |= {"out_channels": case.filters, "groups": case.groups}
            filters[case.name] = kind, case.shape[1:], fields
        else:
            pools[case.name] = case.alg, case.shape[1:], fields

    def src(dims, layout, dtype="f32"):
        tag = format_tag(len(dims) - 1, channels_last=layout == "last")
        return dnn.MemoryDesc((1, *dims), dtype, tag)

    layouts = "planar", "last"
    for (name, (alg, dims, fields)), layout in itertools.product(pools.items(), layouts):
        describe = partial(dnn.PoolingDesc, alg=alg, **fields)
        for dtype in "f32", "u8", *["u16"] * (alg == "median"):
            yield f"{name} {layout} {dtype}", describe(src=src(dims, layout, dtype))
        for prop in ("forward_training", "backward_data") * (alg == "max"):
            yield f"{name} {layout} {prop}", describe(src=src(dims, layout), prop=prop)
    for (name, (kind, dims, fields)), layout in itertools.product(filters.items(), layouts):
        yield f"{name} {layout} convolution", kind(src=src(dims, layout), **fields)


def _tensors(pd):
    """Random inputs and room for the outputs, less the weights."""
    desc, rng = pd.desc, np.random.default_rng(0)
    prefix = "diff_" * (getattr(desc, "prop", None) == "backward_data")
    tensors = {f"{prefix}src": dnn.Memory(pd.src_desc), f"{prefix}dst": dnn.Memory(pd.dst_desc)}
    for tensor in tensors.values():
        tensor.array[...] = rng.integers(0, 200, tensor.array.shape, np.uint8)
    if pd.workspace_desc:
        tensors["workspace"] = workspace = dnn.Memory(pd.workspace_desc)
        assign(workspace.array, pd.workspace_desc, valid_workspace(Dice(0), desc))
    return tensors


def _bound(pd, tensors):
    if not isinstance(pd.desc, dnn.PoolingDesc):
        weights = np.ones(weights_shape(pd.desc), np.float32)
        tensors = tensors | {"weights": pd.pack_weights(weights)}
    return dnn.Primitive(pd).bind(**tensors)


class Outcome(NamedTuple):
    chosen: str
    seconds: dict[str, float]  # by strategy

    @property
    def loss(self):
        return self.seconds[self.chosen] / min(self.seconds.values())

    def leads(self):
        """For each strategy, the best rival's time over its own. It is infinite with no rival."""
        for name, own in self.seconds.items():
            others = (seconds for other, seconds in self.seconds.items() if other != name)
            yield name, min(others, default=math.inf) / own


def outcome_of(desc):
    pd = dnn.PrimitiveDesc(desc, dnn.Engine(threads=1))
    rivals, tensors = forced_strategies(pd), _tensors(pd)
    seconds = best_seconds(*(_bound(rival, tensors) for rival in rivals.values()))
    return Outcome(pd._program.plan.name, dict(zip(rivals, seconds, strict=True)))


def measure(match=""):
    losses, leads = [], defaultdict(list)
    for label, desc in problems():
        if match in label:
            outcome = outcome_of(desc)
            losses.append(outcome.loss)
            primitive = "pooling" if isinstance(desc, dnn.PoolingDesc) else "convolution"
            for name, lead in outcome.leads():
                leads[f"{primitive}'s {name}"].append((lead, label))
            if outcome.loss > _TIE:
                fastest = min(outcome.seconds, key=outcome.seconds.get)
                yield Figure(f"{label}: {outcome.chosen} over {fastest}", outcome.loss, "x")
    if not losses:
        raise SystemExit(f"no problem has {match!r} in its label")
    wrong = sum(loss > _TIE for loss in losses)
    yield Figure(f"of {len(losses)} choices, those over 5% slower than the best", wrong, "")
    yield Figure("chosen over fastest, geometric mean", statistics.geometric_mean(losses), "x")
    yield Figure("chosen over fastest, worst", max(losses), "x")
    for name, each in sorted(leads.items()):
        lead, label = max(each)
        yield Figure(f"{name} over the next, at best", lead, "x", detail=label)
