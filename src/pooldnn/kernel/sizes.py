"""Numbers that a kernel reads as it runs, so that one compilation serves them all.

A plan is a tree of frozen dataclasses and tuples. While planning, a `RunTime` in it is an ordinary
integer. The plan that emits holds a `Value` in its place, so the number cannot leak into the code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

from pooldnn.codegen.isa import Isa

Tree = TypeVar("Tree")

_LEAVES = {int, bool, float, str, type(None), Isa}  # most of a plan, and known to hold no size


class RunTime(int):
    """Arithmetic on one gives a plain integer. Stored in a plan, that is a constant of its code."""

    __slots__ = ()


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else ()


def with_sizes(tree: Tree, substitute: Callable[[int], object]) -> Tree:
    """The tree with `substitute(size)` in the place of each `RunTime`, always in the same order."""

    def visit(node: Any) -> Any:
        kind: Any = type(node)
        if kind is RunTime:
            return substitute(int(node))
        names = _field_names(kind)
        old = node if kind is tuple else [getattr(node, name) for name in names]
        new = [part if type(part) in _LEAVES else visit(part) for part in old]
        if all(map(operator.is_, new, old)):
            return node
        return tuple(new) if kind is tuple else kind(**dict(zip(names, new, strict=True)))

    result: Tree = visit(tree)
    return result


def without_sizes(tree: Tree) -> tuple[Tree, tuple[int, ...]]:
    """What the code depends on, and the numbers to run it with."""
    sizes: list[int] = []

    def blank(size: int) -> object:
        sizes.append(size)
        return RunTime  # not None, which a plan may hold in the same field

    return with_sizes(tree, blank), tuple(sizes)
