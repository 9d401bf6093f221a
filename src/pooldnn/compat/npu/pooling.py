"""The NPU's pooling configuration as our descriptor."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from enum import IntEnum

from pooldnn.compat.errors import NativeError, reported_as
from pooldnn.compat.npu.device import (
    Device,
    Region,
    device_or_default,
    finish_write,
    holds_sep_data,
    locate,
    rows_of,
    sep_tensors,
)
from pooldnn.compat.structs import Int8, Struct, UInt8, UInt16
from pooldnn.core import checks
from pooldnn.core.attributes import Attributes, FixedPoint, FixedPointAttributes
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import Axis, sliding_axes
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.primitive import Primitive

_MAX_SHIFT = 31


class ReturnCode(IntEnum):
    """The header's return values. All but SUCCESS arrive as the `code` of a `NativeError`."""

    SUCCESS = 0
    ZERO_CHANNELS = 1
    ZERO_HEIGHT = 2
    ZERO_WIDTH = 3
    EMPTY_OUTPUT_HEIGHT = 4
    EMPTY_OUTPUT_WIDTH = 5
    ZERO_KERNEL = 7
    KERNEL_TOO_LARGE = 8
    ZERO_STRIDE = 9
    STRIDE_TOO_LARGE = 10


@dataclass
class CnnPoolingConfigBean(Struct):
    """`cnn_pooling_config_bean`. Fields start at 0, and any other value turns a flag on."""

    in_channel: UInt16 = 0
    in_height: UInt16 = 0
    in_width: UInt16 = 0
    out_height: UInt16 = 0
    out_width: UInt16 = 0
    kernel_size_h: UInt8 = 0
    kernel_size_w: UInt8 = 0
    stride: UInt8 = 0
    padding_to_same: Int8 = 0
    padding: UInt8 = 0
    input_signed: UInt8 = 0
    mac_8bit: UInt8 = 0
    count_include_pad: UInt8 = 0
    ceil_mode: UInt8 = 0
    avg: UInt8 = 0
    out_shift: UInt8 = 0
    input_iram: UInt8 = 0
    output_iram: UInt8 = 0
    in_sep_mode: UInt8 = 0
    out_sep_mode: UInt8 = 0


def cnn_pool_2d(
    input_addr: int,
    output_addr: int,
    config: CnnPoolingConfigBean,
    *,
    device: Device | None = None,
) -> ReturnCode:
    """Pool one image in the device's memory, and write the output's size back into `config`.

    It returns 0. The header's other return values are raised, as the `code` of a `NativeError`.
    """
    device = device_or_default(device)
    _require_sizes(checks.instance("config", config, CnnPoolingConfigBean), device)
    with reported_as(ReturnCode.EMPTY_OUTPUT_HEIGHT):
        rows = _axis(config, "height", config.in_height, config.kernel_size_h)
    with reported_as(ReturnCode.EMPTY_OUTPUT_WIDTH):
        columns = _axis(config, "width", config.in_width, config.kernel_size_w)
    done = copy.copy(config)
    done.out_height, done.out_width = rows.out, columns.out  # they must fit their fields

    dtype = ("s" if config.input_signed else "u") + ("8" if config.mac_8bit else "16")
    shape = config.in_channel, config.in_height, config.in_width
    src = locate("input_addr", input_addr, shape, dtype, config.input_iram, config.in_sep_mode)
    shape = config.in_channel, rows.out, columns.out
    dst = locate("output_addr", output_addr, shape, dtype, config.output_iram, config.out_sep_mode)
    _require_sep_rules(device, src, dst, rows, columns)
    src_rows, dst_rows = rows_of(device, "input_addr", src), rows_of(device, "output_addr", dst)
    if src.overlaps(dst):
        raise invalid("output_addr", output_addr, f"overlaps the input, which ends at {src.end}")

    pd = PrimitiveDesc(_translated(config, src, dst, rows, columns), device.engine)
    Primitive(pd).bind(src=Memory(pd.src_desc, src_rows), dst=Memory(pd.dst_desc, dst_rows))()
    finish_write(device, dst, dst_rows, by_pooling=True)
    device.last_impl_name = pd.impl_name
    config.out_height, config.out_width = done.out_height, done.out_width
    return ReturnCode.SUCCESS


