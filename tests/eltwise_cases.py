"""What the eltwise tests share with those of exported kernels."""

import numpy as np

from pooldnn import post_op

_PLAIN = "sigmoid tanh swish hardswish gelu exp sqrt abs erf log floor ceil round softplus"
UNARY = [
    *(getattr(post_op, name)() for name in _PLAIN.split()),
    *map(post_op.pow, [0, 0.5, 2, -3, -0.75, 7.75, 2.2, -11]),
    post_op.relu(0.25),
    post_op.clip(-1, 6),
    post_op.linear(2, 1),
    post_op.hardsigmoid(1 / 6, 0.5),
    post_op.gelu("tanh"),
    post_op.elu(0.5),
]


def sweep(dtype, count):
    """Values where activations bend, values of every magnitude, and the odd ones."""
    info = np.finfo(dtype)
    odd = [0, 1, 88.7, 88.8, 709.7, 1e30, info.smallest_subnormal, info.tiny, np.inf, np.nan]
    spans = np.linspace(0, 7, count), np.linspace(7, 100, count // 4)
    magnitudes = np.concatenate([*spans, np.geomspace(1e-37, 1e37, count // 4), odd])
    return np.concatenate([magnitudes, -magnitudes]).astype(dtype)
