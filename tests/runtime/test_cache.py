import gc
import pickle
import weakref

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.runtime.cache import kernels


def compiles(**fields):
    before = kernels.compilations
    dnn.Primitive(dnn.PrimitiveDesc(dnn.PoolingDesc(**fields)))
    return kernels.compilations > before


@pytest.fixture
def cache_of_two(monkeypatch):
    monkeypatch.setattr(kernels, "capacity", 2)
    monkeypatch.setattr(kernels, "_entries", {})
    monkeypatch.setenv("POOLDNN_CACHE_DIR", "")


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("prop", ["forward_inference", "forward_training", "backward_data"])
@pytest.mark.parametrize(("alg", "kernel"), [("max", 2), ("avg_exclude_padding", 14)])
def test_a_new_batch_size_compiles_nothing(cache_of_two, tag, prop, alg, kernel):
    sources = [dnn.MemoryDesc((batch, 16, 14, 14), "f32", tag) for batch in (1, 2, 5, 64)]
    compiled = [compiles(alg=alg, src=src, kernel=kernel, prop=prop) for src in sources]
    assert compiled == [True, False, False, False]


def test_the_least_recently_used_kernel_goes_first(cache_of_two, desc):
    algorithms = ["max", "min", "max", "sum", "max", "min"]
    compiled = [compiles(alg=alg, src=desc.src, kernel=2) for alg in algorithms]
    assert compiled == [True, True, False, True, False, True]
    assert len(kernels) == 2


def test_an_evicted_kernel_lives_as_long_as_its_user(cache_of_two, desc, x, y, expected):
    run = dnn.Primitive(dnn.PrimitiveDesc(desc)).bind(src=x, dst=y)
    library = weakref.ref(*(entry.value for entry in kernels._entries.values()))
    for alg in "min", "sum", "lp":
        assert compiles(alg=alg, src=desc.src, kernel=2)
    gc.collect()
    run()
    assert np.array_equal(y, expected)
    del run
    gc.collect()
    assert library() is None


def test_a_pickled_primitive_takes_its_kernel_from_the_cache(pool, x, expected):
    before = kernels.compilations
    copy = pickle.loads(pickle.dumps(pool))
    assert np.array_equal(copy(x), expected)
    assert (copy.pd.impl_name, kernels.compilations) == (pool.pd.impl_name, before)
