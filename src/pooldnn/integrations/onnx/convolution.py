"""The convolution operators on the evaluator, where weights and scales may be inputs.

Each is a network of one node, with all but its first input as constants. A node cannot see which of
its inputs never change, so it makes that network again when they differ.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.memory import as_array
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value, constant
from pooldnn.graph.network import BySizes, Network, network_of
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.base import Operator
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.importer.call import Call
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.signatures import BySignature

_NO_LIMIT = 2**63 - 1  # `memory_limit` does not cover the evaluator


def _contents(array: Array | None) -> Hashable:
    """A key that is equal for equal arrays. An initializer's bytes compare by identity."""
    if array is None:
        return None
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    whole = isinstance(owner.base, bytes) and len(owner.base) == array.nbytes
    data = owner.base if whole and array.flags.c_contiguous else array.tobytes()
    return array.shape, array.dtype, data


class _Convolution(Operator):
    _latest: tuple[Hashable, BySignature[Template], BySizes[Network]] | None = None

    def _run(self, x: Array, *others: Array | None, **attributes: Any) -> tuple[Array]:
        x, key, latest = as_array("X", x), tuple(map(_contents, others)), self._latest
        if not latest or latest[0] != key:
            fixed = [None if each is None else constant(as_array("W", each)) for each in others]
            given = {name: value for name, value in attributes.items() if value is not None}
            templates = BySignature([Input("x", None, None)], partial(self._template, given, fixed))
            self._latest = latest = key, templates, BySizes()
        _, templates, networks = latest
        if not (network := networks.get((x.shape, x.dtype))):
            template, sizes = templates.at([x])
            network = networks.keep((x.shape, x.dtype), network_of(template.at(sizes)))
        return (network(x),)

    def _template(
        self, attributes: dict[str, Any], others: Sequence[Value | None], inputs: Any, trace: Trace
    ) -> Template:
        graph, (shape, dtype) = Builder(), inputs["x"]
        graph.inputs["x"] = x = Value(shape, parse_dtype(dtype))
        with graph.naming(self.op_type):
            y = IMPORTERS[self.op_type](Call(graph, self.op_type, attributes, [x, *others]))
        assert isinstance(y, Value)
        graph.outputs["y"] = y
        return Template(graph.program, trace, replace(self.options, memory_limit=_NO_LIMIT))


class Conv(_Convolution):
    pass


class ConvTranspose(_Convolution):
    pass


class ConvInteger(_Convolution):
    pass


class QLinearConv(_Convolution):
    pass
