"""Compiling a few lines of the builder's, and running them on arrays."""

import ctypes

import numpy as np

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import module
from pooldnn.codegen.values import I64, PTR, Type
from pooldnn.codegen.vectors import VectorBuilder
from tools.fuzz.running import ISAS

LANES = 8


def element_of(dtype):
    dtype = np.dtype(dtype)
    return Type({"i": "s", "u": "u", "f": "f"}[dtype.kind], 8 * dtype.itemsize)


def compiled(emit, arrays, numbers=0, isa=None):
    """`emit(b, *addresses, *integers)` as a function of as many arrays and integers."""
    b = VectorBuilder("tiny", [PTR] * arrays + [I64] * numbers, ISAS[isa or next(iter(ISAS))])
    emit(b, *b.parameters)
    library = llvm.Library(llvm.host_code(module(b), b.isa), ["tiny"])
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arrays, *[ctypes.c_int64] * numbers)

    def run(*given):
        addresses = [array.ctypes.data for array in given[:arrays]]
        signature(library.addresses["tiny"])(*addresses, *given[arrays:])

    return run


def mapped(operation, *inputs, dtype=None, isa=None):
    """`operation(b, *vectors)` over flat arrays of one length."""
    count = len(inputs[0])
    padded = [np.resize(x, count + -count % LANES) for x in inputs]
    out = np.empty(len(padded[0]), dtype or inputs[0].dtype)

    def emit(b, dst, *sources):
        with b.loop(0, len(out), LANES) as at:
            kinds = [element_of(x.dtype) for x in inputs]
            pairs = zip(sources, kinds, strict=True)
            y = operation(b, *(b.load(src.at(at, kind), kind.vector(LANES)) for src, kind in pairs))
            assert y.type.size == out.itemsize
            b.store(dst.at(at, y.type.element), y)

    compiled(emit, 1 + len(inputs), isa=isa)(out, *padded)
    return out[:count]


def traced(emit, numbers=0):
    """A function of integers that lists the tuples which `emit(b, note, *integers)` notes."""
    widths = set()

    def with_notes(b, log, *integers):
        count = b.var(0)

        def note(*values):
            widths.add(len(values))
            for value in values:
                count.value = count.value + 1
                b.store(log.at(count.value, I64), b.value(value, I64))

        emit(b, note, *integers)
        b.store(log, count.value)

    run = compiled(with_notes, 1, numbers)

    def trace(*integers):
        log = np.zeros(4096, np.int64)
        run(log, *integers)
        return list(map(tuple, log[1 : 1 + log[0]].reshape(-1, max(widths, default=1)).tolist()))

    return trace
