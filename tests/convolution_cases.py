"""Describing a convolution by its arrays, and running it on all that accepts it."""

import numpy as np

import pooldnn as dnn
from tools.fuzz.running import ISAS, engine_for, run_once, run_reference, tuned_acceptors

LAYOUTS = ("planar", "last")


def memory_desc(shape, dtype="f32", layout="planar"):
    spatial = "dhw"[5 - len(shape) :]
    return dnn.MemoryDesc(shape, dtype, f"nc{spatial}" if layout == "planar" else f"n{spatial}c")


def describe(x, w, layout="planar", *, transposed=False, dtype=None, groups=1, **fields):
    kind = dnn.DeconvolutionDesc if transposed else dnn.ConvolutionDesc
    desc = kind(
        src=memory_desc(x.shape, x.dtype, layout),
        out_channels=w.shape[1] * groups if transposed else len(w),
        kernel=w.shape[2:],
        groups=groups,
        **fields,
    )
    dst = memory_desc(desc.dst_desc.dims, dtype or x.dtype, layout)
    return desc.model_copy(update={"dst": dst})


def every_result(x, w, bias=None, *, isas=ISAS, **fields):
    """A label and dst, from each implementation in each layout, between guard pages."""
    inputs = {"src": x, "weights": w, "bias": bias}
    yield "ref", run_reference(describe(x, w, **fields), inputs)["dst"]
    for layout in LAYOUTS:
        for isa in isas:
            acceptors = tuned_acceptors(describe(x, w, layout, **fields), engine_for(isa))
            assert acceptors
            for pd in acceptors:
                for side in "start", "end":
                    yield f"{pd.impl_name} {layout}", run_once(pd, inputs, side=side)["dst"]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(got, expected, label="", tolerance=2e-4):
    """Within a fraction of the largest output."""
    assert got.shape == expected.shape, label
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(got, expected, rtol=0, atol=atol, err_msg=label)
