"""Whole networks, for the tests of `convert` and for the benchmark of it."""

import io
import warnings
from itertools import pairwise

import torch
from torch import nn


def _conv_norm(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return conv, nn.BatchNorm2d(outputs)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = _conv_norm(inputs, outputs, 3, stride), _conv_norm(outputs, outputs, 3)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.skip = nn.Sequential(*(_conv_norm(inputs, outputs, 1, stride) if stride > 1 else ()))

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


def resnet18(width=64, classes=1000):
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return nn.Sequential(
        *_conv_norm(3, width, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *map(Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8 * width, classes),
    )


def vgg(width=64, classes=1000):
    """VGG-11's convolutions and pools, under a classifier of one layer."""
    layers, channels = [], 3
    for stage in [1], [2], [4, 4], [8, 8], [8, 8]:
        for factor in stage:
            layers += nn.Conv2d(channels, width * factor, 3, padding=1), nn.ReLU(inplace=True)
            channels = width * factor
        layers.append(nn.MaxPool2d(2))
    head = nn.AdaptiveAvgPool2d(7), nn.Flatten(), nn.Linear(49 * channels, classes)
    return nn.Sequential(*layers, *head)


def _unit(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class _Level(nn.Module):
    """A U-Net from this resolution down."""

    def __init__(self, inputs, width, depth):
        super().__init__()
        self.before = nn.Sequential(_unit(inputs, width), _unit(width, width))
        self.depth = depth
        if depth:
            inner = _Level(width, 2 * width, depth - 1)
            self.inner = nn.Sequential(
                nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2)
            )
            self.after = nn.Sequential(_unit(2 * width, width), _unit(width, width))

    def forward(self, x):
        x = self.before(x)
        return self.after(torch.cat([x, self.inner(x)], 1)) if self.depth else x


def unet(width=16, depth=4):
    """A picture's sides must be multiples of 2 ** depth."""
    return nn.Sequential(_Level(3, width, depth), nn.Conv2d(width, 2, 1))


class TextDetector(nn.Module):
    """Depthwise layers under a feature pyramid, as OCR has. Sides must be multiples of 32."""

    def __init__(self, widths=(16, 32, 64, 128, 256), pyramid=96):
        super().__init__()

        def separable(inputs, outputs, stride):
            spatial = _unit(inputs, inputs, 3, stride, inputs, nn.Hardswish)
            return nn.Sequential(spatial, _unit(inputs, outputs, 1, activation=nn.Hardswish))

        self.stem = _unit(3, widths[0], stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(separable(inputs, outputs, 2), separable(outputs, outputs, 1))
            for inputs, outputs in pairwise(widths)
        )
        self.sides = nn.ModuleList(nn.Conv2d(width, pyramid, 1) for width in widths[1:])
        self.upsample, quarter = nn.Upsample(scale_factor=2), pyramid // 4
        self.head = nn.Sequential(
            _unit(pyramid, quarter),
            nn.ConvTranspose2d(quarter, quarter, 2, 2),
            nn.ReLU(),
            nn.ConvTranspose2d(quarter, 1, 2, 2),
            nn.Sigmoid(),
        )

    def forward(self, x):
        x, levels = self.stem(x), []
        for stage, side in zip(self.stages, self.sides, strict=True):
            x = stage(x)
            levels.append(side(x))
        x = levels.pop()
        while levels:
            x = self.upsample(x) + levels.pop()
        return self.head(x)


def with_open_sizes(model):
    """The bytes of an ONNX model that takes any batch, height and width."""
    file, axes = io.BytesIO(), {"x": {0: "batch", 2: "height", 3: "width"}}
    options = {"dynamo": False, "opset_version": 17, "input_names": ["x"], "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.zeros(1, 3, 64, 64),), file, **options)
    return file.getvalue()
