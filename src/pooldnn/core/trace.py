"""Running code once on open sizes, to get its results as functions of them.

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
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pooldnn.core.symbols import Dim, Expression, Scope


class Trace(Scope):
    """A scope whose expressions and guards can be made into Python functions."""

    def make_typical(self, values: Sequence[int]) -> None:
        """Give the symbols other typical values, which must pass the guards."""
        results = self.function(self.expressions)(*values)
        assert results is not None
        for each, result in zip(self.expressions, results, strict=True):
            each.typical = result

    def bounds(self, symbol: Expression) -> list[float]:
        """The least and the greatest value that the symbol's own guard allows."""
        return self.guards.get(symbol.number, [-math.inf, math.inf])

    @property
    def pins_a_size(self) -> bool:
        """Whether the guards allow some symbol just one value."""
        return any(low == high for low, high in map(self.bounds, self.symbols))

    def pin_all_sizes(self) -> None:
        """Hold from now on only for the values that the symbols have."""
        for symbol in self.symbols:
            self.guard(symbol, symbol.value, symbol.value)

    def symbols_in(self, size: Expression) -> list[int]:
        """The places, among the symbols, of those that it depends on."""
        needed = self._needed([size])
        return [index for index, each in enumerate(self.symbols) if each.number in needed]

    def function(self, results: Sequence[Dim], *, guarded: bool = True) -> Callable[..., Any]:
        """A function from the symbols' values to the results', or to None where a guard fails."""
        if not self.symbols:
            return partial(tuple, results)
        return self._compiled(results, _spelt_tuple(results), self.guards if guarded else {})

    def in_groups(self, groups: Sequence[Sequence[Dim]]) -> Callable[..., list[tuple[Any, ...]]]:
        """A function from the symbols' values to a tuple for each group. It checks no guard."""
        if not self.symbols:
            return partial(list, list(map(tuple, groups)))
        spelt = f"[{', '.join(map(_spelt_tuple, groups))}]"
        return self._compiled([size for group in groups for size in group], spelt, {})

    def _compiled(
        self, read: Sequence[Dim], result: str, guards: dict[int, list[float]]
    ) -> Callable[..., Any]:
        names: dict[str, Any] = {"__name__": __name__}  # or pickling searches every module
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
        function: Callable[..., Any] = names.pop("function")
        return function

    def _needed(self, results: Iterable[Dim]) -> set[int]:
        """The numbers of these expressions, and of all that they are worked out from."""
        needed, waiting = set(), [each for each in results if isinstance(each, Expression)]
        while waiting:
            if (each := waiting.pop()).number not in needed:
                needed.add(each.number)
                waiting += each.parts
        return needed


def _variable(size: Any) -> str:
    if isinstance(size, Expression):
        return f"v{size.number}"
    return f"float('{size}')" if isinstance(size, float) else str(int(size))


def _spelt_tuple(sizes: Sequence[Dim]) -> str:
    return f"({''.join(f'{_variable(each)}, ' for each in sizes)})"
