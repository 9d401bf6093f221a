"""The one-line matrix product and attention."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

import numpy as np

from pooldnn.core.attributes import Attributes
from pooldnn.core.dtypes import Array, ArrayForm, DType, layout_of, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.layouts import DESCRIBED_RANKS, dense_strides, require_distinct_elements
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.dot_attention.desc import AttentionDesc
from pooldnn.functional import arrays
from pooldnn.matrix_product.desc import MatMulDesc
from pooldnn.runtime.array_calls import layouts_reader
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine, logged_by, registered_on
from pooldnn.runtime.primitive import Primitive, native_kernel

_MOST_AXES = DESCRIBED_RANKS[-1]
_MOST_RECENT = 256
# Small products take less time than their checks, so plain arrays of a known form skip those.
# Each call is kept with the objects whose identities are in its key.
_recent: dict[bytes, tuple[_Call, list[object]]] = {}


def matmul(
    a: Any, b: Any, *, out: Any = None, precision: str = "full", engine: Engine | None = None
) -> Any:
    """`a @ b` for floats of any strides, with NumPy's broadcasting and its rules for vectors."""
    found = _recent and _recent.get(layouts_reader()(a, b, out, precision, engine))
    if found and (call := found[0]).is_current():
        call.run(result := call.new_result(), a, b)
        return result if call.shape else result[()]
    given = a, b
    a, b = arrays.readable("a", a), arrays.readable("b", b)
    y = None if out is None else arrays.as_output(out)
    layouts = layout_of(a), layout_of(b), None if y is None else layout_of(y)
    call = _matmul({"precision": precision}, arrays.engine_or_default(engine), *layouts)
    if y is not None:
        arrays.check_output(y, call.shape, call.dtype, a=a, b=b)
        call.run(y, a, b)
        return out
    call.run(y := call.new_result(), a, b)
    if a is given[0] and b is given[1]:
        call.remember(a, b, None, precision, engine)
    return y if call.shape else y[()]


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    precision: str = "full",
    engine: Engine | None = None,
) -> Any:
    """PyTorch's `scaled_dot_product_attention`, of arrays (*batch, heads, length, features).

    k and v may have fewer heads. A bool mask is true where a key counts, and a float one is added.
    A query that sees no key gives zeros.
    """
    arguments = q, k, v, mask, causal, scale, precision, engine
    found = _recent and _recent.get(layouts_reader()(*arguments))
    if found and (call := found[0]).is_current():
        call.run(y := call.new_result(), *arguments[: 3 if mask is None else 4])
        return y
    given = [arrays.readable("q", q), arrays.readable("k", k), arrays.readable("v", v)]
    if mask is not None:
        given.append(arrays.readable("mask", mask))
    options = {"causal": causal, "scale": scale, "precision": precision}
    call = _attention(options, arrays.engine_or_default(engine), *map(layout_of, given))
    call.run(y := call.new_result(), *given)
    if all(map(is_, given, arguments)) and type(causal) is bool and isinstance(scale, float | None):
        call.remember(*arguments)
    return y


