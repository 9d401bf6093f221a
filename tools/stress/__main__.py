"""Run one scenario, or each in a process of its own."""

import argparse
import faulthandler
import subprocess
import sys

from tools import stress
from tools.stress import LONG, scenarios
from tools.stress.harness import PATIENCE, lacking


def run_each():
    for name in scenarios():
        if reason := lacking(name):
            print(name, "skipped:", reason)
            continue
        subprocess.run([sys.executable, "-m", "tools.stress", name], check=True)
        print(name, "passed")


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.stress", description=stress.__doc__)
    parser.add_argument("scenario", nargs="?", help="by default, each in turn")
    name = parser.parse_args().scenario
    if name is None:
        run_each()
    elif name in scenarios(name):
        if name not in LONG:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
        scenarios(name)[name]()
    else:
        parser.error(f"the scenarios are {', '.join(scenarios())}")


if __name__ == "__main__":
    main()
