"""The median's and the mode's kernels, between guard pages."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_array_equal
from pooling_checks import BEST_ISA, tensor
from window_oracle import expected

import pooldnn as dnn
from pooldnn.core.dtypes import DType
from pooldnn.core.precision import Rounding
from pooldnn.pooling.ranks.networks import Network
from tools.fuzz.running import ISAS, engine_for, run_once, run_reference

MODES = "constant", "edge", "reflect", "symmetric", "wrap"
STRATEGIES = "sorting", "histogram"


@pytest.mark.parametrize(("height", "width"), [(3, 3), (1, 5), (6, 1), (4, 2), (2, 3)])
def test_networks_select_from_every_input_of_zeros_and_ones(height, width):
    windows = [frozenset((top + row, 0, width) for row in range(height)) for top in range(3)]
    bits = np.array(list(itertools.product((0, 1), repeat=(height + 2) * width)), np.uint8)
    bits, taps = bits.T.reshape(height + 2, width, -1), height * width
    for ranks in range(taps), range(taps // 2 + 1), range((taps - 1) // 2, taps // 2 + 1):
        found = Network(windows, width, ranks, with_least=True).run(
            lambda row, tap: bits[row, tap], lambda which, x, y: x & y if which == "min" else x | y
        )
        for top, wires in enumerate(found):
            ordered = np.sort(bits[top : top + height].reshape(taps, -1), axis=0)
            assert_array_equal(wires, ordered[[*ranks, 0]])


def values(rng, dtype, dims):
    """Few enough that they repeat, the extremes among them."""
    if dtype.is_float:
        pool = [0.0, -0.0, np.inf, -np.inf, 6e4, 1e-7, *rng.normal(0, 9, 14)] * 4 + [np.nan]
    else:
        pool = [*dtype.bounds, 0, 1, *rng.integers(*dtype.bounds, 9, dtype.numpy, True).tolist()]
    return rng.choice(np.array(pool, dtype.numpy), dims)


def random_problem(rng, dtype):
    rank = int(rng.choice([1, 2, 2, 3]))
    sizes = [*rng.integers(1, 7, rank - 1).tolist(), int(rng.choice([2, 9, 70, 150]))]
    dims = 2, int(rng.choice([1, 3, 19])), *sizes
    layout = str(rng.choice(["planar", "channels_last"]))
    fields = {
        "alg": str(rng.choice(["median", "median", "mode"])),
        "src": tensor(dims, dtype, layout),
        "kernel": rng.integers(1, (0, 12, 5, 3)[rank], rank).tolist(),
        "stride": rng.choice([1, 1, 1, 2, 3, 6], rank).tolist(),
        "dilation": rng.choice([1, 1, 1, 2], rank).tolist(),
        "padding": rng.integers(0, rng.choice([1, 3, 8]), (rank, 2)).tolist(),
        "padding_mode": str(rng.choice(MODES)),
        "ceil_mode": bool(rng.random() < 0.3),
        "attr": dnn.Attributes(rounding=str(rng.choice(list(Rounding)))),
    }
    if rng.random() < 0.5:
        fields |= {"nodata": rng.choice([0, None]), "skipna": bool(rng.integers(2))}
        fields |= {"min_count": int(rng.integers(4)), "fill_value": 1}
    try:
        desc = dnn.PoolingDesc(**fields)
    except dnn.InvalidArguments:
        return random_problem(rng, dtype)
    dst = dtype if rng.random() < 0.7 else str(rng.choice(["f64", "s16"]))
    return desc.model_copy(update={"dst": tensor(desc.dst_desc.dims, dst, layout)})


def check(desc, x, isa, strategy):
    pd = dnn.PrimitiveDesc(desc, engine_for(isa, threads=2), strategy=strategy)
    assert pd.impl_name.endswith(f":{ISAS[isa].name}")
    wanted = run_reference(desc, {"src": x})["dst"]
    for side in "start", "end":
        got = run_once(pd, {"src": x}, side=side)["dst"]
        if desc.dst_desc.dtype.is_float:
            got, wanted = got.astype(float), wanted.astype(float)
        assert_array_equal(got, wanted, err_msg=f"{strategy} on {isa}: {desc!r}")


@pytest.mark.parametrize("dtype", DType)
def test_each_strategy_on_each_isa_agrees_with_the_reference(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    for isa in ISAS:
        desc = random_problem(rng, dtype)
        x = values(rng, dtype, desc.src.dims)
        for strategy in STRATEGIES:
            check(desc, x, isa, strategy)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize(("shape", "size"), [((300, 70), 3), ((9, 9000), 5), ((130, 150), 17)])
def test_pictures_of_several_tiles_agree_with_scipy(dtype, shape, size):
    x = np.random.default_rng(size).uniform(0, 255 if dtype == "u1" else 3e4, shape).astype(dtype)
    got = dnn.median_pool(x, size, 1, "same", padding_mode="symmetric")
    assert_array_equal(got, scipy.ndimage.median_filter(x, size))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("dtype", "quantile"), [("f4", 0.1), ("f8", 1), ("u1", 0.77)])
def test_quantiles_agree_with_numpy(dtype, quantile, gaps):
    x = np.random.default_rng(0).uniform(1, 255, (1, 1, 9, 90)).astype(dtype)
    x[x < 60 * gaps] = 0
    reals = np.where(x == 0, np.nan, x.astype(float))
    windows = np.lib.stride_tricks.sliding_window_view(reals, (3, 4), (2, 3))
    wanted = np.nanquantile(windows, quantile, (4, 5))
    options = {"kernel": (3, 4), "stride": 1, "quantile": quantile, "nodata": 0 if gaps else None}
    desc = dnn.PoolingDesc(alg="median", src=dnn.MemoryDesc(x.shape, x.dtype, "nchw"), **options)
    assert dnn.PoolingDesc.model_validate_json(desc.model_dump_json()).format_version == 3
    strategies = *STRATEGIES, *["columns"] * (dtype == "u1")
    pds = [dnn.PrimitiveDesc(desc, engine_for(isa), strategy=s) for isa in ISAS for s in strategies]
    for pd in *pds, dnn.PrimitiveDesc(desc, impl="ref"):
        got = run_once(pd, {"src": x})["dst"]
        np.testing.assert_allclose(got, wanted, 1e-7, 0.5 * (dtype == "u1"), err_msg=repr(pd))
    assert_array_equal(dnn.quantile_pool(x, **options), got)


@pytest.mark.parametrize(("dtype", "offset"), [("i8", 2**62), ("i8", -(2**62)), ("u8", 2**63 + 2)])
def test_quantiles_of_long_integers_keep_their_last_digits(dtype, offset):
    small = np.random.default_rng(0).integers(0, 30, (1, 1, 90))
    windows = np.lib.stride_tricks.sliding_window_view(small, 4, 2)
    wanted = np.rint(np.quantile(windows, 0.25, -1))
    x = small.astype(dtype) + offset
    src = dnn.MemoryDesc(x.shape, x.dtype, "ncw")
    desc = dnn.PoolingDesc(alg="median", src=src, kernel=4, stride=1, quantile=0.25)
    pds = [dnn.PrimitiveDesc(desc, engine_for(isa), strategy=s) for isa in ISAS for s in STRATEGIES]
    for pd in *pds, dnn.PrimitiveDesc(desc, impl="ref"):
        assert_array_equal(run_once(pd, {"src": x})["dst"] - offset, wanted, repr(pd))


@pytest.mark.parametrize(("alg", "quantile"), [("median", 1.5), ("median", -0.1), ("max", 0.2)])
def test_a_quantile_is_a_medians_and_lies_from_0_to_1(alg, quantile):
    with pytest.raises(dnn.InvalidArguments, match=f"quantile={quantile}"):
        dnn.PoolingDesc(
            alg=alg, src=tensor((1, 1, 9), "f32", "planar"), kernel=3, quantile=quantile
        )


def test_a_long_rolling_median_with_gaps_agrees_with_numpy():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(40_000) < 0.2, np.nan, rng.normal(size=40_000).cumsum())
    got = dnn.median_pool(x, 300, 7, [(299, 0)], skipna=True, min_count=9)
    assert_array_equal(got, expected("median", x, [300], [7], [(299, 0)], min_count=9))


@pytest.mark.parametrize("block", [4, 20])
def test_land_cover_blocks_agree_with_scipy(block):
    x = np.random.default_rng(block).integers(0, 7, (80, 1100), np.uint8)
    wanted = expected("mode", x, [block] * 2, [block] * 2, [(0, 0)] * 2)
    assert_array_equal(dnn.mode_pool(x, block), wanted)


@pytest.mark.parametrize(("dtype", "isa"), list(zip(itertools.cycle(["s8", "u8"]), ISAS)))
def test_columns_of_bytes_agree_with_the_reference(dtype, isa):
    src = tensor((1, 2, 11, 270), dtype, "channels_last")
    x = values(np.random.default_rng(0), src.dtype, src.dims)
    for fields in {"kernel": (4, 6), "nodata": 0}, {"kernel": (13, 3), "padding_mode": "wrap"}:
        desc = dnn.PoolingDesc(alg="median", src=src, stride=1, padding=5, **fields)
        check(desc, x, isa, "columns")


@pytest.mark.parametrize(
    ("dtype", "size", "strategy"),
    [("u8", 3, "sorting"), ("u8", 41, "columns"), ("f32", 41, "histogram")],
)
def test_the_window_chooses_the_strategy(dtype, size, strategy):
    desc = dnn.PoolingDesc(alg="median", src=tensor((1, 1, 500, 500), dtype), kernel=size, stride=1)
    assert dnn.PrimitiveDesc(desc, engine_for(BEST_ISA))._program.plan.name == strategy


@pytest.mark.parametrize("size", [3, 17])
def test_any_view_in_and_out(size):
    x = np.random.default_rng(0).integers(0, 256, (40, 80, 12), np.uint8)
    views = x, x[::-1, ::-2, 1], x[..., 2::-1], x.T, np.broadcast_to(x[:, :1, 0], (40, 70))
    for view in views:
        out = np.zeros([2 * n for n in view.shape], np.uint8)[(slice(None, None, -2),) * view.ndim]
        wanted = scipy.ndimage.median_filter(view, size, mode="nearest", axes=(0, 1))
        for target in None, out:
            got = dnn.median_pool(
                view, size, 1, "same", padding_mode="edge", axes=(0, 1), out=target
            )
            assert_array_equal(got, wanted)
    assert dnn.median_pool(x[..., :0], size, axes=(0, 1)).size == 0
