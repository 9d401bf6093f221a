"""Operators against NumPy's, and control flow against Python's."""

import itertools
import operator

import numpy as np
import pytest
from tiny_functions import element_of, mapped, traced

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import I64, PTR, U8

FLOATS = [-np.inf, -2.5, -0.0, 0.1, 1, 3e38, np.inf, np.nan]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def every_pair(dtype):
    values = FLOATS
    if np.dtype(dtype).kind != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, low // 2, 0, 1, 7, high - 1, high]
    return np.array(list(itertools.product(values, repeat=2)), dtype).T


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *itertools.product(["f4"], ["add", "sub", "mul", "truediv"]),
        *itertools.product(["i4", "u1"], ["add", "sub", "mul", "and_", "or_", "xor"]),
    ],
)
@np.errstate(all="ignore")
def test_arithmetic(dtype, name):
    (x, y), operation = every_pair(dtype), getattr(operator, name)
    np.testing.assert_array_equal(mapped(lambda b, x, y: operation(x, y), x, y), operation(x, y))


@pytest.mark.parametrize("dtype", ["i2", "u2"])
@pytest.mark.parametrize(
    "formula",
    [lambda x: x >> 3, lambda x: x << 3, lambda x: 5 - x, lambda x: ~x, lambda x: x * 0 + x * 1],
)
def test_a_number_as_the_other_operand(dtype, formula):
    x, _ = every_pair(dtype)
    np.testing.assert_array_equal(mapped(lambda b, x: formula(x), x), formula(x))


def test_a_float_times_zero_is_not_folded():
    got = mapped(lambda b, x: x * 0, np.float32([np.inf, np.nan, 2]))
    np.testing.assert_array_equal(got, [np.nan, np.nan, 0])


@pytest.mark.parametrize("dtype", ["f4", "i1", "u4"])
@pytest.mark.parametrize("relation", COMPARISONS)
def test_comparisons_know_signs_and_nans(dtype, relation):
    x, y = every_pair(dtype)
    got = mapped(lambda b, x, y: b.compare(relation, x, y).to(U8), x, y, dtype="u1")
    np.testing.assert_array_equal(got, getattr(operator, relation)(x, y))


@pytest.mark.parametrize("dtype", ["f4", "i1", "u4"])
def test_max_and_min_give_the_right_side_beside_a_nan(dtype):
    x, y = every_pair(dtype)
    np.testing.assert_array_equal(mapped(Builder.max, x, y), np.where(x > y, x, y))
    np.testing.assert_array_equal(mapped(Builder.min, x, y), np.where(x < y, x, y))


@pytest.mark.parametrize(
    ("source", "target"),
    [("i1", "i4"), ("u1", "i4"), ("i4", "u1"), ("u4", "f4"), ("i4", "f8"), ("f4", "f8")],
)
def test_conversions_are_those_of_c(source, target):
    x, _ = every_pair(source)
    got = mapped(lambda b, x: x.to(element_of(target)), x, dtype=target)
    np.testing.assert_array_equal(got, x.astype(target))


def test_a_loop_is_a_range():
    def emit(b, note, *bounds):
        with b.loop(*bounds) as index:
            note(index)

    trace = traced(emit, 3)
    for bounds in (0, 0, 1), (5, 2, 1), (0, 1, 4), (-3, 9, 4), (2, 11, 4):
        expected = [(index,) for index in range(*bounds)]
        assert trace(*bounds) == expected
        assert traced(lambda b, note, known=bounds: emit(b, note, *known))() == expected


def test_variables_pass_through_nested_loops_and_branches():
    def emit(b, note, n):
        total, last, untouched = b.var(0), b.var(-1), b.var(9)
        with b.loop(0, n) as i, b.loop(0, i) as j:
            with b.when(((i + j) % 3).eq(0)):
                total.value, last.value = total.value + i * j, j
        note(total.value, last.value, untouched.value)

    trace = traced(emit, 1)
    for n in range(8):
        taken = [(i, j) for i in range(n) for j in range(i) if (i + j) % 3 == 0]
        assert trace(n) == [(sum(i * j for i, j in taken), taken[-1][1] if taken else -1, 9)]


def test_an_expression_is_not_reused_outside_its_branch():
    def emit(b, note, n):
        with b.when(n > 0):
            note(n * 7)
        note(n * 7)

    trace = traced(emit, 1)
    assert (trace(2), trace(-2)) == ([(14,), (14,)], [(-14,)])


def test_equal_expressions_are_written_once_and_loads_each_time():
    b = Builder("f", [PTR, I64])
    address, n = b.parameters
    assert (n * 7).name == (n * 7).name
    assert b.load(address, I64).name != b.load(address, I64).name


@pytest.mark.parametrize("extents", [(5,), (2, 3, 4), (3, 1, 2), (1, 4, 1)])
def test_a_grid_visits_any_run_of_items_in_order(extents):
    def emit(b, note, begin, end):
        with b.grid(begin, end, extents) as coordinates:
            note(*coordinates)

    trace, items = traced(emit, 2), list(np.ndindex(extents))
    for begin, end in itertools.combinations_with_replacement(range(len(items) + 1), 2):
        assert trace(begin, end) == items[begin:end]


def test_a_run_time_value_cannot_steer_python():
    with pytest.raises(TypeError, match="run-time value"):
        bool(Builder("f", [I64]).parameters[0] > 0)
