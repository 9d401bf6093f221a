"""Sizes that stay open: expressions over symbols, and the guards under which work on them holds.

Code that was written for integers runs once on expressions. Each has the value that it takes in the
case at hand, so a comparison can answer. The trace keeps that answer as a guard:

    trace = Trace()
    height = trace.symbol("H", value=480, typical=448)
    rows = (height + 1) // 2
    blocks = ceil_div(rows, 8) if rows >= 8 else 1    # guards 8 <= (H + 1) // 2
    numbers = trace.function([rows, blocks])

`numbers(720)` is then `(360, 45)`, and `numbers(9)` is None: for that height the code would have
gone another way. Whatever needs a plain number, such as `range`, guards the exact value. So the
worst that careless code can do is to hold for few sizes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

_LARGEST_TRIED, _LARGEST_PLAUSIBLE = 4097, 1 << 24
_Terms = dict[int, int]  # the coefficient of each expression, by its number
_SPELLINGS = {
    "//": "{} // {}",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}


class Trace:
    """The expressions over one set of symbols, and what has been assumed about them."""

    def __init__(self) -> None:
        self.symbols: list[Expression] = []
        self.expressions: list[Expression] = []  # each after its operands
        self.is_closed = False
        self.has_typical = True  # whether the typical values are the same in every case
        self.last_guard: tuple[Expression, float, float] | None = None
        self._known: dict[object, Expression] = {}
        self._guards: dict[int, list[float]] = {}  # an expression's least and greatest value

    def symbol(self, name: str, value: int, typical: int) -> Expression:
        """A new size. Choices that only weigh costs look at `typical`, and so need no guard."""
        self.symbols.append(self._made("symbol", (name, len(self.symbols)), value, typical))
        return self.symbols[-1]

    def close(self) -> None:
        """Take no more guards. Two sizes are then equal only if they are one expression."""
        self.is_closed = True

    def make_typical(self, values: Sequence[int]) -> None:
        """Give the symbols other typical values, which must pass the guards."""
        results = self.function(self.expressions)(*values)
        assert results is not None
        for each, result in zip(self.expressions, results, strict=True):
            each.typical = result
        self.has_typical = True

    def bounds(self, symbol: Expression) -> list[float]:
        """The least and the greatest value that the symbol's own guard allows."""
        return self._guards.get(symbol.number, [-math.inf, math.inf])

    @property
    def is_exact(self) -> bool:
        """Whether the guards allow each symbol just one value."""
        return all(low == high for low, high in map(self.bounds, self.symbols))

    def values_past_last_guard(self) -> list[int] | None:
        """Values for the symbols at which the last comparison just tips over, if some are found."""
        if not self.last_guard:
            return None
        size, low, high = self.last_guard
        own, evaluate = self._needed([size]), self.function([size], guarded=False)
        for common in range(1, _LARGEST_TRIED):
            values = [common if each.number in own else each.value for each in self.symbols]
            with suppress(ArithmeticError):
                if evaluate(*values) in ((low - 1,), (high + 1,)):
                    return values
        return None

    def function(self, results: Sequence[Dim], *, guarded: bool = True) -> Callable[..., Any]:
        """From the symbols' values to a tuple of the results', or to None where a guard fails."""
        if not self.symbols:
            return partial(tuple, results)
        return self._compiled(results, _spelt_tuple(results), self._guards if guarded else {})

    def in_groups(self, groups: Sequence[Sequence[Dim]]) -> Callable[..., list[tuple[Any, ...]]]:
        """From the symbols' values to a tuple of values for each group. It checks no guard."""
        if not self.symbols:
            return partial(list, list(map(tuple, groups)))
        spelt = f"[{', '.join(map(_spelt_tuple, groups))}]"
        return self._compiled([size for group in groups for size in group], spelt, {})

    def _compiled(
        self, read: Sequence[Dim], result: str, guards: dict[int, list[float]]
    ) -> Callable[..., Any]:
        names: dict[str, Callable[..., Any]] = {}
        lines = [f"def function({', '.join(map(_variable, self.symbols))}):"]
        needed = self._needed([*read, *map(self.expressions.__getitem__, guards)])
        for each in map(self.expressions.__getitem__, sorted(needed)):
            if each.kind == "call":
                names[f"f{each.number}"] = each.operands[0]
            if each.kind != "symbol":
                lines.append(f" {_variable(each)} = {each.spelt(_variable, f'f{each.number}')}")
            if bounds := guards.get(each.number):
                low, high = (str(end) if abs(end) < math.inf else "" for end in bounds)
                test = " <= ".join(filter(None, (low, _variable(each), high)))
                lines.append(f" if not {test}: return None")
        # The source holds numbers and our own names, and no user's text.
        exec("\n".join([*lines, f" return {result}"]), names)
        return names.pop("function")

    def guard(self, size: Expression, low: float, high: float) -> None:
        """Assume from now on that the size lies between these, both included."""
        if self.is_closed:
            raise TypeError(f"the open size {size.text} cannot steer a choice here")
        constant, terms = _linear(size)
        scale = math.gcd(*terms.values()) * (1 if terms[min(terms)] > 0 else -1)
        base = self._sum(0, {number: each // scale for number, each in terms.items()})
        assert isinstance(base, Expression)
        low, high = (
            (low - constant, high - constant) if scale > 0 else (constant - high, constant - low)
        )
        low = low if math.isinf(low) else -(-low // abs(scale))
        high = high if math.isinf(high) else high // abs(scale)
        bounds = self._guards.setdefault(base.number, [-math.inf, math.inf])
        bounds[:] = max(bounds[0], low), min(bounds[1], high)
        is_any_size = base.kind != "sum" and low <= 0 and high > _LARGEST_PLAUSIBLE
        self.last_guard = self.last_guard if is_any_size else (base, low, high)

    def _needed(self, results: Iterable[Dim]) -> set[int]:
        """The numbers of these expressions, and of all that they are worked out from."""
        needed, waiting = set(), [each for each in results if isinstance(each, Expression)]
        while waiting:
            if (each := waiting.pop()).number not in needed:
                needed.add(each.number)
                waiting += each.parts
        return needed

    def _made(self, kind: str, operands: tuple[Any, ...], value: Any, typical: Any) -> Expression:
        key = kind, *[(x.number,) if isinstance(x, Expression) else x for x in operands]
        if (found := self._known.get(key)) is None:
            found = Expression(self, len(self.expressions), kind, operands, value, typical)
            self.expressions.append(self._known.setdefault(key, found))
        return found

    def _applied(self, kind: str, function: Callable[..., int], *operands: Any) -> Expression:
        value, usual = (function(*map(of, operands)) for of in (value_of, typical))
        return self._made(kind, (function, *operands) if kind == "call" else operands, value, usual)

    def _sum(self, constant: int, terms: _Terms) -> Dim:
        pairs = sorted(pair for pair in terms.items() if pair[1])
        if not pairs:
            return constant
        if len(pairs) == 1 and pairs[0][1] == 1 and not constant:
            return self.expressions[pairs[0][0]]
        value = usual = constant
        for number, coefficient in pairs:
            value += coefficient * self.expressions[number].value
            usual += coefficient * self.expressions[number].typical
        return self._made("sum", (constant, *pairs), value, usual)

    def _product(self, coefficient: int, numbers: Iterable[int]) -> Dim:
        parts = [self.expressions[number] for number in sorted(numbers)]
        if len(parts) > 1:
            parts = [self._applied("product", lambda *each: math.prod(each), *parts)]
        return _scaled(parts[0], coefficient) if parts else coefficient


class Expression:
    """An integer that depends on symbols. Equal spellings are one object, so `is` compares them.

    Sums keep their terms apart and products their factors. That is enough to see that
    `(N * S * 384) // (N * 12)` is `32 * S`, and `((H + 1) // 2 + 1) // 2` is `(H + 3) // 4`.
    """

    __slots__ = "kind", "number", "operands", "trace", "typical", "value"

    def __init__(
        self, trace: Trace, number: int, kind: str, operands: tuple[Any, ...], *values: int
    ) -> None:
        self.trace, self.number, self.kind, self.operands = trace, number, kind, operands
        self.value, self.typical = values

    @property
    def parts(self) -> list[Expression]:
        """The expressions that it is worked out from."""
        if self.kind == "sum":
            return [self.trace.expressions[number] for number, _ in self.operands[1:]]
        return [each for each in self.operands if isinstance(each, Expression)]

    def spelt(self, name_of: Callable[[Any], str], function: str) -> str:
        """As Python, over these names for its operands and for a call's function."""
        if self.kind == "sum":
            (constant, *pairs), each = self.operands, self.trace.expressions
            terms = [f"{n} * " * (n != 1) + name_of(each[number]) for number, n in pairs]
            return " + ".join(terms + [str(constant)] * bool(constant)).replace("+ -", "- ")
        if self.kind == "call":
            return f"{function}({', '.join(map(name_of, self.operands[1:]))})"
        names = list(map(name_of, self.operands))
        return " * ".join(names) if self.kind == "product" else _SPELLINGS[self.kind].format(*names)

    @property
    def text(self) -> str:
        """For people, by its symbols' names. A long one is a question mark."""

        def name_of(part: Any, depth: int = 3) -> str:
            if not isinstance(part, Expression) or part.kind == "symbol":
                return str(part.operands[0] if isinstance(part, Expression) else part)
            if not depth or part.kind in ("call", "min", "max"):
                return "?"
            return f"({part.spelt(lambda inner: name_of(inner, depth - 1), '')})"

        whole = name_of(self)
        return "?" if "?" in whole else whole if self.kind == "symbol" else whole[1:-1]

    def __repr__(self) -> str:
        """Its value, so that an error quotes the sizes of the call that caused it."""
        return repr(self.value)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, float):
            return float(self) + other
        (ours, terms), (its, more) = _linear(self), _linear(other)
        for number, coefficient in more.items():
            terms[number] = terms.get(number, 0) + coefficient
        return self.trace._sum(ours + its, terms)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, float):
            return float(self) * other
        if not isinstance(other, Expression):
            return _scaled(self, operator.index(other))
        (ours, factors), (its, more) = _factored(self), _factored(other)
        return self.trace._product(ours * its, factors + more)

    def __floordiv__(self, other: Any) -> Any:
        return float(self) // other if isinstance(other, float) else _quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return other // float(self) if isinstance(other, float) else _quotient(other, self)

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __truediv__(self, other: Any) -> Any:
        return float(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / float(self)

    def __neg__(self) -> Any:
        return _scaled(self, -1)

    def __pos__(self) -> Any:
        return _scaled(self, 1)

    def __abs__(self) -> Any:
        return +self if self >= 0 else -self

    __radd__, __rmul__ = __add__, __mul__

    # What follows gives plain answers, and so takes guards.

    def __lt__(self, other: Any) -> bool:
        if isinstance(other, float):
            return other > 0 if math.isinf(other) else self < math.ceil(other)
        return _is_negative(self - other)

    def __gt__(self, other: Any) -> bool:
        return bool(-self < -other)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        if self.trace.is_closed or not hasattr(other, "__index__"):
            return same(self, other)
        if isinstance(other, Expression) and other.trace is not self.trace:
            return False
        return (
            self >= other and self <= other if self.value >= value_of(other) else not self < other
        )

    def __hash__(self) -> int:
        """Not its value's, so that no cache mistakes it for a number or for another trace's."""
        return hash((id(self.trace), self.number))

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.trace.guard(self, self.value, self.value)
        return self.value

    def __float__(self) -> float:
        return float(int(self))

    def bit_count(self) -> int:
        """As an integer's."""
        return int(self).bit_count()

    def __pow__(self, exponent: Any) -> Any:
        return int(self) ** exponent

    def __and__(self, other: int) -> int:
        return int(self) & int(other)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def bit_length(self) -> int:
        """As an integer's, of one that is not negative."""
        bits = self.value.bit_length()
        self.trace.guard(self, 1 << bits >> 1, (1 << bits) - 1)
        return bits


# Sizes are annotated as integers wherever code cannot tell the difference.
Dim = int | Expression


def _variable(size: Any) -> str:
    if isinstance(size, Expression):
        return f"v{size.number}"
    return f"float('{size}')" if isinstance(size, float) else str(int(size))


def _spelt_tuple(sizes: Sequence[Dim]) -> str:
    return f"({''.join(f'{_variable(each)}, ' for each in sizes)})"


def _linear(size: Any) -> tuple[int, _Terms]:
    if not isinstance(size, Expression):
        return operator.index(size), {}
    if size.kind == "sum":
        return size.operands[0], dict(size.operands[1:])
    return 0, {size.number: 1}


def _scaled(size: Expression, factor: int) -> Any:
    constant, terms = _linear(size)
    scaled = {number: each * factor for number, each in terms.items()}
    return size.trace._sum(constant * factor, scaled)  # noqa: SLF001


def _factored(size: Any) -> tuple[int, list[int]]:
    """A coefficient, and the numbers of the expressions that it multiplies."""
    constant, terms = _linear(size)
    if not terms:
        return constant, []
    common = math.gcd(constant, *terms.values()) * (1 if terms[min(terms)] > 0 else -1)
    rest = size.trace._sum(constant // common, {n: c // common for n, c in terms.items()})  # noqa: SLF001
    return common, [each.number for each in (rest.parts if rest.kind == "product" else [rest])]


def _is_negative(size: Any) -> bool:
    if isinstance(size, Expression):
        size.trace.guard(size, *((-math.inf, -1) if size.value < 0 else (0, math.inf)))
    return value_of(size) < 0


def _quotient(dividend: Any, divisor: Any) -> Any:
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Expression):
        return divisor.trace._applied("//", lambda a, b: a // (b or 1), dividend, divisor)  # noqa: SLF001
    if (divisor := operator.index(divisor)) < 0:
        return -dividend // -divisor
    trace, (constant, terms) = dividend.trace, _linear(dividend)
    whole = {number: each // divisor for number, each in terms.items() if each % divisor == 0}
    outside = trace._sum(constant // divisor, whole)  # noqa: SLF001
    if not (terms := {number: each for number, each in terms.items() if number not in whole}):
        return outside
    common = math.gcd(divisor, *terms.values())
    terms = {number: each // common for number, each in terms.items()}
    constant, divisor = constant % divisor // common, divisor // common
    inner = trace._sum(0, terms)  # noqa: SLF001
    if inner.kind == "//" and isinstance(first := inner.operands[1], int):
        return outside + (inner.operands[0] + constant * first) // (first * divisor)
    return outside + trace._applied("//", operator.floordiv, inner + constant, divisor)  # noqa: SLF001


def exact_quotient(dividend: Any, divisor: Any) -> Any:
    """The quotient if the factors show that nothing remains, and else None. It takes no guard."""
    (top, factors), (bottom, cancelled) = _factored(dividend), _factored(divisor)
    if bottom and not top:
        return 0
    for number in cancelled:
        if number not in factors:
            return None
        factors.remove(number)
    if not bottom or top % bottom:
        return None
    return dividend.trace._product(top // bottom, factors) if factors else top // bottom  # noqa: SLF001


def _extreme(kind: str, pick: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    if not is_open(difference := first - second):
        return +(first if pick(difference, 0) == difference else second)
    return difference.trace._applied(kind, pick, first, second)  # noqa: SLF001


def least(first: int, second: int) -> int:
    """The lesser of two sizes, with no guard."""
    return (
        int(first if first < second else second)
        if _are_plain(first, second)
        else _extreme("min", min, first, second)
    )


def greatest(first: int, second: int) -> int:
    """The greater of two sizes, with no guard."""
    return (
        int(first if first > second else second)
        if _are_plain(first, second)
        else _extreme("max", max, first, second)
    )


def _are_plain(first: object, second: object) -> bool:
    return not (isinstance(first, Expression) or isinstance(second, Expression))


def called(function: Callable[..., int], *sizes: Any) -> int:
    """`function(*sizes)`, for arithmetic that expressions lack, such as that of floats.

    It takes no guard, and each new size calls it again.
    """
    for size in filter(is_open, sizes):
        result: int = size.trace._applied("call", function, *sizes)  # noqa: SLF001
        return result
    return function(*sizes)


def is_open(size: object) -> bool:
    return isinstance(size, Expression)


def same(first: object, second: object) -> bool:
    """Whether two sizes are equal whatever the symbols' values. It takes no guard."""
    if isinstance(first, Expression) and isinstance(second, Expression):
        return first.number == second.number and first.trace is second.trace
    return _are_plain(first, second) and bool(first == second)


def value_of(size: Any) -> int:
    """Its value in the case that is traced. No choice may rest on that without a guard."""
    result: int = size.value if isinstance(size, Expression) else size
    return result


def typical(size: Any) -> int:
    """Its value at the symbols' typical ones, which is the same in every case."""
    result: int = size.typical if isinstance(size, Expression) else size
    return result


def factors_of(size: Any) -> tuple[int, list[Expression]]:
    """A size as a coefficient times expressions."""
    coefficient, numbers = _factored(size)
    return coefficient, [size.trace.expressions[number] for number in numbers]
