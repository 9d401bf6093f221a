"""Numbers, sizes and shapes, as people type them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pooldnn.core.errors import invalid, quoted


def parse_number(option: str, text: str | None) -> float | None:
    """An integer if the text is one, since a float would round the longest, and else a float."""
    if text is None:
        return None
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    raise invalid(option, text, "must be a number")


def parse_sizes(option: str, text: str | None) -> Any:
    """One integer for all axes, or a tuple with an integer or a `before:after` pair for each."""
    if text is None:
        return None
    try:
        items = [tuple(map(int, item.split(":"))) for item in _items(text)]
    except ValueError:
        raise invalid(option, text, "must be integers with commas between them") from None
    sizes = tuple(item[0] if len(item) == 1 else item for item in items)
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else sizes


def parse_axes(text: str | None) -> Any:
    """The numbers of axes, as `parse_sizes` gives them, or a tuple of their names."""
    if text is None or not text.lstrip("([ ")[:1].isalpha():
        return parse_sizes("--axes", text)
    return tuple(name.strip() for name in text.strip("()[], ").split(","))


def parse_shapes(
    texts: Sequence[str], names: Sequence[str], usual: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """Each `--shape`, by its input's name. One with no name is for the `usual` inputs."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in sorted(texts, key=lambda text: "=" in text):
        name, _, sizes = text.rpartition("=")
        if not (name or usual):
            raise invalid("--shape", text, f"must be NAME=SIZES, for one of {quoted(list(names))}")
        try:
            shapes |= dict.fromkeys([name] if name else usual, tuple(map(int, _items(sizes))))
        except ValueError:
            raise invalid("--shape", text, "must be like 1,3,224,224 or x=1x3x224x224") from None
    return shapes


def _items(text: str) -> list[str]:
    return re.split(r"\s*[,xX×]\s*|\s+", text.strip("()[], "))
