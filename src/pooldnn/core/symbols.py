"""Open sizes: integers that are expressions over symbols. `core.trace` shows their use.

Arithmetic on one gives another. A comparison is answered from the value that it has in the case at
hand, and is kept as a guard.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

_LARGEST_PLAUSIBLE = 1 << 24
_Terms = dict[int, int]  # the coefficient of each expression, by its number
_SPELLINGS = {
    "//": "{} // {}",
    "over": "{} // ({} or 1)",  # by an open divisor
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}


class Scope:
    """The expressions over one set of symbols, and what has been assumed about them."""

    def __init__(self) -> None:
        self.symbols: list[Expression] = []
        self.expressions: list[Expression] = []  # each after its operands
        self.is_closed = False
        # The latest that could fail for a plausible size: an expression, and its bounds.
        self.last_guard: tuple[Expression, float, float] | None = None
        self.results: dict[object, Any] = {}  # of the arithmetic that has been done
        self._known: dict[object, Expression] = {}
        self.guards: dict[int, list[float]] = {}  # an expression's least and greatest value

    def symbol(self, name: str, value: int, typical: int) -> Expression:
        """A new size. Choices that only weigh costs look at `typical`, and so need no guard."""
        self.symbols.append(self._made("symbol", (name, len(self.symbols)), value, typical))
        return self.symbols[-1]

    def close(self) -> None:
        """Take no more guards. Two sizes are then equal only if they are one expression."""
        self.is_closed = True

    def guard(self, size: Expression, low: float, high: float) -> None:
        """Assume from now on that the size lies between these, both included."""
        if self.is_closed:
            raise TypeError(f"the open size {size.text} cannot steer a choice here")
        base, scale, constant = _normal_form(size)
        low, high = (
            (low - constant, high - constant) if scale > 0 else (constant - high, constant - low)
        )
        low = low if math.isinf(low) else -(-low // abs(scale))
        high = high if math.isinf(high) else high // abs(scale)
        bounds = self.guards.setdefault(base.number, [-math.inf, math.inf])
        bounds[:] = max(bounds[0], low), min(bounds[1], high)
        is_any_size = base.kind != "sum" and low <= 0 and high > _LARGEST_PLAUSIBLE
        self.last_guard = self.last_guard if is_any_size else (base, low, high)

    def _made(self, kind: str, operands: tuple[Any, ...], value: Any, typical: Any) -> Expression:
        key = kind, *[(x.number,) if isinstance(x, Expression) else x for x in operands]
        if (found := self._known.get(key)) is None:
            found = Expression(self, len(self.expressions), kind, operands, value, typical)
            self.expressions.append(self._known.setdefault(key, found))
        return found

    def applied(self, kind: str, function: Callable[..., int], *operands: Any) -> Expression:
        """A `//`, `over`, `min`, `max`, `product` or `call`, whose value `function` gives."""
        value, usual = (function(*map(of, operands)) for of in (value_of, typical))
        return self._made(kind, (function, *operands) if kind == "call" else operands, value, usual)

    def sum(self, constant: int, terms: _Terms) -> Dim:
        """A constant plus multiples of expressions, in its one spelling."""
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

    def product(self, coefficient: int, numbers: Iterable[int]) -> Dim:
        """A coefficient times the expressions of these numbers, in its one spelling."""
        parts = [self.expressions[number] for number in sorted(numbers)]
        if len(parts) > 1:
            parts = [self.applied("product", lambda *each: math.prod(each), *parts)]
        return _scaled(parts[0], coefficient) if parts else coefficient


def _remembered(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Cache arithmetic that takes no guard: a network's layers do the same sums over and over."""

    @wraps(operation)
    def recall(size: Expression, *others: Any) -> Any:
        other = others and others[0]
        if isinstance(other, float):
            return operation(size, other)
        key = operation, size.number, (other.number,) if isinstance(other, Expression) else other
        if (result := size.scope.results.get(key)) is None:
            result = size.scope.results[key] = operation(size, *others)
        return result

    return recall


