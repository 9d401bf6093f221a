import itertools

import numpy as np
import pytest
from pooling_checks import BEST_ISA, LAYOUTS, acceptors, tensor

import pooldnn as dnn
from tools.fuzz import pooling_torch
from tools.fuzz.running import run_once

DIMS = (2, 10, 17, 19)
WINDOWS = {
    "overlapping": {"kernel": 3, "stride": 2, "padding": 1, "ceil_mode": True},
    "with_gaps": {"kernel": 2, "stride": 3},
    "s32_workspace": {"kernel": 17, "stride": 1, "padding": (1, 2)},
    "adaptive": {"output_size": (5, 23)},
}


def training(alg, src, **fields):
    return dnn.PoolingDesc(alg=alg, src=src, prop="forward_training", **fields)


def backward_of(desc):
    return dnn.PrimitiveDesc(desc).backward().desc


def data(desc):
    """Small integers, so that there are ties and every dtype holds them."""
    rng = np.random.default_rng(0)
    return (rng.integers(-9, 9, md.dims).astype(float) for md in (desc.src, desc.dst_desc))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_forward_pairs_with_every_backward(layout):
    desc = training("max", tensor(DIMS, "f32", layout), **WINDOWS["overlapping"])
    x, dy = data(desc)
    expected = pooling_torch.backward(desc, x, dy)
    for forward, backward in itertools.product(acceptors(desc), acceptors(backward_of(desc))):
        workspace = run_once(forward, {"src": x})["workspace"]
        dx = run_once(backward, {"diff_dst": dy, "workspace": workspace})["diff_src"]
        assert np.array_equal(dx, expected), (forward.impl_name, backward.impl_name)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("alg", "dtype", "layout"),
    [
        ("max", "bf16", "planar"),
        ("min", "f32", "channels_last"),
        ("avg_include_padding", "f32", "planar"),
        ("avg_exclude_padding", "bf16", "blocked"),
        ("avg_exclude_padding", "f64", "channels_last"),
    ],
)
def test_gradients_match_pytorch(alg, dtype, layout, window):
    desc = training(alg, tensor(DIMS, dtype, layout), **WINDOWS[window])
    (x, dy), forward = data(desc), dnn.PrimitiveDesc(desc)
    saved = run_once(forward, {"src": x})
    dx = run_once(forward.backward(), saved | {"diff_dst": dy})["diff_src"].astype(float)
    rtol, atol = {"bf16": (2**-8, 1e-5), "f32": (1e-6, 1e-5), "f64": (1e-14, 1e-13)}[dtype]
    np.testing.assert_allclose(dx, pooling_torch.backward(desc, x, dy), rtol, atol)


@pytest.mark.parametrize(("alg", "p"), [("sum", 2), ("lp", 1), ("lp", 2), ("lp", 3.5)])
def test_gradients_of_sums_and_norms_match_pytorch(alg, p):
    desc = training(alg, tensor(DIMS), p=p, **WINDOWS["overlapping"])
    x, dy = data(desc)
    x += 0.5  # PyTorch's root has no gradient at zero
    dx = run_once(dnn.PrimitiveDesc(desc).backward(), {"src": x, "diff_dst": dy})["diff_src"]
    np.testing.assert_allclose(dx, pooling_torch.backward(desc, x, dy), 1e-6, 1e-5)


@pytest.mark.parametrize(
    ("x", "kernel", "expected"),
    [([0, 9, 0], 2, [0, 2, 0]), ([0] * 299 + [9] + [0] * 299, 300, [0] * 299 + [300] + [0] * 299)],
    ids=["twice", "past_256_where_bf16_stalls"],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bf16_gradients_add_up(layout, x, kernel, expected):
    desc = training("max", tensor((1, 3, len(x)), "bf16", layout), kernel=kernel, stride=1)
    workspace = run_once(dnn.PrimitiveDesc(desc), {"src": x})["workspace"]
    for pd in acceptors(backward_of(desc), [BEST_ISA]):
        dx = run_once(pd, {"diff_dst": 1, "workspace": workspace})["diff_src"]
        assert dx.astype(float).tolist() == [[expected] * 3], pd.impl_name


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_garbage_workspace_writes_nothing_outside_diff_src(layout, window):
    desc = backward_of(training("max", tensor(DIMS, "f32", layout), **WINDOWS[window]))
    for pd, side in itertools.product(acceptors(desc, [BEST_ISA]), ["start", "end"]):
        dx = run_once(pd, {"diff_dst": 1}, side=side)["diff_src"]  # what is not given is garbage
        assert 0 <= dx.min() <= dx.sum() <= np.prod(desc.dst_desc.dims)


def test_a_missing_workspace_is_refused():
    forward = dnn.PrimitiveDesc(training("max", tensor(DIMS), kernel=2))
    x, y = dnn.Memory(forward.src_desc), dnn.Memory(forward.dst_desc)
    with pytest.raises(dnn.InvalidArguments, match="workspace is missing"):
        dnn.Primitive(forward).bind(src=x, dst=y)
    with pytest.raises(dnn.InvalidArguments, match="workspace is missing"):
        dnn.Primitive(forward.backward()).bind(diff_dst=y, diff_src=x)
