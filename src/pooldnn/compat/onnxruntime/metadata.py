"""What a session says of its model."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open size is its name in the model, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]
