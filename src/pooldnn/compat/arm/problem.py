"""Arm's arguments as our descriptor, and the choice of an implementation for it."""

from __future__ import annotations

from dataclasses import astuple, fields
from typing import Any, NamedTuple

import numpy as np

from pooldnn.compat.arm import output_stage as stages
from pooldnn.compat.arm.types import (
    PaddingValues,
    PoolingArgs,
    PoolingConfig,
    PoolingMethod,
    PoolingStride,
    PoolingType,
    PoolingWindow,
)
from pooldnn.compat.structs import member
from pooldnn.core import checks
from pooldnn.core.dtypes import DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid
from pooldnn.core.layouts import require_distinct_elements
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import sliding_axes
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine

_DTYPES = DType.f32, DType.f16, DType.s8, DType.u8
_FAMILIES = {
    PoolingMethod.DEFAULT: "",
    PoolingMethod.DEPTHFIRST: "jit_blocked",
    PoolingMethod.PLANAR: "jit_planar",
}


class Nhwc(NamedTuple):
    """A tensor's sizes, and its leading dimensions in elements."""

    batches: int
    rows: int
    cols: int
    channels: int
    ld_col: int
    ld_row: int
    ld_batch: int

    @classmethod
    def dense(cls, batches: int, rows: int, cols: int, channels: int) -> Nhwc:
        step = max(channels, 1)
        return cls(batches, rows, cols, channels, step, cols * step, rows * cols * step)

    def desc(self, dtype: DType) -> MemoryDesc:
        dims = self.batches, self.channels, self.rows, self.cols
        return MemoryDesc(dims, dtype, strides=(self.ld_batch, 1, self.ld_row, self.ld_col))


class Shapes(NamedTuple):
    """All that may differ from one `execute` to the next."""

    src: Nhwc
    dst: Nhwc
    padding: tuple[int, ...]

    def dense(self) -> Shapes:
        return self._replace(src=Nhwc.dense(*self.src[:4]), dst=Nhwc.dense(*self.dst[:4]))


class Problem:
    """All that stays the same from one `execute` to the next, and the `shapes` it was built for."""

    def __init__(
        self,
        args: PoolingArgs,
        input_type: Any,
        output_type: Any,
        output_stage: object,
        engine: Engine,
    ) -> None:
        checks.instance("args", args, PoolingArgs)
        self._engine = engine
        self._src_type = _dtype("input_type", input_type)
        self.dst_type = _dtype("output_type", input_type if output_type is None else output_type)
        is_max = member("pool_type", args.pool_type, PoolingType) == PoolingType.MAX
        exclude = checks.flag("exclude_padding", args.exclude_padding)
        self._alg = "max" if is_max else f"avg_{'exclude' if exclude else 'include'}_padding"
        self.stage = stages.translate(output_stage, is_max, self._src_type, self.dst_type)
        rows, cols = values_of("pool_window", args.pool_window, PoolingWindow)
        self._kernel = rows or args.input_rows, cols or args.input_cols
        stride = values_of("pool_stride", args.pool_stride, PoolingStride)
        self._stride = checks.integers("pool_stride", stride, 2)
        config = PoolingConfig() if args.config is None else args.config
        method = checks.instance("config", config, PoolingConfig).method
        self._method = member("method", method, PoolingMethod)
        self._filter = checks.instance("filter", config.filter, str)
        self.shapes = Shapes(
            Nhwc.dense(args.n_batches, args.input_rows, args.input_cols, args.n_channels),
            Nhwc.dense(args.n_batches, args.output_rows, args.output_cols, args.n_channels),
            values_of("padding", args.padding, PaddingValues),
        )

    def select(self, shapes: Shapes) -> PrimitiveDesc:
        desc, family = self._translated(shapes), _FAMILIES[self._method]
        pd: PrimitiveDesc | None = PrimitiveDesc(desc, self._engine, impl=family or self._filter)
        while pd and self._filter not in pd.impl_name:
            pd = pd.next_impl()
        if pd is None:
            among = f"the {self._method.name} implementations ({family}) that accept the problem"
            raise Unimplemented(f"filter={self._filter!r} names none of {among}")
        return pd

    def _translated(self, shapes: Shapes) -> PoolingDesc:
        left, top, right, bottom = shapes.padding
        src, dst = shapes.src, shapes.dst
        rows = _fit("rows", src.rows, dst.rows, self._kernel[0], self._stride[0], top, bottom)
        cols = _fit("cols", src.cols, dst.cols, self._kernel[1], self._stride[1], left, right)
        overhangs = rows > bottom or cols > right
        if overhangs and (rows >= self._kernel[0] or cols >= self._kernel[1]):
            cause = "a window overhangs the padding, so none may start past the input's end"
            raise invalid("output_rows, output_cols", (dst.rows, dst.cols), cause)
        src_desc = src.desc(self._src_type)
        dst_desc = dst.desc(self.dst_type if self.stage.table is None else self._src_type)
        for name, side, md in ("ld_input", src, src_desc), ("ld_output", dst, dst_desc):
            try:
                require_distinct_elements(name, md)
            except InvalidArguments:
                cause = f"col, row and batch must keep the elements of {side[:4]} apart"
                raise invalid(name, side[4:], cause) from None
        return PoolingDesc(
            alg=self._alg,
            src=src_desc,
            dst=dst_desc,
            kernel=self._kernel,
            stride=self._stride,
            padding=((top, min(rows, bottom)), (left, min(cols, right))),
            ceil_mode=overhangs,
            attr=self.stage.attr,
        )


def _fit(name: str, size: int, out: int, kernel: int, stride: int, before: int, after: int) -> int:
    """The trailing padding that `out` windows reach. Only the last may overhang `after`."""
    checks.integer(f"input_{name}", size)
    reach = (checks.integer(f"output_{name}", out) - 1) * stride + kernel - before - size
    if reach > after:
        (axis,) = sliding_axes([size], [kernel], [stride], [1], ((before, after),), ceil_mode=True)
        if out != axis.out:
            window = f"window {kernel}, stride {stride} and padding {before} + {after}"
            raise invalid(f"output_{name}", out, f"{size} {name} with {window} give fewer")
    return reach


def _dtype(field: str, value: object) -> DType:
    if (dtype := parse_dtype(value, field)) not in _DTYPES:
        raise invalid(field, value, f"must be one of {', '.join(_DTYPES)}")
    return dtype


def values_of(field: str, given: Any, struct: Any) -> tuple[int, ...]:
    """A struct's fields, from the struct, from a sequence in its order, or from one for all."""
    count = len(fields(struct))
    if isinstance(given, int | np.integer):
        given = (given,) * count
    if checks.is_sequence(given) and len(given) == count:
        given = struct(*given)
    return astuple(checks.instance(field, given, struct))
