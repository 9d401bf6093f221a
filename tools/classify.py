"""Classify a photograph with a pretrained ResNet-50, whose weights go straight into a Graph."""

import json
import timeit

import numpy as np
from safetensors.numpy import load_file
from skimage import data, transform

import pooldnn as dnn
from pooldnn import post_op
from tools.downloads import FAILURES, fetch

MODEL = "microsoft/resnet-50"
SIDE, CROP = 224, 0.875
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EPSILON = 1e-5


def resnet(weights, depths):
    """The graph of a ResNet of bottleneck blocks, with `depths` blocks in its stages."""
    graph = dnn.Graph()

    def eltwise(x, *post_ops, operands=()):  # the network fuses these into the convolutions
        desc = dnn.EltwiseDesc(x.desc, attr=dnn.Attributes(post_ops=post_ops))
        return graph.add(desc, x, operands=operands)

    def convolve(x, name, stride=1):
        """With the batch normalisation that follows folded into the weights."""
        scale, shift, mean, variance = (
            weights[f"{name}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = scale / np.sqrt(variance + EPSILON)
        filters = weights[f"{name}.convolution.weight"] * scale[:, None, None, None]
        channels, _, kernel, _ = filters.shape
        desc = dnn.ConvolutionDesc(
            src=x.desc, out_channels=channels, kernel=kernel, stride=stride, padding=kernel // 2
        )
        return graph.add(desc, x, weights=filters, bias=shift - mean * scale, name=name)

    def bottleneck(x, name, stride):
        y = eltwise(convolve(x, f"{name}.layer.0"), post_op.relu())
        y = eltwise(convolve(y, f"{name}.layer.1", stride), post_op.relu())
        y = convolve(y, f"{name}.layer.2")
        if y.shape != x.shape:
            x = convolve(x, f"{name}.shortcut", stride)
        return eltwise(y, post_op.add(x.desc), post_op.relu(), operands=[x])

    x = graph.input("image", dnn.MemoryDesc((1, 3, SIDE, SIDE), "f32", "nhwc"))
    x = eltwise(convolve(x, "resnet.embedder.embedder", stride=2), post_op.relu())
    x = graph.add(dnn.PoolingDesc(alg="max", src=x.desc, kernel=3, stride=2, padding=1), x)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            x = bottleneck(x, f"resnet.encoder.stages.{stage}.layers.{block}", stride)
    x = graph.add(dnn.PoolingDesc(alg="avg_include_padding", src=x.desc, output_size=1), x)
    x = graph.reshape(x, (1, -1))
    matrix, bias = weights["classifier.1.weight"], weights["classifier.1.bias"]
    logits = graph.add(dnn.InnerProductDesc(x.desc, len(bias)), x, weights=matrix, bias=bias)
    graph.output("logits", logits)
    graph.output("probabilities", graph.add(dnn.SoftmaxDesc(logits.desc), logits))
    return graph


def prepared(photograph):
    """The central square, scaled and normalised as the model expects, in channels-last."""
    side = round(min(photograph.shape[:2]) * CROP)
    top, left = ((size - side) // 2 for size in photograph.shape[:2])
    square = transform.resize(photograph[top : top + side, left : left + side], (SIDE, SIDE), 3)
    return ((square - MEAN) / DEVIATION).astype(np.float32)[None]


def classify(photograph, engine=None):
    try:
        config = json.loads(fetch(MODEL, "config.json").read_text(encoding="utf-8"))
        weights = load_file(fetch(MODEL, "model.safetensors"))
    except FAILURES as error:
        print(f"No classification: {MODEL} could not be downloaded ({error}).")
        return
    network = dnn.Network(resnet(weights, config["depths"]), engine)
    image = prepared(photograph)
    _, (probabilities,) = network(image)
    seconds = min(timeit.repeat(lambda: network(image), number=1, repeat=10))
    print(f"{MODEL} classifies the photograph in {seconds * 1e3:.1f} ms:")
    for index in np.argsort(-probabilities)[:5]:
        print(f"  {probabilities[index]:6.1%}  {config['id2label'][str(index)]}")


if __name__ == "__main__":
    classify(data.coffee())
