"""Arm's pooling object: selection, working space and the three forms of `execute`."""

from __future__ import annotations

from dataclasses import astuple, fields
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pooldnn.compat.arm import output_stage as stages
from pooldnn.compat.arm.types import (
    Nothing,
    PaddingValues,
    PoolingArgs,
    PoolingConfig,
    PoolingMethod,
    PoolingStride,
    PoolingType,
    PoolingWindow,
    Requantize32,
)
from pooldnn.compat.buffers import elements
from pooldnn.compat.structs import member
from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid
from pooldnn.core.memory import Memory, bytes_of, physical, require_writable
from pooldnn.core.memory_desc import MemoryDesc, require_distinct_elements
from pooldnn.core.window import ceil_div, sliding_axes
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive

_DTYPES = DType.f32, DType.f16, DType.s8, DType.u8
_FAMILIES = {
    PoolingMethod.DEFAULT: "",
    PoolingMethod.DEPTHFIRST: "jit_blocked",
    PoolingMethod.PLANAR: "jit_planar",
}


class _Nhwc(NamedTuple):
    """A tensor's sizes, and its leading dimensions in elements."""

    batches: int
    rows: int
    cols: int
    channels: int
    ld_col: int
    ld_row: int
    ld_batch: int

    @classmethod
    def dense(cls, batches: int, rows: int, cols: int, channels: int) -> _Nhwc:
        step = max(channels, 1)
        return cls(batches, rows, cols, channels, step, cols * step, rows * cols * step)

    def desc(self, dtype: DType) -> MemoryDesc:
        dims = self.batches, self.channels, self.rows, self.cols
        return MemoryDesc(dims, dtype, strides=(self.ld_batch, 1, self.ld_row, self.ld_col))


class _Shapes(NamedTuple):
    """All that may differ from one `execute` to the next."""

    src: _Nhwc
    dst: _Nhwc
    padding: tuple[int, ...]

    def dense(self) -> _Shapes:
        return self._replace(src=_Nhwc.dense(*self.src[:4]), dst=_Nhwc.dense(*self.dst[:4]))


