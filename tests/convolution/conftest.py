import pytest

from tools.fuzz.running import ISAS


@pytest.fixture(params=list(ISAS))
def isa(request):
    """Each ISA of the host, and AVX-512's width where the host lacks it."""
    return request.param
