"""A whole model as one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pooldnn.graph.network import Network
from pooldnn.graph.options import MEMORY_LIMIT
from pooldnn.integrations.onnx.inputs import checked_shapes
from pooldnn.integrations.onnx.open_network import OpenNetwork
from pooldnn.integrations.onnx.options import options_of
from pooldnn.integrations.onnx.origin import Origin, source_of
from pooldnn.runtime.engine import Engine

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.files import Source


def load(
    path_or_model: Source,
    engine: Engine | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    alg: str = "auto",
    memory_limit: int = MEMORY_LIMIT,
    precision: str = "full",
) -> Network | OpenNetwork:
    """Make a model into a `Network`. `Unimplemented` names every node that cannot go into one.

    `shapes` gives inputs' shapes by name. The sizes that stay open may differ from call to call.
    `alg`, `memory_limit` and `precision` are as for `Network`.
    """
    options = options_of(engine, alg, memory_limit, precision)
    sizes = checked_shapes(shapes)
    return Origin(source_of(path_or_model, options), options, sizes).loaded()
