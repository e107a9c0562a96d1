"""A GPU made of NumPy and a C++ compiler, which is strict where a real one would go wrong."""

import sys
from contextlib import contextmanager
from functools import cache

import pytest

from interp.backends.cuda import device, library
from tests.cuda.stand_in import libraries, module


@contextmanager
def installed(*, cudnn=True):
    """Make "cuda" the stand-in, whose machine code is a kernel's source."""
    load_library = library.load_library

    def load(name):
        if name == "cudnn" and not cudnn:
            raise device.DeviceError("cuDNN is not installed")
        return libraries.STAND_INS[name]() if name in libraries.STAND_INS else load_library(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.ndarray.__module__, module)
        patch.setattr(device, "import_cupy", lambda: module)
        patch.setattr(device, "Compiler", lambda capability: str.encode)
        patch.setattr(device, "_open", cache(device._open.__wrapped__))
        patch.setattr(library, "load_library", load)
        yield module