def _require_sizes(config: CnnPoolingConfigBean, device: Device) -> None:
    kernel = "kernel_size_h", "kernel_size_w"
    for code, names, limit in (
        (ReturnCode.ZERO_CHANNELS, ["in_channel"], None),
        (ReturnCode.ZERO_HEIGHT, ["in_height"], None),
        (ReturnCode.ZERO_WIDTH, ["in_width"], None),
        (ReturnCode.ZERO_KERNEL, kernel, None),
        (ReturnCode.KERNEL_TOO_LARGE, kernel, device.max_kernel),
        (ReturnCode.ZERO_STRIDE, ["stride"], None),
        (ReturnCode.STRIDE_TOO_LARGE, ["stride"], device.max_stride),
    ):
        for name in names:
            value = getattr(config, name)
            if limit is None and value == 0:
                raise NativeError(code, f"{name}=0: must be at least 1")
            if limit is not None and value > limit:
                raise NativeError(code, f"{name}={value}: the device takes at most {limit}")


def _axis(config: CnnPoolingConfigBean, name: str, size: int, kernel: int) -> Axis:
    window, pad = ([kernel], [config.stride], [1]), config.padding
    if config.padding_to_same:
        (extra,) = sliding_axes([size + 2 * pad], *window, "same_upper")
        return sliding_axes([size], *window, ((pad + extra.before, pad + extra.after),))[0]
    try:
        return sliding_axes([size], *window, ((pad, pad),), bool(config.ceil_mode))[0]
    except InvalidArguments:
        cause = f"with padding {pad}, it leaves no output for a kernel of {kernel}"
        raise invalid(f"in_{name}", size, cause) from None


def _require_sep_rules(device: Device, src: Region, dst: Region, rows: Axis, columns: Axis) -> None:
    if dst.sep_mode:
        dst.require_sep_fit("out_sep_mode")
    if not src.sep_mode:
        if holds_sep_data(device, src):
            raise invalid("in_sep_mode", 0, "the input was written in sep mode, so it must be 1")
        return
    if src not in sep_tensors(device):
        cause = f"no sep-mode tensor of {src.shape} {src.dtype} lies at {src.address}"
        raise InvalidArguments(f"in_sep_mode: {cause}")
    if rows.stride != 1:
        raise invalid("stride", rows.stride, "a layer with in_sep_mode needs stride 1")
    if sep_tensors(device)[src] and (rows.kernel, columns.kernel) != (1, 1):
        cause = "a pointwise layer must follow pooling"
        raise InvalidArguments(f"in_sep_mode: {cause}, not a {rows.kernel}×{columns.kernel} window")
    src.require_sep_fit("in_sep_mode", rows.before, columns.before)


def _memory_desc(region: Region) -> MemoryDesc:
    channels, height, _ = region.shape
    row = region.row_bytes // region.dtype.size
    strides = channels * height * row, height * row, row, 1
    return MemoryDesc((1, *region.shape), region.dtype, strides=strides)


def _translated(
    config: CnnPoolingConfigBean, src: Region, dst: Region, rows: Axis, columns: Axis
) -> PoolingDesc:
    alg, attr, divisor = "max", Attributes(), None
    if config.avg:
        alg = "avg_include_padding" if config.count_include_pad else "avg_exclude_padding"
        attr = Attributes(rounding="half_up")
    if config.avg and config.out_shift:
        stage = FixedPoint(left_shift=min(config.out_shift, _MAX_SHIFT))
        attr = FixedPointAttributes(rounding="half_up", fixed_point=stage)
        # Past that shift any sum but 0 saturates, as it does when it is not divided.
        divisor = 1 if config.out_shift > _MAX_SHIFT else None
    return PoolingDesc(
        alg=alg,
        src=_memory_desc(src),
        dst=_memory_desc(dst),
        kernel=(rows.kernel, columns.kernel),
        stride=config.stride,
        padding=((rows.before, rows.after), (columns.before, columns.after)),
        ceil_mode=bool(config.ceil_mode and not config.padding_to_same),
        divisor_override=divisor,
        attr=attr,
    )
