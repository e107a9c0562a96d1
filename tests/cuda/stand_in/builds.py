"""Kernels, compiled for the host against the shim. The builds are kept between test runs."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from interp.backends.cuda.compiler import ENTRY, KERNELS
from interp.runtime.folders import cache_folder

_HERE = Path(__file__).parent
_COMPILER = [os.environ.get("CXX", "g++"), "-std=c++17", "-fPIC", "-ffp-contract=off", "-pipe"]
_CALL = f'extern "C" void call(const void* words) {{ {ENTRY}(*(const Kernel*)words); }}'


def _digest(*texts):
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:24]


def _built(target, *arguments, source=None):
    if not target.exists():
        partial = target.with_suffix(f".{os.getpid()}")
        command = [*_COMPILER, *map(str, arguments), "-o", partial]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{source}\n{done.stderr[:4000]}"
        partial.replace(target)
    return target


@cache
def _folder():
    """One for each version of the sources, with all of them as a precompiled header."""
    assert shutil.which(_COMPILER[0]), "these tests need g++, or another compiler named by CXX"
    sources = [*sorted(_HERE.glob("shim.*")), *sorted(KERNELS.glob("*.cu*"))]
    sources.remove(KERNELS / "device.cuh")
    texts = [path.read_text("utf-8") for path in sources]
    folder = cache_folder() / "host-kernels" / _digest(*_COMPILER, *texts)
    folder.mkdir(parents=True, exist_ok=True)
    included = [path for path in sources if path.suffix in (".h", ".cu")]
    header = "".join(f'#include "{path}"\n' for path in included)
    _built(folder / "all.h", "-E", "-P", "-dD", "-x", "c++", "-", source=header)
    _built(folder / "all.h.gch", "-w", "-x", "c++-header", folder / "all.h")
    return folder


@cache
def _shim():
    path = _built(_folder() / "shim.so", "-O2", "-shared", _HERE / "shim.cpp")
    shim = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    pointer, count = ctypes.c_void_p, ctypes.c_uint
    shim.launch.argtypes = [pointer, pointer, count, count, pointer, ctypes.c_size_t]
    shim.launch.restype = ctypes.c_char_p
    return shim


@cache
def _kernel(source):
    _shim()
    own = re.sub(r"#include .*\n", "", source) + _CALL
    options = "-w", "-shared", "-nostdlib", "-fno-gnu-unique", "-include", _folder() / "all.h"
    return ctypes.CDLL(
        _built(_folder() / f"{_digest(own)}.so", *options, "-x", "c++", "-", source=own)
    )


def launch(source, words, blocks, threads, ranges):
    """`ranges` holds the start and the end of each allocation, in rising order."""
    assert f"__launch_bounds__({threads})" in source
    fault = _shim().launch(
        _kernel(source).call, words.ctypes.data, blocks, threads, ranges.ctypes.data, len(ranges)
    )
    assert not fault, f"{fault.decode()} of\n{source}"
