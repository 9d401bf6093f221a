"""Draw saved races: layers as dots around a mean, and networks or arrays as a bar each."""

import json
import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from tools.bench.cases import BLOCKED, LAST, PLANAR
from tools.bench.figures import MEAN
from tools.bench.race import Row, means

_COLOURS = {PLANAR: "#2a78d6", LAST: "#e8772e", BLOCKED: "#1b9e77"}
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
# Text stays text, and the same results give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 10}


def _bars(results):
    """The label, layout, mean and ratios of each."""
    for result in results:
        rows = [Row(**row) for row in result["rows"]]
        threads = f", {result['threads']} threads" * (result["threads"] > 1)
        for layout, mean in means(rows).items():
            ratios = [row.ratio for row in rows if row.layout == layout and row.ratio]
            yield f"{result['suite']}{threads}, {layout.replace('_', '-')}", layout, mean, ratios


@rc_context(_STYLE)
def draw(saved: list[Path], output: Path) -> None:
    results = [json.loads(path.read_text()) for path in saved]
    figure = (_layers if "rows" in results[0] else _cases)(results)
    figure.savefig(output, metadata={"Date": None, "Creator": None})


def _machines(results):
    return ", ".join(dict.fromkeys(f"{r['cpu']} ({r['isa']})" for r in results))


def _cases(results):
    """Several runs of one suite give their median."""
    runs = {}
    for result in results:
        kind = "".join(f", {name}" for name in ("int8", "fast") if result["suite"].endswith(name))
        threads = f", {result['threads']} threads" * (result["threads"] > 1)
        for case in (case for case in result["figures"] if case["name"] != MEAN):
            runs.setdefault((case["name"], kind + threads), []).append(case["value"])
    names = [name for name, _ in runs]
    runs = dict(sorted(runs.items(), key=lambda run: names.index(run[0][0])))
    kinds = list(dict.fromkeys(kind for _, kind in runs))
    colours = [list(_COLOURS.values())[kinds.index(kind) % len(_COLOURS)] for _, kind in runs]
    figure = Figure(figsize=(8, 0.9 + 0.24 * len(runs)), layout="constrained")
    axes = figure.subplots()
    ratios = list(map(statistics.median, runs.values()))
    bars = axes.barh(list(map("".join, runs)), ratios, height=0.7, color=colours)
    axes.bar_label(bars, fmt="%.2f×", padding=3)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.set_ylim(len(runs) - 0.4, -0.6)
    axes.set_xticks([1], ["the peer"])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    peers = "OpenCV, numbagg or bottleneck"
    if results[0]["suite"] != "arrays":
        peers = "the faster of ONNX Runtime and OpenVINO"
    axes.set_title(f"Speed over {peers}, on {_machines(results)}", loc="left", fontsize=10)
    return figure


def _layers(results):
    bars = list(_bars(results))
    figure = Figure(figsize=(8, 1.1 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for line, (_, layout, mean, ratios) in enumerate(bars):
        axes.barh(line, mean - 1, left=1, height=0.66, color=_COLOURS[layout], alpha=0.35)
        axes.scatter(ratios, [line] * len(ratios), s=12, color=_COLOURS[layout], linewidths=0)
        beside = axes.get_yaxis_transform()
        axes.text(1.01, line, f"{mean:.1f}×", transform=beside, va="center", weight="bold")
    everything = [1, *(ratio for *_, ratios in bars for ratio in ratios)]
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}×" for tick in _TICKS])
    axes.set_xlim(min(everything) / 1.25, max(everything) * 1.25)
    axes.set_yticks(range(len(bars)), [label for label, *_ in bars])
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.axvline(1, color="0.3", linewidth=1)
    machines = _machines(results)
    axes.set_title(f"Speed over the fastest peer of each layer, on {machines}", loc="left")
    axes.set_xlabel("A dot is a layer; a bar and its figure are the geometric mean.", color="0.35")
    return figure
