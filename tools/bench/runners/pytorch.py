"""PyTorch, with plain and with quantized tensors."""

from __future__ import annotations

import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from tools.bench.cases import AVG, DECONV, MAX, Case
from tools.bench.runners import Prepared
from tools.bench.tensors import weights


def pytorch(case: Case, x: np.ndarray, threads: int, quantized: bool = False) -> Prepared:
    rank = len(case.kernel)
    if case.layout == "blocked":
        return None
    torch.set_num_threads(threads)
    t = torch.from_numpy(x.astype(np.float32)).to(getattr(torch, case.dtype))
    if case.layout == "channels_last":
        t = t.movedim(1, -1).contiguous().movedim(-1, 1)
    if quantized:
        warnings.simplefilter("ignore")  # quantized tensors are deprecated, but still the fastest
        t = torch.quantize_per_tensor(t.float(), 1.0, 0, torch.quint8)
    args = case.kernel, case.stride, case.pad
    if case.filters:
        w = torch.from_numpy(weights(case))
        if case.layout == "channels_last":
            w = w.contiguous(memory_format=torch.channels_last)
        op = partial(F.conv_transpose2d if case.alg == DECONV else F.conv2d, groups=case.groups)
        args = w, None, case.stride, case.pad
    elif case.alg == MAX:
        op = getattr(F, f"max_pool{rank}d")
    elif case.kernel == case.shape[2:]:
        op, args = getattr(F, f"adaptive_avg_pool{rank}d"), (1,)
    else:
        op, args = getattr(F, f"avg_pool{rank}d"), (*args, False, case.alg == AVG)
    t.requires_grad_(case.training)

    def run() -> torch.Tensor:
        y = op(t, *args)
        return torch.autograd.grad(y, t, y.detach())[0] if case.training else y

    try:
        run()
    except RuntimeError:  # no kernel for this dtype and rank
        return None
    return run, lambda: (run().int_repr() if quantized else run()).float().numpy()


def torch_quant(case: Case, x: np.ndarray, threads: int) -> Prepared:
    return pytorch(case, x, threads, quantized=True) if case.dtype == "uint8" else None
