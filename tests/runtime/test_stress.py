import subprocess
import sys

import pytest

from tools.stress import LONG, scenarios
from tools.stress.harness import lacking


@pytest.mark.parametrize("name", [name for name in scenarios() if name not in LONG])
def test_scenario(pytestconfig, name):
    if reason := lacking(name):
        pytest.skip(reason)
    command = [sys.executable, "-m", "tools.stress", name]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "call",
    ["primitives.distinct_primitives(240)", "networks.long_graph(2000, timed=False)"],
)
def test_a_long_scenario_cut_short(pytestconfig, call):
    command = [sys.executable, "-c", f"from tools.stress import {call.partition('.')[0]}; {call}"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