class PoolingCommon:
    """A selected pooling implementation. `impl_name` tells which; `pooling` tells the arguments."""

    def __init__(
        self,
        args: PoolingArgs,
        input_type: Any,
        output_type: Any = None,
        output_stage: Requantize32 | Nothing | None = None,
        *,
        engine: Engine | None = None,
    ) -> None:
        checks.instance("args", args, PoolingArgs)
        self._engine = Engine() if engine is None else engine
        self._src_type = _dtype("input_type", input_type)
        self._dst_type = _dtype("output_type", input_type if output_type is None else output_type)
        is_max = member("pool_type", args.pool_type, PoolingType) == PoolingType.MAX
        exclude = checks.flag("exclude_padding", args.exclude_padding)
        self._alg = "max" if is_max else f"avg_{'exclude' if exclude else 'include'}_padding"
        self._stage = stages.translate(output_stage, is_max, self._src_type, self._dst_type)
        rows, cols = _values("pool_window", args.pool_window, PoolingWindow)
        self._kernel = rows or args.input_rows, cols or args.input_cols
        stride = _values("pool_stride", args.pool_stride, PoolingStride)
        self._stride = checks.integers("pool_stride", stride, 2)
        config = PoolingConfig() if args.config is None else args.config
        method = checks.instance("config", config, PoolingConfig).method
        self._method = member("method", method, PoolingMethod)
        self._filter = checks.instance("filter", config.filter, str)
        self._dispatch = lru_cache(64)(self._select)
        self._primitive = lru_cache(64)(lambda shapes: Primitive(self._dispatch(shapes)))
        self._shapes = _Shapes(
            _Nhwc.dense(args.n_batches, args.input_rows, args.input_cols, args.n_channels),
            _Nhwc.dense(args.n_batches, args.output_rows, args.output_cols, args.n_channels),
            _values("padding", args.padding, PaddingValues),
        )
        self.impl_name = self._dispatch(self._shapes).impl_name

    def get_working_size(self, num_threads: int) -> int:
        """The bytes of working space for this many threads. When it is 0, None will do."""
        return self._dispatch(self._shapes).scratchpad_size(
            checks.integer("num_threads", num_threads)
        )

    def execute(self, *arguments: Any, **named: Any) -> None:
        """Do one thread's share. The number of arguments picks one of the header's three forms:

            execute(input, output, working_space, thread_id, num_threads)
            execute(input, ld_input_col, ld_input_row, ld_input_batch,
                    output, ld_output_col, ld_output_row, ld_output_batch,
                    working_space, thread_id, num_threads)
            execute(batches, height, width, channels,
                    input, ld_input_col, ld_input_row, ld_input_batch,
                    padding, output_height, output_width,
                    output, ld_output_col, ld_output_row, ld_output_batch,
                    working_space, thread_id, num_threads)

        Leading dimensions count elements. The shares may run in any order or all at once.
        """
        forms: dict[int, Any] = {5: self._run_dense, 11: self._run_strided, 18: self._run_shaped}
        if (count := len(arguments) + len(named)) not in forms:
            raise InvalidArguments(f"execute takes 5, 11 or 18 arguments, not {count}")
        forms[count](*arguments, **named)

    def _run_dense(
        self, input: Any, output: Any, working_space: Any, thread_id: int, num_threads: int
    ) -> None:
        self._run(self._shapes, input, output, working_space, thread_id, num_threads)

    def _run_strided(
        self,
        input: Any, ld_input_col: int, ld_input_row: int, ld_input_batch: int,
        output: Any, ld_output_col: int, ld_output_row: int, ld_output_batch: int,
        working_space: Any, thread_id: int, num_threads: int,
    ) -> None:  # fmt: skip
        src, dst, padding = self._shapes
        self._run_shaped(
            *src[:4], input, ld_input_col, ld_input_row, ld_input_batch,
            padding, dst.rows, dst.cols, output, ld_output_col, ld_output_row, ld_output_batch,
            working_space, thread_id, num_threads,
        )  # fmt: skip

    def _run_shaped(
        self,
        batches: int, height: int, width: int, channels: int,
        input: Any, ld_input_col: int, ld_input_row: int, ld_input_batch: int,
        padding: object, output_height: int, output_width: int,
        output: Any, ld_output_col: int, ld_output_row: int, ld_output_batch: int,
        working_space: Any, thread_id: int, num_threads: int,
    ) -> None:  # fmt: skip
        sizes = _unsigned(32, batches=batches, height=height, width=width, channels=channels)
        out = _unsigned(32, output_height=output_height, output_width=output_width)
        src_steps = _unsigned(
            63, ld_input_col=ld_input_col, ld_input_row=ld_input_row, ld_input_batch=ld_input_batch
        )
        dst_steps = _unsigned(
            63,
            ld_output_col=ld_output_col,
            ld_output_row=ld_output_row,
            ld_output_batch=ld_output_batch,
        )
        shapes = _Shapes(
            _Nhwc._make((*sizes, *src_steps)),
            _Nhwc._make((sizes[0], *out, sizes[3], *dst_steps)),
            _values("padding", padding, PaddingValues),
        )
        self._run(shapes, input, output, working_space, thread_id, num_threads)

    def _run(
        self, shapes: _Shapes, input: Any, output: Any, space: Any, thread: int, threads: int
    ) -> None:
        threads = checks.integer("num_threads", threads)
        thread = checks.integer("thread_id", thread, 0, threads - 1)
        pd, table = self._dispatch(shapes), self._stage.table
        src = _view("input", input, pd.src_desc)
        dst_desc = pd.dst_desc if table is None else shapes.dst.desc(self._dst_type)
        dst = _view("output", output, dst_desc)
        require_writable("output", dst, {"input": src})
        space = np.empty(0, np.uint8) if space is None else bytes_of("working_space", space)
        needed = self._dispatch(shapes.dense()).scratchpad_size(threads)
        if space.size < needed:
            cause = f"these shapes need {needed} for {threads} threads"
            raise InvalidArguments(f"working_space has {space.size} bytes, but {cause}")
        if table is None:
            # Other strides may pick a kernel that needs more. It then uses its thread's own memory.
            fits = 0 < pd.scratchpad_size(threads) <= space.size
            primitive = self._primitive(shapes)
            primitive.bind(src=src, dst=dst, scratchpad=space if fits else None)(thread, threads)
            return
        # A share must know which outputs to look up, so it takes a slice of the channels.
        each = ceil_div(shapes.src.channels, threads)
        src, dst = (tensor[:, thread * each : (thread + 1) * each] for tensor in (src, dst))
        if dst.size:
            src_part, dst_part = (side._replace(channels=src.shape[1]) for side in shapes[:2])
            primitive = self._primitive(shapes._replace(src=src_part, dst=dst_part))
            primitive.bind(src=src, dst=dst.view(src.dtype))(0, 1)
            results = np.moveaxis(dst.view(np.uint8), 1, -1)
            results[...] = table.take(results)

    def _select(self, shapes: _Shapes) -> PrimitiveDesc:
        desc, family = self._translated(shapes), _FAMILIES[self._method]
        pd: PrimitiveDesc | None = PrimitiveDesc(desc, self._engine, impl=family or self._filter)
        while pd and self._filter not in pd.impl_name:
            pd = pd.next_impl()
        if pd is None:
            among = f"the {self._method.name} implementations ({family}) that accept the problem"
            raise Unimplemented(f"filter={self._filter!r} names none of {among}")
        return pd

    def _translated(self, shapes: _Shapes) -> PoolingDesc:
        left, top, right, bottom = shapes.padding
        src, dst = shapes.src, shapes.dst
        rows = _fit("rows", src.rows, dst.rows, self._kernel[0], self._stride[0], top, bottom)
        cols = _fit("cols", src.cols, dst.cols, self._kernel[1], self._stride[1], left, right)
        overhangs = rows > bottom or cols > right
        if overhangs and (rows >= self._kernel[0] or cols >= self._kernel[1]):
            cause = "a window overhangs the padding, so none may start past the input's end"
            raise invalid("output_rows, output_cols", (dst.rows, dst.cols), cause)
        src_desc = src.desc(self._src_type)
        dst_desc = dst.desc(self._dst_type if self._stage.table is None else self._src_type)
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
            attr=self._stage.attr,
        )


