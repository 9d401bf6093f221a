"""A whole model as one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pooldnn.core.trace import Trace
from pooldnn.graph.network import Network, network_of
from pooldnn.graph.template import MEMORY_LIMIT, Options
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.files import Source
from pooldnn.integrations.onnx.model import Model, read
from pooldnn.integrations.onnx.open_network import OpenNetwork
from pooldnn.integrations.onnx.options import options_of
from pooldnn.integrations.onnx.signatures import Known
from pooldnn.integrations.onnx.walk import Work
from pooldnn.integrations.onnx.whole import (
    tensor_inputs,
    whole_template,
)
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
    is_fixed = all(each.form for each in tensor_inputs(model))
    return fixed_network(model, options) if is_fixed else OpenNetwork(model, options)


def fixed_network(model: Model, options: Options) -> Network:
    """The network of a model that leaves no size open."""
    forms: dict[str, Known] = {each.name: each.form for each in tensor_inputs(model)}
    template = whole_template(Work.of(model, Evaluator(model, options)), forms, Trace())
    return network_of(template.at(), model.metadata)
