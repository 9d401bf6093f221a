"""Eltwise on one thread, beside NumPy, PyTorch and a copy of as many bytes."""

from collections.abc import Iterator

import numpy as np
import torch

import pooldnn as dnn
from pooldnn import post_op
from tools.bench.figures import Figure
from tools.bench.timing import best_seconds

_FEATURES, _PHOTO = (1, 64, 56, 56), (1, 3, 224, 224)


def _figures(name, desc, in_numpy, in_torch) -> Iterator[Figure]:
    """The peers take src, dst and the operands, in their physical shapes."""
    operands = [op.operand for op in desc.attr.post_ops if op.operand]
    arrays = [dnn.Memory(md).array for md in (desc.src, desc.dst_desc, *operands)]
    for array in arrays:
        array[...] = np.random.default_rng(0).uniform(0, 4, array.shape)
    tensors, (src, dst, *rest) = [*map(torch.from_numpy, arrays)], arrays
    primitive = dnn.Primitive(dnn.PrimitiveDesc(desc, dnn.Engine(threads=1)))
    source, target = np.ones((2, (src.nbytes + dst.nbytes) // 2), np.uint8)
    peers = {"a copy": lambda: np.copyto(target, source), "PyTorch": lambda: in_torch(*tensors)}
    if in_numpy:
        peers["NumPy"] = lambda: in_numpy(*arrays)
    ours, *theirs = best_seconds(primitive.bind(src=src, dst=dst, operands=rest), *peers.values())
    yield Figure(name, ours * 1e6, "µs")
    yield from (Figure(f"  {peer}", t * 1e6, "µs") for peer, t in zip(peers, theirs, strict=True))


def _problem(src, dst, *post_ops):
    return dnn.EltwiseDesc(src, dst, dnn.Attributes(post_ops=post_ops))


def measure() -> Iterator[Figure]:
    torch.set_num_threads(1)
    aten = torch.ops.aten
    planar, last = (dnn.MemoryDesc(_FEATURES, "f32", tag) for tag in ("nchw", "nhwc"))
    yield from _figures(
        "sum and relu",
        _problem(last, last, post_op.add(last), post_op.relu()),
        lambda x, y, z: np.maximum(np.add(x, z, out=y), 0, out=y),
        lambda x, y, z: torch.add(x, z, out=y).relu_(),
    )
    yield from _figures(
        "swish",
        _problem(last, last, post_op.swish()),
        lambda x, y: np.divide(x, np.add(np.exp(np.negative(x, y), y), 1, y), y),
        lambda x, y: aten.silu.out(x, out=y),
    )
    gelu = _problem(last, last, post_op.gelu())
    yield from _figures("gelu", gelu, None, lambda x, y: aten.gelu.out(x, out=y))
    for src, dst, axes in (planar, last, (0, 2, 3, 1)), (last, planar, (0, 3, 1, 2)):
        yield from _figures(
            f"{src.tag} to {dst.tag}",
            _problem(src, dst),
            lambda x, y, axes=axes: np.copyto(y, x.transpose(axes)),
            lambda x, y, axes=axes: y.copy_(x.permute(axes)),
        )
    photo, planes = dnn.MemoryDesc(_PHOTO, "u8", "nhwc"), dnn.MemoryDesc(_PHOTO, "f32", "nchw")
    channels = dnn.MemoryDesc((1, 3, 1, 1), "f32", "nchw")
    yield from _figures(
        "u8 RGB to normalised planes",
        _problem(photo, planes, post_op.sub(channels), post_op.mul(channels)),
        lambda x, y, mean, gain: np.multiply(
            np.subtract(x.transpose(0, 3, 1, 2), mean, y), gain, y
        ),
        lambda x, y, mean, gain: y.copy_(x.permute(0, 3, 1, 2)).sub_(mean).mul_(gain),
    )
