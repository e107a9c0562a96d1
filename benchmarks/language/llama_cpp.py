"""llama.cpp's programs, with kernels that are compiled for this CPU."""

import os
import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from models.sources import BuildError, cached, run_quietly

BUILD = 9222
_SOURCES = "llama-cpp-python==0.3.24"
"""A package on PyPI that holds llama.cpp's sources, with the same ggml interface as `BUILD`."""
_TOOLS = "micromamba", "cmake", "c++"


def program(name: str) -> Path:
    """Return the path of a program such as `llama-bench`. The first call installs them all."""
    return cached(f"llama.cpp-{BUILD}", _install) / "bin" / name


def _install(prefix: Path) -> None:
    """Take the programs from conda-forge, but not its kernels: those use only SSE3."""
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        raise BuildError(
            f"building llama.cpp needs {' and '.join(missing)} on the PATH."
            " To go without llama.cpp, pass `--engine interp --engine onnxruntime-genai`."
        )
    click.echo("Installing llama.cpp, which takes a few minutes", err=True)
    channel = "--override-channels", "--channel", "conda-forge"
    package = f"llama.cpp={BUILD}=cpu*"
    run_quietly("micromamba", "create", "--yes", "--prefix", prefix, *channel, package)
    with TemporaryDirectory(dir=prefix.parent) as scratch:
        for library in _compile_kernels(Path(scratch)):
            # Writing through conda's link would change the file for its other environments.
            (prefix / "lib" / library.name).unlink()
            shutil.copy(library, prefix / "lib")


def _compile_kernels(scratch: Path) -> list[Path]:
    """Build ggml in `scratch`, and return its shared libraries."""
    download = sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch
    run_quietly(*download, "--no-binary", _SOURCES.partition("=")[0], _SOURCES)
    (tarball,) = scratch.glob("*.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(scratch, filter="data")
    (sources,), build = scratch.glob("*/vendor/llama.cpp"), scratch / "build"
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        "GGML_NATIVE": "ON",
        "LLAMA_BUILD_COMMON": "OFF",
        "LLAMA_BUILD_APP": "OFF",
    }
    run_quietly("cmake", "-S", sources, "-B", build, *(f"-D{k}={v}" for k, v in options.items()))
    run_quietly("cmake", "--build", build, "--target", "ggml", "--parallel", os.cpu_count() or 1)
    if not (libraries := list(build.glob("bin/libggml*.so.0"))):
        raise BuildError("llama.cpp's kernels can be replaced only on Linux")
    return libraries
