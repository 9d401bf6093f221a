"""Built-in functions of arrays, for the one-line calls whose work takes less time than ctypes does.

They read NumPy's array objects, whose first fields its C interface fixes.
"""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.values import I32, I64, PTR, Int, Value
from pooldnn.core.lazy import compiled_once
from pooldnn.core.pointers import OBJECT_HEADER
from pooldnn.runtime.compiling import lasting_library
from pooldnn.runtime.entry import entry_points
from pooldnn.runtime.words import Frame

_FAST_CALL = 0x80  # CPython passes `self`, the arguments' address and their count
_MOST_AXES = 64
_ALIGNED = 0x100  # among an array's flags


class _Field(IntEnum):
    """The words of an array after its header. The type is the header's last."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SHAPE = 2
    STRIDES = 3
    DTYPE = 5
    FLAGS = 6


class _Builtin(Builder):
    """A built-in function. Its `self` is an array of the addresses of all that it needs."""

    def __init__(self, name: str) -> None:
        super().__init__(name, [PTR, PTR, I64])
        own, self._arguments, self.count = self.parameters
        self._words = self.field(own, _Field.DATA, PTR)

    def field(self, array: Value, field: _Field, kind: Any = I64) -> Value:
        return self.load(array.at(OBJECT_HEADER + 8 * field), kind)

    def argument(self, index: Int) -> Value:
        return self.load(self._arguments.at(index, PTR), PTR)

    def word(self, index: int, kind: Any = PTR) -> Value:
        return self.load(self._words.at(index, PTR), kind)

    def call_word(self, index: int, *arguments: Value, returns: Any = PTR) -> Value:
        listed = ", ".join(map(str, arguments))
        return self.effect(returns, f"call {returns} {self.word(index).name}({listed})")


def _run_on() -> Builder:
    b = _Builtin("run_on")
    table, threads, run, release, acquire, call, on_success, on_failure = range(8)
    frame = b.effect(PTR, f"alloca i64, {b.count + int(Frame.BUFFERS)}")
    head = {Frame.TABLE: b.word(table, I64), Frame.THREADS: b.word(threads, I64)}
    for field in range(Frame.BUFFERS):
        b.store(frame.at(field, I64), head.get(Frame(field), b.constant(I64, 0)))
    with b.loop(0, b.count) as index:
        b.store(frame.at(index + int(Frame.BUFFERS), I64), b.field(b.argument(index), _Field.DATA))
    state = b.call_word(release)
    status = b.call_word(run, frame, returns=I64)
    b.call_word(acquire, state)
    b.result = b.call_word(call, b.select(status.eq(0), b.word(on_success), b.word(on_failure)))
    return b


def _layouts_of() -> Builder:
    b = _Builtin("layouts_of")
    ndarray, new_bytes = range(2)
    words, used = b.effect(PTR, f"alloca i64, {b.count * (2 * _MOST_AXES + 2)}"), b.var(0)

    def append(x: Value) -> None:
        b.store(words.at(used.value, I64), x)
        used.value += 1

    with b.loop(0, b.count) as index:
        x = b.argument(index)
        is_array = b.field(x, _Field.TYPE).eq(b.word(ndarray, I64))
        with b.when(~is_array):
            append(x)
        with b.when(is_array):
            append(
                (b.field(x, _Field.RANK, I32) | b.field(x, _Field.FLAGS, I32) & _ALIGNED).to(I64)
            )
            append(b.field(x, _Field.DTYPE))
            with b.loop(0, b.field(x, _Field.RANK, I32).to(I64)) as axis:
                for field in _Field.SHAPE, _Field.STRIDES:
                    append(b.load(b.field(x, field, PTR).at(axis, I64), I64))
    b.result = b.call_word(new_bytes, words, used.value * I64.size)
    return b


@compiled_once
def _definitions() -> dict[str, Any]:
    """CPython's `PyMethodDef` of each. A function points at its own, so they are never freed."""
    names = "run_on", "layouts_of"
    library = lasting_library("array calls", lambda: module(_run_on(), _layouts_of()), names)
    made = {}
    for name in names:
        text = ct.create_string_buffer(name.encode())
        made[name] = (ct.c_size_t * 4)(ct.addressof(text), library.addresses[name], _FAST_CALL, 0)
        ct.pythonapi.Py_IncRef(ct.py_object((text, made[name])))
    return made


def _builtin(name: str, words: list[Any], held: object = None) -> Any:
    """A word is a number, or the name of one of CPython's functions. It keeps `held` alive."""
    addresses = (
        ct.cast(getattr(ct.pythonapi, word), ct.c_void_p).value if isinstance(word, str) else word
        for word in words
    )
    new = ct.PYFUNCTYPE(ct.py_object, ct.c_void_p, ct.py_object, ct.py_object)
    create = new(("PyCFunction_NewEx", ct.pythonapi))
    return create(_definitions()[name], np.fromiter(addresses, np.uint64), held)


def runner(
    table: int, threads: int, on_failure: Callable[[], None], held: object
) -> Callable[..., None]:
    """Runs the table at this address, with its arguments as buffers. They must be NumPy arrays."""
    python = "PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs"
    words = [table, threads, entry_points().run_address, *python, id(type(None)), id(on_failure)]
    function: Callable[..., None] = _builtin("run_on", words, (held, on_failure))
    return function


@compiled_once
def layouts_reader() -> Callable[..., bytes]:
    """A function that gives a key of its arguments: arrays' layouts, and others' identities.

    The key holds for as long as those others and the arrays' dtypes live.
    """
    function: Callable[..., bytes] = _builtin(
        "layouts_of", [id(np.ndarray), "PyBytes_FromStringAndSize"]
    )
    return function
