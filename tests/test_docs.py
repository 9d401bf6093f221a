"""The manual's code runs, its links lead somewhere, and its lists are complete."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pooldnn.cli.shell import app
from pooldnn.kernel.plan import Plan

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A block with one of these would download, or run the tests again. Its names are checked instead.
SETS_UP = re.compile(r"^(pip|make|micromamba|git|\.venv/bin/\w+) ", re.MULTILINE)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_program(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_commands(text):
    for line in text.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "pooldnn":
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
        else:
            run_program(program, *arguments)


def compile_c(text):
    """Against the headers that the page has exported."""
    Path("example.c").write_text(text)
    run_program("cc", "-std=c11", "-Wall", "-Werror", "-Ibuild", "-c", "example.c")


@each_page([page for page, text in PAGES.items() if "```" in text])
def test_the_code_runs(page, tmp_path, monkeypatch, request):
    """A page's blocks run in order, in one folder and one namespace."""
    if "hf_hub_download" in PAGES[page]:
        request.getfixturevalue("minilm")
    monkeypatch.chdir(tmp_path)
    text, namespace = PAGES[page], {"__name__": "__main__"}
    if "pooldnn cache clear" in text:  # and not the kernels of the other tests
        monkeypatch.setenv("POOLDNN_CACHE_DIR", str(tmp_path / "cache"))
    blocks = list(BLOCK.finditer(text))
    assert 2 * len(blocks) == text.count("```"), "a block is indented, open or in no language"
    for block in blocks:
        language, code = block.groups()
        if language == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_before + code, page, "exec"), namespace)
        elif language == "c":
            compile_c(code)
        elif language == "sh" and not SETS_UP.search(code):
            run_commands(code)
        else:
            assert language in ("sh", "text")


@pytest.mark.usefixtures("minilm")
def test_the_readme_runs_in_a_new_process(tmp_path):
    """Here no other test has imported or registered anything for it."""
    blocks = BLOCK.findall(PAGES[ROOT / "README.md"])
    script = tmp_path / "readme.py"
    script.write_text("".join(code for language, code in blocks if language == "python"), "utf-8")
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)


@each_page(PAGES)
def test_extras_targets_and_tools_exist(page):
    text = PAGES[page]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = re.findall(r"\w+", " ".join(re.findall(r"pip install .*?\[(.*?)\]", text)))
    assert set(extras) <= set(project["optional-dependencies"])
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"(?:\n|`)make ([\w-]+)(?:`| +#| +[A-Z]+=|\n)", text)) <= set(targets)
    assert [name for name in re.findall(r"-m (tools[\w.]+)", text) if not find_spec(name)] == []


def without_code(text):
    return BLOCK.sub("", text)


def links(page):
    """The file and the heading of each link into the repository."""
    prose = re.sub(r"`.*?`", "", without_code(PAGES[page]), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        yield Path(os.path.normpath(page.parent / file)) if file else page, heading


def headings(page):
    titles = re.findall(r"^#+ (.*)", without_code(PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for file, heading in links(page):
        assert file.exists()
        assert not heading or heading in headings(file), f"{file.name} lacks #{heading}"


def test_every_page_is_linked():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    assert set(PAGES) - linked - {ROOT / "README.md"} == set()


def test_every_public_name_and_option_is_mentioned():
    pinned = (ROOT / "tests/data/public_api.txt").read_text()
    names = re.findall(
        r"^pooldnn\.(?!compat|cli)(?:[a-z_]+\.)*(\w+)(?:[(:]|$)", pinned, re.MULTILINE
    )
    options = re.findall(r"^\$ pooldnn .*?(--[\w-]+)", pinned, re.MULTILINE)
    words = set(re.findall(r"--[\w-]+|\w+", "\n".join(PAGES.values())))
    assert names and options
    assert {*names, *options} - words == set()


def test_every_strategy_is_described():
    for registry in (ROOT / "src/pooldnn").glob("*/registry.py"):
        import_module(f"pooldnn.{registry.parent.name}.registry")

    def names(plan):
        if plan.__module__.startswith("pooldnn") and hasattr(plan, "name"):
            yield plan.name
        for child in plan.__subclasses__():
            yield from names(child)

    found = set(names(Plan))
    assert found
    assert {name for name in found if f"`{name}`" not in PAGES[ROOT / "docs/kernels.md"]} == set()


def test_the_list_of_onnx_operators_is_current():
    """`python -m tools.operators` writes it."""
    operators = pytest.importorskip("tools.operators")
    assert f"\n{operators.table()}\n" in PAGES[operators.PAGE]
