"""Writes each problem's IR, with the pooldnn that is first on the path: FOLDER PATTERN SOURCES."""

import os
import re
import sys
from functools import partial
from pathlib import Path

import pooldnn as dnn
from pooldnn.codegen.builder import module
from pooldnn.runtime.dispatch import implementation_of
from pooldnn.runtime.tuned import Tuned
from tools.compare_ir.filters import filters
from tools.compare_ir.problems import problems


def _program_of(describe, engine):
    pd = dnn.PrimitiveDesc(describe(), engine)
    impl = implementation_of(pd)
    return impl.program(pd.desc) if isinstance(impl, Tuned) else None


def programs():
    """By name: a function from an engine to the program, or to None, and the target."""
    described = problems().items()
    return {name: (partial(_program_of, desc), isa) for name, (desc, isa) in described} | filters()


def kernel_text(program_for, target):
    """The IR under a comment that says whose it is. The reference has only the comment."""
    try:
        program = program_for(dnn.Engine(isa=target, threads=1))
    except (AttributeError, ImportError, dnn.InvalidArguments):
        return "; unknown to this commit\n"
    if program is None:
        return "; the reference\n"
    needs = f"{program.items} items, {program.scratch_bytes} bytes of scratch"
    return f"; {program.plan.name}:{program.isa.name}, {needs}\n{module(program.builder())}"


def write(folder, pattern):
    """Print the matching names, and write the files that `folder` lacks."""
    for name, problem in programs().items():
        if re.search(pattern, name):
            print(name, flush=True)
            if not (path := folder / f"{name}.ll").exists():
                unfinished = path.with_suffix(f".{os.getpid()}")  # both sides may share a cache
                unfinished.write_text(kernel_text(*problem))
                unfinished.replace(path)


if __name__ == "__main__":
    folder, pattern, sources = sys.argv[1:]
    if not Path(dnn.__file__).is_relative_to(sources):
        sys.exit(f"pooldnn came from {dnn.__file__}, not from {sources}")
    write(Path(folder), pattern)
