"""Whole PyTorch networks, eager and through `torch.compile`, and what checking weights costs."""

from functools import partial
from itertools import product

import torch
from torch import nn

from pooldnn.integrations.torch.compiler.weights import CALLS_THAT_REPAY_A_PLAN
from tools.bench import models, zoo
from tools.bench.figures import Figure
from tools.bench.timing import best_seconds


def perceptron():
    """On a few rows it does little but read its weights, so the check costs it the most."""
    return nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 4096))


_CHECKED = (
    (zoo.resnet18, zoo.PHOTO),
    (zoo.resnet18, (8, *zoo.PHOTO[1:])),
    (zoo.mobilenet2, zoo.PHOTO),
    (perceptron, (2, 1024)),
)


def _compiled(model, **options):
    return torch.compile(model, backend="pooldnn", fullgraph=True, options=options)


def _compiled_afresh(model):
    torch.compiler.reset()  # or PyTorch stops compiling after eight variants of one class
    return _compiled(model)


def costs_of_checking():
    for (network, shape), threads in product(_CHECKED, (1, 2)):
        torch.set_num_threads(threads)
        model, x = network().eval(), torch.randn(shape)
        variants = _compiled_afresh(model), _compiled(model, freezing=True)
        runs = [partial(models.infer, each, x) for each in variants]
        for run in runs * CALLS_THAT_REPAY_A_PLAN:
            run()
        checked, frozen = best_seconds(*runs)
        megabytes = sum(each.nbytes for each in model.state_dict().values()) / 1e6
        yield Figure(
            f"checking {network.__name__}, {megabytes:.0f} MB, batch={shape[0]}, threads={threads}",
            (checked - frozen) * 1e3,
            "ms",
            detail=f"{checked / frozen - 1:+.0%} on {frozen * 1e3:.1f} ms with freezing",
        )


def measure():
    yield from models.measure([models.infer], _compiled_afresh)
    yield from costs_of_checking()
