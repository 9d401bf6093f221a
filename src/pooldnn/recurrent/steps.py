"""The recurrent kernel: an item takes a few sequences of one direction through all steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import Strip, shape_for, strips
from pooldnn.codegen.values import I16, I64, U64, Int, Type, Value
from pooldnn.core.blocks import Blocks
from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.formula import Argument
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.symbols import same
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.block_tile import LEAST_GAIN, BlockTile, why_too_few
from pooldnn.kernel.formula import emit
from pooldnn.kernel.output import Destination
from pooldnn.kernel.plan import Item, KernelBuilder, Plan, Refusal
from pooldnn.kernel.scaling import scale_row, scaling_cycles
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, WeightsShape
from pooldnn.kernel.view import Tensor, View, views_of
from pooldnn.matrix_product.weights import PackedLayout
from pooldnn.recurrent.cells import CELLS, Kind, Phase, Row, phases_of
from pooldnn.recurrent.desc import RnnDesc, backward_sides, size_of
from pooldnn.recurrent.weights import PackedPhases

_TILE_ROWS = 6
_FEW_TILES, _MANY_TILES, _CACHED_BYTES = 2, 8, 1 << 20  # of an item, by the size of its weights
_GATE_CYCLES = 12  # for a vector


@dataclass(frozen=True)
class Problem:
    isa: Isa
    views: tuple[View, ...]
    stage: OutputStage
    kind: Kind
    steps: int
    batch: int
    size: int
    is_backward: tuple[bool, ...]
    phases: tuple[tuple[Phase, ...], ...]  # of each direction, or once if theirs are the same

    planes = ()

    @classmethod
    def of(cls, desc: RnnDesc, isa: Isa) -> Problem:
        (steps, batch, _), stage, sides = desc.src.dims, stage_of(desc), backward_sides(desc)
        phases = dict.fromkeys(phases_of(desc, side, stage.real) for side in range(len(sides)))
        views = *views_of(tensors_of(desc), 0), View("weights", stage.real)
        sizes = RunTime(steps), 1 if same(batch, 1) else RunTime(batch), size_of(desc)
        return cls(isa, views, stage, CELLS[desc.cell], *sizes, sides, tuple(phases))

    @property
    def real(self) -> Type:
        return storage(self.stage.real)

    @property
    def columns(self) -> int:
        """The columns of a step's first product."""
        return len(self.phases[0][0].gates) * self.size

    @property
    def label(self) -> str:
        return f"rnn{self.kind.gates}_{self.stage.real}"


@dataclass(frozen=True)
class Steps(Plan):
    """Scratch has a line for each sequence: its rows by `Row`, up to the sums of the gates."""

    name = "steps"

    problem: Problem
    tile: MatrixTile
    sequences: Split

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        shape = WeightsShape(problem.columns, 1, 1)
        return cls.around(problem, MatrixTile.best(problem.isa, problem.real, shape, _TILE_ROWS))

    @classmethod
    def around(cls, problem: Problem, tile: MatrixTile) -> Self:
        if type(problem.batch) is int:
            return cls(problem, replace(tile, rows=1), Split(1, 1))
        is_cached = problem.kind.gates * problem.size**2 * problem.real.size <= _CACHED_BYTES
        most = tile.rows * (_FEW_TILES if is_cached else _MANY_TILES)
        each = Split.evenly(problem.batch, most, tile.rows).size
        return cls(problem, tile, Split(problem.batch, RunTime(each)))

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as work:
            item = _Item(b, self, work)
            item.start()
            for side, phases in enumerate(self.problem.phases):
                is_own = len(self.problem.phases) == 1 or b.compare("eq", item.side, side)
                with b.when(is_own), b.loop(0, self.problem.steps, never_empty=True) as turn:
                    item.step(turn, phases)
            item.finish()

    @property
    def layout(self) -> PackedPhases:
        size, real = self.problem.size, self.problem.stage.real
        columns = (len(phase.gates) * size for phase in self.problem.phases[0])
        form = self.tile.panel if isinstance(self.tile, BlockTile) else real
        phases = (
            PackedLayout(real, form, each, size, self.tile.width, self.tile.depth)
            for each in columns
        )
        return PackedPhases(len(self.problem.is_backward), tuple(phases))

    @property
    def state_room(self) -> int:
        return round_up(round_up(self.problem.size, self.tile.depth), CACHE_LINE)

    @property
    def line(self) -> int:
        """The elements of a line, with room for a last panel, and so that cache sets differ."""
        sums = self.problem.kind.gates * self.problem.size + self.tile.width
        return round_up(Row.SUM * self.state_room + sums, CACHE_LINE) + CACHE_LINE // 4

    @property
    def scratch_bytes(self) -> int:
        return (self.sequences.size + self.tile.rows) * self.line * self.problem.real.size

    @property
    def grid(self) -> tuple[int, int]:
        return len(self.problem.is_backward), self.sequences.count

    @property
    def cycles(self) -> float:
        problem, tile = self.problem, self.tile
        columns = problem.kind.gates * problem.size
        step = tile.cycles(problem.batch, tile.steps(problem.size)) * ceil_div(columns, tile.width)
        step += problem.batch * ceil_div(columns, tile.lanes) * _GATE_CYCLES
        return step * problem.steps * len(problem.is_backward)


