"""What users pickle. Run as a script under a release, this writes that release's samples:

PYTHONPATH=RELEASE/src python tests/stored/stored_samples.py tests/stored/format_N
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pooldnn as dnn
from pooldnn.integrations.torch import convert

ISA = "sse41"  # which every x86 host runs
IMAGE = dnn.MemoryDesc((2, 8, 9, 11), "f32", "nhwc")
PLANES = dnn.MemoryDesc((2, 8, 9, 11), "f32", "nchw")
BYTES = dnn.MemoryDesc((2, 8, 9, 11), "u8", "nhwc")
CHANNELS = dnn.MemoryDesc((1, 8, 1, 1), "f32", "nchw")
POST_OPS = [
    dnn.post_op.linear(2, -1),
    dnn.post_op.relu(0.5),
    dnn.post_op.add(CHANNELS),
    dnn.post_op.mul(CHANNELS),
    dnn.post_op.clip(float("-inf"), 60),
]
FUSED = dnn.Attributes(post_ops=POST_OPS)
QUANTIZED = dnn.Attributes(
    src_quant=dnn.Quantization(0.1, 128),
    dst_quant=dnn.Quantization(0.75, -3),
    rounding="half_away",
    post_ops=POST_OPS,
)
PER_CHANNEL = dnn.Quantization([0.001 * n for n in range(1, 9)], list(range(8)))

LAYOUTS = {
    "tag": IMAGE,
    "blocked": dnn.MemoryDesc((2, 5, 4, 6), "bf16", "nChw8c"),
    "strides": dnn.MemoryDesc((2, 3, 7), "s16", strides=(100, -20, 2)),
}
PROBLEMS = {
    "max": dnn.PoolingDesc(alg="max", src=PLANES, kernel=3, stride=2, padding=1),
    "training": dnn.PoolingDesc(
        alg="max",
        src=IMAGE,
        prop="forward_training",
        kernel=(3, 2),
        dilation=(1, 2),
        padding=[(1, 0), (1, 1)],
        ceil_mode=True,
    ),
    "backward": dnn.PoolingDesc(
        alg="avg_exclude_padding", src=PLANES, prop="backward_data", kernel=3, padding=1
    ),
    "adaptive": dnn.PoolingDesc(alg="lp", p=1, src=IMAGE, output_size=(2, 4), attr=FUSED),
    "quantized": dnn.PoolingDesc(
        alg="avg_include_padding",
        src=BYTES,
        dst=dnn.MemoryDesc((2, 8, 3, 4), "s8", "any"),
        kernel=3,
        padding="same_lower",
        divisor_override=5,
        attr=QUANTIZED,
    ),
    "convolution": dnn.ConvolutionDesc(
        src=IMAGE, out_channels=8, kernel=(3, 2), stride=(1, 2), dilation=(2, 1), attr=FUSED
    ),
    "winograd": dnn.ConvolutionDesc(
        src=PLANES, out_channels=6, kernel=3, padding="same", alg="winograd", winograd_unit=4
    ),
    "depthwise": dnn.ConvolutionDesc(src=IMAGE, out_channels=8, kernel=3, groups=8),
    "int8_convolution": dnn.ConvolutionDesc(
        src=BYTES,
        dst=dnn.MemoryDesc((2, 8, 7, 9), "s8", "nhwc"),
        out_channels=8,
        kernel=3,
        groups=2,
        attr=QUANTIZED.model_copy(update={"weights_quant": PER_CHANNEL}),
    ),
    "deconvolution": dnn.DeconvolutionDesc(
        src=PLANES, out_channels=8, kernel=3, stride=2, padding=1, output_padding=1, attr=FUSED
    ),
}
# What only the second format can describe.
LATER_PROBLEMS = {
    "gaps": dnn.PoolingDesc(alg="median", src=PLANES, kernel=3, stride=1, skipna=True, min_count=2),
    "eltwise": dnn.EltwiseDesc(IMAGE, PLANES, dnn.Attributes(post_ops=[dnn.post_op.gelu()])),
    "softmax": dnn.SoftmaxDesc(IMAGE, 1),
    "resampling": dnn.ResamplingDesc(src=IMAGE, output_size=(5, 20), alg="linear"),
    "inner_product": dnn.InnerProductDesc(src=IMAGE, out_channels=3),
}
ENGINES = {"capped": {"isa": ISA, "threads": 3}, "reference": {"isa": "any", "threads": 1}}
# A PrimitiveDesc's problem, and the implementation that it was asked for.
CHOICES = {
    "max": "vec_nchw:sse41",
    "training": "jit_blocked:sse41",
    "backward": "jit_planar:sse41",
    "quantized": "ref:any",
    "convolution": "jit_direct:sse41",
    "winograd": "jit_winograd:sse41",
    "depthwise": "jit_depthwise:sse41",
    "deconvolution": "ref:any",
}


def chosen(name):
    return dnn.PrimitiveDesc(PROBLEMS[name], dnn.Engine(isa=ISA, threads=2), impl=CHOICES[name])


def pattern(shape, dtype):
    """Small whole numbers, which no release of NumPy's generators can change."""
    return (np.arange(np.prod(shape)) ** 2 % 23 - 11).reshape(shape).astype(dtype)


def weights_and_bias(desc):
    inputs, outputs = desc.src.dims[1], desc.out_channels
    first, second = (inputs, outputs) if type(desc) is dnn.DeconvolutionDesc else (outputs, inputs)
    shape = first, second // desc.groups, *desc.kernel
    weights, bias = ("f4", "f4") if desc.src.dtype == "f32" else ("i1", "i4")
    return {"weights": pattern(shape, weights), "bias": pattern(outputs, bias)}


def network(rank):
    """PyTorch's own, with every kind of module that `convert` replaces."""

    def layer(kind, *arguments, **options):
        return getattr(nn, f"{kind}{rank}d")(*arguments, **options)

    conv = layer("Conv", 2, 3, 1)
    conv.load_state_dict(
        {k: torch.tensor(pattern(v.shape, "f4")) for k, v in conv.named_parameters()}
    )
    return nn.Sequential(
        conv,
        layer("MaxPool", 3, 2, 1, ceil_mode=True),
        layer("AvgPool", 3, 1, 1, count_include_pad=False),
        layer("AdaptiveMaxPool", 4),
        layer("AdaptiveAvgPool", 3),
    )


def write(folder):
    samples = {f"layout_{name}": md for name, md in LAYOUTS.items()}
    samples |= {f"problem_{name}": desc for name, desc in (PROBLEMS | LATER_PROBLEMS).items()}
    samples |= {f"engine_{name}": dnn.Engine(**options) for name, options in ENGINES.items()}
    samples |= {f"primitive_desc_{name}": chosen(name) for name in CHOICES}
    samples |= {f"primitive_{name}": dnn.Primitive(chosen(name)) for name in CHOICES}
    samples["networks"] = nn.ModuleList(convert(network(rank)) for rank in (1, 2, 3))
    samples["memory"] = dnn.Memory(PLANES)
    samples["memory"].array[...] = pattern(PLANES.dims, "f4")
    folder.mkdir()
    for name, sample in samples.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(sample))
    torch.save(samples["networks"], folder / "networks.pt")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
