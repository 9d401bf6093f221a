"""The ops that hold programs. Their last inputs are the values around them that those read."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.core.dtypes import Array
from pooldnn.graph.ir.program import Op, Program
from pooldnn.graph.ir.values import TensorType, Value


@dataclass(frozen=True, eq=False)
class Control(Op):
    """An op that holds programs. Its first input is a boolean, and its bodies take the others."""

    bodies: tuple[Program, ...]

    def compute(self, *inputs: Array) -> list[Array]:
        raise NotImplementedError("it is never folded, since a loop may never end")


@dataclass(frozen=True, eq=False)
class If(Control):
    """A branch: the results of its first body if the boolean is true, else of its second."""

    def types(self, *inputs: Value) -> list[TensorType]:
        return [TensorType(y.shape, y.dtype) for y in self.bodies[0].outputs.values()]


@dataclass(frozen=True, eq=False)
class Loop(Control):
    """A loop, whose body runs while the boolean is true. That and the next inputs are states.

    The body gives the next states, and then any rows. The second state numbers the turns. The
    results are the last states, and for each row a stack of `turns` of them.
    """

    states: int
    turns: int = 0

    def types(self, *inputs: Value) -> list[TensorType]:
        rows = list(self.bodies[0].outputs.values())[self.states :]
        stacks = [TensorType((self.turns, *row.shape), row.dtype) for row in rows]
        return [TensorType(x.shape, x.dtype) for x in inputs[: self.states]] + stacks
