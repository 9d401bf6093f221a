import re
import tomllib

import pytest

from tools import demo, lowest
from tools.fuzz import __main__ as fuzzer
from tools.fuzz import running


def test_the_demo_writes_the_pooled_photograph(tmp_path, capsys):
    demo.main(["--output", str(tmp_path / "pooled.png")])
    assert demo.io.imread(tmp_path / "pooled.png").shape == (100, 150, 3)
    assert capsys.readouterr().out.count("same result") == 6


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_short_run_of_the_fuzzer(capsys):
    assert fuzzer.main(["--seed", "1000", "--count", "8"]) == 0, capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_fuzzer_reports_a_kernel_that_does_nothing(monkeypatch, capsys):
    """And the line that it prints finds the same fault again."""
    monkeypatch.setattr(running._Run, "whole", running._Run._results)
    assert fuzzer.main(["--primitive", "pooling", "--count", "4"]) == 1
    line = capsys.readouterr().out.splitlines()[0]
    assert fuzzer.main(line.split("#")[0].split()[3:]) == 1
    assert capsys.readouterr().out.splitlines()[0] == line


def test_all_that_the_library_imports_is_pinned_to_a_lower_bound():
    project = tomllib.loads(lowest.PROJECT.read_text(encoding="utf-8"))["project"]
    extras = [project["optional-dependencies"][name] for name in ("onnx", "torch", "dask")]
    pinned = {line.partition("==")[0] for line in lowest.constraints()}
    for group in project["dependencies"], *extras:
        assert {re.match(r"[\w-]+", line)[0] for line in group} <= pinned
