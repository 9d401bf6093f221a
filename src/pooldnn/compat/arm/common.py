"""Arm's pooling object: working space and the three forms of `execute`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.compat.arm.problem import Nhwc, Problem, Shapes, values_of
from pooldnn.compat.arm.types import Nothing, PaddingValues, PoolingArgs, Requantize32
from pooldnn.compat.buffers import elements, raw_bytes, typed
from pooldnn.core import checks
from pooldnn.core.cache import memoized
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.memory import Memory, physical, require_writable
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import ceil_div
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive

_SHAPES_KEPT = 64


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
        engine = Engine() if engine is None else engine
        self._problem = Problem(args, input_type, output_type, output_stage, engine)
        self._shapes = self._problem.shapes
        self._dispatch = memoized(_SHAPES_KEPT)(self._problem.select)
        self._primitive = memoized(_SHAPES_KEPT)(lambda shapes: Primitive(self._dispatch(shapes)))
        self.impl_name = self._dispatch(self._shapes).impl_name

    def get_working_size(self, num_threads: int) -> int:
        """The bytes of working space for this many threads. When it is 0, None will do."""
        threads = checks.integer("num_threads", num_threads)
        return self._dispatch(self._shapes).scratchpad_size(threads)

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
        input: Any,
        ld_input_col: int,
        ld_input_row: int,
        ld_input_batch: int,
        output: Any,
        ld_output_col: int,
        ld_output_row: int,
        ld_output_batch: int,
        working_space: Any,
        thread_id: int,
        num_threads: int,
    ) -> None:
        src, dst, padding = self._shapes
        source = input, ld_input_col, ld_input_row, ld_input_batch
        target = output, ld_output_col, ld_output_row, ld_output_batch
        share = working_space, thread_id, num_threads
        self._run_shaped(*src[:4], *source, padding, dst.rows, dst.cols, *target, *share)

    def _run_shaped(
        self,
        batches: int,
        height: int,
        width: int,
        channels: int,
        input: Any,
        ld_input_col: int,
        ld_input_row: int,
        ld_input_batch: int,
        padding: object,
        output_height: int,
        output_width: int,
        output: Any,
        ld_output_col: int,
        ld_output_row: int,
        ld_output_batch: int,
        working_space: Any,
        thread_id: int,
        num_threads: int,
    ) -> None:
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
        shapes = Shapes(
            Nhwc._make((*sizes, *src_steps)),
            Nhwc._make((sizes[0], *out, sizes[3], *dst_steps)),
            values_of("padding", padding, PaddingValues),
        )
        self._run(shapes, input, output, working_space, thread_id, num_threads)

    def _run(
        self, shapes: Shapes, input: Any, output: Any, space: Any, thread: int, threads: int
    ) -> None:
        threads = checks.integer("num_threads", threads)
        thread = checks.integer("thread_id", thread, 0, threads - 1)
        pd, table = self._dispatch(shapes), self._problem.stage.table
        src = _view("input", input, pd.src_desc)
        dst_desc = pd.dst_desc if table is None else shapes.dst.desc(self._problem.dst_type)
        dst = _view("output", output, dst_desc)
        require_writable("output", dst, {"input": src})
        space = np.empty(0, np.uint8) if space is None else raw_bytes("working_space", space)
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


def _unsigned(bits: int, **values: int) -> tuple[int, ...]:
    return tuple(checks.integer(name, value, 0, 2**bits - 1) for name, value in values.items())


def _view(field: str, buffer: Any, md: MemoryDesc) -> Array:
    """A buffer as N, C, H, W. A contiguous one is a pointer; any other must be the NHWC view."""
    array = typed(field, buffer)
    if array is not None and array.ndim == 4 and not array.flags.c_contiguous:
        return physical(field, np.moveaxis(array, -1, 1), md)
    return Memory(md, elements(field, buffer, md.dtype, md.nbytes // md.dtype.size)).array
