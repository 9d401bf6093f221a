"""Whole networks, for the tests of `convert` and for the benchmark of it."""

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
