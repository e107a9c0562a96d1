"""What holds for every command."""

import ast
import os
import pty
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

import interp
from interp.cli.main import commands

MODEL = "g (float[n] x) => (float[n] y) { y = Add(x, x) }"
COMMAND = [sys.executable, "-m", "interp.cli"]
NAMES = commands.list_commands(click.Context(commands))
USUAL_THRESHOLD = "import gc; print(gc.get_threshold()[0])"


def after(expression, *arguments):
    """The value of `expression` in the command's process, once the command is done."""
    script = (
        "import gc, os, sys\nfrom interp.cli.main import main\n"
        f"try: main()\nfinally: print(repr({expression}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return ast.literal_eval(printed.splitlines()[-1])


def imported_by(*arguments):
    return after("set(sys.modules)", *arguments)


@pytest.mark.parametrize("words", ["--version", "-h", *(f"{c} --help" for c in NAMES)])
def test_help_imports_nothing_heavy(words):
    modules = imported_by(*words.split())
    assert "click" in modules
    assert not modules & {"onnx", "numba", "numpy", "rich"}


@pytest.mark.parametrize(
    ("words", "also_unused"),
    [
        ("-i 1,2 -o out.npz", {"interp.tools.summary"}),
        ("-i x.npz -o out.npz", {"interp.tools.summary", "interp.tools.reading.json_data"}),
        ("-i x=x.npy", {"interp.tools.writing.results", "interp.tools.reading.json_data"}),
    ],
)
def test_a_warm_run_imports_no_more_than_it_needs(shell, words, also_unused):
    np.save("x.npy", x := np.float32([1, 2]))
    np.savez("x.npz", x=x)
    arguments = "run", shell.model(MODEL), *words.split()
    shell(*arguments)
    modules = imported_by(*arguments)
    assert {"numpy", "interp.cli.run"} <= modules
    assert not modules & {"onnx", "numba", "ml_dtypes", "rich", "huggingface_hub", "numpy.random"}
    assert not modules & {"csv", "logging", "PIL", "soundfile", *also_unused}
    assert not modules & {f"interp.cli.{name}" for name in NAMES if name != "run"}
    tools = "classes", "reading.csv_file", "reading.pixels", "writing.media", "writing.tables"
    assert not modules & {f"interp.tools.{name}" for name in tools}


def test_every_command_in_the_folder_is_listed():
    for path in Path(interp.cli.__file__).parent.glob("[a-z]*.py"):
        found = getattr(import_module(f"interp.cli.{path.stem}"), path.stem, None)
        assert isinstance(found, click.Command) == (path.stem in NAMES)


def test_a_misspelt_command_gets_the_advice_of_a_group_that_has_them_all():
    whole = click.Group(commands=[click.Command(name) for name in NAMES])
    expected = CliRunner().invoke(whole, ["rnu"]).stderr.splitlines()[-1]
    done = subprocess.run([*COMMAND, "rnu"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, expected)


def test_only_a_run_without_plugins_postpones_collection(shell):
    Path("nothing.py").touch()
    run = "run", shell.model(MODEL), "--no-optimize"
    usual = int(subprocess.check_output([sys.executable, "-c", USUAL_THRESHOLD]))
    assert after("gc.get_threshold()[0]", *run) > usual
    assert after("gc.get_threshold()[0]", *run, "--plugin", "nothing.py") == usual
    assert after("gc.get_threshold()[0]", "ops", "relu") == usual


def test_a_plugins_exit_handlers_run_and_its_files_are_flushed(shell):
    Path("logs.py").write_text(
        "import atexit\n"
        "log = open('log.txt', 'w')\n"
        "def note(text): log.write(text)\n"
        "note('loaded')\n"
        "atexit.register(note, ', ended')\n"
    )
    arguments = "run", shell.model(MODEL), "--no-optimize", "--plugin", "logs.py"
    subprocess.run([*COMMAND, *arguments], check=True)
    assert Path("log.txt").read_text() == "loaded, ended"


def test_the_users_choice_of_blas_spin_stands(monkeypatch):
    spin = "os.environ['OPENBLAS_THREAD_TIMEOUT']"
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    assert int(after(spin, "--version")) < 26
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "30")
    assert after(spin, "--version") == "30"


def test_version(shell):
    assert shell("--version").stdout == f"interp {interp.__version__}\n"


@pytest.mark.parametrize("command", ["run", "inspect", "bench"])
def test_a_model_that_cannot_be_loaded_gets_one_line(shell, command):
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(Path(shell.model(MODEL)).read_bytes()[:30])
    Path("lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    shell.model("g (float x) => (float y) { a = Foo(x) y = Bar(a) }", "unknown.onnx")
    causes = {
        "missing.onnx": "no such file",
        "empty.onnx": "is empty",
        "cut.onnx": "cut short",
        "lfs.onnx": "Git LFS pointer",
        "unknown.onnx": "Bar (1×), Foo (1×)",
    }
    if command == "inspect":  # It shows such a model, with its problems.
        del causes["unknown.onnx"]
    for name, cause in causes.items():
        (line,) = shell.error(command, name).splitlines()
        assert line.startswith(f"Error: {name}: ")
        assert cause in line


@pytest.mark.parametrize(
    "words",
    [
        *("fly", "run", "run m --dim 4", "run m --dim n=-1", "run m --threads 0", "run m -o y.mat"),
        *("bench m --runs 0", "bench m --seconds nan", "ops --json --markdown"),
        *("conformance -k (", "conformance --suite none", "conformance --backend b --no-optimize"),
        "conformance --timeout nan",
    ],
)
def test_wrong_usage_is_status_2(shell, words):
    assert "Usage: " in shell.error(*words.split(), status=2)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (KeyboardInterrupt(), "interrupted"),
        (MemoryError(), "out of memory"),
        (OSError(28, "No space left on device", "cache"), "cache: No space left on device"),
    ],
)
def test_failures_from_outside_are_messages(shell, monkeypatch, error, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(interp.Model, "run", fail)
    assert shell.error("run", shell.model(MODEL), "-i", "1") == f"Error: {message}\n"


def test_a_closed_pipe_is_one_message(shell):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "inspect", shell.model(MODEL)]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert done.returncode == 1
    assert done.stderr == "Error: the output was closed before all was written\n"


