"""The results of `bench`, as lines, JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Literal

HEADING = f"{'status':8}  {'implementation':18}  {'median µs':>10}  {'GB/s':>6}  problem"
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Measurement:
    """One row of a report."""

    problem: str
    name: str
    repeats: int
    alg: str
    tag: str
    dt: str
    threads: int
    status: Literal["passed", "mismatch", "skipped", "failed"] = "passed"
    impl: str | None = None
    min_us: float | None = None
    median_us: float | None = None
    gb_per_s: float | None = None
    reason: str | None = None


def as_line(result: Measurement) -> str:
    timing = f"{result.median_us:10.1f}  {result.gb_per_s:6.1f}" if result.median_us else ""
    repeats = f"×{result.repeats}" if result.repeats > 1 else ""
    label = "  ".join(filter(None, (result.problem, result.name, repeats)))
    line = f"{result.status:8}  {result.impl or '':18}  {timing:18}  {label}"
    return f"{line}\n{'':10}{result.reason}" if result.reason else line


def as_json(results: Sequence[Measurement]) -> str:
    return json.dumps([asdict(result) for result in results], indent=2, ensure_ascii=False) + "\n"


def as_csv(results: Sequence[Measurement]) -> str:
    text = io.StringIO()
    # Quoting all text keeps a name whole in a spreadsheet that splits at semicolons too.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    text.write(",".join(field.name for field in fields(Measurement)) + "\n")
    for result in results:
        is_formula = result.name.lstrip().startswith(_FORMULA_STARTS)
        writer.writerow(asdict(replace(result, name="'" * is_formula + result.name)).values())
    return text.getvalue()
