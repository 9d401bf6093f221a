"""`pooldnn bench`: gathering its problems, and measuring each into the reports."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from pooldnn.cli import report
from pooldnn.cli.benchdnn import Problem, parse_problem, read_batch
from pooldnn.cli.output import destination, replacing
from pooldnn.cli.progress import progress_bar
from pooldnn.cli.settings import Settings
from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.runtime.dispatch import candidates
from pooldnn.runtime.engine import Engine


def gathered(texts: Sequence[str], files: Sequence[Path], batch_size: int) -> list[Problem]:
    """The problems of the command line and of its files. A `batch_size` of 0 keeps their own."""
    problems = [*map(_listed_problem, texts), *(p for path in files for p in read_batch(path))]
    if not problems:
        raise InvalidArguments("give a problem, such as mb1ic64_ih112kh3sh2ph1, or --batch FILE")
    if checks.integer("--mb", batch_size, 0):
        return [problem.with_batch(batch_size) for problem in problems]
    return problems


def _listed_problem(text: str) -> Problem:
    try:
        return parse_problem(text)
    except InvalidArguments:
        if os.path.isfile(text):
            raise invalid("problem", text, "is a file; read it with --batch") from None
        raise


def require_implementation(impl: str, engine: Engine) -> None:
    """Refuse a misspelt `--impl`, which would pass as a run in which every problem is skipped."""
    desc = Settings.parse("max", "abx", "f32").describe(parse_problem("ic1iw1kw1"))
    names = [candidate.name for candidate in candidates(desc, engine)]
    if not any(impl in name for name in names):
        raise invalid("--impl", impl, f"is in none of the names {', '.join(names)}")


def measure_all(
    problems: Sequence[Problem],
    measure: Callable[[Problem], report.Measurement],
    csv: Path | None,
    json: Path | None,
    inputs: Sequence[Path],
) -> Counter[str]:
    """Print a line for each problem, write the reports, and count the problems by their status."""
    if csv and json and destination(csv) == destination(json):
        raise InvalidArguments(f"--csv and --json both name {csv}")
    results = []
    with ExitStack() as stack:
        # Opened first, so that a wrong path does not cost a long run.
        reports = [
            (stack.enter_context(replacing(path, inputs)), render)
            for path, render in ((csv, report.as_csv), (json, report.as_json))
            if path
        ]
        print(report.HEADING, flush=True)
        with progress_bar() as progress:
            for problem in progress.track(problems):
                results.append(measure(problem))
                print(report.as_line(results[-1]), flush=True)  # rich keeps this above its bar
        for file, render in reports:
            file.write(render(results).encode())
    return Counter(result.status for result in results)
