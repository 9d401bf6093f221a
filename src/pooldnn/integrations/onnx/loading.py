"""A whole model as one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pooldnn.core.errors import Unimplemented
from pooldnn.graph.network import Network, why_several_calls
from pooldnn.graph.template import MEMORY_LIMIT, Options
from pooldnn.integrations.onnx.files import Source
from pooldnn.integrations.onnx.model import Model, read
from pooldnn.integrations.onnx.open_network import OpenNetwork, simplest
from pooldnn.integrations.onnx.options import options_of
from pooldnn.runtime.engine import Engine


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
    model = read(path_or_model, options.memory_limit).with_shapes(shapes)
    return simplest(OpenNetwork(model, options))


def fixed_network(model: Model, options: Options) -> Network:
    """The network of a model that leaves no size open. It refuses one that runs in stages."""
    if not isinstance(network := simplest(OpenNetwork(model, options)), Network):
        raise Unimplemented(why_several_calls(network))
    return network
