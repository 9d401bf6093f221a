"""Reading the maps before a node as one expression, so that a rule can match it.

    match Spelling.of(value, rewriter).parts:
        case ("div", x, root): ...

It looks through the roundings of 16-bit floats between nodes, but not through a node that casts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pooldnn.core.formula import Argument, Constant, Formula
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Rewriter


@dataclass(frozen=True)
class Spelling:
    """A term of a map's formula, with that map's inputs."""

    term: Formula
    inputs: tuple[Value, ...]
    rewriter: Rewriter

    @classmethod
    def of(cls, value: Value, rewriter: Rewriter) -> Spelling:
        return cls(Argument(0, value.dtype), (value,), rewriter)

    @classmethod
    def of_node(cls, node: Node, rewriter: Rewriter) -> Spelling:
        """The spelling of a map that the rewriter has yet to place."""
        return cls(_uncast(node.op.formula), node.inputs, rewriter)

    @property
    def value(self) -> Value | None:
        """The tensor that it is, unless it lies inside a formula."""
        return self.inputs[self.term.index] if isinstance(self.term, Argument) else None

    @property
    def node(self) -> Node | None:
        """The node that makes that tensor."""
        return self.rewriter.producer(self.value) if self.value else None

    @property
    def parts(self) -> tuple[Any, ...]:
        """Its function, and then each operand as a spelling or a number. Empty unless a map's."""
        if not isinstance(self.term, Argument):
            exponent = self.term.parameters[:1] if self.term.function == "pow" else ()
            return self.term.function, *map(self._operand, self.term.operands), *exponent
        if not ((node := self.node) and isinstance(node.op, Map)):
            return ()
        inner = Spelling.of_node(node, self.rewriter)
        return () if inner.value else inner.parts

    def _operand(self, term: Formula) -> Any:
        term = _uncast(term)
        if isinstance(term, Constant):
            return term.number
        return Spelling(term, self.inputs, self.rewriter)


def _uncast(term: Formula) -> Formula:
    while term.function == "cast" and term.dtype.is_float and term.operands[0].dtype.is_float:
        (term,) = term.operands
    return term
