"""Numbers that a kernel reads as it runs, so that one compilation serves them all.

A plan is a tree of frozen dataclasses and tuples. While planning, a `RunTime` in it is an ordinary
integer. The plan that emits holds a `Value` in its place, so the number cannot leak into the code.

A network plans on the open sizes of `core.symbols`, and so gets each such number as a function of
its inputs' sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Self, TypeVar, cast

from pooldnn.codegen.isa import Isa
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.symbols import Expression

Tree = TypeVar("Tree")

# Most of a plan, and known to hold no size.
_LEAVES = {int, bool, float, str, type(None), Isa, OutputStage}
_may_be_open = ContextVar("may_be_open", default=False)


class RunTime(int):
    """A number that the kernel reads as it runs. Arithmetic on it gives a constant of the code."""

    __slots__ = ()

    def __new__(cls, number: Any) -> Self:
        if isinstance(number, Expression):
            parts = number.scope, number.number, number.kind, number.operands
            return cast(Self, _OpenRunTime(*parts, number.value, number.typical))
        return int.__new__(cls, number)


class _OpenRunTime(Expression):
    """A `RunTime` that is an open size."""

    __slots__ = ()


def fixed_up_to(limit: int, number: int) -> int:
    """A constant of the code if it is that small and not open, and else a `RunTime`."""
    is_fixed = not isinstance(number, Expression) and abs(number) <= limit
    return +number if is_fixed else RunTime(number)


@contextmanager
def planning_open_sizes() -> Iterator[None]:
    """A context in which plans may hold open sizes. Other plans are spared the search for them."""
    token = _may_be_open.set(True)
    try:
        yield
    finally:
        _may_be_open.reset(token)


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return getattr(kind, "_fields", ())


def _with_numbers(tree: Tree, change: Callable[[Any], object]) -> Tree:
    """The tree with `change(number)` in the place of each `RunTime` and each open size."""

    def visit(node: Any) -> Any:
        kind: Any = type(node)
        if kind is RunTime or isinstance(node, Expression):
            return change(node)
        names = _field_names(kind)
        old = node if kind is tuple else [getattr(node, name) for name in names]
        new = [part if type(part) in _LEAVES else visit(part) for part in old]
        if all(map(operator.is_, new, old)):
            return node
        return tuple(new) if kind is tuple else kind(**dict(zip(names, new, strict=True)))

    result: Tree = visit(tree)
    return result


def with_sizes(tree: Tree, substitute: Callable[[int], object]) -> Tree:
    """The tree with `substitute(size)` in the place of each `RunTime`, always in the same order.

    Any other open size is a constant of the code, so it becomes its value, under a guard.
    """
    return _with_numbers(tree, lambda n: int(n) if type(n) is Expression else substitute(+n))


def without_sizes(tree: Tree) -> tuple[Tree, tuple[int, ...]]:
    """What the code depends on, and the numbers to run it with."""
    sizes: list[int] = []

    def blank(size: int) -> object:
        sizes.append(size)
        return RunTime  # not None, which a plan may hold in the same field

    return with_sizes(tree, blank), tuple(sizes)


def at_typical_sizes(tree: Tree) -> Tree:
    """The tree as cost models see it, so that weighing it takes no guard."""

    def typical(number: Any) -> Any:
        if type(number) is _OpenRunTime:
            return RunTime(number.typical)
        return number.typical if type(number) is Expression else number

    return _with_numbers(tree, typical) if _may_be_open.get() else tree
