"""Benchmarks of pooldnn. Run them on an otherwise idle machine."""

import argparse
import importlib
import json
from pathlib import Path

from tools.bench import race
from tools.bench.cases import ISA, LAYERS, suites
from tools.bench.medians import medians

_RACES = suites(LAYERS)
# Modules here whose `measure()` yields figures.
_MEASUREMENTS = {
    "eltwise": "activations, sums and reorders, beside NumPy and PyTorch",
    "new_sizes": "networks on sizes that they have not seen, and the call of a tiny one",
    "overheads": "what a call, a compilation and an import cost",
    "images": "large pictures, beside SciPy and scikit-image",
    "qlinear_conv": "8-bit convolution beside ONNX Runtime's QLinearConv",
    "winograd_error": "the rounding error of each Winograd tile",
    "libxsmm": "the LIBXSMM front end beside the real library, on the blocked layers",
    "models": "whole PyTorch networks, before and after convert",
    "compiled": "the same networks, eager and through torch.compile",
}
# Those whose `measure(match)` takes a part of a label.
_SWEEPS = {
    "arrays": "filters, coarsening and rolling, beside OpenCV, numbagg and bottleneck",
    "choices": "every strategy of many problems, beside the one that its estimate picks",
    "products": "`matmul` and `attention` on drawn shapes and strides, beside NumPy and PyTorch",
    "cliffs": "odd strides, dilations, windows and channel counts, beside PyTorch",
}
# Functions of `networks`, which take that and a number of threads.
_NETWORKS = {
    "networks": ("measure", "whole f32 networks, beside ONNX Runtime and OpenVINO"),
    "networks_int8": ("measure_int8", "the same, quantized"),
}


def _save(options, **results):
    from pooldnn.codegen.llvm import host_cpu  # not into the peers' processes, which import this

    if options.save:
        header = {"suite": options.suite, "cpu": host_cpu(), "isa": ISA}
        options.save.parent.mkdir(parents=True, exist_ok=True)
        options.save.write_text(json.dumps(header | results, indent=1) + "\n")


def _race(options):
    cases = [case for case in _RACES[options.suite] if options.match in case.label]
    if not cases:
        raise SystemExit(f"no case of {options.suite} has {options.match!r} in its label")
    rows = race.race(cases, options.threads)
    print(race.verdict(options.suite, options.threads, rows))
    _save(options, threads=options.threads, rows=[row._asdict() for row in rows])


def _measure(options):
    figures, given = [], [vars(options)[name] for name in ("match", "threads") if name in options]
    module, function = options.suite, "measure"
    if options.suite in _NETWORKS:
        module, (function, _) = "networks", _NETWORKS[options.suite]
    for figure in getattr(importlib.import_module(f"tools.bench.{module}"), function)(*given):
        print(figure, flush=True)
        figures.append(figure._asdict())
    _save(options, threads=vars(options).get("threads", 1), figures=figures)


def _published(options):
    from tools.bench.published import race

    figures, missed = race.main(options)
    options.suite += f" {options.job}"
    _save(options, threads=options.threads, figures=[figure._asdict() for figure in figures])
    raise SystemExit(int(missed))


def _chart(options):
    from tools.bench.chart import draw  # only this command needs matplotlib

    draw(options.results, options.output)


def _median(options):
    print(*medians(options.results), sep="\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    commands = parser.add_subparsers(dest="suite", required=True, metavar="SUITE")
    saving = argparse.ArgumentParser(add_help=False)
    saving.add_argument("--save", type=Path, metavar="FILE", help="write the results as JSON")
    for name, cases in _RACES.items():
        summary = f"{len(cases)} layers of published networks, beside the fastest peer of each"
        command = commands.add_parser(name, parents=[saving], help=summary)
        command.add_argument("--threads", type=int, default=1)
        command.add_argument("--match", default="", help="only cases whose label holds this text")
        command.set_defaults(run=_race)
    for name, summary in _MEASUREMENTS.items():
        commands.add_parser(name, parents=[saving], help=summary).set_defaults(run=_measure)
    for name, summary in _SWEEPS.items():
        command = commands.add_parser(name, parents=[saving], help=summary)
        command.add_argument("--match", default="", help="only cases whose label holds this text")
        command.set_defaults(run=_measure)
    for name, (_, summary) in _NETWORKS.items():
        command = commands.add_parser(name, parents=[saving], help=summary)
        command.add_argument("--threads", type=int, default=1)
        command.add_argument("--match", default="", help="only networks whose name holds this text")
        command.set_defaults(run=_measure)
    summary = "published models' jobs, beside both peers"
    command = commands.add_parser("published", parents=[saving], help=summary)
    command.add_argument("job", choices=["takes", "f32", "fast", "narrow", "start"])
    command.add_argument("--threads", type=int, default=1)
    command.add_argument("--match", default="", help="only models whose name holds this text")
    command.set_defaults(run=_published)
    command = commands.add_parser("chart", help="draw saved races of layers, networks or arrays")
    command.add_argument("results", type=Path, nargs="+", help="files that --save wrote")
    command.add_argument("--output", type=Path, default=Path("docs/models.svg"))
    command.set_defaults(run=_chart)
    command = commands.add_parser("median", help="each figure's median over saved runs of a suite")
    command.add_argument("results", type=Path, nargs="+", help="files that --save wrote")
    command.set_defaults(run=_median)
    options = parser.parse_args(arguments)
    options.run(options)


if __name__ == "__main__":
    main()