class Expression:
    """An integer that depends on symbols. Equal spellings are one object, so `is` compares them.

    Sums keep their terms apart and products their factors. That is enough to see that
    `(N * S * 384) // (N * 12)` is `32 * S`, and `((H + 1) // 2 + 1) // 2` is `(H + 3) // 4`.
    """

    __slots__ = "kind", "number", "operands", "scope", "typical", "value"

    def __init__(
        self, scope: Scope, number: int, kind: str, operands: tuple[Any, ...], *values: int
    ) -> None:
        self.scope, self.number, self.kind, self.operands = scope, number, kind, operands
        self.value, self.typical = values

    @property
    def parts(self) -> list[Expression]:
        """The expressions that it is worked out from."""
        if self.kind == "sum":
            return [self.scope.expressions[number] for number, _ in self.operands[1:]]
        return [each for each in self.operands if isinstance(each, Expression)]

    def spelt(self, name_of: Callable[[Any], str], function: str) -> str:
        """The expression in Python, over these names for its operands and for a call's function."""
        if self.kind == "sum":
            (constant, *pairs), each = self.operands, self.scope.expressions
            terms = [f"{n} * " * (n != 1) + name_of(each[number]) for number, n in pairs]
            return " + ".join(terms + [str(constant)] * bool(constant)).replace("+ -", "- ")
        if self.kind == "call":
            return f"{function}({', '.join(map(name_of, self.operands[1:]))})"
        names = list(map(name_of, self.operands))
        return " * ".join(names) if self.kind == "product" else _SPELLINGS[self.kind].format(*names)

    @property
    def text(self) -> str:
        """The expression for people, by its symbols' names. A long one is a question mark."""

        def name_of(part: Any, depth: int = 3) -> str:
            if not isinstance(part, Expression) or part.kind == "symbol":
                return str(part.operands[0] if isinstance(part, Expression) else part)
            if not depth or part.kind in ("call", "over", "min", "max"):
                return "?"
            return f"({part.spelt(lambda inner: name_of(inner, depth - 1), '')})"

        whole = name_of(self)
        return "?" if "?" in whole else whole if self.kind == "symbol" else whole[1:-1]

    def __repr__(self) -> str:
        """Its value, so that an error quotes the sizes of the call that caused it."""
        return repr(self.value)

    @_remembered
    def __add__(self, other: Any) -> Any:
        if isinstance(other, float):
            return float(self) + other
        (ours, terms), (its, more) = _linear(self), _linear(other)
        for number, coefficient in more.items():
            terms[number] = terms.get(number, 0) + coefficient
        return self.scope.sum(ours + its, terms)

    @_remembered
    def __mul__(self, other: Any) -> Any:
        if isinstance(other, float):
            return float(self) * other
        if not isinstance(other, Expression):
            return _scaled(self, operator.index(other))
        (ours, factors), (its, more) = _factored(self), _factored(other)
        return self.scope.product(ours * its, factors + more)

    def __floordiv__(self, other: Any) -> Any:
        return float(self) // other if isinstance(other, float) else _quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return other // float(self) if isinstance(other, float) else _quotient(other, self)

    @_remembered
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
        if isinstance(other, float):
            return other < 0 if math.isinf(other) else self > math.floor(other)
        return not _is_negative(self - other - 1)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        if self.scope.is_closed or not hasattr(other, "__index__"):
            return same(self, other)
        if isinstance(other, Expression) and (other.scope is not self.scope or same(self, other)):
            return same(self, other)
        return not self < other and not self > other  # so an unequal pair is guarded on one side

    def __hash__(self) -> int:
        """Not its value's, so that no cache mistakes it for a number or for another scope's."""
        return hash((id(self.scope), self.number))

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.scope.guard(self, self.value, self.value)
        return self.value

    def __float__(self) -> float:
        return float(int(self))

    def bit_count(self) -> int:
        """The set bits of its value, which it guards."""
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
        """The bits of a size that is not negative. It guards the range that has so many."""
        bits = self.value.bit_length()
        self.scope.guard(self, 1 << bits >> 1, (1 << bits) - 1)
        return bits


# Sizes are annotated as integers wherever code cannot tell the difference.
Dim = int | Expression


def _linear(size: Any) -> tuple[int, _Terms]:
    if not isinstance(size, Expression):
        return operator.index(size), {}
    if size.kind == "sum":
        return size.operands[0], dict(size.operands[1:])
    return 0, {size.number: 1}


