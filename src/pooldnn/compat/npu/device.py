"""The simulated memories, and how a tensor lies in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import aligned_bytes, as_array
from pooldnn.core.window import round_up
from pooldnn.runtime.engine import Engine

_ADDRESS_SPACE = 2**32
_ADDRESS_ALIGNMENT = 256
_ROW_ALIGNMENT = 32
_SEP_ROW_BYTES = 16
_SEP_MAX_ROWS = 8192
_DTYPES = DType.s8, DType.u8, DType.s16, DType.u16


@dataclass(frozen=True)
class Region:
    """Where a tensor lies. A sep-mode one is always in the internal RAM."""

    address: int
    shape: tuple[int, ...]
    dtype: DType
    iram: bool = False
    sep_mode: bool = False

    @property
    def row_bytes(self) -> int:
        if self.sep_mode:
            return _SEP_ROW_BYTES
        return round_up(self.shape[-1] * self.dtype.size, _ROW_ALIGNMENT)

    @property
    def end(self) -> int:
        return self.address + math.prod(self.shape[:-1]) * self.row_bytes

    def overlaps(self, other: Region) -> bool:
        return self.iram == other.iram and self.address < other.end and other.address < self.end

    def require_sep_fit(self, field: str, top: int = 0, left: int = 0) -> None:
        """Check the header's rules 3 and 5, given the padding of the layer that reads it."""
        if len(self.shape) != 3:
            raise invalid("shape", self.shape, f"{field} needs channels, height and width")
        channels, height, width = self.shape
        if (row := (width + left) * self.dtype.size) > _SEP_ROW_BYTES:
            cause = f"width {width} and left padding {left} take {row} bytes"
            raise InvalidArguments(f"{field}: {cause}, above {_SEP_ROW_BYTES}")
        if (rows := (height + top) * channels) > _SEP_MAX_ROWS:
            cause = f"(height {height} + top padding {top}) × {channels} channels is {rows}"
            raise InvalidArguments(f"{field}: {cause}, above {_SEP_MAX_ROWS}")


class Device:
    """A simulated NPU. `ddr` and `iram` are its bytes, and each has its own addresses from 0.

    `max_kernel` and `max_stride` are the limits behind return codes 8 and 10. `last_impl_name` is
    the pooldnn implementation that ran the latest layer.
    """

    def __init__(
        self,
        ddr_size: int = 256 << 20,
        iram_size: int = 2 << 20,
        *,
        max_kernel: int = 255,
        max_stride: int = 255,
        engine: Engine | None = None,
    ) -> None:
        self.max_kernel = checks.integer("max_kernel", max_kernel, 1, 255)
        self.max_stride = checks.integer("max_stride", max_stride, 1, 255)
        self.engine = Engine() if engine is None else checks.instance("engine", engine, Engine)
        self.ddr = aligned_bytes(checks.integer("ddr_size", ddr_size, 0, _ADDRESS_SPACE))
        self.iram = aligned_bytes(checks.integer("iram_size", iram_size, 0, _ADDRESS_SPACE))
        self.last_impl_name: str | None = None
        self._sep_tensors: dict[Region, bool] = {}


def sep_tensors(device: Device) -> dict[Region, bool]:
    """What was written in sep mode, and whether by a pooling layer."""
    return device._sep_tensors  # noqa: SLF001


def rows_of(device: Device, field: str, region: Region) -> Array:
    """A view of the tensor with the fill at the end of its rows."""
    memory, name = (device.iram, "internal RAM") if region.iram else (device.ddr, "DDR")
    if region.address % _ADDRESS_ALIGNMENT:
        raise invalid(field, region.address, f"must be a multiple of {_ADDRESS_ALIGNMENT}")
    if region.end > memory.size:
        cause = f"the tensor ends at byte {region.end}, outside the {memory.size} of the {name}"
        raise invalid(field, region.address, cause)
    row = region.row_bytes // region.dtype.size
    flat = memory[region.address : region.end].view(region.dtype.numpy)
    return flat.reshape(*region.shape[:-1], row)


def holds_sep_data(device: Device, region: Region) -> bool:
    return any(map(region.overlaps, sep_tensors(device)))


def finish_write(device: Device, region: Region, rows: Array, *, by_pooling: bool) -> None:
    rows[..., region.shape[-1] :] = 0
    written = sep_tensors(device)
    for old in list(filter(region.overlaps, written)):
        del written[old]
    if region.sep_mode:
        written[region] = by_pooling


@cache
def default_device() -> Device:
    """The device of every call that names none."""
    return Device()


def device_or_default(device: Device | None) -> Device:
    return default_device() if device is None else checks.instance("device", device, Device)


def locate(
    field: str, address: int, shape: Any, dtype: Any, iram: object = False, sep_mode: object = False
) -> Region:
    if not checks.is_sequence(shape) or len(shape) == 0:
        rule = "must be one or more sizes, such as (channels, height, width)"
        raise invalid("shape", shape, rule)
    if (element := parse_dtype(dtype)) not in _DTYPES:
        raise invalid("dtype", element, f"the NPU holds {', '.join(_DTYPES)}")
    address = checks.integer(field, address, 0, _ADDRESS_SPACE - 1)
    sizes = checks.integers("shape", shape, len(shape), 0)
    return Region(address, sizes, element, bool(iram or sep_mode), bool(sep_mode))


def tensor_bytes(shape: tuple[int, ...], dtype: Any) -> int:
    """The bytes that a tensor takes, with each row filled to a multiple of 32."""
    return locate("addr", 0, shape, dtype).end


def put_tensor(
    addr: int,
    tensor: Any,
    *,
    iram: bool = False,
    sep_mode: bool = False,
    device: Device | None = None,
) -> None:
    """Copy an 8- or 16-bit integer array into the DDR or the internal RAM, and zero-fill its rows.

    With `sep_mode` it stands for the sep-mode output of a pointwise layer, which pooling may read.
    """
    device, tensor = device_or_default(device), as_array("tensor", tensor)
    region = locate("addr", addr, tensor.shape, tensor.dtype, iram, sep_mode)
    if sep_mode:
        region.require_sep_fit("sep_mode")
    rows = rows_of(device, "addr", region)
    rows[..., : region.shape[-1]] = tensor
    finish_write(device, region, rows, by_pooling=False)


def get_tensor(
    addr: int,
    shape: tuple[int, ...],
    dtype: Any,
    *,
    iram: bool = False,
    device: Device | None = None,
) -> Array:
    """A dense copy of a tensor in the DDR or the internal RAM. Sep-mode data cannot be read."""
    device, region = device_or_default(device), locate("addr", addr, shape, dtype, iram)
    rows = rows_of(device, "addr", region)
    if holds_sep_data(device, region):
        raise invalid("addr", addr, "holds a sep-mode output, which the CPU cannot access")
    return rows[..., : region.shape[-1]].copy()
