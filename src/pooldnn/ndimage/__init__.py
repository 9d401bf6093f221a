"""SciPy's filters and morphology, with its signatures and defaults."""

from typing import TYPE_CHECKING

from pooldnn.core.lazy import exports

if TYPE_CHECKING:
    from pooldnn.ndimage.binary import (
        binary_closing as binary_closing,
        binary_dilation as binary_dilation,
        binary_erosion as binary_erosion,
        binary_opening as binary_opening,
        generate_binary_structure as generate_binary_structure,
    )
    from pooldnn.ndimage.edges import (
        gaussian_gradient_magnitude as gaussian_gradient_magnitude,
        gaussian_laplace as gaussian_laplace,
        laplace as laplace,
        prewitt as prewitt,
        sobel as sobel,
    )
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
    from pooldnn.ndimage.morphology import (
        black_tophat as black_tophat,
        grey_closing as grey_closing,
        grey_dilation as grey_dilation,
        grey_erosion as grey_erosion,
        grey_opening as grey_opening,
        maximum_filter as maximum_filter,
        maximum_filter1d as maximum_filter1d,
        minimum_filter as minimum_filter,
        minimum_filter1d as minimum_filter1d,
        morphological_gradient as morphological_gradient,
        white_tophat as white_tophat,
    )
    from pooldnn.ndimage.ranks import (
        median_filter as median_filter,
        percentile_filter as percentile_filter,
        rank_filter as rank_filter,
    )
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "binary": "binary_closing binary_dilation binary_erosion binary_opening "
            "generate_binary_structure",
            "edges": "gaussian_gradient_magnitude gaussian_laplace laplace prewitt sobel",
            "linear": "convolve convolve1d correlate correlate1d gaussian_filter "
            "gaussian_filter1d uniform_filter uniform_filter1d",
            "morphology": "black_tophat grey_closing grey_dilation grey_erosion grey_opening "
            "maximum_filter maximum_filter1d minimum_filter minimum_filter1d "
            "morphological_gradient white_tophat",
            "ranks": "median_filter percentile_filter rank_filter",
        },
        advice="if it is one of SciPy's functions, take it from scipy.ndimage",
    )
