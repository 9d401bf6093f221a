"""Whole PyTorch networks, before and after `convert`."""

import copy
import statistics
import time
from itertools import product

import torch

from pooldnn.integrations.torch import convert
from tests.torch_networks import resnet18, vgg
from tools.bench.figures import Figure

_SECONDS = 2.0
_LEAST_PAIRS = 25  # the median of fewer can stray by more than the 3% that the target allows
# The least ratio of PyTorch's time to the converted model's.
_LAYOUTS = {"default": (torch.contiguous_format, 1), "channels-last": (torch.channels_last, 0.97)}


def infer(model, x):
    with torch.inference_mode():
        return model(x)


def train(model, x):
    model.zero_grad()
    y = model(x)
    y.square().sum().backward()
    return y.detach()


def _seconds(step, model, x):
    start = time.perf_counter()
    step(model, x)
    return time.perf_counter() - start


def _converted(model):
    shared = {id(tensor): tensor for tensor in model.parameters()}  # so both meet the same caches
    return convert(copy.deepcopy(model, shared))


def _race(step, theirs, ours, x):
    """PyTorch's median time, and the median ratio of two runs in a row, which noise hits alike."""
    torch.testing.assert_close(step(ours, x), step(theirs, x), rtol=1e-4, atol=1e-5)
    pairs, deadline = [], time.perf_counter() + _SECONDS
    while len(pairs) < _LEAST_PAIRS or time.perf_counter() < deadline:
        order = (theirs, ours) if len(pairs) % 2 else (ours, theirs)
        seconds = {model: _seconds(step, model, x) for model in order}
        pairs.append((seconds[theirs], seconds[theirs] / seconds[ours]))
    return map(statistics.median, zip(*pairs, strict=True))


def measure(steps=(infer, train), faster=_converted):
    for step, network, layout, threads in product(steps, (resnet18, vgg), _LAYOUTS, (1, 2)):
        torch.set_num_threads(threads)
        memory_format, target = _LAYOUTS[layout]
        model = network().train(step is train).to(memory_format=memory_format)
        x = torch.randn(1, 3, 224, 224).contiguous(memory_format=memory_format)
        seconds, ratio = _race(step, model, faster(model), x)
        what = f"{network.__name__} {step.__name__}, {layout}, threads={threads}"
        yield Figure(f"{what}: {seconds * 1e3:.1f} ms before", ratio, "x", at_least=target)
