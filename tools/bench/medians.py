"""The medians of several saved runs of one suite."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from tools.bench.figures import Figure
from tools.bench.race import Row, means


def _figures(result: dict) -> Iterator[Figure]:
    if "figures" in result:
        yield from (Figure(**figure) for figure in result["figures"])
        return
    rows = [Row(**row) for row in result["rows"]]
    yield from (Figure(f"{row.name} {row.layout}", row.ratio, "x") for row in rows if row.ratio)
    for layout, mean in means(rows).items():
        yield Figure(f"geometric mean, {layout}", mean, "x")


def medians(saved: list[Path]) -> Iterator[Figure]:
    """Each figure as its median run gave it. Of two middle runs, it is the lower."""
    results = [json.loads(path.read_text()) for path in saved]
    if len(kinds := {(result["suite"], result["threads"]) for result in results}) > 1:
        raise SystemExit(f"these are runs of different suites or threads: {sorted(kinds)}")
    runs: dict[str, list[Figure]] = {}
    for result in results:
        for figure in _figures(result):
            runs.setdefault(figure.name, []).append(figure)
    for figures in runs.values():
        middle = statistics.median_low(figure.value for figure in figures)
        yield next(figure for figure in figures if figure.value == middle)
