"""Run a chain of light convolutions a few rows at a time, if nothing else reads its wide tensors.

Around a depthwise layer there is too little arithmetic to hide the trip to memory. A band stays in
the cache, and the rows that two bands share are copied, so nothing is computed twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pooldnn.core import checks
from pooldnn.core.symbols import is_open, typical
from pooldnn.core.window import Axis, ceil_div, parse_padding, sliding_axes
from pooldnn.graph.ir.kernels import Convolution, operands_of
from pooldnn.graph.ir.moves import Concat, Slice
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.passes.rewriting import Settings

_ROWS = 2  # the axis that is cut
_WIDE_BYTES = 1 << 20  # a larger tensor leaves the second-level cache before it is read
_BAND_BYTES = 384 << 10
_MOST_WEIGHTS_BYTES = 64 << 10  # every band reads them again
_FEW_INPUTS = 4
_MOST_BANDS = 256


def run_in_bands(program: Program, settings: Settings) -> Program:
    if not settings.bands:
        return program
    readers, chains = program.readers(), dict[Value, list[Node]]()
    for node in filter(_is_light, program.nodes):
        is_private = readers[node.src] == 1 and node.src not in operands_of(node)
        goes_on = is_private and typical(node.src.nbytes) > _WIDE_BYTES
        chains[node.output] = chain = chains.pop(node.src, []) if goes_on else []
        chain.append(node)
    banded = {
        last: chain
        for last, chain in chains.items()
        if len(chain) > 1 and any(node.op.groups > 1 for node in chain)
    }
    members, nodes = {node for chain in banded.values() for node in chain}, []
    for node in program.nodes:
        if node.output in banded:
            nodes += _Bands(banded[node.output]).nodes
        elif node not in members:
            nodes.append(node)
    return program._replace(nodes=nodes)


def _axes(node: Node) -> tuple[Axis, ...]:
    op = node.op
    stride, dilation = (checks.integers("", each, 2) for each in (op.stride, op.dilation))
    padding = parse_padding(op.padding, 2)
    return sliding_axes(node.src.shape[2:], op.kernel, stride, dilation, padding)


def _is_light(node: Node) -> bool:
    """Whether it is a cheap direct convolution of a fixed picture, with no border to repeat."""
    op, shape = node.op, node.src.shape
    if not isinstance(op, Convolution) or len(op.kernel) != 2 or op.padding_mode != "constant":
        return False
    if typical(shape[0]) != 1 or any(map(is_open, shape[1:] + node.output.shape[1:])):
        return False
    (rows, columns), inputs = _axes(node), shape[1] // op.groups
    reads_every_row = rows.stride <= rows.extent and max(rows.before, rows.after) < rows.extent
    is_small = node.inputs[-2].nbytes <= _MOST_WEIGHTS_BYTES
    is_whole = (rows.size, columns.size) == shape[2:]
    # Winograd's tiles would move with the bands, and the results' last bits with them.
    is_depthwise = op.groups == op.out_channels == shape[1] > 1
    is_first = inputs <= _FEW_INPUTS and rows.stride > 1
    is_direct = op.alg != "winograd" and (is_depthwise or is_first or op.kernel == (1, 1))
    return reads_every_row and is_small and is_whole and is_direct


def _reach(axis: Axis, outputs: range) -> range:
    """The rows that these outputs read, padding included."""
    return range(axis.start(outputs.start), axis.start(outputs.stop - 1) + axis.extent)


class _Bands:
    """The nodes that run a chain of convolutions, its links, a band of rows at a time."""

    def __init__(self, chain: Sequence[Node]) -> None:
        self.chain, self.nodes = chain, list[Node]()
        # For each link of the chain: the last input that it read, and the rows in that.
        self._kept: dict[int, tuple[Value, range]] = {}
        last = chain[-1]
        height = last.output.shape[_ROWS]
        count = ceil_div(max(typical(node.src.nbytes) for node in chain[1:]), _BAND_BYTES)
        size = max(2, ceil_div(height, min(count, _MOST_BANDS)))
        bands = [self._band(range(height)[at : at + size]) for at in range(0, height, size)]
        self.nodes.append(Node(Concat(_ROWS), tuple(bands), last.outputs, last.names))

    def _band(self, outputs: range) -> Value:
        """Make these rows of the result: back to the rows that each link lacks, then forwards."""
        needs = []
        for link in reversed(range(len(self.chain))):
            axis = _axes(self.chain[link])[0]
            reach = _reach(axis, outputs)
            rows = range(max(reach.start, 0), min(reach.stop, axis.size))
            needs.append((link, outputs, rows))
            outputs = range(self._kept[link][1].stop if link in self._kept else 0, rows.stop)
            if not outputs:
                break
        new = None
        for link, outputs, rows in reversed(needs):
            new = self._convolve(self.chain[link], self._input(link, rows, new), outputs)
        assert new
        return new

    def _input(self, link: int, rows: range, new: Value | None) -> Value:
        node = self.chain[link]
        if link == 0:
            return self._slice(node, node.src, rows)
        parts = [new] if new else []
        if link in self._kept and rows.start < (old := self._kept[link])[1].stop:
            shared = range(rows.start - old[1].start, len(old[1]))
            parts.insert(0, self._slice(node, old[0], shared))
        joined = parts[0]
        if len(parts) > 1:
            joined = _with_rows(node.src, len(rows))
            self.nodes.append(Node(Concat(_ROWS), tuple(parts), (joined,), node.names))
        self._kept[link] = joined, rows
        return joined

    def _slice(self, reader: Node, whole: Value, rows: range) -> Value:
        op, part = Slice(_ROWS, rows.start, len(rows)), _with_rows(whole, len(rows))
        self.nodes.append(Node(op, (whole,), (part,), reader.names))
        return part

    def _convolve(self, node: Node, src: Value, outputs: range) -> Value:
        down, right = _axes(node)
        reach, dst = _reach(down, outputs), _with_rows(node.output, len(outputs))
        rows = max(0, -reach.start), max(0, reach.stop - down.size)
        operands = [
            self._slice(node, value, outputs) if value.shape[_ROWS] != 1 else value
            for value in operands_of(node)
        ]
        op = replace(node.op, padding=(rows, (right.before, right.after)))
        self.nodes.append(Node(op, (src, *operands, *node.inputs[-2:]), (dst,), node.names))
        return dst


def _with_rows(value: Value, rows: int) -> Value:
    return Value(resized(value.shape, _ROWS, rows), value.dtype)
