"""Code that runs once on expressions must give what it gives on integers, wherever guards hold."""

import operator
import random
from contextlib import suppress

import pytest

from pooldnn.core.symbols import called, exact_quotient, greatest, least, same
from pooldnn.core.trace import Trace


def traced(*values):
    trace = Trace()
    return trace, *(trace.symbol(name, n, n) for name, n in zip("abc", values, strict=False))


STEPS = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 2,
    least,
    greatest,
    lambda x, y: x if x < y else y + 1,
    lambda x, y: x + 2 if x == y else abs(x),
    lambda x, y: len(range(x % 3)) + y,
    lambda x, y: abs(x).bit_length() - y,
    lambda x, y: called(lambda p, q: round(p * 0.3 + q), x, y),
]


def program(seed, sizes):
    dice, values = random.Random(seed), list(sizes)
    for _ in range(7):
        x = dice.choice(values)
        y = dice.choice([dice.choice(values), dice.choice([-3, -1, 1, 2, 4, 6, 32])])
        values.append(dice.choice(STEPS)(*dice.sample([x, y], 2)))
    return values


def test_a_trace_agrees_with_integers_wherever_its_guards_hold():
    held = failed = 0
    for seed in range(1500):
        dice = random.Random(-seed)
        first, *others = [[dice.randrange(40) for _ in range(3)] for _ in range(8)]
        trace, *symbols = traced(*first)
        try:
            function = trace.function(program(seed, symbols))
        except ZeroDivisionError:
            continue
        assert function(*first) == tuple(program(seed, first))
        for sizes in others:
            if (results := function(*sizes)) is None:
                failed += 1
            else:
                with suppress(ZeroDivisionError):
                    assert results == tuple(program(seed, sizes))
                    held += 1
    assert held > 2000 and failed > 2000


def test_spellings_of_one_size_are_one_expression():
    trace, n, s = traced(2, 7)
    assert same((n * s * 384) // (n * 12), 32 * s)
    assert same(((s + 1) // 2 + 1) // 2, (s + 3) // 4)
    assert same(s + n - s, n) and not same(n, s)
    assert exact_quotient(n * s, s + 1) is None and exact_quotient(0, s) == 0
    assert trace.function(())(5, 1000) == ()


def test_a_closed_trace_takes_no_guard():
    trace, n, s = traced(3, 3)
    trace.close()
    assert n != s
    with pytest.raises(TypeError, match="open size"):
        _ = n < s


def test_a_sizes_name_is_never_code():
    trace = Trace()
    size = trace.symbol("x): raise SystemExit #", 3, 3)
    assert trace.function([size + 1])(4) == (5,)