@_remembered
def _normal_form(size: Expression) -> tuple[Expression, int, int]:
    """The size as `base * scale + constant`, so that all guards on one base make one range."""
    constant, terms = _linear(size)
    scale = math.gcd(*terms.values()) * (1 if terms[min(terms)] > 0 else -1)
    base = size.scope.sum(0, {number: each // scale for number, each in terms.items()})
    assert isinstance(base, Expression)
    return base, scale, constant


def _scaled(size: Expression, factor: int) -> Any:
    constant, terms = _linear(size)
    scaled = {number: each * factor for number, each in terms.items()}
    return size.scope.sum(constant * factor, scaled)


def _factored(size: Any) -> tuple[int, list[int]]:
    """A coefficient, and the numbers of the expressions that it multiplies."""
    constant, terms = _linear(size)
    if not terms:
        return constant, []
    common = math.gcd(constant, *terms.values()) * (1 if terms[min(terms)] > 0 else -1)
    rest = size.scope.sum(constant // common, {n: c // common for n, c in terms.items()})
    return common, [each.number for each in (rest.parts if rest.kind == "product" else [rest])]


def _is_negative(size: Any) -> bool:
    if isinstance(size, Expression):
        size.scope.guard(size, *((-math.inf, -1) if size.value < 0 else (0, math.inf)))
    return value_of(size) < 0


def _quotient(dividend: Any, divisor: Any) -> Any:
    """Floor division, with no guard, which would keep the sums of every plan that was dropped.

    So where another size would make the divisor 0, the result is some number and no error.
    """
    if value_of(divisor) == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Expression):
        return divisor.scope.applied("over", lambda a, b: a // (b or 1), dividend, divisor)
    if (divisor := operator.index(divisor)) < 0:
        return -dividend // -divisor
    scope, (constant, terms) = dividend.scope, _linear(dividend)
    whole = {number: each // divisor for number, each in terms.items() if each % divisor == 0}
    outside = scope.sum(constant // divisor, whole)
    if not (terms := {number: each for number, each in terms.items() if number not in whole}):
        return outside
    common = math.gcd(divisor, *terms.values())
    terms = {number: each // common for number, each in terms.items()}
    constant, divisor = constant % divisor // common, divisor // common
    inner = scope.sum(0, terms)
    if inner.kind == "//":
        first = inner.operands[1]
        return outside + (inner.operands[0] + constant * first) // (first * divisor)
    return outside + scope.applied("//", operator.floordiv, inner + constant, divisor)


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
    return dividend.scope.product(top // bottom, factors) if factors else top // bottom


def _extreme(kind: str, pick: Callable[[Any, Any], Any], first: Any, second: Any) -> int:
    if not is_open(difference := first - second):
        result: int = +(first if pick(difference, 0) == difference else second)
    else:
        result = difference.scope.applied(kind, pick, first, second)
    return result


def least(first: int, second: int) -> int:
    """The lesser of two sizes, with no guard."""
    if _are_plain(first, second):
        return int(first if first < second else second)
    return _extreme("min", min, first, second)


def greatest(first: int, second: int) -> int:
    """The greater of two sizes, with no guard."""
    if _are_plain(first, second):
        return int(first if first > second else second)
    return _extreme("max", max, first, second)


def _are_plain(first: object, second: object) -> bool:
    return not (isinstance(first, Expression) or isinstance(second, Expression))


def called(function: Callable[..., int], *sizes: Any) -> int:
    """`function(*sizes)`, for arithmetic that expressions lack, such as that of floats.

    It takes no guard, and each new size calls it again.
    """
    for size in filter(is_open, sizes):
        result: int = size.scope.applied("call", function, *sizes)
        return result
    return function(*sizes)


def is_open(size: object) -> bool:
    return isinstance(size, Expression)


def same(first: object, second: object) -> bool:
    """Whether two sizes are equal whatever the symbols' values. It takes no guard."""
    if isinstance(first, Expression) and isinstance(second, Expression):
        return first.number == second.number and first.scope is second.scope
    return _are_plain(first, second) and bool(first == second)


def value_of(size: Any) -> int:
    """A size's value in the case that is traced. No choice may rest on that without a guard."""
    result: int = size.value if isinstance(size, Expression) else size
    return result


def typical(size: Any) -> int:
    """A size's value at the symbols' typical ones, which is the same in every case."""
    result: int = size.typical if isinstance(size, Expression) else size
    return result


def factors_of(size: Any) -> tuple[int, list[Expression]]:
    """A size as a coefficient times expressions."""
    coefficient, numbers = _factored(size)
    return coefficient, [size.scope.expressions[number] for number in numbers]
