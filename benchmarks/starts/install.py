"""An install of interp outside the checkout, and the environment that a user would run it in."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

from benchmarks.process import EngineError

_CHECKOUT = Path(__file__).parents[2]


class Install(NamedTuple):
    python: Path
    """A Python that imports this install."""
    script: Path
    """The `interp` command, for `python` to run."""
    peer_python: Path
    """A Python that imports ONNX Runtime, and has no start-up hooks that `python` lacks."""


def install_working_tree(scratch: Path) -> Path:
    """Build the working tree as pip does for a user, and return the folder that it is put in."""
    source, target = scratch / "source", scratch / "target"
    listing = ["git", "-C", _CHECKOUT, "ls-files", "-z", "-co", "--exclude-standard"]
    # A build in the checkout would take in what earlier builds have left there.
    for name in output_of(*listing).split("\0"):
        if (_CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(_CHECKOUT / name, source / name)
    # An isolated build could compile the kernels for another llvmlite than the one that is run.
    options = "--no-deps", "--no-build-isolation", "--target", target
    output_of(sys.executable, "-m", "pip", "install", *options, source)
    return target


def open_install(folder: Path, scratch: Path) -> Install:
    """`folder` is a venv, or what `pip install --no-deps --target` has filled."""
    script, own_python = folder / "bin/interp", folder / "bin/python"
    if not script.is_file():
        raise EngineError(f"{folder} is no install of interp: it has no bin/interp")
    python = _light_venv(scratch / "venv", folder)
    return Install(own_python if own_python.exists() else python, script, python)


def _light_venv(folder: Path, first: Path) -> Path:
    """Return a Python that sees `first` and this one's packages, but runs none of their hooks.

    The hook of an editable install would take time, and lead back to the checkout.
    """
    venv.create(folder, symlinks=True)
    packages = (path for path in sys.path if path.endswith("-packages"))
    (own,) = folder.glob("lib/python*/site-packages")
    (own / "packages.pth").write_text("\n".join([str(first), *packages]))
    return folder / "bin/python"


def environment(cache: Path | None = None) -> dict[str, str]:
    """Return this environment, less the variables that change what Python imports and caches."""
    dropped = "PYTHONDONTWRITEBYTECODE", "PYTHONPATH"
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return (
        kept | {"ORT_DISABLE_TELEMETRY": "1"} | ({"INTERP_CACHE_DIR": str(cache)} if cache else {})
    )


def output_of(*command: object, cache: Path | None = None) -> str:
    """Run a command to its end, and return its standard output."""
    done = subprocess.run(
        list(map(str, command)),
        input="",
        env=environment(cache),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise EngineError(f"a process ended with status {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout
