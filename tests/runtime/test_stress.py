import subprocess
import sys

import pytest

from tools.stress import SCENARIOS, lacking

TOO_LONG = {"distinct_primitives"}  # python -m tools.stress runs it in full


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in TOO_LONG])
def test_scenario(pytestconfig, name):
    if reason := lacking(name):
        pytest.skip(reason)
    command = [sys.executable, "-m", "tools.stress", name]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_memory_levels_off(pytestconfig):
    command = [sys.executable, "-c", "from tools import stress; stress.distinct_primitives(800)"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
