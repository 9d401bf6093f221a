"""Lanes and partial memory accesses against NumPy's indexing, on each ISA of the host."""

import numpy as np
import pytest
from tiny_functions import LANES, compiled, element_of, mapped

from pooldnn.codegen.values import F32, I32, U8
from tools.fuzz.guard import guarded_bytes
from tools.fuzz.running import ISAS

each_isa = pytest.mark.parametrize("isa", ISAS)

OFFSETS = [
    *([*range(count), *[None] * (LANES - count)] for count in range(1, LANES + 1)),
    [None, None, 0, 1, 2, None, 4, 5],
    list(range(0, 2 * LANES, 2)),
    list(range(LANES))[::-1],
    [0, 50, None, 3, 99, 98, None, 7],
]
X, Y = np.arange(2 * LANES, dtype=np.float32).reshape(2, LANES)


def split(offsets):
    """The used lanes, and their offsets."""
    return np.array([pair for pair in enumerate(offsets) if pair[1] is not None]).T


@each_isa
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_loads_stay_within_their_span(isa, dtype):
    cases, element = [*OFFSETS, [0] * LANES], element_of(dtype)

    def emit(b, dst, src, case):
        for index, offsets in enumerate(cases):
            with b.when(case.eq(index)):
                b.store(dst, b.load_lanes(src, element, offsets))

    run, got = compiled(emit, 2, 1, isa), np.zeros(LANES, dtype)
    for index, (lanes, offsets) in enumerate(map(split, cases)):
        for side in "start", "end":
            src = guarded_bytes((offsets.max() + 1) * element.size, side).view(dtype)
            src[:] = np.arange(len(src)) + 1
            run(got, src, index)
            np.testing.assert_array_equal(got[lanes], src[offsets])
            assert set(got) <= {0, *src}


@each_isa
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_stores_write_only_their_lanes(isa, dtype):
    element, x = element_of(dtype), np.arange(1, LANES + 1, dtype=dtype)
    got, expected = np.full((2, len(OFFSETS), 120), 77, dtype)

    def emit(b, dst, src):
        for row, offsets in enumerate(OFFSETS):
            vector = b.load(src, element.vector(LANES))
            b.store_lanes(dst.at(120 * row + 10, element), vector, offsets)

    compiled(emit, 2, isa=isa)(got, x)
    for row, (lanes, offsets) in enumerate(map(split, OFFSETS)):
        expected[row, 10 + offsets] = x[lanes]
    np.testing.assert_array_equal(got, expected)


@each_isa
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
def test_every_shift_of_two_vectors(isa, dtype):
    element = element_of(dtype)
    lanes = ISAS[isa].vector_bytes // element.size
    x, got = np.arange(2 * lanes, dtype=dtype), np.zeros((lanes + 1, lanes), dtype)

    def emit(b, dst, src):
        pair = [b.load(src.at(at, element), element.vector(lanes)) for at in (0, lanes)]
        for shift in range(lanes + 1):
            b.store(dst.at(shift * lanes, element), b.shuffle(*pair, range(shift, shift + lanes)))

    compiled(emit, 2, isa=isa)(got, x)
    np.testing.assert_array_equal(got, np.lib.stride_tricks.sliding_window_view(x, lanes))


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_picking_from_any_number_of_vectors(count):
    rows = np.arange(count * LANES, dtype=np.float32).reshape(count, LANES)
    picks = [(lane % count, 3 * lane % LANES) for lane in range(LANES)]
    got = mapped(lambda b, *vectors: b.pick([(vectors[i], lane) for i, lane in picks]), *rows)
    assert got.tolist() == [rows[pick] for pick in picks]


def test_keep_fills_the_other_lanes():
    kept = X % 3 == 0
    got = mapped(lambda b, x: b.keep(x, kept.tolist(), -np.inf), X)
    np.testing.assert_array_equal(got, np.where(kept, X, -np.inf))


def test_any():
    x = np.vstack([np.eye(LANES, dtype=np.uint8), np.zeros(LANES, np.uint8)]).ravel()
    got = mapped(lambda b, x: b.value(b.any(x > 0).to(U8), x.type), x)
    assert got[::LANES].tolist() == [1] * LANES + [0]


@each_isa
def test_hints_change_no_value(isa):
    got = mapped(lambda b, x, y: b.fma(b.opaque(x), b.pinned(y), x), X, Y, isa=isa)
    np.testing.assert_array_equal(got, X * Y + X)


@each_isa
def test_gather(isa):
    offsets, got = np.int32([3, -4, 0, 0, 2, -1, 1, -3]), np.zeros(LANES, np.float32)

    def emit(b, dst, src, indices):
        b.store(dst, b.gather(src.at(4, F32), F32, b.load(indices, I32.vector(LANES))))

    compiled(emit, 3, isa=isa)(got, Y, offsets)
    np.testing.assert_array_equal(got, Y[4 + offsets])
