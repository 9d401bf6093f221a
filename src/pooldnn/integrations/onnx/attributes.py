"""Checked reads of a node's attributes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from pooldnn.core.errors import InvalidArguments, invalid, quoted

Attributes = Mapping[str, Any]


def required(attributes: Attributes, name: str) -> Any:
    """An attribute with no default. ONNX's checker misses those of other domains."""
    if name not in attributes:
        raise InvalidArguments(f"its attribute {quoted(name)} is missing")
    return attributes[name]


def chosen(attributes: Attributes, name: str, choices: Collection[str]) -> str:
    """An attribute that names one of the choices. The first is its default."""
    choice: str = attributes.get(name, next(iter(choices)))
    if choice not in choices:
        raise invalid(name, choice, f"must be one of {', '.join(choices)}")
    return choice
