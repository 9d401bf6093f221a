"""Other systems' pooling and convolution interfaces, over pooldnn's kernels."""

from pooldnn.compat import arm, libxsmm, nnacl, npu
from pooldnn.compat.errors import NativeError

__all__ = ["NativeError", "arm", "libxsmm", "nnacl", "npu"]
