import subprocess
import sys

import pytest

from tools.stress import LONG, scenarios
from tools.stress.harness import lacking

needs_to_replace_mapped_files = pytest.mark.skipif(
    sys.platform == "win32", reason="not on this host"
)


@pytest.mark.parametrize("name", [name for name in scenarios() if name not in LONG])
def test_scenario(pytestconfig, name):
    if reason := lacking(name):
        pytest.skip(reason)
    command = [sys.executable, "-m", "tools.stress", name]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "call",
    [
        "primitives.distinct_primitives(240)",
        "networks.long_graph(2000, timed=False)",
        "service.sixteen_threads_at_random_sizes(2, most_megabytes=500)",
        pytest.param("service.damaged_cache_entries(8)", marks=needs_to_replace_mapped_files),
    ],
)
def test_a_long_scenario_cut_short(pytestconfig, call):
    command = [sys.executable, "-c", f"from tools.stress import {call.partition('.')[0]}; {call}"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
