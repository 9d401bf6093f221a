"""Numbers that a kernel reads as it runs, so that one compilation serves them all.

A plan is a tree of frozen dataclasses and tuples. While planning, a `RunTime` in it is an ordinary
integer. The plan that emits holds a `Value` in its place, so the number cannot leak into the code.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from pooldnn.codegen.isa import Isa

Tree = TypeVar("Tree")

_LEAVES = (int, float, str, Isa)  # most of a plan, and known to hold no size


class RunTime(int):
    """Arithmetic on one gives a plain integer. Stored in a plan, that is a constant of its code."""

    __slots__ = ()


def with_sizes(tree: Tree, substitute: Callable[[int], object]) -> Tree:
    """The tree with `substitute(size)` in the place of each `RunTime`, always in the same order."""

    def visit(node: Any) -> Any:
        if type(node) is RunTime:
            return substitute(int(node))
        if type(node) is tuple:
            items = tuple(map(visit, node))
            return node if all(new is old for new, old in zip(items, node, strict=True)) else items
        if not isinstance(node, _LEAVES) and is_dataclass(node):
            parts = ((field.name, getattr(node, field.name)) for field in fields(node))
            changed = {name: new for name, old in parts if (new := visit(old)) is not old}
            return replace(node, **changed) if changed else node  # type: ignore[type-var]
        return node

    result: Tree = visit(tree)
    return result


def without_sizes(tree: Tree) -> tuple[Tree, tuple[int, ...]]:
    """What the code depends on, and the numbers to run it with."""
    sizes: list[int] = []

    def blank(size: int) -> object:
        sizes.append(size)
        return RunTime  # not None, which a plan may hold in the same field

    return with_sizes(tree, blank), tuple(sizes)
