"""Compare the kernels that two commits generate, and fail if any differs."""

import argparse
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tools.compare_ir.normal_form import instructions, normal_form, optimised, without_symbol

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def _git(*arguments):
    done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)
    if done.returncode:
        raise SystemExit(f"git {' '.join(arguments)}: {done.stderr.decode().strip()}")
    return done.stdout


def _digest(files):
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in sorted(files))).hexdigest()[:12]


def _write(sources, folder, pattern):
    """Each side has a process of its own, since both are called pooldnn."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "tools.compare_ir.writing", folder, pattern, sources]
    environment = os.environ | {"PYTHONPATH": str(sources)}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    names = done.stdout.split()
    if done.returncode:
        raise SystemExit(f"could not write {folder / ''.join(names[-1:])}")
    return {name: folder / f"{name}.ll" for name in names}


def kernels_of(commit, output, pattern):
    """The file of each problem that matches. With no commit, the working tree's."""
    if commit is None:
        shutil.rmtree(output / "working", ignore_errors=True)
        return _write(ROOT / "src", output / "working", pattern)
    tree = _git("rev-parse", "--verify", "--end-of-options", f"{commit}:src").decode().strip()
    describing = [*HERE.glob("*.py"), *HERE.parent.glob("fuzz/*.py")]
    cache = output / f"{tree[:12]}-{_digest(describing)}"
    with tempfile.TemporaryDirectory() as sources:
        with zipfile.ZipFile(io.BytesIO(_git("archive", "--format=zip", tree))) as archive:
            archive.extractall(sources)
        return _write(Path(sources), cache, pattern)


def _normalised(text):
    """The header and normal form of a kernel, and its instructions after the optimiser."""
    header, _, ir = text.partition("\n")
    ir = optimised(ir)
    return f"{header}\n{normal_form(ir)}", instructions(ir)


def compare(before, after, *, output):
    """`same`, `equivalent`, or a line that says what changed. A change leaves files in `output`."""
    texts = [without_symbol(file.read_text()) for file in (before, after)]
    if texts[0] == texts[1]:
        return "same"
    # What the optimiser does depends on how often a value is used, so it can part equal kernels.
    if len({(text.partition("\n")[0], normal_form(text)) for text in texts}) == 1:
        return "equivalent"
    forms, counts = zip(*map(_normalised, texts), strict=True)
    if forms[0] == forms[1]:
        return "equivalent"
    for side, form in zip(("before", "after"), forms, strict=True):
        (output / side / before.name).write_text(form)
    old, new = (form.partition("\n")[0].removeprefix("; ") for form in forms)
    return f"{counts[0]:6} -> {counts[1]:6}" + f"  ({old} -> {new})" * (old != new)


def _options(arguments):
    parser = argparse.ArgumentParser(prog="python -m tools.compare_ir", description=__doc__)
    parser.add_argument("base", nargs="?", default="HEAD", help="a commit (default: HEAD)")
    parser.add_argument("other", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument("--match", default="", help="a regular expression for problems' names")
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build" / "compare_ir", help="where the IR is kept"
    )
    options = parser.parse_args(arguments)
    try:
        re.compile(options.match)
    except re.error as error:
        parser.error(f"--match: {error}")
    return options


def main(arguments=None):
    options = _options(arguments)
    output = options.output.resolve()
    write = partial(kernels_of, output=output, pattern=options.match)
    with ThreadPoolExecutor() as threads:
        before, after = threads.map(write, [options.base, options.other])
    if not before:
        raise SystemExit(f"no problem's name matches {options.match!r}")
    for side in "before", "after":
        shutil.rmtree(output / side, ignore_errors=True)
        (output / side).mkdir()
    with ProcessPoolExecutor() as processes:
        verdicts = list(
            processes.map(partial(compare, output=output), before.values(), after.values())
        )
    same, equivalent = verdicts.count("same"), verdicts.count("equivalent")
    changed = len(verdicts) - same - equivalent
    for name, verdict in zip(before, verdicts, strict=True):
        if verdict not in ("same", "equivalent"):
            print(f"{name:{max(map(len, before))}} {verdict}")
    print(f"{len(verdicts)} problems: {same} the same, {equivalent} equivalent, {changed} changed")
    if changed:
        raw = " ".join(str(next(iter(side.values())).parent) for side in (before, after))
        print(
            f"The numbers are instructions. To see the changes:\n  diff -ru {output}/before", end=""
        )
        print(f" {output}/after\n  diff -ru {raw}  # as generated")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
