"""Whole PyTorch networks, eager and through `torch.compile`."""

import torch

from tools.bench import models


def _compiled(model):
    torch.compiler.reset()  # or PyTorch stops compiling after eight variants of one class
    return torch.compile(model, backend="pooldnn", fullgraph=True)


def measure():
    return models.measure([models.infer], _compiled)
