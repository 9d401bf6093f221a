import ast
import importlib
import importlib.util
import json
import os
import re
import signal
import tomllib

import huggingface_hub.constants
import pytest

from tools import demo, embed, lowest
from tools.bench.figures import Figure
from tools.bench.medians import medians
from tools.fuzz import __main__ as fuzzer, running
from tools.fuzz.isolation import supervised
from tools.fuzz.kinds import KINDS


def test_the_demo_pools_the_photograph_with_no_way_to_download(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    demo.main(["--output", str(tmp_path / "pooled.png")])
    assert demo.io.imread(tmp_path / "pooled.png").shape == (100, 150, 3)
    printed = capsys.readouterr().out
    assert printed.count("same result") == 6
    assert printed.count("could not be downloaded") == 2


@pytest.mark.usefixtures("minilm")
def test_the_demo_pairs_sentences_by_their_meaning(capsys):
    embed.embed()
    nearest = re.findall(r"\d\.\d\d  (.*)", capsys.readouterr().out)
    assert list(map(embed.SENTENCES.index, nearest)) == [2, 3, 0, 1]


def test_a_short_run_of_the_fuzzer_meets_every_kind(capsys):
    """In this process, so that other tests share the compiled reference."""
    count = sum(kind.share for kind in KINDS.values())
    assert fuzzer.main(["--seed", "1000", "--count", str(count), "--debug"]) == 0
    table = re.findall(r"^(\w+) +(\d+) +0 +\d+$", capsys.readouterr().out, re.MULTILINE)
    assert dict(table) == {name: str(kind.share) for name, kind in KINDS.items()}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_fuzzer_names_a_crash_and_goes_on():
    def work(job):
        yield job
        if job == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    assert dict(supervised(work, range(3))) == {0: [0], 1: [1, "killed by SIGKILL"], 2: [2]}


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


def test_the_median_of_saved_runs_keeps_its_own_detail_where_names_repeat(tmp_path):
    for run, values in enumerate([(1.0, 9.0), (3.0, 7.0), (2.0, 5.0)]):
        figures = [
            Figure(*pair, "x", detail=f"run {run}")._asdict()
            for pair in zip("aa", values, strict=True)
        ]
        result = {"suite": "arrays", "threads": 1, "figures": figures}
        (tmp_path / f"{run}.json").write_text(json.dumps(result))
    got = [(f.name, f.value, f.detail) for f in medians(sorted(tmp_path.iterdir()))]
    assert got == [("a", 2.0, "run 2"), ("a", 7.0, "run 1")]


def test_what_the_tools_import_from_this_project_exists():
    """Most benchmarks need peers that the tests lack, and so are read and not imported."""
    files = (lowest.PROJECT.parent / "tools").rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    own = [node for node in imports if node.module.partition(".")[0] in ("pooldnn", "tests")]
    assert own
    for node in own:
        module = importlib.import_module(node.module)
        for name in (alias.name for alias in node.names):
            assert hasattr(module, name) or importlib.util.find_spec(f"{node.module}.{name}")
