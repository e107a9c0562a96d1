"""From a kernel's type to machine code, which is kept on disk."""

import hashlib
from functools import cache
from pathlib import Path

from interp.backends.cuda.libraries.nvrtc import Nvrtc
from interp.backends.cuda.structs import Struct
from interp.support.code_cache import cached_code

ENTRY = "interp_kernel"
KERNELS = Path(__file__).with_name("kernels")
_OPTIONS = ["--std=c++17", "--device-as-default-execution-space", "--fmad=false"]
"""A product is rounded before it is added, as in the definitions, unless a kernel says `fma`."""


def source_of(kernel: Struct, threads: int) -> str:
    """A kernel is a struct with a method `run`, which the launch passes by value."""
    includes = "".join(f'#include "{name}"\n' for name in _files() if name.endswith(".cu"))
    return f"""{includes}{kernel.prelude}
using Kernel = {kernel.type};
static_assert(sizeof(Kernel) == {8 * len(kernel.words)}, "the host fills in other fields");
extern "C" __global__ void __launch_bounds__({threads}) {ENTRY}(const Kernel kernel) {{
  kernel.run();
}}
"""


class Compiler:
    def __init__(self, capability: str) -> None:
        """For cards of one compute capability, such as "90"."""
        self._nvrtc = Nvrtc()
        self._options = [*_OPTIONS, f"--gpu-architecture=sm_{capability}"]
        self._context = repr((self._nvrtc.version, self._options, _files()))

    def __call__(self, source: str) -> bytes:
        digest = hashlib.sha256((self._context + source).encode()).hexdigest()
        return cached_code(
            f"{digest[:40]}.cubin", lambda: self._nvrtc.compile(source, _files(), self._options)
        )


@cache
def _files() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted(KERNELS.glob("*.cu*"))}
