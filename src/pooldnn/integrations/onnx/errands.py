"""Errands: the nodes that run between a model's networks, because no one program can hold them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pooldnn.integrations.onnx.inputs import Input


@dataclass(frozen=True)
class Errand:
    """It is one of three kinds.

    With `compute`, NumPy does it. With `fixed`, it is a network of its own, in which those inputs
    are constants. With neither it is a branch or a loop, whose bodies are networks of their own.
    """

    reason: str
    compute: Callable[..., Sequence[Any]] | None = None  # from the node's inputs to its results
    fixed: frozenset[str] = frozenset()
    keeps_shapes: bool = False  # a loop's states do
    results: Mapping[str, Input] = field(default_factory=dict)  # where ONNX cannot infer them
