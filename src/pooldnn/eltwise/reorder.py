"""`reorder`: an eltwise with no post-op, in one call."""

from __future__ import annotations

from typing import Any

from pooldnn.core.errors import invalid, own_memory_errors
from pooldnn.core.layouts import require_distinct_elements, require_layout
from pooldnn.core.memory import Memory, in_convention_of, is_physical, physical, require_writable
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.primitive import Primitive


@own_memory_errors()
def reorder(x: Any, src_desc: MemoryDesc, dst_desc: MemoryDesc, out: Any = None) -> Any:
    """Return `x` in another layout or dtype. Integers round half to even and saturate."""
    src = physical("x", x, require_layout("src_desc", src_desc))
    if require_layout("dst_desc", dst_desc).dims != src_desc.dims:
        raise invalid("dst_desc", dst_desc, f"must have src_desc's dims {src_desc.dims}")
    require_distinct_elements("dst_desc", dst_desc)
    target = Memory(dst_desc) if out is None else out
    dst = physical("out", target, dst_desc)
    require_writable("out", dst, {"x": src})
    Primitive(PrimitiveDesc(EltwiseDesc(src_desc, dst_desc))).bind(src=src, dst=dst)()
    return in_convention_of(x, is_physical(x, src_desc), target) if out is None else out