@dataclass(frozen=True)
class IntegerSteps(Steps):
    """Each step first scales the states that it multiplies to 16-bit integers."""

    name, rounds_inputs = "integer_steps", True

    tile: BlockTile

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        if refusal := why_too_few(problem.size):
            return refusal
        blocks = Blocks.of_words(problem.size)
        tile = BlockTile.of(problem.isa, blocks, I16, problem.columns, _TILE_ROWS)
        return cls.around(problem, tile)

    @property
    def cycles(self) -> float:
        """The floats' estimate, times a ratio that holds for any batch, as packing must."""
        floats: Any = Steps.of(problem := self.problem)
        many = replace(problem, batch=RunTime(_TILE_ROWS), steps=1, is_backward=(False,))
        ours, theirs = (Steps(many, each.tile, self.sequences).cycles for each in (self, floats))
        ours += _TILE_ROWS * scaling_cycles(self.tile, problem.size, self.tile.lanes)
        return float(floats.cycles * ours / theirs * LEAST_GAIN)


class _Item:
    def __init__(self, b: KernelBuilder, plan: Steps, work: Item) -> None:
        self.b, self.plan, problem = b, plan, plan.problem
        self.side, block = work.coordinates
        self.first, self.count = block * plan.sequences.size, plan.sequences.length(b, block)
        self.real, self.size = problem.real, problem.size
        self.shape = shape_for(b.isa, self.real.size, self.size, 1)
        self.tensors = {each.view.name: each for each in work.tensors}
        src, dst, *others = work.tensors
        operands = [each for each in others if each.view.name.startswith("operand")]
        self.src = src.shifted(0, self.first, self.side * problem.kind.gates * self.size)
        corner = 0, self.first, self.side * self.size
        self.dst = Destination(problem.stage, dst, operands, 2).shifted(*corner)
        self.states = states.shifted(*corner) if (states := self.tensors.get("states")) else None
        self.weights = self.tensors["weights"].address.at(self.side * plan.layout.starts[-1])

    def start(self) -> None:
        for sequence, column, strip in self._each():
            for row in range(self.plan.problem.kind.states):
                place = row, sequence, column
                x = self._real(strip, self.states, place) if self.states else self._zeros
                strip.store(self._at(row, sequence, column), x)

    def step(self, turn: Int, phases: tuple[Phase, ...]) -> None:
        b, problem, time = self.b, self.plan.problem, turn
        if any(problem.is_backward):
            time = problem.steps - 1 - turn
            if len(problem.is_backward) > 1:
                time = b.select(b.compare("eq", self.side, 0), turn, time)
        for number, phase in enumerate(phases):
            self._multiply(number, phase, turn)
            for sequence, column, strip in self._each():
                is_running = self._is_longer(sequence, time)
                with b.when(is_running):
                    self._activate(phase, strip, (time, sequence, column))
                if phase is phases[-1]:
                    self._give(strip, Row.HIDDEN, (time, sequence, column), is_running)

    def finish(self) -> None:
        for sequence, column, strip in self._each():
            for row in range(self.plan.problem.kind.states):
                place = self.plan.problem.steps + row, sequence, column
                self._give(strip, row, place, self._is_longer(sequence, 0))

    def _multiply(self, number: int, phase: Phase, turn: Int) -> None:
        """Make a phase's sums. Odd turns take the panels backwards, to find some cached."""
        b, tile, layout = self.b, self.plan.tile, self.plan.layout.phases[number]
        weights = self.weights.at(self.plan.layout.starts[number])
        end, factor = round_up(layout.columns, tile.width), phase.factor
        if isinstance(tile, BlockTile):
            with b.loop(0, self.count, never_empty=True) as row:
                floats, scaled = self._at(factor, row, 0), self._at(Row.SCALED, row, 0)
                scale_row(b, tile, floats, scaled, self.size)
            factor = Row.SCALED
        with b.loop(0, end, tile.width) as count:
            column = b.select(b.compare("eq", turn & 1, 0), count, end - tile.width - count)
            bias, panel = weights.at(column, self.real), weights.at(layout.offset(column, 0))
            for first, height in tile.each(b, self.count):
                rows = [first + row for row in tile.rows_from(b, first, height, self.count)]
                for sums in tile.zeros(b, height, tile.width):
                    lanes = tile.columns_from(sums.first)
                    for lane, *totals in zip(lanes, *sums.rows, strict=True):
                        start = sums.strip.load(bias.at(lane, self.real), self.real)
                        for total in totals:
                            total.value = start
                    factors = [self._at(factor, row, 0) for row in rows]
                    tile.accumulate(sums, factors, panel, tile.steps(self.size))
                    gate = Row.SUM + phase.gates.start
                    tile.store(sums, [self._at(gate, row, column) for row in rows])

    def _activate(self, phase: Phase, strip: Strip, place: tuple[Int, Int, Int]) -> None:
        time, sequence, column = place

        def load(argument: Argument) -> Value:
            if (row := argument.index) >= Row.PEEPHOLE:
                peepholes = self.weights.at(self.plan.layout.starts[-2])
                own = peepholes.at((row - Row.PEEPHOLE) * self.size + column, self.real)
                return strip.load(own, self.real)
            if row >= Row.INPUT:
                gate = (row - Row.INPUT) * self.size
                return self._real(strip, self.src, (time, sequence, gate + column))
            return strip.padded.load(self._at(row, sequence, column), self.real)

        for row, formula in phase.results:
            strip.padded.store(self._at(row, sequence, column), emit(self.b, formula, load))

    def _give(self, strip: Strip, row: int, place: tuple[Int, ...], counts: Value | bool) -> None:
        x = strip.padded.load(self._at(row, *place[1:]), self.real)
        x = self.b.select(counts, x, self._zeros) if isinstance(counts, Value) else x
        self.dst.store(strip, place, x)

    def _each(self) -> Iterator[tuple[Int, Int, Strip]]:
        with self.b.loop(0, self.count, never_empty=True) as sequence:
            for column, strip in strips(self.b, self.shape, 0, self.size):
                yield sequence, column, strip

    def _is_longer(self, sequence: Int, time: Int) -> Value | bool:
        if not (lengths := self.tensors.get("lengths")):
            return True
        length = self.b.load(lengths.at(0, self.first + sequence), lengths.view.element)
        return (length if length.type == U64 else length.to(I64)) > time

    def _at(self, row: int, sequence: Int, column: Int) -> Value:
        start = min(row, Row.SUM) * self.plan.state_room + max(row - Row.SUM, 0) * self.size
        line = self.b.scratch.at(sequence * self.plan.line, self.real)
        return line.at(column, self.real).at(start, self.real)

    def _real(self, strip: Strip, tensor: Tensor, place: tuple[Int, ...]) -> Value:
        return to_float(self.b, tensor.load(strip, place, 2), tensor.view.dtype, self.real)

    @property
    def _zeros(self) -> Value:
        return self.b.constant(self.real.like(self.shape), 0)
