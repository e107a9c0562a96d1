import json
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

from interp.cli.main import commands
from tests.helpers import parse_model


class Shell:
    """Runs commands in an empty folder. An exception that escapes one fails the test."""

    def model(self, text, name="m.onnx", **constants):
        onnx.save(parse_model(text, **constants), name)
        return name

    def __call__(self, *arguments, status=0):
        result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        def refuse(word):
            raise AssertionError(f"{word} is not JSON")

        return json.loads(self(*arguments, "--json", status=status).stdout, parse_constant=refuse)

    def error(self, *arguments, status=1):
        result = self(*arguments, status=status)
        assert not result.stdout
        assert result.stderr.count("Error: ") == 1
        return result.stderr

    def files(self):
        return sorted(path.name for path in Path().iterdir())


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()
