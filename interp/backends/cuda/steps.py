"""The records of the GPU's programs: its target, and the keys of its kernels and libraries."""

from dataclasses import dataclass
from typing import NamedTuple

from interp.ir.dims import Dim
from interp.program.calls import Call

CUBLAS, CUDNN = "cublas", "cudnn"
"""The keys of steps that call a library. Their arguments are a problem and then its views."""


@dataclass(frozen=True)
class CudaTarget:
    """All that lowering knows of a GPU."""

    tf32: bool
    has_cudnn: bool


class KernelSource(NamedTuple):
    """The key of one of our kernels. Its step's arguments are the words of its struct."""

    code: str
    threads: int


@dataclass(frozen=True)
class Reciprocal:
    """The word that a kernel multiplies by, to divide by `size`."""

    size: Dim


STATUS = "status"
"""The word that holds the address to which checks of the data report."""


@dataclass(frozen=True)
class Check:
    """The word that numbers the first of some checks, each of which has a message."""

    errors: tuple[Call, ...]
