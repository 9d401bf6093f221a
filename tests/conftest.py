"""With POOLDNN_TESTS_MUST_RUN=1, a test that lacks a tool or a package fails instead of skipping.

Hardware cannot be installed, so a skip whose reason speaks of the "host" stays a skip.
"""

import os
from unittest import mock

import pytest

import tools  # noqa: F401 - it gives this run a cache folder of its own


def _fail_if_skipped(report):
    if os.environ.get("POOLDNN_TESTS_MUST_RUN") != "1":
        return report
    if report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if "host" not in reason:
            report.outcome, report.longrepr = "failed", f"every test must run here. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(autouse=True)
def _own_environment():
    """The benchmarks set thread counts there, which a later test's engine would follow."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def lacking(monkeypatch):
    """A function that takes ONNX operators from networks, which leaves them to the evaluator."""

    def take_away(*operators):
        from pooldnn.integrations.onnx.importer import IMPORTERS
        from pooldnn.integrations.onnx.origin import Origin

        monkeypatch.setattr(Origin, "_key", lambda *_: None)  # another test may have kept the model
        for name in operators:
            monkeypatch.delitem(IMPORTERS, name)

    return take_away


@pytest.fixture
def without_curves(lacking):
    lacking("Atan", "Cosh", "Sinh")


@pytest.fixture(scope="session")
def minilm():
    """The published model of the README and the demo, in the local cache."""
    try:
        from tools.downloads import FAILURES, fetch
    except ImportError:
        pytest.skip("this host has no client for Hugging Face")
    try:
        for name in "onnx/model.onnx", "tokenizer.json":
            fetch("Xenova/all-MiniLM-L6-v2", name)
    except FAILURES:
        pytest.skip("this host cannot reach Hugging Face")


@pytest.fixture
def watching(monkeypatch):
    """A function that watches (owner, name) pairs, and gives the list of the names called since."""
    called = []

    def noted(name, function):
        return lambda *args, **kwargs: called.append(name) or function(*args, **kwargs)

    def watch(*pairs):
        for owner, name in pairs:
            monkeypatch.setattr(owner, name, noted(name, getattr(owner, name)))
        return called

    return watch
