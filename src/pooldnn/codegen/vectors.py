"""The vector vocabulary: what kernels ask of an ISA. Nothing here reaches past a lane's element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import BOOL, F32, F64, I32, I64, PTR, U8, Int, Type, Value

Offsets = Sequence[int | None]  # for each lane, an element's offset; None is an unused lane

WIDEST_SPAN = 4  # in vectors: further apart than this, lanes are loaded one by one


def floor_power_of_two(number: int) -> int:
    return 1 << number.bit_length() - 1


def ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


class VectorBuilder(Builder):
    def __init__(self, name: str, parameters: Sequence[Type], isa: Isa) -> None:
        super().__init__(name, parameters)
        self.isa = isa

    # Lanes

    def shuffle(self, first: Value, second: Value | None, picks: Offsets) -> Value:
        """Lane i is lane `picks[i]` of the two vectors end to end. None leaves it undefined."""
        lanes = first.type.lanes
        for start, source in (0, first), (lanes, second):
            in_place = all(pick in (None, start + lane) for lane, pick in enumerate(picks))
            if source is not None and in_place and len(picks) == lanes:
                return source
        is_in_halves = self.isa.tuning.shuffles_in_halves and lanes * first.type.size == 32
        if second is not None and is_in_halves:
            shifts = {pick - lane for lane, pick in enumerate(picks) if pick is not None}
            if len(picks) == lanes and len(shifts) == 1 and any(p and p >= lanes for p in picks):
                return self._shift_in_halves(first, second, shifts.pop())
        return self._shuffle(first, second, picks)

    def _shift_in_halves(self, first: Value, second: Value, shift: int) -> Value:
        """One crossing of the halves, which every shift of this pair shares, and one `palignr`.

        Left to itself, LLVM takes up to three slower instructions.
        """
        lanes, kind, half = first.type.lanes, first.type, first.type.lanes // 2
        middle = self.opaque(self._shuffle(first, second, range(half, half + lanes)))
        if shift == half:
            return middle
        bits = Type("u", kind.bits)  # floats have no such instruction
        low, high = (first, middle) if shift < half else (middle, second)
        moved = [(lane - lane % half, lane % half + shift % half) for lane in range(lanes)]
        picks = [start + at if at < half else lanes + start + at - half for start, at in moved]
        return self._shuffle(low.view(bits), high.view(bits), picks).view(kind)

    def opaque(self, x: Value) -> Value:
        """`x` at no cost, but LLVM can neither merge it with other shuffles nor tell its type."""
        other = F32 if x.type.bits == 64 else F64
        hidden = self.bitcast(x, other.vector(x.type.lanes * x.type.size // other.size))
        return self.bitcast(self.intrinsic("arithmetic.fence", hidden), x.type)

    def pinned(self, x: Value) -> Value:
        """`x`, computed here. LLVM would regroup integer sums, or sink a sum into the branch that
        uses it, and run out of registers."""
        if self.isa.arch == "riscv64":
            return x
        widest = self.isa.vector_bytes if "avx512f" in self.isa.features else 32
        if x.type.lanes * x.type.size > min(widest, self.isa.vector_bytes):
            return x  # a split vector has no one register
        register = {"x86_64": "v", "aarch64": "w"}[self.isa.arch]
        text = f'call {x.type} asm sideeffect "", "={register},0"({x}) nounwind'
        return self.effect(x.type, text)

    def _shuffle(self, first: Value, second: Value | None, picks: Offsets) -> Value:
        mask = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        other = f"{first.type} poison" if second is None else second
        text = f"shufflevector {first}, {other}, <{len(picks)} x i32> <{mask}>"
        return self.pure(first.type.vector(len(picks)), text)

    def pick(self, sources: Sequence[tuple[Value, int] | None]) -> Value:
        """A vector from (vector, lane) pairs, out of any number of vectors of one type."""
        vectors = list({source[0].name: source[0] for source in sources if source}.values())
        if len(vectors) <= 2:
            start = {vector.name: i * vector.type.lanes for i, vector in enumerate(vectors)}
            picks = [source and start[source[0].name] + source[1] for source in sources]
            return self.shuffle(vectors[0], vectors[1] if len(vectors) > 1 else None, picks)
        early = {vector.name for vector in vectors[: len(vectors) // 2]}
        sides = [source and int(source[0].name not in early) for source in sources]
        halves = [
            self.pick([s if side == half else None for s, side in zip(sources, sides, strict=True)])
            for half in (0, 1)
        ]
        blend = [None if side is None else side * len(sides) + i for i, side in enumerate(sides)]
        return self.shuffle(halves[0], halves[1], blend)

    def keep(self, x: Value, kept: Sequence[bool], filler: float) -> Value:
        """`x` with `filler` in the lanes that are not kept."""
        picks = [lane if keep else len(kept) + lane for lane, keep in enumerate(kept)]
        return self.shuffle(x, self.constant(x.type, filler), picks)

    def any(self, mask: Value) -> Value:
        return self.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BOOL, mask)

    def fma(self, left: Value, right: Value, addend: Value) -> Value:
        """`left * right + addend`, fused where the ISA can."""
        if self.isa.has_fma:
            return self.intrinsic("fma", left, right, addend)
        return left * right + addend

    def reciprocal(self, x: Value) -> Value:
        """`1 / x` to a rounding, for a finite x other than 0. That of a power of two is exact.

        Eight f64 keep the divider busy for longer than refining an estimate takes.
        """
        if "avx512f" not in self.isa.features or x.type != F64.vector(8):
            return 1 / x
        arguments, one = [x, x, self.constant(U8, -1)], self.constant(x.type, 1)
        y = self.pure(x.type, self._call_text("llvm.x86.avx512.rcp14.pd.512", x.type, arguments))
        error = self.fma(self.pure(x.type, f"fneg {x}"), y, one)
        y = self.fma(y, error, y)
        return self.fma(y, error * error, y)

    @contextmanager
    def unfused(self) -> Iterator[None]:
        """Within it no multiply-add is fused, so floats get the same bits on every ISA."""
        isa, self.isa = self.isa, replace(self.isa, has_fma=False)
        yield
        self.isa = isa

    # Memory

    def load_lanes(self, base: Value, element: Type, offsets: Offsets) -> Value:
        """Read the elements at `offsets`, and nothing outside their span.

        Unused lanes hold zero or an element of the span.
        """
        used = [offset for offset in offsets if offset is not None]
        lanes, low, span = len(offsets), 0, 0
        if all(isinstance(offset, int) for offset in used):  # a stride may be a run-time value
            low, span = min(used), max(used) - min(used) + 1
        if span == 1:
            one = self.load(base.at(low, element), element)
            if len(used) > 1:
                return self.value(one, element.vector(lanes))
        if 1 < span <= WIDEST_SPAN * lanes:
            width = max(lanes, ceil_power_of_two(span))
            run = self._load_run(base.at(low, element), element, span, width)
            in_place = [lane if lane < width else 0 for lane in range(lanes)]
            picks = [in_place[i] if at is None else at - low for i, at in enumerate(offsets)]
            return self.shuffle(run, None, picks)
        vector = self.constant(element.vector(lanes), 0)
        for lane, offset in enumerate(offsets):
            if offset is not None:
                item = one if span == 1 else self.load(base.at(offset, element), element)
                vector = self.pure(vector.type, f"insertelement {vector}, {item}, i64 {lane}")
        return vector

    def _load_run(self, address: Value, element: Type, count: int, lanes: int) -> Value:
        """`count` adjacent elements, then zeros."""
        kind, piece = element.vector(lanes), floor_power_of_two(count)
        if piece < count and element.bits >= (self.isa.tuning.masked_load_bits or 128):
            mask = self.constant(BOOL.like(kind), [lane < count for lane in range(lanes)])
            name = f"llvm.masked.load.{kind.suffix}.p0"
            return self.call(name, kind, address, mask, self.constant(kind, 0))
        run = self.load(address, element.vector(piece))
        if piece < count:
            last = self.load(address.at(count - piece, element), run.type)
            rest = [*range(3 * piece - count, 2 * piece)] + [None] * (2 * piece - count)
            run = self.shuffle(run, last, [*range(piece), *rest])
        zero = self.constant(run.type, 0)
        return self.shuffle(run, zero, [i if i < count else run.type.lanes for i in range(lanes)])

    def store_lanes(self, base: Value, x: Value, offsets: Offsets) -> None:
        """Write each used lane at its offset, and nothing else."""
        used = sorted((at, lane) for lane, at in enumerate(offsets) if at is not None)
        for _, group in groupby(enumerate(used), lambda item: item[1][0] - item[0]):
            run = [pair for _, pair in group]
            self._store_run(base.at(run[0][0], x.type.element), x, [lane for _, lane in run])

    def _store_run(self, address: Value, x: Value, lanes: list[int]) -> None:
        count, piece = len(lanes), floor_power_of_two(len(lanes))
        if piece < count and x.type.bits >= (self.isa.tuning.masked_store_bits or 128):
            unused = x.type.lanes - count
            mask = self.constant(BOOL.like(x.type), [True] * count + [False] * unused)
            x = self.shuffle(x, None, [*lanes] + [None] * unused)
            self.call_void(f"llvm.masked.store.{x.type.suffix}.p0", x, address, mask)
            return
        self.store(address, self.shuffle(x, None, lanes[:piece]))
        if piece < count:
            rest = ceil_power_of_two(count - piece)  # overlaps the first store if it must
            last = address.at(count - rest, x.type.element)
            self.store(last, self.shuffle(x, None, lanes[-rest:]))

    def gather(self, base: Value, element: Type, offsets: Value) -> Value:
        """Read at offsets that are only known at run time."""
        kind, addresses = element.like(offsets.type), base.at(offsets, element)
        name = f"llvm.masked.gather.{kind.suffix}.{addresses.type.suffix}"
        every = self.constant(BOOL.like(kind), True)
        return self.call(name, kind, addresses, every, self.constant(kind, 0))

    def store_past_caches(self, address: Value, x: Value) -> None:
        """At a multiple of the vector's size. Other threads see it only after a fence."""
        alignment = x.type.lanes * x.type.size
        self.statement(f"store {x}, {address}, align {alignment}, !nontemporal !{{i32 1}}")

    def zero_bytes(self, address: Value, count: Int) -> None:
        zero, volatile = self.constant(U8, 0), self.constant(BOOL, False)
        self.call_void("llvm.memset.p0.i64", address, zero, self.value(count, I64), volatile)

    def keep_order(self) -> None:
        """A barrier that LLVM moves no load or store across. It is no instruction."""
        self.statement('fence syncscope("singlethread") seq_cst')

    def prefetch(self, address: Value, *, write: bool = False, level: int = 1) -> None:
        """A hint, which may point anywhere, to fill the cache of that level."""
        options = (self.constant(I32, option) for option in (write, 4 - level, 1))
        self.call_void(f"llvm.prefetch.{PTR.suffix}", address, *options)
