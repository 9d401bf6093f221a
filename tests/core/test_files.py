import os
import subprocess
import sys

import pytest

from pooldnn.core.files import replacing

DIES_WHILE_WRITING = """
import os
from pathlib import Path
from pooldnn.core.files import replacing

with replacing([Path("a"), Path("b")]) as files:
    for file in files:
        file.write(b"new")
        file.flush()
    os._exit(9)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_process_that_ends_without_unwinding_leaves_nothing(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", DIES_WHILE_WRITING], cwd=tmp_path).returncode == 9
    assert contents(tmp_path) == {"a": b"old"}


@pytest.mark.parametrize("has_links", [True, False])
def test_files_appear_with_the_usual_permissions(tmp_path, monkeypatch, has_links):
    def refuse(*arguments, **options):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "a").write_bytes(b"old")
    usual = (tmp_path / "a").stat().st_mode
    with replacing([tmp_path / "a", tmp_path / "b"]) as (a, b):
        a.write(b"1")
        b.write(b"2\n")
    assert contents(tmp_path) == {"a": b"1", "b": b"2\n"}
    assert (tmp_path / "b").stat().st_mode == usual
