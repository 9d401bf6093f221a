"""Putting networks in the place of as much of an ATen graph as they can take.

The graph that remains is the same for all sizes. What differs comes in a table, its first argument:

    def forward(table, n, x):                # table = [6 * n, the part's network for this n]
        y = table[1](x)
        return y.view(table[0]).cumsum(0)
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from operator import call, getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dynamo.exc import RestartAnalysis
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from pooldnn.core.errors import Error, Unimplemented
from pooldnn.core.trace import Trace
from pooldnn.graph.network import Network
from pooldnn.graph.options import Options
from pooldnn.graph.template import Template
from pooldnn.integrations.torch.compiler.constants import Precomputed, is_repeatable
from pooldnn.integrations.torch.compiler.importer import KNOWN, Importer
from pooldnn.integrations.torch.compiler.parts import Part
from pooldnn.integrations.torch.compiler.sizes import Sizes, Symbol

aten = torch.ops.aten
_MEASURING = aten.sym_size, aten.sym_stride, aten.sym_numel
_FOLLOWS = "pooldnn_follows"
_log = logging.getLogger("pooldnn.torch")


@contextmanager
def left_to_pytorch(what: str) -> Iterator[None]:
    """Log whatever goes wrong within it, and go on: PyTorch can run what networks cannot."""
    try:
        yield
    except RestartAnalysis:  # no fault, but PyTorch's way to trace again
        raise
    except Exception as error:
        is_ours = isinstance(error, Error)
        _log.info("PyTorch runs %s: %s", what, str(error), exc_info=not is_ours)


class SizedGraph(NamedTuple):
    """A graph for one set of sizes."""

    run: Callable[..., Any]
    networks: Sequence[Network] = ()


class Partition:
    """A graph with networks in it, for all sizes that pass the guards that it leaves in `trace`."""

    def __init__(
        self,
        original: fx.GraphModule,
        known: Mapping[fx.Node, Precomputed],
        symbols: Sequence[Symbol],
        options: Options,
        trace: Trace,
    ) -> None:
        module, sizes = _marked(original, known), Sizes(symbols, trace.symbols)
        measures = _look_up_measures(module.graph, sizes)
        self._measured: Any = trace.function(measures, guarded=False)
        self._parts: dict[str, Part] = {}
        _fuse(module, sizes)
        for node in module.graph.find_nodes(op="call_module"):
            with left_to_pytorch(node.name):
                inputs, part = _imported(node, sizes, trace, options)
                _call_from_table(node, len(measures) + len(self._parts), inputs)
                self._parts[node.name] = part
        module.delete_all_unused_submodules()
        module.graph.eliminate_dead_code()
        for node in module.graph.nodes:
            node.meta = {}  # which would keep the plain weights alive
        module.recompile()
        self._forward = module.forward

    def at(self, values: Sequence[int]) -> SizedGraph:
        """The graph at these values of the symbols."""
        runners = [part.at(values) for part in self._parts.values()]
        if _log.isEnabledFor(logging.INFO):
            for name, runner in zip(self._parts, runners, strict=True):
                _log.info("A network runs %s:\n%s", name, runner.network.explain())
        table = *self._measured(*values), *runners
        return SizedGraph(partial(self._forward, table), [each.network for each in runners])


def _marked(module: fx.GraphModule, known: Mapping[fx.Node, Precomputed]) -> fx.GraphModule:
    """A copy that takes a table, and whose nodes say what is known of them."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    graph.placeholder("table")
    for node in module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta |= {KNOWN: known[node]} if node in known else {}
    return fx.GraphModule(module, graph)


def _table(graph: fx.Graph) -> fx.Node:
    table: fx.Node = next(iter(graph.nodes))
    return table


def _look_up_measures(graph: fx.Graph, sizes: Sizes) -> list[int]:
    """Move sizes into the table, and return them. To read one off a tensor would cut a network."""
    measures: list[int] = []
    for node in graph.nodes:
        size = node.meta.get("val")
        if getattr(node.target, "overloadpacket", None) in _MEASURING and sizes.knows(size):
            node.target, node.args = getitem, (_table(graph), len(measures))
            measures.append(sizes.of(size))
    return measures


