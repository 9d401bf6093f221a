"""Each loop covers its range and never leaves it."""

import itertools

import pytest
from tiny_functions import traced

from pooldnn.codegen import loops


def covered(pieces):
    return [index for at, width in pieces for index in range(at, at + width)]


def test_steps_below():
    trace = traced(lambda b, note, start, n: note(loops.steps_below(b, start, 3, n, 10)), 2)
    for start, count in itertools.product(range(-4, 14), range(7)):
        assert trace(start, count) == [(sum(start + 3 * j < 10 for j in range(count)),)]


@pytest.mark.parametrize(("total", "expected"), [(4, [0]), (8, [0, 4]), (10, [0, 4, 6])])
def test_covering_steps_back_at_the_end(total, expected):
    def emit(b, note):
        with loops.covering(b, 0, total, 4, total) as at:
            note(at)

    assert traced(emit)() == [(at,) for at in expected]


@pytest.mark.parametrize("count", [0, 2, 3, 8, 9, 16, 23])
def test_pieces(count):
    def emit(b, note, start, stop):
        for at, width in loops.pieces(b, start, stop, 8, narrow=2):
            note(at, width)

    known = traced(lambda b, note: emit(b, note, 5, 5 + count))()
    at_run_time = traced(emit, 2)(5, 5 + count)
    assert set(covered(known)) == set(covered(at_run_time)) == set(range(5, 5 + count))
    assert len(known) == -(-count // 8)
    assert len(at_run_time) == -(-count // (8 if count >= 8 else 2))


@pytest.mark.parametrize("counts", [[3], [8], [0, 4, 6, 11]])
def test_blocks_do_not_overlap(counts):
    def emit(b, note, count, counts=counts):
        for at, length in loops.blocks(b, count, 4, counts):
            note(at, length)

    trace = traced(emit, 1)
    for count in counts:
        expected = [(at, min(4, count - at)) for at in range(0, count, 4)]
        assert trace(count) == traced(lambda b, note, n=count: emit(b, note, n, [n]))() == expected


@pytest.mark.parametrize(("count", "copies"), [(0, 0), (4, 4), (5, 1)])
def test_only_a_short_loop_is_unrolled(count, copies):
    bodies = []

    def emit(b, note):
        for index in loops.unrolled(b, count, 4):
            bodies.append(index)
            note(index)

    assert traced(emit)() == [(index,) for index in range(count)]
    assert len(bodies) == copies
