"""What the tests of `torch.compile(model, backend="pooldnn")` share."""

import tomllib
from importlib.metadata import EntryPoint

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from pooldnn.graph.template import Template
from pooldnn.integrations.torch.compiler import partition
from tools.lowest import PROJECT

_POINTS = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["project"]["entry-points"]
BACKEND = EntryPoint("pooldnn", _POINTS["torch_dynamo_backends"]["pooldnn"], "").load()


@pytest.fixture(autouse=True)
def networks(monkeypatch):
    """The engine of each network that is imported. One serves all sizes."""
    engines = []

    def template(program, trace, options):
        engines.append(options.engine)
        return Template(program, trace, options)

    monkeypatch.setattr(partition, "Template", template)
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield engines


@pytest.fixture
def left(caplog):
    """Gives what was left to PyTorch."""
    caplog.set_level("INFO", "pooldnn.torch")
    return lambda: [line for line in caplog.messages if line.startswith("PyTorch runs")]


class Model(nn.Module):
    def __init__(self, body, **layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleDict(layers)
        self.eval()

    def forward(self, x):
        return self.body(x, **self.layers)


def small():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)).eval()


def compiled(model, **options):
    return torch.compile(model, backend=BACKEND, fullgraph=True, **options)


def assert_same(fast, model, x):
    """The results, their strides, and what becomes of the input."""
    ours, theirs = x.clone(), x.clone()
    got, expected = tree_leaves((fast(ours), ours)), tree_leaves((model(theirs), theirs))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    for a, b in zip(got, expected, strict=True):
        assert a.squeeze().stride() == b.squeeze().stride()