def pooling(
    args: PoolingArgs,
    input_type: Any,
    output_type: Any = None,
    output_stage: Requantize32 | Nothing | None = None,
    *,
    engine: Engine | None = None,
) -> PoolingCommon:
    """Arm's `pooling<TInput, TOutput, OutputStage>(args, stage)`, for f32, f16, s8 and u8.

    `output_type` defaults to the input's. Where Arm returns null, `Unimplemented` gives the reason.
    """
    return PoolingCommon(args, input_type, output_type, output_stage, engine=engine)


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


def _unsigned(bits: int, **values: int) -> tuple[int, ...]:
    return tuple(checks.integer(name, value, 0, 2**bits - 1) for name, value in values.items())


def _values(field: str, given: Any, struct: Any) -> tuple[int, ...]:
    """A struct's fields, from the struct or from a sequence in its order."""
    if checks.is_sequence(given) and len(given) == len(fields(struct)):
        given = struct(*given)
    return astuple(checks.instance(field, given, struct))


def _view(field: str, buffer: Any, md: MemoryDesc) -> Array:
    """As N, C, H, W. A contiguous buffer is a pointer; any other must be the very NHWC view."""
    if isinstance(buffer, np.ndarray) and buffer.ndim == 4 and not buffer.flags.c_contiguous:
        return physical(field, np.moveaxis(buffer, -1, 1), md)
    return Memory(md, elements(field, buffer, md.dtype, md.nbytes // md.dtype.size)).array
