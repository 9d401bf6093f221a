"""The example's ResNet, on a small checkpoint of seeded weights in the real one's format."""

import json
import re

import numpy as np
import torch
from safetensors.numpy import save_file
from torch.nn import functional as F

from tools import classify

DEPTHS = [1, 2]
STEM = "resnet.embedder.embedder"
BLOCKS = {"0.layers.0": (8, 16, 1), "1.layers.0": (16, 32, 2), "1.layers.1": (32, 32, 1)}


def checkpoint():
    shapes = {STEM: (8, 3, 7, 7)}
    for block, (inputs, outputs, _) in BLOCKS.items():
        layers = {"layer.0": (8, inputs, 1, 1), "layer.1": (8, 8, 3, 3)}
        layers["layer.2"] = outputs, 8, 1, 1
        layers |= {"shortcut": (outputs, inputs, 1, 1)} if inputs != outputs else {}
        shapes |= {f"resnet.encoder.stages.{block}.{name}": s for name, s in layers.items()}
    rng = np.random.default_rng(0)
    weights = {"classifier.1.weight": rng.normal(0, 0.1, (7, 32))}
    weights["classifier.1.bias"] = rng.normal(0, 0.3, 7)
    for name, shape in shapes.items():
        weights[f"{name}.convolution.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part in "weight", "bias", "running_mean", "running_var":
            weights[f"{name}.normalization.{part}"] = rng.uniform(0.3, 1, shape[0])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def logits_by_pytorch(arrays, depths, image):
    weights = {name: torch.tensor(array) for name, array in arrays.items()}

    def layer(x, name, stride=1):
        filters = weights[f"{name}.convolution.weight"]
        parts = "running_mean", "running_var", "weight", "bias"
        y = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        return F.batch_norm(y, *(weights[f"{name}.normalization.{part}"] for part in parts))

    x = F.max_pool2d(layer(torch.tensor(image).permute(0, 3, 1, 2), STEM, 2).relu(), 3, 2, 1)
    for stage, block in ((i, j) for i, depth in enumerate(depths) for j in range(depth)):
        name, stride = f"resnet.encoder.stages.{stage}.layers.{block}", 1 + (stage > 0 == block)
        y = layer(layer(x, f"{name}.layer.0").relu(), f"{name}.layer.1", stride).relu()
        skip = x if block else layer(x, f"{name}.shortcut", stride)
        x = (layer(y, f"{name}.layer.2") + skip).relu()
    return F.linear(x.mean((2, 3)), weights["classifier.1.weight"], weights["classifier.1.bias"])


def test_it_prints_the_classes_that_pytorch_finds(tmp_path, monkeypatch, capsys):
    weights, photograph = checkpoint(), classify.data.coffee()
    save_file(weights, tmp_path / "model.safetensors")
    config = {"depths": DEPTHS, "id2label": {index: f"class {index}" for index in range(7)}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(classify, "fetch", lambda _, name: tmp_path / name)

    classify.classify(photograph)
    percentages, classes = zip(
        *re.findall(r"([\d.]+)%  class (\d)", capsys.readouterr().out), strict=True
    )
    best = logits_by_pytorch(weights, DEPTHS, classify.prepared(photograph))[0].softmax(0).topk(5)
    assert list(map(int, classes)) == best.indices.tolist()
    np.testing.assert_allclose(np.array(percentages, float), 100 * best.values, atol=0.06)
