import pytest

import pooldnn as dnn


@pytest.fixture
def t():
    from twins import Twins

    return Twins()


@pytest.fixture
def plain():
    """An engine of references, which compiles nothing."""
    return dnn.Engine(isa="any")
