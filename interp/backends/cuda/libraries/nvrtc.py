"""NVRTC, which compiles CUDA C++ and needs no GPU."""

import ctypes
from collections.abc import Iterable, Mapping
from ctypes import byref

from interp.backends.cuda.libraries.library import Library
from interp.support.errors import DeviceError

SIGNATURES = {
    "nvrtcVersion": "* *",
    "nvrtcCreateProgram": "* * * int * *",
    "nvrtcCompileProgram": "* int *",
    "nvrtcGetProgramLogSize": "* *",
    "nvrtcGetProgramLog": "* *",
    "nvrtcGetCUBINSize": "* *",
    "nvrtcGetCUBIN": "* *",
    "nvrtcDestroyProgram": "*",
}


class Nvrtc:
    def __init__(self) -> None:
        self._library = Library("nvrtc", SIGNATURES, "nvrtcGetErrorString")
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._library.call("nvrtcVersion", byref(major), byref(minor))
        self.version = major.value, minor.value

    def compile(self, source: str, headers: Mapping[str, str], options: list[str]) -> bytes:
        """Machine code. `headers` are the texts that `source` may include, by name."""
        library, included = self._library, (_strings(headers.values()), _strings(headers))
        program = library.create(
            "nvrtcCreateProgram", source.encode(), b"kernel.cu", len(headers), *included
        )
        try:
            library.call("nvrtcCompileProgram", program, len(options), _strings(options))
            return self._output(program, "nvrtcGetCUBIN")
        except DeviceError as error:
            log = self._output(program, "nvrtcGetProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"{error}\n{log}") from None
        finally:
            library.call("nvrtcDestroyProgram", byref(program))

    def _output(self, program: ctypes.c_void_p, getter: str) -> bytes:
        size = ctypes.c_size_t()
        self._library.call(f"{getter}Size", program, byref(size))
        self._library.call(getter, program, text := ctypes.create_string_buffer(size.value))
        return text.raw


def _strings(texts: Iterable[str]) -> object:
    encoded = [text.encode() for text in texts]
    return (ctypes.c_char_p * len(encoded))(*encoded)
