"""Other sizes of a pooling problem that run the very same compiled kernel."""

import bisect

import pooldnn as dnn
from pooldnn.core.memory_desc import dense_like
from pooldnn.pooling.windows import is_long
from tools.fuzz import pooling
from tools.fuzz.problem import Dice

_SHORTEST_LONG_AXIS = 33


def _resized(md, dims):
    """A dense tensor stays dense, and a view is cropped."""
    if md == dense_like(md, md.dims, md.dtype):
        return dense_like(md, dims, md.dtype)
    return dnn.MemoryDesc(dims, md.dtype, strides=md.strides, block=md.block)


def _with_size(desc, axis, size):
    dims = [*desc.src.dims[:axis], size, *desc.src.dims[axis + 1 :]]
    bare = {"src": _resized(desc.src, dims), "dst": None, "attr": dnn.Attributes()}
    out = desc.model_copy(update=bare).dst_desc.dims

    def resized(op):
        if op.operand is None:
            return op
        extents = [n if old > 1 else 1 for old, n in zip(op.operand.dims, out, strict=True)]
        return op.model_copy(update={"operand": _resized(op.operand, extents)})

    attr = desc.attr.model_copy(update={"post_ops": [resized(op) for op in desc.attr.post_ops]})
    return desc.model_copy(update=bare | {"dst": _resized(desc.dst_desc, out), "attr": attr})


def _sharing(pd, axis, size):
    """The primitive with this size on one axis, if it has the same code."""
    program = pd._program
    try:
        desc = _with_size(pd.desc, axis, size)
        other = dnn.PrimitiveDesc(desc, pd.engine, impl=pd.impl_name, strategy=program.plan.name)
    except (dnn.InvalidArguments, dnn.Unimplemented):
        return None
    return other if other._program.code == program.code else None


def _first_sharing(pd, axis, sizes):
    return next(filter(None, (_sharing(pd, axis, size) for size in sizes)), pd)


def _smallest(pd, axis):
    """Sizes a stride apart end alike, so those can be bisected. Then the others are tried."""
    size, stride = pd.desc.src.dims[axis], pd.desc._axes[axis - 2].stride
    alike = range(size, _SHORTEST_LONG_AXIS - 1, -stride)[::-1] or [size]
    least = bisect.bisect(
        alike, False, hi=len(alike) - 1, key=lambda n: bool(_sharing(pd, axis, n))
    )
    return _first_sharing(pd, axis, range(max(alike[least] - stride + 1, 2), alike[least] + 1))


def other_sizes(problem, pd):
    """Problems with their primitives: the smallest that the kernel accepts, and one in between."""
    if not any(map(is_long, pd._program.plan.problem.axes)):
        return
    dice, smallest, between = Dice(f"sizes {problem.seed}"), pd, pd
    for axis, size in enumerate(pd.desc.src.dims[2:], 2):
        smallest = _smallest(smallest, axis)
        sizes = range(smallest.desc.src.dims[axis], size)
        between = _first_sharing(between, axis, dice.sample(sizes, min(len(sizes), 8)))
    for other in smallest, between:
        if other.desc.src.dims != pd.desc.src.dims:
            yield pooling.with_data(problem.seed, dice, other.desc), other
