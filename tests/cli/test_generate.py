"""`interp generate`."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import interp
from interp.cli.main import commands
from tests.generation.decoders import parrot_folder

COMMAND = [sys.executable, "-m", "interp.cli", "generate"]


@pytest.fixture
def prompts(monkeypatch):
    """The text of each prompt that the model gets."""
    texts, tokens = [], interp.Generator.tokens

    def recording(self, ids, **options):
        texts.append("".join(self.decode(ids)))
        return tokens(self, ids, **options)

    monkeypatch.setattr(interp.Generator, "tokens", recording)
    return texts


def endless(folder):
    """A model that has no stop token and no context length."""
    (parrot_folder(folder) / "config.json").unlink()
    return folder


def test_the_answer_goes_to_stdout_and_the_speed_to_stderr(shell):
    result = shell("generate", parrot_folder(Path("m")), "abc", "--raw", "--threads", 1)
    assert result.stdout == "Hi!\n"
    assert re.fullmatch(
        r"Prompt: 3 tokens in .* Output: 3 tokens, [\d,.]+ tokens/s\.\n", result.stderr
    )


@pytest.mark.parametrize(
    ("options", "prompt", "answer"),
    [
        ("", "user:qassistant:", "Hi!"),
        ("--system s", "system:suser:qassistant:", "Hi!"),
        ("--raw --max-tokens 1", "q", "H"),
        ("--raw --max-tokens 0", "q", ""),
        ("--raw --stop x --stop i!", "q", "H"),
        ("--raw --temperature 9 --top-k 1", "q", "Hi!"),
        ("--raw --top-p 0 --repetition-penalty 1.1", "q", "Hi!"),
    ],
)
def test_options(shell, prompts, options, prompt, answer):
    result = shell("generate", parrot_folder(Path("m")), "q", *options.split())
    assert (prompts, result.stdout) == ([prompt], answer + "\n")


def test_a_seed_repeats_a_sample(shell):
    words = "generate", parrot_folder(Path("m"), template=None), "q", "--temperature", 1, "--seed"
    assert shell(*words, 1).stdout == shell(*words, 1).stdout != shell(*words, 2).stdout


def test_a_piped_prompt(tmp_path, prompts):
    words = ["generate", str(parrot_folder(tmp_path, template=None))]
    assert CliRunner().invoke(commands, words, "é\nb\r\n".encode("utf-8-sig")).stdout == "Hi!\n"
    assert prompts == ["é\nb"]
    assert "not UTF-8" in CliRunner().invoke(commands, words, b"\xff").stderr


def test_the_model_cannot_drive_the_terminal_and_a_file_gets_its_text(shell, monkeypatch):
    folder = parrot_folder(Path("m"), text := "\x1b[2J\r\t\n\N{ZERO WIDTH JOINER}\x9b")
    assert shell("generate", folder, "q").stdout == f"{text}\n"
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda x: x.name == "<stdout>")
    assert shell("generate", folder, "q").stdout == "\\x1b[2J\\r\t\n\N{ZERO WIDTH JOINER}\\x9b\n"


def test_a_full_context_is_reported(shell):
    result = shell("generate", parrot_folder(Path("m"), template=None, context=4), "ab")
    assert result.stdout == "Hi\n"
    assert "context length, 4 tokens" in result.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 1, "the prompt is empty"),
        (["a" * 300], 1, "context length is 200"),
        (["caf\udce9"], 1, "not valid Unicode"),
        (["q", "--system", "s"], 1, "has no chat template"),
        (["q", "--system", "s", "--raw"], 2, "--raw"),
        (["q", "--temperature", "nan"], 1, "temperature must be"),
        (["q", "--top-p", "2"], 2, "--top-p"),
        (["q", "--stop", ""], 2, "--stop"),
        (["q", "--device", "abacus"], 1, "abacus"),
    ],
)
def test_errors(shell, words, status, message):
    folder = parrot_folder(Path("m"), template=None)
    assert message in shell.error("generate", folder, *words, status=status)


def test_a_closed_pipe_ends_the_command(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, endless(tmp_path), "q"], **pipes) as process:
        assert process.stdout.read(6) == b"Hi!Hi!"
        process.stdout.close()
        assert process.stderr.read() == b"Error: the output was closed before all was written\n"


def test_a_warm_start_imports_no_more_than_it_needs(tmp_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], parrot_folder(tmp_path), "q"]
    subprocess.run(command, capture_output=True, check=True)
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stderr.splitlines()
    modules = {line.split()[-1] for line in lines}
    assert "numpy" in modules
    assert not modules & {"onnx", "numba", "rich", "huggingface_hub", "jinja2", "numpy.random"}


def test_a_chat_remembers_until_the_context_is_nearly_full(shell, prompts, monkeypatch):
    lines = ["a", "", "b", "x" * 99, "c"]

    def typed(_):
        if not lines:
            raise EOFError
        return lines.pop(0)

    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda self: self.readable())
    monkeypatch.setattr("builtins.input", typed)
    result = shell("generate", parrot_folder(Path("m"), context=60))
    assert result.stdout == "Hi!\n" * 3
    assert prompts[1::2] == ["user:aassistant:Hi!user:bassistant:", "user:cassistant:"]
    assert "Error: the prompt has" in result.stderr
    assert "forgets the oldest turns" in result.stderr


def test_ctrl_c_stops_an_answer_and_ctrl_d_leaves(tmp_path):
    keyboard, terminal = pty.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, endless(tmp_path)], **pipes, start_new_session=True) as chat:
        assert b"Ctrl-D leaves" in chat.stderr.readline()
        os.write(keyboard, b"q\n")
        assert chat.stdout.read(6) == b"Hi!Hi!"
        os.killpg(chat.pid, signal.SIGINT)
        assert chat.stderr.readline() == b"\n"
        os.write(keyboard, b"\x04")
        assert (chat.communicate()[1], chat.returncode) == (b"\n", 0)
    os.close(keyboard)
    os.close(terminal)