class _Matrices:
    """An array as a batch of matrices, by its extents and its strides in elements."""

    def __init__(self, name: str, layout: ArrayForm) -> None:
        shape, strides, dtype = layout
        self.name, self.dtype = name, parse_dtype(dtype, f"{name}.dtype")
        self.axes = [(n, step // dtype.itemsize) for n, step in zip(shape, strides, strict=True)]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(extent for extent, _ in self.axes)

    def require_floats(self, rank: int) -> None:
        if not self.dtype.is_float:
            raise invalid(f"{self.name}.dtype", self.dtype.numpy.name, "must be a float")
        if len(self.axes) < rank:
            raise invalid(f"{self.name}.shape", self.shape, f"needs {rank} axes or more")

    def repeated(self, x: Array, outer: tuple[int, ...]) -> Array:
        """The array itself, on these axes before those that it is described by."""
        return np.broadcast_to(x.reshape(self.shape), outer + self.shape[-_MOST_AXES:])

    def described(self, rank: int) -> MemoryDesc:
        """The descriptor of its last axes, once axes of 1 in front have brought it to `rank`."""
        self.axes[:0] = [(1, 0)] * (rank - len(self.axes))
        dims, strides = zip(*self.axes[-_MOST_AXES:], strict=True)
        return MemoryDesc(dims, self.dtype, strides=strides)


class _Call:
    """A one-line call, worked out once for its arrays' shapes and strides.

    `tensors` are the result and the inputs, by their names in the primitive.
    """

    def __init__(
        self, pd: PrimitiveDesc, tensors: dict[str, _Matrices], shape: tuple[int, ...]
    ) -> None:
        self.shape, self.dtype = shape, tensors["dst"].dtype
        self.new_result = arrays.allocator(shape, range(len(shape)), self.dtype)
        self._pd, self._tensors = pd, tensors
        self._outer = tensors["dst"].shape[:-_MOST_AXES]
        self._engine, self._registered = pd.engine, registered_on(pd.engine)
        self.run: Callable[..., None] = self._first_run
        self._is_native = False

    def is_current(self) -> bool:
        """Whether no implementation was registered since this call chose one."""
        return registered_on(self._engine) is self._registered

    def remember(self, *arguments: Any) -> None:
        """Enter `_recent`, for arguments of these layouts. All but arrays must be immutable."""
        if self._is_native:
            if len(_recent) >= _MOST_RECENT:
                _recent.clear()
            identities = [x.dtype if type(x) is np.ndarray else x for x in arguments]
            _recent[layouts_reader()(*arguments)] = self, identities

    def _first_run(self, *given: Array) -> None:
        """Compile, and then run. It is put off so that a wrong `out` compiles nothing."""
        self._primitive, engine = Primitive(self._pd), self._pd.engine
        if (kernel := native_kernel(self._primitive)) and not (logged_by(engine) or self._outer):
            places = {name: Place(index) for index, name in enumerate(self._tensors)}
            call = KernelCall([Launch(kernel, places)], engine.threads, buffers=len(places))
            self.run, self._is_native = call.on_arrays, True
        else:
            self.run = self._run_in_parts
        self.run(*given)

    def _run_in_parts(self, *given: Array) -> None:
        wholes = {
            name: x.reshape(its.shape) if name == "dst" else its.repeated(x, self._outer)
            for (name, its), x in zip(self._tensors.items(), given, strict=True)
        }
        for index in np.ndindex(self._outer):
            self._primitive.bind(**{name: x[index] for name, x in wholes.items()})()


def _promoted(factors: Sequence[_Matrices]) -> DType:
    dtypes = {each.dtype for each in factors}
    return dtypes.pop() if len(dtypes) == 1 else DType.f64 if DType.f64 in dtypes else DType.f32


def _batch(tensors: Sequence[_Matrices], inner: int) -> tuple[int, ...]:
    """The shape to which all but the last `inner` axes of each broadcast."""
    try:
        return np.broadcast_shapes(*(each.shape[:-inner] for each in tensors))
    except ValueError:
        given = " and ".join(f"{each.name} {each.shape}" for each in tensors)
        raise InvalidArguments(f"the batches of {given} do not broadcast") from None


def _dense(shape: tuple[int, ...], dtype: DType) -> ArrayForm:
    return shape, tuple(step * dtype.size for step in dense_strides(shape)), dtype.numpy


@arrays.remembered
def _matmul(options: dict[str, Any], engine: Engine, *layouts: Any) -> _Call:
    attr = Attributes(precision=options["precision"])
    a, b = factors = _Matrices("a", layouts[0]), _Matrices("b", layouts[1])
    for each in factors:
        each.require_floats(1)
    if a.shape[-1] != b.shape[max(-2, -len(b.shape))]:
        raise InvalidArguments(f"the shapes of a {a.shape} and b {b.shape} do not multiply")
    batch = _batch(factors, 2)
    shape, dtype = batch + a.shape[-2:-1] + b.shape[1:][-1:], _promoted(factors)
    # A wrong `out` is refused before the run.
    is_given = layouts[2] and arrays.has_form(layouts[2], shape, dtype) and 0 not in shape
    y = _Matrices("out", layouts[2] if is_given else _dense(shape, dtype))
    if len(b.axes) == 1:
        b.axes.append((1, 0))
        y.axes.append((1, 0))
    if len(a.axes) == 1:
        y.axes.insert(-1, (1, 0))
    src, weights, dst = (each.described(len(batch) + 2) for each in (a, b, y))
    require_distinct_elements("out", dst)
    pd = PrimitiveDesc(MatMulDesc(src, weights, dst=dst, attr=attr), engine)
    return _Call(pd, {"dst": y, "src": a, "weights": b}, shape)


@arrays.remembered
def _attention(options: dict[str, Any], engine: Engine, *layouts: ArrayForm) -> _Call:
    attr = Attributes(precision=options["precision"])
    q, k, v, *masks = tensors = list(map(_Matrices, ("q", "k", "v", "mask"), layouts))
    for each in q, k, v:
        each.require_floats(2)
    rank = max(len(each.axes) for each in (q, k, v))
    if masks and len(masks[0].axes) > rank:
        raise invalid("mask.shape", masks[0].shape, f"must have at most {rank} axes")
    described = [each.described(rank) for each in tensors]
    outer = _batch(tensors, _MOST_AXES)
    desc = AttentionDesc(*described, causal=options["causal"], scale=options["scale"], attr=attr)
    shape = outer + desc.dst_desc.dims
    y = _Matrices("out", _dense(shape, _promoted([q, k, v])))
    pd = PrimitiveDesc(desc.model_copy(update={"dst": y.described(rank)}), engine)
    names = "dst", "src", "key", "value", "mask"
    return _Call(pd, dict(zip(names, (y, *tensors), strict=False)), shape)
