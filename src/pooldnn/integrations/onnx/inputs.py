"""What a model says of its inputs, and matching a call's arguments to them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid, quoted
from pooldnn.core.symbols import is_open
from pooldnn.graph.ir.recipes import elements_of, is_listed
from pooldnn.graph.ir.values import Value

UNNAMED = "?"  # an open size that need equal no other


class Form(NamedTuple):
    """All that importing knows of an array. Its sizes may be open."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, value: Value) -> Form:
        return cls(value.shape, value.dtype.numpy)


def plain_dtype(dtype: np.dtype[Any]) -> DType | None:
    """The `DType`, or None for what networks do not hold, such as strings and 4-bit numbers."""
    try:
        return parse_dtype(dtype.newbyteorder("="))
    except InvalidArguments:
        return None


def form_of(value: Any) -> Form | None:
    """An array's form, or None for ONNX's sequences, maps and absent optionals."""
    return Form(value.shape, value.dtype) if isinstance(value, np.ndarray | np.generic) else None


def hollow(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """An array that takes no memory, for where only its shape and dtype are read."""
    return np.broadcast_to(np.empty((), dtype), shape)


def as_tensor(value: Any) -> Any:
    """A NumPy scalar becomes an array, and strings of a fixed width, which get cut, objects."""
    if form_of(value) is None:
        return value
    return np.asanyarray(value, object if value.dtype.kind == "U" else None)


@dataclass(frozen=True)
class Input:
    """What is declared of an input of a model, or of one of its stages."""

    name: str
    dtype: np.dtype[Any] | None  # None unless it is a tensor of a known type
    dims: tuple[int | str, ...] | None  # text is an open size
    elements: tuple[int | str, ...] | None = None  # of one that holds sizes, between stages
    is_constant: bool = False  # a stage is imported anew when its contents change

    @property
    def form(self) -> Form | None:
        """Its shape and dtype, or None if the model leaves anything open."""
        sizes = tuple(size for size in self.dims or () if isinstance(size, int))
        return Form(sizes, self.dtype) if self.dtype is not None and sizes == self.dims else None

    @property
    def hollow(self) -> Any:
        """An array of its form, which takes no memory."""
        assert self.form
        return hollow(*self.form)

    def with_shape(self, shape: Sequence[int]) -> Input:
        """The input with all its sizes fixed, to a shape that the model allows."""
        fixed = replace(self, dims=tuple(shape))
        self.check(fixed.form)
        return fixed

    def converted(self, given: Any) -> Any:
        """A caller's value for it, as an array. Sequences and maps stay as they are."""
        if self.dtype is None or type(given) is np.ndarray:
            return as_tensor(given)
        try:
            return as_tensor(np.asarray(given))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidArguments(f"the input {quoted(self.name)} is no array: {error}") from None

    def check(self, form: Form | None) -> None:
        if self.dtype is None:
            return
        if form is None:
            complaint = f"must be an array of {self.dtype}"
        elif self.dtype.kind != "O" and form.dtype.newbyteorder("=") != self.dtype:
            complaint = f"is {form.dtype}, but the model takes {self.dtype}"
        elif self.dims is not None and not _fits(form.shape, self.dims):
            complaint = f"has shape {form.shape}, but the model takes {self.dims}"
        else:
            return
        raise InvalidArguments(f"the input {quoted(self.name)} {complaint}")


class Declared(NamedTuple):
    """An input or an output, in ONNX's own words."""

    name: str
    type: str  # such as `tensor(float)`
    shape: tuple[int | str | None, ...]


class About(NamedTuple):
    """What a model's file says of itself."""

    inputs: dict[str, Input]
    required: list[Declared]
    optional: list[Declared]  # the inputs that have defaults
    outputs: list[Declared]
    texts: tuple[str, str, str, str, str]  # its producer, graph's name, domain, and descriptions
    version: int
    metadata: dict[str, str]


def checked_shapes(shapes: Mapping[str, Sequence[int]] | None) -> dict[str, tuple[int, ...]]:
    """A caller's `shapes=`. None for one input leaves it as it is."""
    if not isinstance(shapes, Mapping | None):
        raise invalid("shapes", shapes, "must map inputs' names to their shapes")

    def sizes(field: str, shape: Any) -> Any:
        if not (shape is None or checks.is_sequence(shape)):
            raise invalid(field, shape, "must be a sequence of sizes")
        return None if shape is None else tuple(checks.integer(field, n, 0) for n in shape)

    return {name: sizes(f"shapes[{quoted(name)}]", each) for name, each in (shapes or {}).items()}


def as_input(name: str, known: Any) -> Input:
    """What is known of an array, a form or a value. An open size is named after its expression."""
    form = Form.of(known) if isinstance(known, Value) else known
    if not isinstance(form, Form) and not (form := form_of(known)):
        return Input(name, None, None)

    holds_sizes = isinstance(known, Value) and is_listed(known) and form.dtype.kind in "iu"
    elements = named(elements_of(known).flat) if holds_sizes else None
    return Input(name, form.dtype.newbyteorder("="), named(form.shape), elements)


def named(sizes: Iterable[Any]) -> tuple[int | str, ...]:
    """Sizes as `Input.dims` holds them. None is a size that is not known."""
    return tuple(UNNAMED if n is None else name_of_size(n) if is_open(n) else n for n in sizes)


def name_of_size(size: Any) -> str:
    return f"#{size.number}"


def _fits(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    pairs = zip(shape, dims, strict=False)
    return len(shape) == len(dims) and all(isinstance(d, str) or d == n for n, d in pairs)


def require_known(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InvalidArguments(f"there is no input {quoted(name)}, only {quoted(list(known))}")


def by_name(inputs: Any, required: Sequence[str], known: Collection[str]) -> dict[str, Any]:
    """The inputs by name, from a mapping, a sequence in the order of `required`, or an array."""
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    if isinstance(inputs, list | tuple):
        if len(inputs) != len(required):
            raise InvalidArguments(f"got {len(inputs)} inputs for {quoted(list(required))}")
        return dict(zip(required, inputs, strict=True))
    if not isinstance(inputs, Mapping):
        raise InvalidArguments(f"inputs={quoted(inputs)}: must be a list, a mapping or an array")
    require_known(inputs, known)
    if missing := [name for name in required if name not in inputs]:
        raise InvalidArguments(f"the input {quoted(missing[0])} is missing")
    return dict(inputs)
