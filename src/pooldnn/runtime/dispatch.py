"""Choosing an implementation, and saying why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import module
from pooldnn.core import checks
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.errors import Status, Unimplemented, invalid, own_memory_errors
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.kernel.plan import Plan, cost
from pooldnn.kernel.program import KernelProgram
from pooldnn.runtime.engine import Engine, isas_of, logged_by, registered_on
from pooldnn.runtime.environment import log
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.implementation import Argument, Implementation, definition_of
from pooldnn.runtime.native import scratch_stride
from pooldnn.runtime.tuned import Tuned, adds_nothing


@dataclass(frozen=True)
class Candidate:
    """An implementation's answer to a problem: `success`, or `unimplemented` and a reason."""

    name: str
    status: Status
    reason: str | None


def _ranking(desc: Descriptor, engine: Engine) -> list[Implementation]:
    checks.instance("desc", desc, Descriptor)  # type: ignore[type-abstract]
    checks.instance("engine", engine, Engine)
    ours = definition_of(desc).ranking(isas_of(engine))
    return [*registered_on(engine), *(impl for impl in ours if not adds_nothing(impl))]


def _ask(impl: Implementation, desc: Descriptor) -> Candidate:
    reason = impl.declines(desc)
    if not isinstance(reason, str | None):
        raise invalid(f"{impl.name}.declines()", reason, "must be a sentence, or None to accept")
    return Candidate(impl.name, Status.success if reason is None else Status.unimplemented, reason)


def candidates(desc: Descriptor, engine: Engine | None = None) -> list[Candidate]:
    """Every implementation's answer to `desc`, in rank order."""
    return [_ask(impl, desc) for impl in _ranking(desc, Engine() if engine is None else engine)]


def _strategy_rows(impl: Tuned, desc: Descriptor, width: int) -> Iterator[str]:
    chosen = impl.plan(desc).name
    for name, answer in impl.answers(desc).items():
        if isinstance(answer, Plan):
            status = "cheapest" if name == chosen and not impl.strategy else "possible"
            status = "forced" if name == impl.strategy else status
            yield f"{'  ' + name:{width}}  {status:8}  About {cost(answer):,.0f} cycles an image."
        else:
            yield f"{'  ' + name:{width}}  declines  {answer}"


