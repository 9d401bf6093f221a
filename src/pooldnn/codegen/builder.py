"""Writes one LLVM function as text. Loops and branches are context managers.

No optimisation pass runs afterwards, so the builder does the two things that a kernel needs from
one: it reuses equal expressions, and it turns mutable `Var`s into phi nodes.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import overload

from pooldnn.codegen.values import BOOL, I64, Int, Operand, Type, Value

_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "ashr": 0, "lshr": 0}
_NEUTRAL |= {"mul": 1, "div": 1, "udiv": 1}


@dataclass(eq=False)
class Var:
    """A variable. Assign to `value` anywhere in the scope that made it."""

    value: Value


@dataclass
class _Scope:
    variables: list[Var] = field(default_factory=list)
    expressions: dict[str, str] = field(default_factory=dict)


class Builder:
    def __init__(self, name: str, parameters: Sequence[Type]) -> None:
        self.name = name
        self.internal = False  # hidden from other modules
        self.result: Value | None = None
        self.parameters = [Value(self, kind, f"%p{i}") for i, kind in enumerate(parameters)]
        self.declarations: set[str] = set()  # lines that the module needs beside the function
        self._lines: list[str | list[str]] = []
        self._numbers = itertools.count()
        self._scopes = [_Scope()]
        self._aliases: dict[str, str] = {}
        self._start("entry")

    # Instructions

    def statement(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def effect(self, kind: Type, text: str) -> Value:
        """An instruction that must run each time that it is written, such as a load."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {text}")
        return Value(self, kind, name)

    def pure(self, kind: Type, text: str) -> Value:
        for scope in self._scopes:
            if text in scope.expressions:
                return Value(self, kind, scope.expressions[text])
        result = self.effect(kind, text)
        self._scopes[-1].expressions[text] = result.name
        return result

    def constant(self, kind: Type, numbers: float | Sequence[float]) -> Value:
        if isinstance(numbers, Sequence):
            items = ", ".join(f"{kind.element} {kind.literal(number)}" for number in numbers)
            return Value(self, kind, f"<{items}>")
        literal = kind.literal(numbers)
        return Value(self, kind, f"splat ({kind.element} {literal})" if kind.lanes else literal)

    def value(self, operand: Operand, kind: Type) -> Value:
        """A number as a constant of `kind`, or a scalar in every lane of it."""
        if not isinstance(operand, Value):
            return self.constant(kind, operand)
        if operand.type.lanes or not kind.lanes:
            return operand
        kind = operand.type.like(kind)
        first = self.pure(kind, f"insertelement {kind} poison, {operand}, i64 0")
        zeros = f"{Type('s', 32).like(kind)} zeroinitializer"
        return self.pure(kind, f"shufflevector {first}, {kind} poison, {zeros}")

    def _pair(self, left: Operand, right: Operand) -> tuple[Value, Value]:
        kind = right.type if isinstance(right, Value) else I64
        if isinstance(left, Value) and left.type.lanes >= kind.lanes:
            kind = left.type
        return self.value(left, kind), self.value(right, kind)

    def binary(self, operation: str, left: Operand, right: Operand) -> Value:
        if isinstance(left, Value) and not isinstance(right, Value):
            if right == _NEUTRAL.get(operation):
                return left
            if right == 0 and operation == "mul" and not left.type.is_float:
                return self.constant(left.type, 0)
        left, right = self._pair(left, right)
        if left.type.is_float:
            operation = f"f{operation}"
        elif operation == "div":
            operation = "sdiv"
        return self.pure(left.type, f"{operation} {left}, {right.name}")

    def compare(self, relation: str, left: Operand, right: Operand) -> Value:
        """`relation` is lt, le, gt, ge, eq or ne, or uno: either side is NaN."""
        left, right = self._pair(left, right)
        if left.type.is_float:
            test = "fcmp " + {"ne": "une", "uno": "uno"}.get(relation, f"o{relation}")
        else:
            test = "icmp " + (relation if relation in ("eq", "ne") else left.type.kind + relation)
        return self.pure(BOOL.like(left.type), f"{test} {left}, {right.name}")

    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        pair = self._pair(chosen, otherwise)
        chosen, otherwise = (self.value(side, condition.type) for side in pair)
        return self.pure(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def convert(self, x: Value, kind: Type) -> Value:
        source = x.type
        if source.is_float != kind.is_float:
            operation = f"fpto{kind.kind}i" if source.is_float else f"{source.kind}itofp"
        elif source.bits == kind.bits:
            return Value(self, kind, x.name)
        elif source.bits > kind.bits:
            operation = "fptrunc" if kind.is_float else "trunc"
        else:
            operation = {"f": "fpext", "s": "sext", "u": "zext"}[source.kind]
        return self.pure(kind, f"{operation} {x} to {kind}")

    def bitcast(self, x: Value, kind: Type) -> Value:
        if str(x.type) == str(kind):
            return Value(self, kind, x.name)
        return self.pure(kind, f"bitcast {x} to {kind}")

    def _call_text(self, name: str, returns: Type | None, arguments: Sequence[Value]) -> str:
        kinds = ", ".join([argument.type.text for argument in arguments])
        self.declarations.add(f"declare {returns or 'void'} @{name}({kinds})")
        return f"call {returns or 'void'} @{name}({', '.join(map(str, arguments))})"

    def call(self, name: str, returns: Type, *arguments: Value) -> Value:
        """Call an external function, or an intrinsic that touches memory."""
        return self.effect(returns, self._call_text(name, returns, arguments))

    def call_void(self, name: str, *arguments: Value) -> None:
        self.statement(self._call_text(name, None, arguments))

    def intrinsic(self, name: str, first: Value, *rest: Operand) -> Value:
        """A pure intrinsic whose operands and result share one type, such as sqrt or fma."""
        arguments = [first, *(self.value(operand, first.type) for operand in rest)]
        text = self._call_text(f"llvm.{name}.{first.type.suffix}", first.type, arguments)
        return self.pure(first.type, text)

    @overload
    def max(self, left: Value, right: Operand) -> Value: ...
    @overload
    def max(self, left: Int, right: Int) -> Int: ...
    def max(self, left: Operand, right: Operand) -> Operand:
        """The greater. For floats this is x86's instruction: a NaN on either side gives `right`."""
        return self._extreme("max", left, right)

    @overload
    def min(self, left: Value, right: Operand) -> Value: ...
    @overload
    def min(self, left: Int, right: Int) -> Int: ...
    def min(self, left: Operand, right: Operand) -> Operand:
        return self._extreme("min", left, right)

    def extreme_or_nan(self, which: str, left: Value, right: Value) -> Value:
        """The `max` or `min`. A NaN on either side is kept."""
        extreme = self.max(left, right) if which == "max" else self.min(left, right)
        return self.select(left.eq(left), extreme, left) if left.type.is_float else extreme

    def _extreme(self, which: str, left: Operand, right: Operand) -> Operand:
        if not isinstance(left, Value) and not isinstance(right, Value):
            return max(left, right) if which == "max" else min(left, right)
        left, right = self._pair(left, right)
        if left.type.is_float:
            return self.select(left > right if which == "max" else left < right, left, right)
        return self.intrinsic(left.type.kind + which, left, right)

    def load(self, address: Value, kind: Type, alignment: int = 0) -> Value:
        """A value from memory, aligned to its element unless less is given."""
        return self.effect(kind, f"load {kind}, {address}, align {alignment or kind.size}")

    def reload(self, address: Value, kind: Type) -> Value:
        """Load what will be updated in place.

        After a plain load, LLVM turns a running maximum into a masked store, which is far slower.
        """
        return self.effect(kind, f"load volatile {kind}, {address}, align {kind.size}")

    def store(self, address: Value, x: Value) -> None:
        self.statement(f"store {x}, {address}, align {x.type.size}")

    # Control flow

    def var(self, initial: Operand, kind: Type = I64) -> Var:
        variable = Var(self.value(initial, kind))
        self._scopes[-1].variables.append(variable)
        return variable

    @contextmanager
    def when(self, condition: Value | bool, *, rarely: bool = False) -> Iterator[None]:
        """Run the body if `condition` holds. Values leave it only through `Var`s."""
        if not isinstance(condition, Value):
            if condition:
                yield
                return
            condition = self.constant(BOOL, condition)
        body, after, skipped_from = self._fresh("then"), self._fresh("endif"), self._block
        before = {variable: variable.value for variable in self._live()}
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' * rarely
        self.statement(f"br {condition}, label %{body}, label %{after}{weights}")
        self._start(body)
        with self._scope():
            yield
        taken_from = self._block
        self.statement(f"br label %{after}")
        self._start(after)
        for variable, old in before.items():
            if variable.value is not old:
                edges = f"[{old.name}, %{skipped_from}], [{variable.value.name}, %{taken_from}]"
                variable.value = self.effect(old.type, f"phi {old.type} {edges}")

    @contextmanager
    def repeat(self) -> Iterator[Var]:
        """Run the body, and again while the yielded flag is true at its end. It starts true."""
        head, after, entered_from = self._fresh("loop"), self._fresh("endloop"), self._block
        self.statement(f"br label %{head}")
        self._start(head)
        phis: list[str] = []
        self._lines.append(phis)
        carried = []
        for variable in self._live():
            initial = variable.value
            variable.value = Value(self, initial.type, self._fresh("%v"))
            carried.append((variable, initial, variable.value))
        with self._scope():
            again = self.var(True, BOOL)
            yield again
        for variable, initial, phi in carried:
            if variable.value is phi:
                self._aliases[phi.name], variable.value = initial.name, initial
            else:
                edges = (
                    f"[{initial.name}, %{entered_from}], [{variable.value.name}, %{self._block}]"
                )
                phis.append(f"  {phi.name} = phi {phi.type} {edges}")
        self.statement(f"br {again.value}, label %{head}, label %{after}")
        self._start(after)

    @contextmanager
    def loop(
        self, start: Int, stop: Int, step: Int = 1, *, never_empty: bool = False
    ) -> Iterator[Int]:
        """`for i in range(start, stop, step)`, with a positive step. One known pass is no loop."""
        known = all(isinstance(number, int) for number in (start, stop, step))
        if known and start < stop <= start + step:
            yield start
            return
        with self._scope() if never_empty or _known_true(start < stop) else self.when(start < stop):
            counter = self.var(start)
            with self.repeat() as again:
                index = counter.value
                yield index
                counter.value = self.pure(I64, f"add nsw {index}, {self.value(step, I64).name}")
                again.value = counter.value < stop

    @contextmanager
    def grid(self, begin: Value, end: Value, extents: Sequence[Int]) -> Iterator[list[Int]]:
        """Walk items `begin` to `end` of a C-ordered grid, dividing only once a row of it.

        The first extent is never read, so it may be left unknown.
        """
        moving = [0] + [i for i, n in enumerate(extents) if i and not _known_true(n <= 1)]
        item = self.var(begin)
        with self.when(begin < end), self.repeat() as again:
            coordinates: list[Int] = [0] * len(extents)
            rest = item.value
            for axis in reversed(moving[1:]):
                rest, coordinates[axis] = rest // extents[axis], rest % extents[axis]
            coordinates[0] = rest
            first, count = coordinates[moving[-1]], end - item.value
            if len(moving) > 1:
                count = self.min(count, extents[moving[-1]] - first)
            with self.loop(first, first + count) as coordinates[moving[-1]]:
                yield coordinates
            item.value = item.value + count
            again.value = item.value < end

    # Assembling the text

    def definition(self) -> str:
        """The function's text. It returns `result`."""
        groups = ([item] if isinstance(item, str) else item for item in self._lines)
        returned = "void" if self.result is None else self.result
        body = "\n".join([*itertools.chain.from_iterable(groups), f"  ret {returned}"])
        if self._aliases:
            body = re.sub(r"%v\d+", lambda match: self._resolve(match[0]), body)
        kind = "void" if self.result is None else self.result.type
        head = f"define {'internal ' * self.internal}{kind} @{self.name}"
        return f"{head}({', '.join(map(str, self.parameters))}) nounwind {{\n{body}\n}}\n"

    def _resolve(self, name: str) -> str:
        while name in self._aliases:
            name = self._aliases[name]
        return name

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def _start(self, label: str) -> None:
        self._block = label
        self._lines.append(f"{label}:")

    def _live(self) -> list[Var]:
        return [variable for scope in self._scopes for variable in scope.variables]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        self._scopes.pop()


def _known_true(condition: Value | bool) -> bool:
    return condition is True


def module(*builders: Builder) -> str:
    """Functions and the declarations that they need, as the text of one module."""
    defined = {builder.name for builder in builders}
    lines = {line for builder in builders for line in builder.declarations}
    needed = [line for line in lines if line.partition("@")[2].partition("(")[0] not in defined]
    return "\n".join([*(builder.definition() for builder in builders), *sorted(needed), ""])