def test_a_failure_with_no_standard_output_is_one_message():
    command = ["sh", "-c", '"$@" >&-', "-", *COMMAND, "run", "missing.onnx"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        "Error: missing.onnx: there is no such file or folder\n",
    )


def test_a_name_that_the_outputs_encoding_lacks_is_escaped(shell):
    model = shell.model('g (float[n] "é猫") => (float[n] y) { y = Neg("é猫") }')
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    shown = subprocess.check_output([*COMMAND, "inspect", model], env=environment)
    assert b"\xe9\\u732b" in shown


def on_a_terminal(script):
    """What the script draws on standard error."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", script], stderr=theirs, env=environment) as child:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while chunk := os.read(ours, 4096):
                drawn += chunk
    os.close(ours)
    assert child.returncode == 0, drawn
    return drawn.decode()


_COMPILING = """
import sys, threading
from interp.cli import terminal
from interp.support.progress import reporting_compilation
terminal._QUIET_SECONDS, drawn = {quiet}, threading.Event()
threading.setprofile(lambda f, e, _: (f.f_code.co_name, e) == ("say", "return") and drawn.set())
with terminal.showing_compilation(), reporting_compilation(40) as report:
    for name in ("gemm", "[matmul]"):
        report(name)
    assert drawn.wait({wait}) == {is_drawn}
"""


def test_slow_compilation_is_counted_on_a_terminal():
    drawn = on_a_terminal(_COMPILING.format(quiet=0.2, wait=100, is_drawn=True))
    assert "Compiling 2/40, once for this machine: [matmul]" in drawn


def test_the_cursor_comes_back_when_a_batch_is_left_behind():
    drawn = on_a_terminal("""
import sys, threading
from interp.cli import terminal
from interp.support.progress import reporting_compilation
terminal._QUIET_SECONDS, drawn = 0, threading.Event()
threading.setprofile(lambda f, e, _: (f.f_code.co_name, e) == ("say", "return") and drawn.set())
with terminal.showing_compilation():
    (batch := reporting_compilation(40)).__enter__()("gemm")
    assert drawn.wait(100)
print("Error", file=sys.stderr)
""")
    assert drawn.index("\x1b[?25l") < drawn.index("\x1b[?25h") < drawn.index("Error")


def test_quick_compilation_is_not_mentioned():
    assert on_a_terminal(_COMPILING.format(quiet=100, wait=0.3, is_drawn=False)) == ""


def test_progress_is_drawn_on_a_terminal():
    drawn = on_a_terminal("""
from interp.cli.terminal import progress_bar
with progress_bar(2) as advance:
    advance("1 passed")
""")
    assert "1/2" in drawn
    assert "1 passed" in drawn


def test_control_characters_in_an_error_are_escaped(shell):
    shell.model('g (float[2,3] x) => (y) { ["\x1b]0;title\x07"] y = MatMul(x, x) }')
    assert r"\x1b]0;title\x07" in shell.error("run", "m.onnx")
