import os
import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import torch
import zarr
from distributed import Client, LocalCluster

import pooldnn as dnn
from pooldnn.integrations import dask as lazy

# Every tile of a random chunking has a shape of its own, and the reference compiles none of them.
REFERENCE = dnn.Engine(isa="any")
CALLS = ["max_pool", "min_pool", "avg_pool", "sum_pool"]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def random_chunks(rng, size):
    cuts = np.sort(rng.integers(0, size + 1, rng.integers(0, 5)))
    return tuple(np.diff([0, *cuts, size]).tolist())


def random_call(rng):
    rank = int(rng.integers(1, 4))
    shape = tuple(rng.integers(1, 14, rank).tolist())
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()
    name = str(rng.choice(CALLS))
    options = {
        "axes": axes,
        "kernel": rng.integers(1, 6, len(axes)).tolist(),
        "stride": rng.integers(1, 7, len(axes)).tolist(),
        "dilation": rng.integers(1, 3, len(axes)).tolist(),
        "padding": [(int(rng.integers(0, 5)), int(rng.integers(-1, 5))) for _ in axes],
        "ceil_mode": bool(rng.integers(2)),
    }
    if rng.random() < 0.2:
        options["padding"] = str(rng.choice(["same", "same_lower", "valid"]))
    if name == "avg_pool":
        options["count_include_pad"] = bool(rng.integers(2))
    elif name != "sum_pool":
        options["return_indices"] = bool(rng.integers(2))
    # Small whole numbers have ties, and sums that are exact in any order.
    return name, rng.integers(-9, 9, shape).astype(rng.choice(["int16", "float32"])), options


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("gaps", ["nodata", "masked"])
def test_gaps_and_borders_across_chunks(mode, gaps):
    rng, compared = np.random.default_rng(list((mode + gaps).encode())), 0
    while compared < 12:
        name, x, options = random_call(rng)
        if name == "sum_pool":
            name = str(rng.choice(lazy.__all__))
        if name == "quantile_pool":
            options["quantile"] = 0.25
        options |= {"padding_mode": mode, "min_count": int(rng.integers(3)), "engine": REFERENCE}
        x = np.ma.masked_less(x, -3) if gaps == "masked" else np.maximum(x, -3)
        options["nodata"] = -3
        try:
            wanted = getattr(dnn, name)(x, **options)
        except dnn.InvalidArguments:
            continue
        chunked = da.from_array(x, [random_chunks(rng, size) for size in x.shape], asarray=False)
        (got,) = dask.compute(getattr(lazy, name)(chunked, **options))
        for ours, theirs in zip(
            *(r if type(r) is tuple else [r] for r in (got, wanted)), strict=True
        ):
            assert ours.dtype == theirs.dtype
            assert ours.tolist() == theirs.tolist(), (name, options)
        compared += 1


@pytest.mark.parametrize("seed", range(4))
def test_random_chunkings_equal_the_one_line_call(seed):
    rng, compared = np.random.default_rng(seed), 0
    while compared < 25:
        name, x, options = random_call(rng)
        chunked = da.from_array(x, [random_chunks(rng, size) for size in x.shape])
        try:
            expected = getattr(dnn, name)(x, engine=REFERENCE, **options)
        except dnn.InvalidArguments:
            with pytest.raises(dnn.InvalidArguments):
                getattr(lazy, name)(chunked, **options)
            continue
        got = getattr(lazy, name)(chunked, engine=REFERENCE, **options)
        pairs = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
        for ours, theirs in pairs:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_array_equal(ours.compute(), theirs, f"{name} {options}", strict=True)
        compared += 1


@pytest.mark.parametrize("name", CALLS)
def test_chunks_smaller_than_the_window(name):
    x = np.random.default_rng(0).integers(0, 256, (9, 40, 3), np.uint8)
    got = getattr(lazy, name)(da.from_array(x, (1, 40, 3)), 5, 2, axes=(0, 1))
    np.testing.assert_array_equal(got, getattr(dnn, name)(x, 5, 2, axes=(0, 1)), strict=True)


def test_blocks_have_the_sizes_that_the_chunks_promise():
    y = lazy.avg_pool(da.ones(23, chunks=4), 3, 5, padding=6, ceil_mode=True, engine=REFERENCE)
    assert tuple(block.compute().size for block in y.blocks) == y.chunks[0]


@pytest.mark.parametrize(("stride", "chunks"), [(1, (8, 8, 6)), (2, (4, 4, 3))])
def test_even_chunks_stay_even(stride, chunks):
    assert lazy.max_pool(da.ones(22, chunks=8), 5, stride, padding=2).chunks == (chunks,)


def test_nothing_is_read_until_it_is_asked_for():
    read = []

    def load(block_id):
        read.append(block_id)
        return np.ones((1000, 1000), np.uint8)

    x = da.map_blocks(load, chunks=((1000,) * 30,) * 2, meta=np.empty((0, 0), np.uint8))
    y = lazy.sum_pool(x, 2)
    assert read == []
    assert y[600, 1100].compute() == 4
    assert read == [(1, 2)]


def test_tasks_use_one_thread_of_the_given_engine(monkeypatch):
    threads = []
    run = lazy.TiledCall.pool

    def recording(self, inputs, tile, engine):
        threads.append((engine.isa, engine.threads))
        return run(self, inputs, tile, engine)

    monkeypatch.setattr(lazy.TiledCall, "pool", recording)
    engine = dnn.Engine(isa="any", threads=4)
    lazy.max_pool(da.ones(8), 2, engine=engine).compute()
    lazy.max_pool(da.ones(8), 2).compute()
    assert threads == [("any", 1), (dnn.Engine().isa, 1)]
    assert engine.threads == 4


