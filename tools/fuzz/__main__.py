"""Run seeded random problems of every kind. Each failure prints a line to reproduce it.

A seed is one problem, so runs with disjoint ranges of seeds share the work out.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

import torch

from tools.fuzz.isolation import Failure, complaint_of, supervised
from tools.fuzz.kinds import KINDS, Scope, kind_of
from tools.fuzz.running import BYTE_ISAS


class Started(NamedTuple):
    """A check. It passed unless a complaint comes next."""

    implementation: str
    strategy: str | None
    summary: str


def _reports(options, job):
    """Each check before it runs, so that a crash has a name, and at last the CPU time."""
    (kind, seed), start = job, time.process_time()
    checks = KINDS[kind].checks(seed, Scope(options.isa, options.thorough, not options.no_torch))
    problem = next(checks)
    if options.prop and options.prop not in getattr(
        getattr(problem, "desc", None), "prop", "forward"
    ):
        return
    summary = problem.summary()
    for implementation, strategy, check in checks:
        yield Started(implementation, strategy, summary)
        try:
            check()
        except Exception as error:
            if options.debug:
                raise
            yield Failure(complaint_of(error))
    yield time.process_time() - start


def _in_this_process(work, jobs):
    for job in jobs:
        reports = []
        for report in work(job):
            print(*job, report, flush=True)
            reports.append(report)
        yield job, reports


class Tally:
    def __init__(self, options):
        flags = {f" --isa {options.isa}": options.isa, " --thorough": options.thorough}
        self.flags = "".join(flag for flag, is_given in flags.items() if is_given)
        self.problems, self.seconds, self.failures = Counter(), Counter(), Counter()
        self.runs = defaultdict(Counter)

    def add(self, job, reports):
        (kind, seed), last = job, Started("the generator", None, "")
        self.problems[kind] += bool(reports)
        for report in reports:
            if isinstance(report, Started):
                last = report
                self.runs[report.implementation][report.strategy] += 1
            elif isinstance(report, Failure):
                self.failures[kind] += 1
                command = f"--primitive {kind} --seed {seed} --count 1{self.flags}"
                who = " ".join(filter(None, last[:2]))
                print(
                    f"python -m tools.fuzz {command}  # {who}: {report}; {last.summary}", flush=True
                )
            else:
                self.seconds[kind] += report

    def lines(self):
        yield f"\n{'kind':26}{'problems':>9}{'failures':>9}{'CPU ms each':>13}"
        for kind, count in sorted((+self.problems).items()):
            each = 1e3 * self.seconds[kind] / count
            yield f"{kind:26}{count:9}{self.failures[kind]:9}{each:13.0f}"
        yield f"\n{'implementation':26}{'runs':>9}  by strategy"
        for name, runs in sorted(self.runs.items()):
            each = ", ".join(f"{key} {count}" for key, count in sorted(runs.items()) if key)
            yield f"{name:26}{runs.total():9}  {each}".rstrip()
        yield f"\n{self.problems.total()} problems, {self.failures.total()} failures"


def _options(arguments):
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the first problem; the others follow it")
    add("--count", type=int, default=100)
    add("--primitive", choices=KINDS, help="by default, the seeds are dealt over all kinds")
    add("--isa", choices=[*BYTE_ISAS, "any", "all"], help="by default, each seed picks one")
    add("--thorough", action="store_true", help="always try every strategy, and other sizes")
    add("--prop", help="skip problems of another propagation, such as backward_data")
    add("--no-torch", action="store_true", help="where the reference can, it alone is the oracle")
    add("--max-failures", type=int, default=20, help="stop after this many")
    add("--debug", action="store_true", help="print each check, and fail with a traceback")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = _options(arguments)
    torch.set_num_threads(1)  # its thread pool would not survive a fork
    seeds, tally = range(options.seed, options.seed + options.count), Tally(options)
    jobs = [(options.primitive or kind_of(seed), seed) for seed in seeds]
    run = _in_this_process if options.debug else supervised
    for job, reports in run(partial(_reports, options), jobs):
        tally.add(job, reports)
        if tally.failures.total() >= options.max_failures:
            break
    print(*tally.lines(), sep="\n")
    return int(tally.failures.total() > 0)


if __name__ == "__main__":
    sys.exit(main())
