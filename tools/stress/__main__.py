"""Hard use of the library. Each scenario needs a fresh process, and fails by an assertion."""

import argparse
import faulthandler
import subprocess
import sys

from tools.stress import LONG, SCENARIOS
from tools.stress.harness import PATIENCE, lacking


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.stress", description=__doc__)
    parser.add_argument("scenario", nargs="?", choices=SCENARIOS, help="by default, each in turn")
    name = parser.parse_args().scenario
    if name:
        if name not in LONG:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
        SCENARIOS[name]()
        return
    for name in SCENARIOS:
        if reason := lacking(name):
            print(name, "skipped:", reason)
            continue
        subprocess.run([sys.executable, "-m", "tools.stress", name], check=True)
        print(name, "passed")


if __name__ == "__main__":
    main()
