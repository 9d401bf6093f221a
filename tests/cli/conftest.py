import pytest
from typer.testing import CliRunner

from pooldnn.cli.shell import app


@pytest.fixture
def pooldnn(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and returns its output once the exit code is right."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        if code == 2:
            assert len(result.stderr.splitlines()) == 1
            return result.stderr
        return result.stdout

    return invoke
