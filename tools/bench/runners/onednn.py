"""oneDNN, through its C interface."""

from __future__ import annotations

import ctypes as ct
import os
from collections.abc import Callable
from functools import cache

import numpy as np

from tools.bench.cases import BLOCK, DECONV, ISA, MAX, Case
from tools.bench.runners import Prepared
from tools.bench.tensors import aligned, buffers, unpack, weights


class _ExecArg(ct.Structure):
    _fields_ = [("arg", ct.c_int), ("memory", ct.c_void_p)]


class _Dnnl:
    """The few calls of oneDNN's C API that the cases need. DNNL_LIB names libdnnl.so."""

    SRC, DST, WEIGHTS, WORKSPACE, DIFF_SRC, DIFF_DST = 1, 17, 33, 64, 129, 145
    QUERY_WEIGHTS_MD, QUERY_WORKSPACE_MD = 131, 135

    def __init__(self) -> None:
        self.lib = ct.CDLL(os.environ["DNNL_LIB"])
        self.lib.dnnl_primitive_desc_query_md.restype = ct.c_void_p
        self.engine = self.create("engine_create", 1, ct.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, 1)

    def create(self, function: str, *args: object) -> ct.c_void_p:
        handle = ct.c_void_p()
        if status := getattr(self.lib, f"dnnl_{function}")(ct.byref(handle), *args):
            raise RuntimeError(f"dnnl_{function} returned {status}")
        return handle

    def enum(self, kind: str, name: str) -> int:
        to_text = getattr(self.lib, f"dnnl_{kind}2str")
        to_text.restype = ct.c_char_p
        return next(i for i in range(1024) if to_text(i) == name.encode())

    def step(self, pd: ct.c_void_p, memories: dict[int, ct.c_void_p]) -> Callable[[], object]:
        primitive, execute = self.create("primitive_create", pd), self.lib.dnnl_primitive_execute
        args = (_ExecArg * len(memories))(*(_ExecArg(*item) for item in memories.items()))
        return lambda: execute(primitive, self.stream, len(args), args)


_dnnl = cache(_Dnnl)


def onednn(case: Case, x: np.ndarray, threads: int) -> Prepared:
    """Threads come from OMP_NUM_THREADS, which the caller sets before the library loads."""
    if case.dtype == "bfloat16" and ISA == "avx2":
        return None
    api, rank = _dnnl(), len(case.shape)
    letters = "abcde"[:rank]
    tags = {
        "planar": letters,
        "channels_last": f"a{letters[2:]}b",
        "blocked": f"aB{letters[2:]}{BLOCK}b",
    }
    tag = api.enum("fmt_tag", tags[case.layout])
    kind = api.enum("dt", {"float32": "f32", "bfloat16": "bf16", "uint8": "u8"}[case.dtype])

    def dims(values: tuple[int, ...]) -> ct.Array[ct.c_int64]:
        return (ct.c_int64 * 12)(*values)

    def memory(md: ct.c_void_p, array: np.ndarray | None) -> ct.c_void_p:
        address = -1 if array is None else array.ctypes.data  # -1: the library allocates
        return api.create("memory_create", md, api.engine, ct.c_void_p(address))

    src, dst = buffers(case, x)
    src_md = api.create("memory_desc_create_with_tag", rank, dims(case.shape), kind, tag)
    dst_md = api.create("memory_desc_create_with_tag", rank, dims(case.out_shape), kind, tag)
    if case.filters:
        w = weights(case).swapaxes(0, 1) if case.alg == DECONV else weights(case)
        w = aligned(w.reshape(case.groups, -1, *w.shape[1:]) if case.groups > 1 else w)
        plain_md, any_md = (
            api.create(
                "memory_desc_create_with_tag", w.ndim, dims(w.shape), kind, api.enum("fmt_tag", t)
            )
            for t in ("abcdef"[: w.ndim], "any")
        )
        alg = api.enum(
            "alg_kind", "deconvolution_direct" if case.alg == DECONV else "convolution_auto"
        )
        pd = api.create(
            f"{case.alg}_forward_primitive_desc_create",
            *(
                api.engine,
                api.enum("prop_kind", "forward_inference"),
                alg,
                src_md,
                any_md,
                None,
                dst_md,
            ),
            *(dims(case.stride), dims(()), dims(case.pad), dims(case.pad), None),
        )
        packed_md = ct.c_void_p(api.lib.dnnl_primitive_desc_query_md(pd, api.QUERY_WEIGHTS_MD, 0))
        packed = memory(packed_md, None)
        reorder = api.create(
            "reorder_primitive_desc_create", plain_md, api.engine, packed_md, api.engine, None
        )
        api.step(reorder, {api.SRC: memory(plain_md, w), api.DST: packed})()
        tensors = {api.SRC: memory(src_md, src), api.WEIGHTS: packed, api.DST: memory(dst_md, dst)}
        return api.step(pd, tensors), lambda _keep=src: unpack(dst, case)
    window = dims(case.stride), dims(case.kernel), dims(()), dims(case.pad), dims(case.pad)
    problem = api.enum("alg_kind", f"pooling_{case.alg}"), src_md, dst_md, *window
    prop = api.enum("prop_kind", "forward_training" if case.training else "forward_inference")
    pd = api.create("pooling_forward_primitive_desc_create", api.engine, prop, *problem, None)
    saved = {}
    if case.training and case.alg == MAX:
        workspace_md = api.lib.dnnl_primitive_desc_query_md(pd, api.QUERY_WORKSPACE_MD, 0)
        saved[api.WORKSPACE] = memory(ct.c_void_p(workspace_md), None)
    forward = api.step(pd, {api.SRC: memory(src_md, src), api.DST: memory(dst_md, dst), **saved})
    if not case.training:
        return forward, lambda _keep=src: unpack(dst, case)
    diff_src = aligned(src)
    back_pd = api.create("pooling_backward_primitive_desc_create", api.engine, *problem, pd, None)
    grads = {api.DIFF_DST: memory(dst_md, dst), api.DIFF_SRC: memory(src_md, diff_src)}
    backward = api.step(back_pd, grads | saved)
    return (
        lambda: (forward(), backward()),
        lambda _keep=(src, dst): unpack(diff_src, case),
    )
