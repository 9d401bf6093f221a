"""Time pooldnn beside its peers, and rate it against the fastest peer of each case.

Each library lives in its own process, so thread pools never share a core, and the libraries take
turns on each case, so a noisy machine slows all alike. A time is the best of the rounds' medians.
The race stops if a result differs from oneDNN's, or from PyTorch's where oneDNN has no kernel.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from tools.bench import runners
from tools.bench.cases import ISA, TARGETS, WORST, Case
from tools.bench.tensors import make_input
from tools.bench.timing import ROUNDS, median_seconds


class Row(NamedTuple):
    name: str
    layout: str
    seconds: dict[str, float]  # by library

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over pooldnn's, if any peer ran."""
        peers = [seconds for name, seconds in self.seconds.items() if name in runners.PEERS]
        return min(peers) / self.seconds["pooldnn"] if peers else None


def _serve(name: str, threads: int, pipe: Connection) -> None:
    runner, prepared = runners.load(name), None
    while (request := pipe.recv()) is not None:
        if isinstance(request, Case):
            prepared = runner(request, make_input(request), threads)
            pipe.send(prepared is not None)
        elif request == "time":
            pipe.send(median_seconds(prepared[0]))
        else:
            pipe.send(np.asarray(prepared[1](), np.float32))


def _ask(pipe: Connection, request: object) -> object:
    pipe.send(request)
    return pipe.recv()


@contextmanager
def _libraries(names: list[str], threads: int) -> Iterator[dict[str, Connection]]:
    os.environ |= {
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    if "onednn" in names:  # it needs the libstdc++ beside it
        os.environ["LD_LIBRARY_PATH"] = os.path.dirname(os.environ["DNNL_LIB"])
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name in names:
        pipes[name], far_end = context.Pipe()
        context.Process(target=_serve, args=(name, threads, far_end), daemon=True).start()
        far_end.close()
    yield pipes
    for pipe in pipes.values():
        pipe.send(None)


def _agrees(case: Case, result: np.ndarray, expected: np.ndarray) -> bool:
    if case.alg == "max" and not case.training:
        return np.array_equal(result, expected)
    relative = {"float32": 2e-4, "bfloat16": 1e-2}.get(case.dtype)
    tolerance = relative * np.abs(expected).max() if relative else 1
    return np.allclose(result, expected, rtol=0, atol=tolerance)


def _heat(case: Case, pipes: dict[str, Connection], threads: int) -> Row:
    seconds = {name: np.inf for name, pipe in pipes.items() if _ask(pipe, case)}
    for _ in range(ROUNDS):
        for name, best in seconds.items():
            time.sleep(0.06 * (threads > 1))  # let the last library's workers stop spinning
            seconds[name] = min(best, _ask(pipes[name], "time"))
    oracle = next((pipes[name] for name in ("onednn", "pytorch") if name in seconds), None)
    if oracle and not _agrees(case, _ask(pipes["pooldnn"], "read"), _ask(oracle, "read")):
        sys.exit(f"{case.label}: pooldnn gives a wrong result")
    return Row(case.name, case.layout, seconds)


def race(cases: list[Case], threads: int) -> list[Row]:
    """Print a row for each case as it is timed."""
    missing = {peer: reason for peer in runners.PEERS if (reason := runners.why_missing(peer))}
    for peer, reason in missing.items():
        print(f"Skipping {peer}: {reason}.")
    names = ["floor", *(peer for peer in runners.PEERS if peer not in missing), "pooldnn"]
    print(f"{'microseconds':32}", *(f"{name:>11}" for name in names), "  ratio")
    rows = []
    with _libraries(names, threads) as pipes:
        for case in cases:
            rows.append(row := _heat(case, pipes, threads))
            cells = (
                f"{row.seconds[n] * 1e6:11.1f}" if n in row.seconds else " " * 11 for n in names
            )
            ratio = f"{row.ratio:7.2f}" if row.ratio else "no peer"
            print(f"{case.label:32}", *cells, ratio, flush=True)
    return rows


def means(rows: list[Row]) -> dict[str, float]:
    """The geometric mean of the ratios, by layout."""
    rated = [row for row in rows if row.ratio]
    return {
        layout: statistics.geometric_mean(row.ratio for row in rated if row.layout == layout)
        for layout in dict.fromkeys(row.layout for row in rated)
    }


def verdict(suite: str, threads: int, rows: list[Row]) -> str:
    """The closing line."""
    if not means(rows):
        return "No peer ran any of these cases."
    parts = []
    for layout, mean in means(rows).items():
        target = TARGETS.get((suite, threads), {}).get(layout, 1)
        parts.append(f"{layout} {mean:.2f}x (target {target:g}{', MISSED' * (mean < target)})")
    worst = min((row for row in rows if row.ratio), key=lambda row: row.ratio)
    missed = " (MISSED)" * (worst.ratio < WORST.get(suite, 0.9))
    parts.append(f"worst {worst.ratio:.2f}x {worst.name} {worst.layout}{missed}")
    return f"pooldnn over the fastest peer, {ISA}:  " + "  ".join(parts)