def _call_from_table(node: fx.Node, place: int, inputs: Sequence[fx.Node]) -> None:
    graph = node.graph
    with graph.inserting_before(node):
        runner = graph.call_function(getitem, (_table(graph), place))
        node.replace_all_uses_with(graph.call_function(call, (runner, *inputs)))
    graph.erase_node(node)


def _fuse(module: fx.GraphModule, sizes: Sizes) -> None:
    """Move the nodes of each future network into a submodule."""
    taken = _supported(module.graph, sizes)
    _leave_outer_views(module.graph, taken, sizes)
    support = create_op_support(lambda _, node: node in taken)
    with _effects_in_order(module):
        partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
        parts = partitioner.propose_partitions()
        partitioner.fuse_partitions([part for part in parts if _computes(part.nodes)])


def _supported(graph: fx.Graph, sizes: Sizes) -> set[fx.Node]:
    """The nodes that a trial graph accepts."""
    taken = set()
    for node in graph.nodes:
        if node.op != "call_function" or KNOWN in node.meta:
            continue
        if node.target is getitem:
            taken |= {node} if node.args[0] in taken else set()
            continue
        with left_to_pytorch(f"{node.name} ({node.target})"):
            Importer(sizes).add(node)
            taken.add(node)
    return taken


@contextmanager
def _effects_in_order(module: fx.GraphModule) -> Iterator[None]:
    """Within it each draw of random numbers reads the one before, so that no sort swaps them."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    for before, node in pairwise(each for each in calls if not is_repeatable(each)):
        node.update_kwarg(_FOLLOWS, before)
    yield
    for node in module.graph.nodes:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != _FOLLOWS}


def _is_view(node: fx.Node) -> bool:
    op = node.all_input_nodes[0].target if node.target is getitem else node.target
    return op is aten._unsafe_view.default or getattr(op, "is_view", False)


def _has_gaps(node: fx.Node, sizes: Sizes) -> bool:
    """Whether a result's memory may hold more than its elements, which a copy into it keeps."""
    if not isinstance(x := node.meta["val"], Tensor):
        return False
    with suppress(Unimplemented):
        return bool(sizes.of(x.untyped_storage().nbytes()) > math.prod(sizes.shape(x)) * x.itemsize)
    return True


def _computes(nodes: Collection[fx.Node]) -> bool:
    copies = aten.clone.default, aten._to_copy.default
    return not all(_is_view(node) or node.target in copies for node in nodes)


def _leave_outer_views(graph: fx.Graph, taken: set[fx.Node], sizes: Sizes) -> None:
    """Give PyTorch a node of its own for each view, or tensor with gaps, that it reads.

    Aliases, strides and offsets so stay its, for the caller and for `as_strided`.
    """
    for node in reversed(list(graph.nodes)):
        outside = node.users.keys() - taken
        if node in taken and outside and (_is_view(node) or _has_gaps(node, sizes)):
            with graph.inserting_after(node):
                twin = graph.node_copy(node)
            for user in outside:
                user.replace_input_with(node, twin)
            if not node.users:
                graph.erase_node(node)


def _imported(fused: Any, sizes: Sizes, trace: Trace, options: Options) -> tuple[list[Any], Part]:
    """Those arguments of a submodule's call that its network reads, and that network."""
    graph = fused.graph.owning_module.get_submodule(fused.target).graph
    importer = Importer(sizes)
    for node in graph.nodes:
        if node.op == "call_function":
            importer.add(node)
    (returned,) = graph.output_node().args
    returns_one = isinstance(returned, fx.Node)
    for node in [returned] if returns_one else returned:
        importer.output(node)
    template = Template(importer.graph.program, trace, options)
    layouts = *importer.inputs.values(), *importer.outputs
    part = Part(template, layouts, trace, returns_one=returns_one)
    given = dict(zip(graph.find_nodes(op="placeholder"), fused.args, strict=True))
    return [given[node] for node in importer.inputs], part
