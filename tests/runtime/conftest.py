import numpy as np
import pytest

import pooldnn as dnn


@pytest.fixture
def desc():
    """Large enough for threads to share it."""
    src = dnn.MemoryDesc((2, 16, 64, 64), "f32", "nchw")
    return dnn.PoolingDesc(alg="max", src=src, kernel=2)


@pytest.fixture
def x(desc):
    return np.random.default_rng(0).standard_normal(desc.src.shape, np.float32)


@pytest.fixture
def expected(x):
    return x.reshape(2, 16, 32, 2, 32, 2).max((3, 5))


@pytest.fixture
def y(expected):
    return np.zeros_like(expected)


@pytest.fixture
def pool(desc):
    return dnn.Primitive(dnn.PrimitiveDesc(desc, dnn.Engine(threads=2)))
