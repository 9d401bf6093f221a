"""LIBXSMM's descriptor as ours.

A blocked tensor is a run of planes, one for each image and channel block, and each plane is a
small NHWC image. A thread's planes are therefore a batch of their own.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import AVX512, BASELINES, Isa, at_or_below
from pooldnn.compat.errors import reported_as
from pooldnn.compat.libxsmm.mask import MaskCodec, Winners
from pooldnn.compat.libxsmm.types import (
    ELEMENT_TYPES,
    ComputeKind,
    Datatype,
    Err,
    PoolingDesc,
    PoolingType,
    Tensor,
    TensorDatalayout,
    TensorDimtype,
    TensorFormat,
    TensorType,
)
from pooldnn.compat.structs import member
from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import Memory, require_writable
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import ceil_div, sliding_axes
from pooldnn.pooling import desc as ours
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine, isas_of
from pooldnn.runtime.primitive import Primitive

_INPUTS = TensorType.REGULAR_INPUT, TensorType.GRADIENT_INPUT, TensorType.INPUT
_ARGUMENTS = {
    ComputeKind.FWD: {"src": TensorType.REGULAR_INPUT, "dst": TensorType.REGULAR_OUTPUT},
    ComputeKind.BWD: {
        "diff_src": TensorType.GRADIENT_INPUT,
        "diff_dst": TensorType.GRADIENT_OUTPUT,
    },
}


def _channel_block(channels: int, isa: str) -> int:
    cap = 64 if AVX512 in at_or_below(isa) else 32
    return channels if channels < cap else min(cap, channels & -channels)


class Problem:
    """A checked descriptor. Like LIBXSMM, it leaves the format and pooling type until their use."""

    def __init__(self, desc: PoolingDesc, engine: Engine) -> None:
        self.desc = desc = copy.copy(checks.instance("pooling_desc", desc, PoolingDesc))
        self.engine = checks.instance("engine", engine, Engine)
        with reported_as(Err.UNSUPPORTED_DATATYPE):
            self.datatype = member("datatype_in", desc.datatype_in, Datatype)
            self.mask_label = member("datatype_mask", desc.datatype_mask, Datatype)
            out = member("datatype_out", desc.datatype_out, Datatype)
            if self.datatype not in ELEMENT_TYPES or out != self.datatype:
                pair = f"datatype_in={self.datatype.name}, datatype_out={out.name}"
                raise InvalidArguments(f"{pair}: both must be F32, or both BF16")
        for name in "N", "C", "H", "W", "R", "S", "u", "v", "threads":
            checks.integer(name, getattr(desc, name))
        for name in "pad_h", "pad_w", "pad_h_in", "pad_w_in", "pad_h_out", "pad_w_out":
            checks.integer(name, getattr(desc, name), 0)
        self.block = _channel_block(desc.C, engine.isa)
        self.planes = desc.N * desc.C // self.block
        self.padding = (desc.pad_h, desc.pad_h), (desc.pad_w, desc.pad_w)
        self.rows, self.columns = sliding_axes(
            (desc.H, desc.W), (desc.R, desc.S), (desc.u, desc.v), (1, 1), self.padding
        )
        if self.is_max and desc.H * desc.W * self.block > checks.LIMIT + 1:
            raise invalid("H, W", (desc.H, desc.W), "a plane is too large for an int32 mask")
        self._translated(ComputeKind.FWD, self.planes)  # refuses a max over padding alone
        self._winners: dict[int, Winners] = {}  # by thread, for both passes

    @cached_property
    def is_max(self) -> bool:
        try:
            return self.pooling_type() == PoolingType.MAX
        except InvalidArguments:
            return False

    def pooling_type(self) -> PoolingType:
        with reported_as(Err.UNSUPPORTED_POOLING):
            return member("pooling_type", self.desc.pooling_type, PoolingType)

    @property
    def scratch_size(self) -> int:
        desc = self.desc
        height = desc.H + 2 * max(desc.pad_h_in, desc.pad_h_out)
        width = desc.W + 2 * max(desc.pad_w_in, desc.pad_w_out)
        return 4 * height * width * self.block * desc.threads + 64

    def _plane(self, role: TensorType) -> tuple[int, int, int, int]:
        """The height and width of a plane's interior, and of the border on each side."""
        desc = self.desc
        if role in _INPUTS:
            return desc.H, desc.W, desc.pad_h_in, desc.pad_w_in
        border = (0, 0) if role == TensorType.POOLING_MASK else (desc.pad_h_out, desc.pad_w_out)
        return self.rows.out, self.columns.out, *border

    def layout(self, role: TensorType) -> TensorDatalayout:
        desc, is_mask = self.desc, role == TensorType.POOLING_MASK
        with reported_as(Err.INVALID_FORMAT_GENERAL):
            form = member("buffer_format", desc.buffer_format, TensorFormat)
            if form == TensorFormat.NCHW:
                raise invalid("buffer_format", form.name, "must be LIBXSMM or NHWC")
        height, width, top, left = self._plane(role)
        pixels = ("W", width + 2 * left), ("H", height + 2 * top)
        if form == TensorFormat.LIBXSMM:
            dims = [("C", self.block), *pixels, ("C", desc.C // self.block), ("N", desc.N)]
        elif is_mask:
            with reported_as(Err.UNKNOWN_TENSOR_TYPE):
                raise invalid("type", role.name, "the NHWC format has no mask")
        else:
            dims = [("C", desc.C), *pixels, ("N", desc.N)]
        return TensorDatalayout(
            tuple(TensorDimtype[letter] for letter, _ in dims),
            tuple(size for _, size in dims),
            form,
            self.mask_label if is_mask else self.datatype,
            role,
        )

    def _interior_desc(self, role: TensorType, planes: int) -> MemoryDesc:
        height, width, top, left = self._plane(role)
        row = (width + 2 * left) * self.block
        plane = (height + 2 * top) * row
        channel = 1 if self.block > 1 else plane  # a block of one is planar, with longer vectors
        dims, dtype = (planes, self.block, height, width), ELEMENT_TYPES[self.datatype]
        return MemoryDesc(dims, dtype, strides=(plane, channel, row, self.block))

    def _interior(self, role: TensorType, data: Array, planes: range) -> Memory:
        _, _, top, left = self._plane(role)
        height, width, block = data.shape[2:]
        first = ((planes.start * height + top) * width + left) * block
        return Memory(self._interior_desc(role, len(planes)), data.reshape(-1)[first:])

    def _translated(self, kind: ComputeKind, planes: int) -> ours.PoolingDesc:
        return ours.PoolingDesc(
            alg="max" if self.is_max else "avg_include_padding",
            prop="forward_training" if kind == ComputeKind.FWD else "backward_data",
            src=self._interior_desc(TensorType.INPUT, planes),
            dst=self._interior_desc(TensorType.OUTPUT, planes),
            kernel=(self.desc.R, self.desc.S),
            stride=(self.desc.u, self.desc.v),
            padding=self.padding,
        )

    def planes_of(self, thread: int) -> range:
        each = ceil_div(self.planes, self.desc.threads)
        return range(self.planes)[thread * each : (thread + 1) * each]

    def dispatch(self, kind: ComputeKind, planes: range) -> PrimitiveDesc:
        return PrimitiveDesc(self._translated(kind, len(planes)), self.engine)

    def slots(self, kind: ComputeKind) -> list[TensorType]:
        """The tensors that a pass needs."""
        return [*_ARGUMENTS[kind].values(), *[TensorType.POOLING_MASK] * self.is_max]

    @cached_property
    def _codec(self) -> MaskCodec:
        return MaskCodec(self.rows, self.columns, self.block)

    @property
    def _mask_isa(self) -> Isa:
        fixed = (isa for isa in isas_of(self.engine) if not isa.scalable)
        return next(fixed, BASELINES[llvm.host_arch()])

    def share(
        self, kind: ComputeKind, thread: int, tensors: Mapping[TensorType, Tensor]
    ) -> Callable[[], None]:
        """One thread's work, bound to the tensors."""
        data = {slot.name: tensors[slot].data for slot in self.slots(kind)}
        is_forward = kind == ComputeKind.FWD
        outputs = {"REGULAR_OUTPUT", "POOLING_MASK"} if is_forward else {"GRADIENT_INPUT"}
        for name in data.keys() & outputs:
            require_writable(name, data[name], data)
        planes = self.planes_of(thread)
        if not planes:
            return lambda: None
        pd = self.dispatch(kind, planes)
        arguments = {
            name: self._interior(slot, data[slot.name], planes)
            for name, slot in _ARGUMENTS[kind].items()
        }
        if pd.workspace_desc is None:
            return partial(Primitive(pd).bind(**arguments), 0, 1)
        if thread not in self._winners:
            self._winners[thread] = Winners(self._codec, pd.workspace_desc, self._mask_isa)
        winners = self._winners[thread]
        run = Primitive(pd).bind(workspace=winners.workspace, **arguments)
        masks = data["POOLING_MASK"].reshape(-1, self.rows.out, self.columns.out, self.block)
        mask = masks[planes.start : planes.stop]

        def forward() -> None:
            run(0, 1)
            winners.write(mask)

        def backward() -> None:
            winners.read(mask)
            run(0, 1)

        return forward if is_forward else backward
