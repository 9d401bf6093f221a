"""The medians of several saved runs of one suite."""

import json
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
    runs = [list(_figures(result)) for result in results]
    kinds = {(r["suite"], r["threads"], len(run)) for r, run in zip(results, runs, strict=True)}
    if len(kinds) > 1:
        raise SystemExit(f"these runs differ in suite, threads or cases: {sorted(kinds)}")
    for figures in zip(*runs, strict=True):  # by place: names may repeat, or hold a time
        yield sorted(figures, key=lambda figure: figure.value)[(len(figures) - 1) // 2]
