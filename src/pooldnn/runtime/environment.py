"""The environment variables. Each `Engine` reads them when it is made."""

from __future__ import annotations

import logging
import os

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import ANY, at_or_below
from pooldnn.core import checks
from pooldnn.core.cpus import usable_cpus
from pooldnn.core.errors import invalid
from pooldnn.runtime.words import MAX_THREADS

log = logging.getLogger("pooldnn")

_TOPICS = frozenset({"dispatch", "profile_create", "profile_exec"})
_LEVELS = {topic: frozenset({topic}) for topic in sorted(_TOPICS)}
_LEVELS |= {"all": _TOPICS, "none": frozenset(), "0": frozenset()}


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def default_isa() -> str:
    """The host's best ISA that POOLDNN_MAX_CPU_ISA allows."""
    usable = llvm.host_isas()
    if cap := _setting("POOLDNN_MAX_CPU_ISA"):
        allowed = at_or_below(cap, "POOLDNN_MAX_CPU_ISA")
        if allowed and allowed[0].arch != llvm.host_arch():
            raise invalid("POOLDNN_MAX_CPU_ISA", cap, f"is no ISA of this {llvm.host_arch()} host")
        usable = tuple(isa for isa in usable if isa in allowed)
    return usable[0].name if usable else ANY


def default_threads() -> int:
    if text := _setting("POOLDNN_NUM_THREADS"):
        number = int(text) if text.isdecimal() and len(text) < 20 else text
        return checks.integer("POOLDNN_NUM_THREADS", number, 1, MAX_THREADS)
    # Pools of workers set this one. It is not ours, so a value that makes no sense is no error.
    first = _setting("OMP_NUM_THREADS").partition(",")[0].strip()
    share = int(first) if first.isdecimal() and len(first) < 20 else 0
    return min(usable_cpus(), share or MAX_THREADS, MAX_THREADS)


def verbose_topics() -> frozenset[str]:
    """What POOLDNN_VERBOSE asks to log. Asking is enough to see it, with logging not set up."""
    topics: frozenset[str] = frozenset()
    for level in filter(None, map(str.strip, _setting("POOLDNN_VERBOSE").split(","))):
        if level not in _LEVELS:
            raise invalid("POOLDNN_VERBOSE", level, f"must be among {', '.join(_LEVELS)}")
        topics |= _LEVELS[level]
    if topics:
        log.setLevel(logging.INFO)
        if not log.hasHandlers():
            log.addHandler(logging.StreamHandler())
    return topics
