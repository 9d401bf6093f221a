"""Ruff sees private attributes, but not private imports within one package."""

import ast
from pathlib import Path

import pooldnn


def private_imports(source):
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    ours = (node for node in imports if node.level or node.module.startswith("pooldnn"))
    return [alias.name for node in ours for alias in node.names if alias.name.startswith("_")]


def test_no_module_imports_anothers_private_name():
    assert private_imports("from pooldnn.core.model import Model, _own_errors") == ["_own_errors"]
    for path in Path(pooldnn.__file__).parent.rglob("*.py"):
        assert private_imports(path.read_text("utf-8")) == [], path
