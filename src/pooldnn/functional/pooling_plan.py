"""A one-line pooling call, worked out once for an array's shape and strides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.attributes import Attributes
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.layouts import dense_strides, format_tag, memory_order
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import Memory, logical
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.precision import Rounding
from pooldnn.functional import arrays
from pooldnn.functional.axes import Keywords, for_axes, with_named_axes
from pooldnn.functional.folding import Folding, Ints
from pooldnn.functional.indices import write_indices
from pooldnn.pooling.desc import PoolingDesc, gaps_of
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.primitive import Primitive, unchecked

_KEEP_BOOL = ("max", "min", "median", "mode")


def _algorithm(options: Keywords) -> str:
    """The descriptor's `alg`. For "avg" it takes `count_include_pad` out of `options`."""
    if options["alg"] != "avg":
        return str(options["alg"])
    include = checks.flag("count_include_pad", options.pop("count_include_pad"))
    return "avg_include_padding" if include else "avg_exclude_padding"


def _result_dtype(dtype: DType, alg: str, asked: object) -> DType:
    if asked is not None:
        return parse_dtype(asked)
    if alg == "sum" and not dtype.is_float:
        return DType.s64
    if alg in ("var", "std") and not dtype.is_float:
        return DType.f64
    return DType.f64 if dtype == DType.boolean and alg not in _KEEP_BOOL else dtype


class PoolingPlan:
    """A call's checked options, its result's shape and dtype, and the primitive that runs it."""

    def __init__(
        self,
        options: Keywords,
        engine: Engine,
        shape: Ints,
        byte_strides: Ints,
        numpy_dtype: np.dtype[Any],
        out_layout: tuple[Ints, Ints] | None,
    ) -> None:
        self.engine, dtype = engine, parse_dtype(numpy_dtype, "x.dtype")
        options = with_named_axes(shape, options)
        alg = options["alg"] = _algorithm(options)
        self.dtype = _result_dtype(dtype, alg, options.pop("dtype", None))
        if dtype == DType.boolean and alg not in _KEEP_BOOL:
            dtype = DType.u8
        self.with_indices = checks.flag("return_indices", options.pop("return_indices", False))
        rounding = checks.choice("rounding", options.pop("rounding", "half_even"), Rounding)
        strides = tuple(stride // dtype.size for stride in byte_strides)
        given = options.pop("axes")
        self.order = memory_order(shape, strides)
        # Indices and ties follow the array's own axis order; otherwise memory's is faster.
        self.spatial = tuple(sorted(given, key=None if self.with_indices else self.order.index))
        options = for_axes(options, given, self.spatial)
        options["prop"] = "forward_training" if self.with_indices else "forward_inference"

        dims = (1, 1, *(shape[axis] for axis in self.spatial))
        src = MemoryDesc(dims, dtype, format_tag(len(given)))
        # Only a first descriptor knows dst's dims, and only a second can ask what dst holds.
        window = PoolingDesc(src=src, **options | {"fill_value": 0})
        dst = MemoryDesc(window.dst_desc.dims, self.dtype, "any")
        has_gaps = gaps_of(window).fewest
        self.plane = plane = PoolingDesc(src=src, dst=dst, **options) if has_gaps else window
        sizes = dict(zip(self.spatial, plane.dst_desc.dims[2:], strict=True))
        self.shape = tuple(sizes.get(axis, extent) for axis, extent in enumerate(shape))
        self.new_result = arrays.allocator(self.shape, self.order, self.dtype)
        self.new_indices = arrays.allocator(self.shape, self.order, DType.s64)
        if out_layout and out_layout[0] == self.shape:
            out_strides = tuple(stride // self.dtype.size for stride in out_layout[1])
        else:  # a wrong `out` is refused when the plan runs
            steps = dense_strides([self.shape[axis] for axis in self.order])
            out_strides = tuple(steps[self.order.index(axis)] for axis in range(len(shape)))

        self.folding = Folding.of(shape, self.spatial, self.order, [strides, out_strides])
        self.options = options | {"attr": Attributes(rounding=rounding)}
        self._src = shape, strides, dtype
        self._dst = self.shape, out_strides, self.dtype

    @cached_property
    def primitive(self) -> Primitive:
        """The primitive. It is made after the output, so that one too large compiles nothing."""
        src, dst = self.folding.desc(*self._src), self.folding.desc(*self._dst)
        return Primitive(PrimitiveDesc(PoolingDesc(src=src, dst=dst, **self.options), self.engine))

    @cached_property
    def _direct(self) -> Callable[[Array, Array], None] | None:
        """The way to run when nothing but two addresses changes from call to call."""
        is_plain = not (self.with_indices or self.folding.looped)
        return unchecked(self.primitive) if is_plain else None

    def run(self, x: Array, y: Array) -> Array | None:
        """Pool `x` into `y`, and return the indices if they were asked for."""
        if direct := self._direct:
            direct(x, y)
            return None
        desc, folding = self.primitive.pd.desc, self.folding
        assert isinstance(desc, PoolingDesc)
        indices = self.new_indices() if self.with_indices else None
        workspace = Memory(desc.workspace_desc) if desc.workspace_desc else None
        src, dst = folding.view(x).view(desc.src.dtype.numpy), folding.view(y)
        for where in np.ndindex(src.shape[: folding.looped] if y.size else (0,)):
            self.primitive.bind(src=src[where], dst=dst[where], workspace=workspace)()
            if indices is not None and workspace is not None:
                offsets = logical(workspace.array, workspace.desc)
                write_indices(offsets, desc, folding.view(indices)[where])
        return indices


plan_for = arrays.remembered(PoolingPlan)
