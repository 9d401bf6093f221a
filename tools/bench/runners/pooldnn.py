"""pooldnn itself, through its public interface."""

from __future__ import annotations

import numpy as np

import pooldnn as dnn
from tools.bench.cases import BLOCK, DECONV, Case
from tools.bench.runners import Prepared
from tools.bench.tensors import aligned, buffers, unpack, weights


def format_tag(case: Case) -> str:
    spatial = "dhw"[5 - len(case.shape) :]
    tags = {
        "planar": f"nc{spatial}",
        "channels_last": f"n{spatial}c",
        "blocked": f"nC{spatial}{BLOCK}c",
    }
    return tags[case.layout]


def pooldnn(case: Case, x: np.ndarray, threads: int) -> Prepared:
    engine = dnn.Engine(threads=threads)
    src, dst = buffers(case, x)
    src_md = dnn.MemoryDesc(case.shape, x.dtype, format_tag(case))
    problem = {"src": src_md, "kernel": case.kernel, "stride": case.stride, "padding": case.pad}
    if case.filters:
        kind = dnn.DeconvolutionDesc if case.alg == DECONV else dnn.ConvolutionDesc
        desc = kind(**problem, out_channels=case.filters, groups=case.groups)
    else:
        prop = "forward_training" if case.training else "forward_inference"
        desc = dnn.PoolingDesc(**problem, alg=case.alg, prop=prop)
    pd = dnn.PrimitiveDesc(desc, engine)
    if not case.training:
        packed = {"weights": pd.pack_weights(weights(case))} if case.filters else {}
        run = dnn.Primitive(pd).bind(src=src, dst=dst, **packed)
        return run, lambda: unpack(dst, case)
    saved = {"workspace": dnn.Memory(pd.workspace_desc)} if pd.workspace_desc else {}
    diff_src = aligned(src)
    forward = dnn.Primitive(pd).bind(src=src, dst=dst, **saved)
    backward = dnn.Primitive(pd.backward()).bind(diff_dst=dst, diff_src=diff_src, **saved)
    return lambda: (forward(), backward()), lambda: unpack(diff_src, case)