class PrimitiveDesc:
    """A problem and the first implementation that accepts it. Making one compiles nothing.

    With `impl`, only implementations whose names contain that text are asked. With
    `strategy`, only those that have a strategy of that name, which then runs whatever its cost.
    """

    def __init__(
        self,
        desc: Descriptor,
        engine: Engine | None = None,
        *,
        impl: str | None = None,
        strategy: str | None = None,
    ) -> None:
        self._desc, self._engine = desc, Engine() if engine is None else engine
        self._ranking, self._strategy = _ranking(desc, self.engine), strategy
        if strategy is not None:
            checks.instance("strategy", strategy, str)
            tuned = (other for other in self._ranking if isinstance(other, Tuned))
            self._ranking = [replace(other, strategy=strategy) for other in tuned]
        self._filter = "" if impl is None else checks.instance("impl", impl, str)
        refusals = []
        for rank, answer in self._answers(0):
            if answer.reason is None:
                self._rank = rank
                return
            refusals.append(f"\n  {answer.name}: {answer.reason}")
        if not refusals:
            names = ", ".join(other.name for other in self._ranking)
            raise Unimplemented(f"impl={impl!r} is in no candidate's name: {names}")
        raise Unimplemented(f"every candidate declines {desc!r}:{''.join(refusals)}")

    def _answers(self, start: int) -> Iterator[tuple[int, Candidate]]:
        # A whole name means itself, though `jit_direct:avx512_vnni` holds `jit_direct:avx512`.
        is_whole = any(impl.name == self._filter for impl in self._ranking)
        for rank, impl in enumerate(self._ranking):
            matches = impl.name == self._filter if is_whole else self._filter in impl.name
            if rank >= start and matches:
                answer = _ask(impl, self.desc)
                if "dispatch" in logged_by(self.engine):
                    log.info("pooldnn,dispatch,%s,%s", impl.name, answer.reason or "chosen")
                yield rank, answer

    @property
    def desc(self) -> Descriptor:
        """The problem."""
        return self._desc

    @property
    def engine(self) -> Engine:
        """Where it runs."""
        return self._engine

    @property
    def _impl(self) -> Implementation:
        return self._ranking[self._rank]

    @cached_property
    def _program(self) -> KernelProgram | None:
        return self._impl.program(self.desc) if isinstance(self._impl, Tuned) else None

    @cached_property
    def _arguments(self) -> Mapping[str, Argument]:
        return definition_of(self.desc).arguments(self.desc, self._impl)

    @property
    def impl_name(self) -> str:
        """The chosen implementation, as `family:isa`."""
        return self._impl.name

    @property
    def src_desc(self) -> MemoryDesc:
        """The input; in backward, also diff_src."""
        return self.desc.src_desc

    @property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved; in backward, diff_dst."""
        return self.desc.dst_desc

    @property
    def workspace_desc(self) -> MemoryDesc | None:
        """What forward training saves for backward, or None when nothing is needed."""
        return self.desc.workspace_desc

    def next_impl(self) -> PrimitiveDesc | None:
        """The same problem on the next implementation that accepts it, or None."""
        for rank, answer in self._answers(self._rank + 1):
            if answer.reason is None:
                following = object.__new__(type(self))
                vars(following).update(vars(self), _rank=rank)
                for cached in "_program", "_arguments":
                    vars(following).pop(cached, None)
                return following
        return None

    def backward(self, *, impl: str | None = None) -> PrimitiveDesc:
        """The gradient of this forward-training problem, dispatched afresh."""
        if (gradient := definition_of(self.desc).backward) is None:
            raise Unimplemented(f"{type(self.desc).__name__} has no backward")
        return PrimitiveDesc(gradient(self.desc), self.engine, impl=impl)

    @own_memory_errors()
    @default_mode()
    def pack_weights(self, weights: Any, bias: Any = None) -> Any:
        """Weights in PyTorch's order, and a bias, in the form that this implementation reads."""
        if (pack := definition_of(self.desc).pack_weights) is None:
            raise Unimplemented(f"{type(self.desc).__name__} takes no weights")
        return pack(self.desc, self._impl, weights, bias)

    def scratchpad_size(self, num_threads: int | None = None) -> int:
        """The bytes that `bind(scratchpad=...)` needs for this many threads, or the engine's."""
        threads = self.engine.threads if num_threads is None else num_threads
        each = scratch_stride(self._program) if self._program else 0
        return checks.integer("num_threads", threads) * each

    def explain(self) -> str:
        """Every candidate and its answer, as a table. Under the chosen one stand its strategies."""
        width = max(len(impl.name) for impl in self._ranking)
        rows = [f"{'implementation':{width}}  status    reason"]
        for rank, impl in enumerate(self._ranking):
            reason = impl.declines(self.desc)
            status = "chosen" if rank == self._rank else "accepts" if reason is None else "declines"
            rows.append(f"{impl.name:{max(width, 14)}}  {status:8}  {reason or ''}".rstrip())
            if rank == self._rank and isinstance(impl, Tuned):
                rows += _strategy_rows(impl, self.desc, max(width, 14))
        return "\n".join(rows)

    @default_mode()
    def source(self, kind: str = "ir") -> str:
        """The kernel as LLVM IR (`ir`) or assembly (`asm`). It needs no such hardware."""
        if not isinstance(kind, str) or kind not in ("ir", "asm"):
            raise invalid("kind", kind, "must be ir or asm")
        if self._program is None:
            raise Unimplemented(f"{self.impl_name} is not generated code, so it has no {kind}")
        ir = module(self._program.builder())
        return ir if kind == "ir" else llvm.assembly(ir, self._program.isa)

    def __getstate__(self) -> dict[str, Any]:
        """What was asked for, and the name of the answer. Plans change between releases."""
        asked = {name: vars(self)[name] for name in ("_desc", "_engine", "_filter", "_strategy")}
        return asked | {"chosen": self.impl_name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The same implementation if it still accepts, and otherwise the first that does."""
        chosen = state["chosen"]
        options = {"impl": state["_filter"], "strategy": state["_strategy"]}
        PrimitiveDesc.__init__(self, state["_desc"], state["_engine"], **options)
        if self.impl_name != chosen:
            later = self._answers(self._rank + 1)
            ranks = (rank for rank, answer in later if answer.name == chosen and not answer.reason)
            self._rank = next(ranks, self._rank)

    def __repr__(self) -> str:
        return f"PrimitiveDesc({self.desc!r}, impl={self.impl_name!r})"


def implementation_of(pd: PrimitiveDesc) -> Implementation:
    return pd._impl  # noqa: SLF001


def ranking_of(pd: PrimitiveDesc) -> list[Implementation]:
    return pd._ranking  # noqa: SLF001


def program_of(pd: PrimitiveDesc) -> KernelProgram | None:
    """The kernel's program, or None unless it is generated."""
    return pd._program  # noqa: SLF001


def arguments_of(pd: PrimitiveDesc) -> Mapping[str, Argument]:
    return pd._arguments  # noqa: SLF001
