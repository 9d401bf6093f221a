"""SciPy's filters and grey morphology, with its signatures and defaults."""

from typing import TYPE_CHECKING

from pooldnn.core.lazy import exports

if TYPE_CHECKING:
    from pooldnn.ndimage.linear import (
        convolve as convolve,
        convolve1d as convolve1d,
        correlate as correlate,
        correlate1d as correlate1d,
        gaussian_filter as gaussian_filter,
        gaussian_filter1d as gaussian_filter1d,
        uniform_filter as uniform_filter,
        uniform_filter1d as uniform_filter1d,
    )
    from pooldnn.ndimage.median import median_filter as median_filter
    from pooldnn.ndimage.morphology import (
        grey_closing as grey_closing,
        grey_dilation as grey_dilation,
        grey_erosion as grey_erosion,
        grey_opening as grey_opening,
        maximum_filter as maximum_filter,
        maximum_filter1d as maximum_filter1d,
        minimum_filter as minimum_filter,
        minimum_filter1d as minimum_filter1d,
    )
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "linear": "convolve convolve1d correlate correlate1d gaussian_filter "
            "gaussian_filter1d uniform_filter uniform_filter1d",
            "median": "median_filter",
            "morphology": "grey_closing grey_dilation grey_erosion grey_opening "
            "maximum_filter maximum_filter1d minimum_filter "
            "minimum_filter1d",
        },
    )
