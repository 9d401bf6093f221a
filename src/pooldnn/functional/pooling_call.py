"""Running a one-line pooling call on whatever kind of array it was given."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import invalid
from pooldnn.core.layouts import memory_order
from pooldnn.core.memory import is_masked
from pooldnn.functional import arrays
from pooldnn.functional.axes import Keywords
from pooldnn.functional.folding import Ints
from pooldnn.functional.masked import pool_masked
from pooldnn.functional.pooling_plan import plan_for
from pooldnn.runtime.engine import Engine


def masked_output(x: Any, out: Any, shape: Ints, dtype: DType) -> Any:
    """Where the result of a masked array goes: `out`, checked, or a new one."""
    if out is None:
        values = arrays.allocator(shape, memory_order(x.shape, x.strides), dtype)()
        fill = x.fill_value if np.asarray(x.fill_value).dtype == values.dtype else None
        return np.ma.MaskedArray(values, np.zeros_like(values, bool), fill_value=fill)
    if not is_masked(out):
        raise invalid("out", type(out).__name__, "must be a masked array, as x is")
    arrays.check_output(out.data, shape, dtype, x=x.data)
    return out


def _on_masked(x: Any, out: Any, options: Keywords, engine: Engine) -> Any:
    data, mask = arrays.as_array("x", x.data), np.ma.getmaskarray(x)
    result, indices = pool_masked(data, mask, arrays.plain_options(options), engine)
    out = masked_output(x, out, result.shape, parse_dtype(result.dtype))
    out[...] = result
    return out if indices is None else (out, indices)


def _with_ones_for_true(flags: Array) -> Array:
    """Flags whose bytes are 0 or 1. Pillow's one-bit images hold 255, which NumPy takes too."""
    stored = flags.view(np.uint8)
    return flags if stored.max(initial=0) <= 1 else stored != 0


def pool_whole(alg: str, arguments: Keywords) -> Any:
    """Run a one-line call on all of x at once, from its `arguments` by name."""
    options = arguments.copy()
    options["alg"] = alg
    x, out = options.pop("x"), options.pop("out")
    engine = arrays.engine_or_default(options.pop("engine"))
    if type(x) is not np.ndarray or not (x.dtype.isnative and x.flags.aligned):
        if is_masked(x):
            return _on_masked(x, out, options, engine)
        x = arrays.as_array("x", x)
    if x.dtype.kind == "b" and alg not in ("max", "min"):
        x = _with_ones_for_true(x)
    y = None if out is None else arrays.as_output(out)
    out_layout = None if y is None else (y.shape, y.strides)
    plan = plan_for(options, engine, x.shape, x.strides, x.dtype, out_layout)
    if y is None:
        out = y = plan.new_result()
    else:
        arrays.check_output(y, plan.shape, plan.dtype, x=x)
    indices = plan.run(x, y)
    return out if indices is None else (out, indices)
