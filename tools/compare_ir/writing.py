"""Writes each problem's IR, with the pooldnn that is first on the path: FOLDER PATTERN SOURCES."""

import os
import re
import sys
from pathlib import Path

import pooldnn as dnn
from tools.compare_ir.problems import problems


def kernel_text(describe, target):
    """The IR under a comment that says whose it is. The reference has only the comment."""
    try:
        desc, engine = describe(), dnn.Engine(isa=target, threads=1)
    except (AttributeError, dnn.InvalidArguments):
        return "; unknown to this commit\n"
    pd = dnn.PrimitiveDesc(desc, engine)
    header = f"; {pd.impl_name}, {pd.scratchpad_size(1)} bytes of scratch\n"
    return header if pd.impl_name.startswith("ref") else header + pd.source("ir")


def write(folder, pattern):
    """Print the matching names, and write the files that `folder` lacks."""
    for name, problem in problems().items():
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
