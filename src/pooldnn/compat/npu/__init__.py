"""The NPU's `cnn_pool_2d`, over a simulated DDR and internal RAM.

Only the header is public. What it leaves open is our reading of it, which docs/porting.md lists,
and nothing here is claimed to be bit-exact with the hardware.
"""

from pooldnn.compat.errors import NativeError
from pooldnn.compat.npu.device import Device, default_device, get_tensor, put_tensor, tensor_bytes
from pooldnn.compat.npu.pooling import CnnPoolingConfigBean, ReturnCode, cnn_pool_2d

__all__ = [
    "CnnPoolingConfigBean",
    "Device",
    "NativeError",
    "ReturnCode",
    "cnn_pool_2d",
    "default_device",
    "get_tensor",
    "put_tensor",
    "tensor_bytes",
]
