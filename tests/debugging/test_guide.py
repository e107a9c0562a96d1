"""The commands and the code of `docs/debugging.md` run, and print what it shows."""

import re
import shlex
import shutil
from pathlib import Path

from click.testing import CliRunner

from interp.cli.main import commands
from models.digits import MODEL, SAMPLE

GUIDE = Path(__file__).parents[2] / "docs" / "debugging.md"


def words(line):
    """The last digits of a number depend on the processor."""
    return re.sub(r"(?<![\w.])\d+\.\d+(e[-+]\d+)?", lambda m: f"{float(m[0]):.1e}", line).split()


def run_command(text):
    command, *shown = text.splitlines()
    program, *arguments = shlex.split(command, comments=True)
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert (program, result.exit_code) == ("interp", int("# exits with 1" in command)), (
        result.output
    )
    assert "Error:" not in result.stderr
    printed = list(map(words, result.output.splitlines()))
    for line in shown:
        assert line == "..." or words(line) in printed, result.output


def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in (MODEL, SAMPLE):
        shutil.copy(file, tmp_path)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", GUIDE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"console", "python"}
    names = {}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        else:
            for command in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                run_command(command)
    assert names["found"].first.label == 'Conv "/layers/layers.3/Conv"'