def test_calls_that_differ_do_not_share_tasks():
    x = da.arange(8, chunks=4)
    got = dask.compute(*(lazy.avg_pool(x, 2, rounding=mode) for mode in ("floor", "half_up")))
    assert [y.tolist() for y in got] == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert lazy.avg_pool(x, 2).name == lazy.avg_pool(x, 2).name


def test_bool_input_and_a_kernel_for_every_axis():
    x = np.random.default_rng(0).random((2, 6, 8, 3)) < 0.5
    got = lazy.avg_pool(da.from_array(x, 3), (1, 2, 2, 1), engine=REFERENCE).compute()
    np.testing.assert_array_equal(got, x.reshape(2, 3, 2, 4, 2, 3).mean((2, 4)), strict=True)


def test_a_lazy_call_pickles_as_itself():
    assert pickle.loads(pickle.dumps(lazy.max_pool)) is lazy.max_pool


WITH_QUERY_PLANNING = """
import dask.array as da
import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.integrations import dask as lazy

assert da.array_expr_enabled()
same, on_ref = np.testing.assert_array_equal, {"engine": dnn.Engine(isa="any")}
x = np.random.default_rng(0).integers(0, 99, (12, 14))
chunked = da.from_array(x, 5)
for given, plain in [
    (chunked, x),
    (x, x),
    (chunked.persist(), x),
    ((chunked + chunked).T[1:], (2 * x).T[1:]),
    (chunked.rechunk(3).rechunk(7), x),
    (da.stack([chunked, chunked]).sum(0), 2 * x),
    (lazy.max_pool(chunked, 2, **on_ref), dnn.max_pool(x, 2, **on_ref)),
]:
    got = lazy.max_pool(given, 3, 2, 1, return_indices=True, **on_ref)
    values, indices = dnn.max_pool(plain, 3, 2, 1, return_indices=True, **on_ref)
    same(got[0].compute(), values, strict=True)
    same(got[1].compute(), indices, strict=True)
    same((lazy.max_pool(given, 3, 2, 1, **on_ref)[1:] + 1).compute(), values[1:] + 1)
both = lazy.max_pool(chunked, 2, **on_ref) - lazy.min_pool(chunked, 2, **on_ref)
same(both.persist().compute(), np.ptp(x.reshape(6, 2, 7, 2), (1, 3)))
with pytest.raises(dnn.InvalidArguments, match="query planning"):
    lazy.max_pool(chunked, 2, out=da.zeros((6, 7), dtype=x.dtype))
"""


def test_query_planning():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", WITH_QUERY_PLANNING], env=environment, check=True)


def test_array_likes_and_out():
    out = da.zeros(2, dtype=np.int64)
    assert lazy.max_pool([1, 5, 2, 3], 2, out=out) is out
    assert out.compute().tolist() == [5, 3]
    assert lazy.max_pool(np.arange(4, dtype=">u2"), 2).compute().tolist() == [1, 3]
    assert lazy.max_pool(torch.arange(4), 2).compute().tolist() == [1, 3]
    assert lazy.max_pool(da.ones((0, 4)), (2,)).compute().shape == (0, 2)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (da.ones((4, 4, 3)), {}, "pass axes"),
        (da.ones(4), {"stride": 0}, "stride=0"),
        (da.ones(4, dtype=complex), {}, "x.dtype"),
        (da.ones(4)[da.ones(4) > 0], {}, "compute_chunk_sizes"),
        (da.ones(4, dtype="u1"), {"nodata": -1}, "nodata=-1"),
        (da.ones(4), {"padding_mode": "mirror"}, "padding_mode"),
        (da.ones(4), {"out": np.empty(2)}, "dask.array.store"),
        (da.ones(4), {"engine": "cpu"}, "engine"),
    ],
)
def test_bad_calls_are_refused_before_computing(x, options, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        lazy.max_pool(x, 2, **options)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_cluster_pools_a_zarr_array_larger_than_its_memory(tmp_path):
    memory_limit, side, chunk = 450 * 2**20, 16 * 1024, 2048
    tile = np.random.default_rng(0).random((64, 64), np.float32)
    source = zarr.create_array(
        tmp_path / "in.zarr", shape=(side, side), chunks=(chunk, chunk), dtype="f4", fill_value=0.5
    )
    assert source.nbytes > 2 * memory_limit
    corner = slice(chunk - 32, chunk + 32)  # where four chunks meet
    source[corner, corner] = tile

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=str(tmp_path),
        # With no dashboard the scheduler still serves HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client, dask.config.set(scheduler=client):
        workers = client.nthreads()
        lazy.max_pool(da.from_zarr(source), 9, 8, 4).to_zarr(tmp_path / "out.zarr")
        assert client.nthreads() == workers  # none was restarted for want of memory

    expected = np.full((side // 8, side // 8), 0.5, np.float32)
    around = slice(chunk // 8 - 8, chunk // 8 + 8)
    expected[around, around] = dnn.max_pool(np.pad(tile, 32, constant_values=0.5), 9, 8, 4)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr")[:], expected)


@pytest.mark.parametrize("name", ["median_pool", "max_pool"])
def test_chunks_that_are_shorter_than_the_window_are_pooled_together(name):
    x = np.random.default_rng(0).normal(size=(100, 6)).astype("f")
    options = {"kernel": 11, "stride": 1, "padding": [(10, 0)], "axes": 0}
    options |= {"return_indices": True} if name == "max_pool" else {}
    result = getattr(lazy, name)(da.from_array(x, (1, 3)), **options)
    values = result[0] if name == "max_pool" else result
    assert values.chunks == ((1,) * 100, (3, 3))
    assert sum(key[0].startswith("tile-") for key in dict(values.dask)) == 3 * 2
    np.testing.assert_array_equal(*dask.compute(result), getattr(dnn, name)(x, **options))
