"""Other systems' pooling and convolution interfaces, over pooldnn's kernels."""

from typing import TYPE_CHECKING

from pooldnn.core.lazy import exports

if TYPE_CHECKING:
    from pooldnn.compat import arm as arm, libxsmm as libxsmm, nnacl as nnacl, npu as npu
    from pooldnn.compat.errors import NativeError as NativeError
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "": "arm libxsmm nnacl npu",
            "errors": "NativeError",
        },
    )
