"""The commands and their options."""

from __future__ import annotations

import os
import platform
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pooldnn
from pooldnn.cli import cache as disk_cache
from pooldnn.cli.batch import gathered, measure_all, require_implementation
from pooldnn.cli.bench import measure
from pooldnn.cli.benchdnn import parse_problem
from pooldnn.cli.export import export_model
from pooldnn.cli.model import run_model
from pooldnn.cli.numbers import parse_axes, parse_number, parse_sizes
from pooldnn.cli.run import pool_file
from pooldnn.cli.settings import Settings, engine_for, parse_algorithm
from pooldnn.cli.shell import MISMATCH, command, version_of
from pooldnn.cli.timing import require_duration
from pooldnn.codegen import llvm
from pooldnn.codegen.isa import ANY, ISAS
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.graph.options import Options
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import Engine

_PACKAGES = ("pooldnn", "numpy", "llvmlite", "numba", "onnx", "torch", "dask")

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
Precision = Annotated[
    str, Option(help="full, or fast to let a model's products be made in 16-bit integers.")
]
Shapes = Annotated[
    list[str] | None, Option(help="As 1,3,224,224, or NAME=1,3,224,224 for each input.")
]


@command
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
    for label, value in (rows | {package: version_of(package) for package in _PACKAGES}).items():
        typer.echo(f"{label:12} {value}")


@command
def explain(
    problem: ProblemText, alg: Alg = "max", tag: Tag = "abx", dt: Dt = "f32", isa: Isa = None
) -> None:
    """Show which implementation takes a problem, and why the others decline."""
    desc = Settings.parse(alg, tag, dt).describe(parse_problem(problem))
    table = PrimitiveDesc(desc, engine_for(isa)).explain()
    typer.echo(f"{desc.alg}: {desc.src} -> {desc.dst_desc}")
    window = "kernel", "stride", "dilation", "padding"
    typer.echo(" ".join(f"{name}={getattr(desc, name)}" for name in window))
    typer.echo(f"\n{table}")


@command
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
    require_duration(seconds)
    if impl is not None:
        require_implementation(impl, engine)
    todo = gathered(problems or [], batch or [], mb)
    each = partial(measure, settings=settings, engine=engine, impl=impl, seconds=seconds)
    counts = measure_all(todo, each, csv, json, inputs=batch or [])
    typer.echo(", ".join(f"{count} {status}" for status, count in counts.items()))
    if counts["mismatch"] or counts["failed"]:
        raise typer.Exit(MISMATCH)


@command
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
    precision: Precision = "full",
    main: Annotated[
        bool, Option("--main", help="Also write a main.c that checks a model and times it.")
    ] = False,
) -> None:
    """Compile a model or a problem to an object file and a C header, for any ISA."""
    if _is_model(problem):
        _refuse_options("a pooling problem", tag=tag != "abx", dt=dt != "f32", impl=impl)
        alg = "auto" if alg is None else alg.lower()
        options = Options(engine_for(isa, threads), alg, precision=precision.lower())
        name = "net" if name is None else name
        lines = export_model(Path(problem), shape or [], options, out, name, main)
        typer.echo("\n".join(lines))
        return
    _refuse_options(
        "a model", shape=shape, threads=threads != 1, precision=precision != "full", main=main
    )
    desc = Settings.parse("max" if alg is None else alg, tag, dt).describe(parse_problem(problem))
    pd = PrimitiveDesc(desc, engine_for(isa), impl=impl)
    object_file, header = pooldnn.export(pd, out, "pool" if name is None else name)
    typer.echo(f"{pd.impl_name}: wrote {object_file} and {header}")


def _is_model(text: str) -> bool:
    """Whether `export` was given a model. A problem stays one, even where a file has its name."""
    if text.lower().endswith(".onnx"):
        return True
    try:
        parse_problem(text)
    except InvalidArguments:
        return os.path.isfile(text)
    return False


def _refuse_options(purpose: str, **is_given: object) -> None:
    for option in filter(is_given.get, is_given):
        raise InvalidArguments(f"--{option} is only for {purpose}")


@command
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
    axes: Annotated[str | None, Option(help="The axes to pool: 0,1 or lat,lon.")] = None,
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
    """Pool one file into another: a picture, TIFF, Zarr, netCDF or NPY, by its extension."""
    options = {
        "alg": parse_algorithm(alg),
        "axes": parse_axes(axes),
        "kernel": parse_sizes("--kernel", kernel),
        "stride": parse_sizes("--stride", stride),
        "dilation": parse_sizes("--dilation", dilation),
        "padding": padding.lower() if padding[:1].isalpha() else parse_sizes("--padding", padding),
        "ceil_mode": ceil_mode,
        "dtype": dt and dt.lower(),
        "padding_mode": padding_mode.lower(),
        "skipna": skipna,
        "nodata": parse_number("--nodata", nodata),
        "min_count": min_count,
        "ddof": ddof,
    }
    written, lost = pool_file(source, target, engine_for(isa, threads), options)
    if lost:
        typer.echo(f"pooldnn: warning: {target} loses {', '.join(lost)}", err=True)
    typer.echo(f"wrote {target}: {written}")


@command
def cache(action: Annotated[str, Argument(help="show or clear.")] = "show") -> None:
    """Show the folder in which compiled kernels are kept, or clear it."""
    if action not in ("show", "clear"):
        raise invalid("action", action, "must be show or clear")
    for line in disk_cache.describe(clear=action == "clear"):
        typer.echo(line)


@command
def model(
    file: Annotated[Path, Argument(metavar="FILE.onnx")],
    shape: Shapes = None,
    given: Annotated[
        list[str] | None, Option("--input", help="An input's values: NAME=1,2,3 or NAME=FILE.npy.")
    ] = None,
    threads: Threads = None,
    isa: Isa = None,
    precision: Precision = "full",
    seconds: Annotated[float, Option(help="How long to time it.")] = 1,
    explain: Annotated[bool, Option("--explain", help="Show each step's implementation.")] = False,
    profile: Annotated[bool, Option("--profile", help="Time each step.")] = False,
) -> None:
    """Run an ONNX model on random inputs or your own, and time it."""
    require_duration(seconds)
    options = Options(engine_for(isa, threads), precision=precision.lower())
    shapes, inputs = shape or [], given or []
    for line in run_model(file, shapes, inputs, options, seconds, explain=explain, profile=profile):
        typer.echo(line)
