"""The commands and their options."""

from __future__ import annotations

import io
import os
import platform
import re
import signal
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pooldnn
from pooldnn.cli import cache as disk_cache
from pooldnn.cli import report
from pooldnn.cli.bench import measure
from pooldnn.cli.benchdnn import Problem, parse_problem, read_batch
from pooldnn.cli.export import export_model
from pooldnn.cli.model import run_model
from pooldnn.cli.output import destination, progress_bar, replacing
from pooldnn.cli.run import pool_file
from pooldnn.cli.settings import Settings, engine_for, parse_algorithm
from pooldnn.codegen import llvm
from pooldnn.codegen.isa import ANY, ISAS
from pooldnn.core import checks, system
from pooldnn.core.errors import Error, InvalidArguments, invalid
from pooldnn.runtime.dispatch import PrimitiveDesc, candidates
from pooldnn.runtime.engine import Engine

_MISMATCH, _BAD_INPUT = 1, 2
_PACKAGES = ("pooldnn", "numpy", "llvmlite", "numba", "onnx", "torch", "dask")
_LONGEST_TIMING = 3600

app = typer.Typer(
    help="Fast pooling primitives, compiled for the CPU at hand.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ProblemText = Annotated[str, Argument(help="In benchdnn's notation, as in mb1ic64_ih112kh3sh2ph1.")]
Alg = Annotated[
    str,
    Option(help="max, min, sum, lp, avg_p (mean, padding included) or avg_np (padding excluded)."),
]
Tag = Annotated[str, Option(help="The layout: abx (nchw), axb (nhwc) or aBx16b (nChw16c).")]
Dt = Annotated[str, Option(help="The dtype, such as f32, bf16 or u8, or SRC:DST.")]
Isa = Annotated[str | None, Option(help=f"{', '.join(ISAS)} or {ANY}; the host's best if unset.")]
Impl = Annotated[str | None, Option(help="Only implementations whose names contain this.")]
Threads = Annotated[int | None, Option(help="All usable CPUs if unset.")]
Shapes = Annotated[
    list[str] | None, Option(help="As 1,3,224,224, or NAME=1,3,224,224 for each input.")
]


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """A command whose expected failures end in a message, not a traceback."""

    @wraps(function)
    def reporting(**arguments: Any) -> None:
        try:
            return function(**arguments)
        except BrokenPipeError:
            raise  # typer ends quietly when the reader has gone
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except (Error, MemoryError) as error:
            message = str(error)
        typer.echo(f"pooldnn: {message}", err=True)
        raise typer.Exit(_BAD_INPUT)

    return app.command()(reporting)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pooldnn {_version('pooldnn')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """What may stand before a command."""


@_command
def info() -> None:
    """Show the CPU, its ISAs, the thread count and versions."""
    engine = Engine()
    rows = {
        "CPU": f"{llvm.host_cpu()} ({llvm.host_arch()})",
        "host ISAs": " ".join(isa.name for isa in llvm.host_isas()) or "none",
        "default ISA": engine.isa,
        "export ISAs": " ".join(ISAS),
        "threads": engine.threads,
        "Python": platform.python_version(),
        "LLVM": llvm.version(),
    }
    for label, value in (rows | {package: _version(package) for package in _PACKAGES}).items():
        typer.echo(f"{label:12} {value}")


@_command
def explain(
    problem: ProblemText, alg: Alg = "max", tag: Tag = "abx", dt: Dt = "f32", isa: Isa = None
) -> None:
    """Show which implementation takes a problem, and why the others decline."""
    desc = Settings.parse(alg, tag, dt).describe(parse_problem(problem))
    table = PrimitiveDesc(desc, engine_for(isa)).explain()
    typer.echo(f"{desc.alg}: {desc.src} -> {desc.dst_desc}")
    typer.echo(
        f"kernel={desc.kernel} stride={desc.stride} dilation={desc.dilation} padding={desc.padding}"
    )
    typer.echo(f"\n{table}")


@_command
def bench(
    problems: Annotated[list[str] | None, Argument(help="In benchdnn's notation.")] = None,
    batch: Annotated[list[Path] | None, Option(help="A file of problems; may be repeated.")] = None,
    alg: Alg = "max",
    tag: Tag = "abx",
    dt: Dt = "f32",
    isa: Isa = None,
    impl: Impl = None,
    threads: Threads = None,
    mb: Annotated[int, Option(help="The batch size of every problem; 0 keeps their own.")] = 0,
    seconds: Annotated[float, Option(help="How long to time each problem.")] = 0.1,
    csv: Annotated[Path | None, Option(help="Write the results to this CSV file.")] = None,
    json: Annotated[Path | None, Option(help="Write the results to this JSON file.")] = None,
) -> None:
    """Check problems against the reference and time them. Exits with 1 on a mismatch."""
    settings, engine = Settings.parse(alg, tag, dt), engine_for(isa, threads)
    _require_duration(seconds)
    if impl is not None:
        _require_implementation(impl, engine)
    if csv and json and destination(csv) == destination(json):
        raise InvalidArguments(f"--csv and --json both name {csv}")
    todo = [_listed_problem(text) for text in problems or []]
    todo += [problem for path in batch or [] for problem in read_batch(path)]
    if not todo:
        raise InvalidArguments("give a problem, such as mb1ic64_ih112kh3sh2ph1, or --batch FILE")
    if mb:
        todo = [problem.with_batch(checks.integer("--mb", mb, 0)) for problem in todo]

    results = []
    with ExitStack() as stack:
        # Opened first, so that a wrong path does not cost a long run.
        reports = [
            (stack.enter_context(replacing(path, batch or [])), render)
            for path, render in ((csv, report.as_csv), (json, report.as_json))
            if path
        ]
        typer.echo(report.HEADING)
        with progress_bar() as progress:
            task = progress.add_task("", total=len(todo))
            for problem in todo:
                results.append(measure(problem, settings, engine, impl, seconds))
                print(report.as_line(results[-1]), flush=True)  # rich keeps this above its bar
                progress.update(task, advance=1, refresh=True)
        for file, render in reports:
            file.write(render(results).encode())
    counts = Counter(result.status for result in results)
    typer.echo(", ".join(f"{count} {status}" for status, count in counts.items()))
    if counts["mismatch"] or counts["failed"]:
        raise typer.Exit(_MISMATCH)


def _require_duration(seconds: float) -> None:
    if not 0 <= seconds <= _LONGEST_TIMING:
        raise invalid("--seconds", seconds, f"must be between 0 and {_LONGEST_TIMING}")


def _listed_problem(text: str) -> Problem:
    try:
        return parse_problem(text)
    except InvalidArguments:
        if os.path.isfile(text):
            raise invalid("problem", text, "is a file; read it with --batch") from None
        raise


def _require_implementation(impl: str, engine: Engine) -> None:
    """A misspelt name must not pass as a run in which every problem is skipped."""
    desc = Settings.parse("max", "abx", "f32").describe(parse_problem("ic1iw1kw1"))
    names = [candidate.name for candidate in candidates(desc, engine)]
    if not any(impl in name for name in names):
        raise invalid("--impl", impl, f"is in none of the names {', '.join(names)}")


@_command
def export(
    problem: Annotated[
        str, Argument(help="MODEL.onnx, or a pooling problem such as mb1ic64_ih112kh3sh2ph1.")
    ],
    out: Annotated[Path, Option("--out", "-o", help="The folder to write to.")] = Path(),
    name: Annotated[
        str | None, Option(help="Of the C function and of the files; net or pool if unset.")
    ] = None,
    alg: Annotated[
        str | None,
        Option(help="For a model, auto, or direct for smaller weights. For a problem, as bench's."),
    ] = None,
    tag: Tag = "abx",
    dt: Dt = "f32",
    isa: Isa = None,
    impl: Impl = None,
    shape: Shapes = None,
    threads: Annotated[int, Option(help="Plan a model for this many. Any number can run it.")] = 1,
    main: Annotated[
        bool, Option("--main", help="Also write a main.c that checks a model and times it.")
    ] = False,
) -> None:
    """Compile a model or a problem to an object file and a C header, for any ISA."""
    if _is_model(problem):
        _refuse_options("a pooling problem", tag=tag != "abx", dt=dt != "f32", impl=impl)
        engine, alg = engine_for(isa, threads), "auto" if alg is None else alg.lower()
        name = "net" if name is None else name
        report = export_model(Path(problem), shape or [], engine, alg, out, name, main)
        typer.echo("\n".join(report))
        return
    _refuse_options("a model", shape=shape, threads=threads != 1, main=main)
    desc = Settings.parse("max" if alg is None else alg, tag, dt).describe(parse_problem(problem))
    pd = PrimitiveDesc(desc, engine_for(isa), impl=impl)
    object_file, header = pooldnn.export(pd, out, "pool" if name is None else name)
    typer.echo(f"{pd.impl_name}: wrote {object_file} and {header}")


def _is_model(text: str) -> bool:
    """A problem stays a problem, even where a file has its name."""
    try:
        parse_problem(text)
    except InvalidArguments:
        return text.lower().endswith(".onnx") or os.path.isfile(text)
    return text.lower().endswith(".onnx")


def _refuse_options(purpose: str, **is_given: object) -> None:
    for option in filter(is_given.get, is_given):
        raise InvalidArguments(f"--{option} is only for {purpose}")


@_command
def run(
    source: Annotated[Path, Argument(metavar="IN")],
    target: Annotated[Path, Argument(metavar="OUT")],
    kernel: Annotated[str, Option("--kernel", "-k", help="The window: 3, or 3,5 by axis.")],
    stride: Annotated[str | None, Option("--stride", "-s", help="The kernel if unset.")] = None,
    padding: Annotated[
        str, Option("--padding", "-p", help="As 1, 1,2 or 0:1,0:1 (before:after), or same.")
    ] = "0",
    dilation: Annotated[str, Option(help="1 is dense.")] = "1",
    ceil_mode: Annotated[bool, Option("--ceil-mode", help="Keep a last, partial window.")] = False,
    axes: Annotated[str | None, Option(help="The axes to pool: 0,1 for H×W×C.")] = None,
    alg: Annotated[
        str,
        Option(
            help="max, min, mean, avg_np (padding excluded), sum, lp, var, std, median or mode."
        ),
    ] = "max",
    dt: Annotated[str | None, Option(help="The output's dtype.")] = None,
    padding_mode: Annotated[
        str, Option(help="constant, edge, reflect, symmetric or wrap.")
    ] = "constant",
    skipna: Annotated[bool, Option("--skipna", help="NaN takes no part.")] = False,
    nodata: Annotated[str | None, Option(help="A value that takes no part.")] = None,
    min_count: Annotated[int, Option(help="A window with fewer values is a gap.")] = 1,
    ddof: Annotated[int, Option(help="var and std divide by the count less this.")] = 0,
    isa: Isa = None,
    threads: Threads = None,
) -> None:
    """Pool one file into another: TIFF, PNG, JPEG or Zarr by its extension, and otherwise NPY."""
    options = {
        "alg": parse_algorithm(alg),
        "axes": _sizes("--axes", axes),
        "kernel": _sizes("--kernel", kernel),
        "stride": _sizes("--stride", stride),
        "dilation": _sizes("--dilation", dilation),
        "padding": padding.lower() if padding[:1].isalpha() else _sizes("--padding", padding),
        "ceil_mode": ceil_mode,
        "dtype": dt and dt.lower(),
        "padding_mode": padding_mode.lower(),
        "skipna": skipna,
        "nodata": _number("--nodata", nodata),
        "min_count": min_count,
        "ddof": ddof,
    }
    written, lost = pool_file(source, target, engine_for(isa, threads), options)
    if lost:
        typer.echo(f"pooldnn: warning: {target} loses {', '.join(lost)}", err=True)
    typer.echo(f"wrote {target}: {written}")


@_command
def cache(action: Annotated[str, Argument(help="show or clear.")] = "show") -> None:
    """Show the folder in which compiled kernels are kept, or clear it."""
    if action not in ("show", "clear"):
        raise invalid("action", action, "must be show or clear")
    for line in disk_cache.describe(clear=action == "clear"):
        typer.echo(line)


@_command
def model(
    file: Annotated[Path, Argument(metavar="FILE.onnx")],
    shape: Shapes = None,
    threads: Threads = None,
    isa: Isa = None,
    seconds: Annotated[float, Option(help="How long to time it.")] = 1,
    explain: Annotated[bool, Option("--explain", help="Show each step's implementation.")] = False,
    profile: Annotated[bool, Option("--profile", help="Time each step.")] = False,
) -> None:
    """Run an ONNX model on random inputs, and time it."""
    _require_duration(seconds)
    engine = engine_for(isa, threads)
    for line in run_model(file, shape or [], engine, seconds, explain=explain, profile=profile):
        typer.echo(line)


def _number(option: str, text: str | None) -> float | None:
    """An integer stays one, since a float would round the longest."""
    if text is None:
        return None
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    raise invalid(option, text, "must be a number")


def _sizes(option: str, text: str | None) -> Any:
    """One integer for all axes, or a tuple with an integer or a `before:after` pair for each."""
    if text is None:
        return None
    try:
        listed = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[], "))
        items = [tuple(map(int, item.split(":"))) for item in listed]
    except ValueError:
        raise invalid(option, text, "must be integers with commas between them") from None
    sizes = tuple(item[0] if len(item) == 1 else item for item in items)
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else sizes


def main() -> None:
    """Run the command line. Being terminated unwinds it, so no partial file stays behind."""
    for number in system.TERMINATIONS:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has it ignored
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may lack a name's letters
    app(prog_name="pooldnn")
