"""A compiled function keeps eager's arithmetic wherever another order would show."""

import pytest

torch = pytest.importorskip("torch")


def bins(x):
    return [((x - 10) / width).floor() for width in (7, 41, 60, 100)]


def signs_of_zeros(x):
    zero = x.ceil()
    return 1 / (zero + 0.0), 1 / (zero * 2), 1 / (0 - zero), 1 / -zero, zero.sqrt().rsqrt()


@pytest.mark.parametrize(
    ("function", "x", "tolerance"),
    [
        (bins, torch.arange(2000.0), 0),
        (signs_of_zeros, torch.tensor([-0.3, 0.0] * 10), 0),
        (torch.nn.functional.celu, torch.tensor([-1e-8, -1e-6]), 1e-5),
    ],
)
def test_the_results_are_eagers(function, x, tolerance):
    torch.compiler.reset()
    with torch.no_grad():
        ours = torch.compile(function, backend="pooldnn")(x)
    torch.testing.assert_close(ours, function(x), rtol=tolerance, atol=0)
