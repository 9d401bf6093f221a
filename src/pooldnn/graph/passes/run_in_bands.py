"""Run a chain of light convolutions a few rows at a time, if nothing else reads its wide tensors.

Around a depthwise layer there is too little arithmetic to hide the trip to memory. A band stays in
the cache, and the rows that two bands share are copied, so nothing is computed twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pooldnn.convolution.desc import ConvolutionDesc
from pooldnn.core.descriptor import axes_of
from pooldnn.core.window import Axis, ceil_div
from pooldnn.graph.nodes import Concat, Draft, Node, Slice, Value, resized

_ROWS = 2  # the axis that is cut
_WIDE_BYTES = 1 << 20  # a larger tensor leaves the second-level cache before it is read
_BAND_BYTES = 384 << 10
_MOST_WEIGHTS_BYTES = 64 << 10  # every band reads them again
_FEW_INPUTS = 4
_MOST_BANDS = 256


def run_in_bands(draft: Draft) -> Draft:
    uses, chains = draft.uses(), dict[Value, list[Node]]()
    for node in filter(_is_light, draft.nodes):
        goes_on = uses[node.src] == 1 and node.src.nbytes > _WIDE_BYTES
        chains[node.output] = chain = chains.pop(node.src, []) if goes_on else []
        chain.append(node)
    banded = {
        last: chain
        for last, chain in chains.items()
        if len(chain) > 1 and any(node.desc.groups > 1 for node in chain)
    }
    members, nodes = {node for chain in banded.values() for node in chain}, []
    for node in draft.nodes:
        if node.output in banded:
            nodes += _Bands(banded[node.output]).nodes
        elif node not in members:
            nodes.append(node)
    return draft._replace(nodes=nodes)


def _is_light(node: Node) -> bool:
    desc = node.op
    if not isinstance(desc, ConvolutionDesc) or len(desc.kernel) != 2 or node.src.shape[0] != 1:
        return False
    if desc.padding_mode != "constant":  # a band need not hold the rows that its border repeats
        return False
    rows, inputs = axes_of(desc)[0], node.src.shape[1] // desc.groups
    reads_every_row = rows.stride <= rows.extent and max(rows.before, rows.after) < rows.extent
    is_small = node.weights is not None and node.weights.nbytes <= _MOST_WEIGHTS_BYTES
    is_whole = tuple(axis.size for axis in axes_of(desc)) == node.src.shape[2:]
    # Winograd's tiles would move with the bands, and the results' last bits with them.
    is_depthwise = desc.groups == desc.out_channels == node.src.shape[1] > 1
    is_first = inputs <= _FEW_INPUTS and rows.stride > 1
    is_direct = desc.alg != "winograd" and (is_depthwise or is_first or desc.kernel == (1, 1))
    return reads_every_row and is_small and is_whole and is_direct


def _reach(axis: Axis, outputs: range) -> range:
    """The rows that these outputs read, padding included."""
    return range(axis.start(outputs.start), axis.start(outputs.stop - 1) + axis.extent)


class _Bands:
    def __init__(self, chain: Sequence[Node]) -> None:
        self.chain, self.nodes = chain, list[Node]()
        # For each link of the chain: the last input that it read, and the rows in that.
        self._kept: dict[int, tuple[Value, range]] = {}
        last = chain[-1]
        height = last.output.shape[_ROWS]
        count = ceil_div(max(node.src.nbytes for node in chain[1:]), _BAND_BYTES)
        size = max(2, ceil_div(height, min(count, _MOST_BANDS)))
        bands = [self._band(range(height)[at : at + size]) for at in range(0, height, size)]
        self.nodes.append(Node(Concat(_ROWS), tuple(bands), last.output, last.names))

    def _band(self, outputs: range) -> Value:
        """Backwards to the rows that each link has yet to make, then forwards to make them."""
        needs = []
        for link in reversed(range(len(self.chain))):
            axis = axes_of(self.chain[link].desc)[0]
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
            self.nodes.append(Node(Concat(_ROWS), tuple(parts), joined, node.names))
        self._kept[link] = joined, rows
        return joined

    def _slice(self, reader: Node, whole: Value, rows: range) -> Value:
        part = _with_rows(whole, len(rows))
        self.nodes.append(Node(Slice(_ROWS, rows), (whole,), part, reader.names))
        return part

    def _convolve(self, node: Node, src: Value, outputs: range) -> Value:
        down, right = axes_of(node.desc)
        reach, dst = _reach(down, outputs), _with_rows(node.output, len(outputs))
        rows = max(0, -reach.start), max(0, reach.stop - down.size)
        operands = [
            self._slice(node, value, outputs) if value.shape[_ROWS] > 1 else value
            for value in node.inputs[1:]
        ]
        inputs, padding = (src, *operands), (rows, (right.before, right.after))
        desc = node.described(dst.desc, [value.desc for value in inputs], padding=padding)
        self.nodes.append(replace(node, op=desc, inputs=inputs, output=dst))
        return dst


def _with_rows(value: Value, rows: int) -> Value:
    return Value(resized(value.shape, _ROWS, rows), value.dtype)
