"""Out-of-memory conditions, detected and reported as errors.

Under an address-space limit, any allocation can fail. Python reports that in several
ways, and native libraries such as LLVM and OpenBLAS end the process.
"""

import errno
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from interp.support.errors import Error, ModelError

_SCARCE = 64 << 20
_LARGEST_LIBRARY = 256 << 20

if sys.platform == "win32":

    def is_limited() -> bool:
        return False

else:
    from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

    def is_limited() -> bool:
        return not getrlimit(RLIMIT_AS)[0] == getrlimit(RLIMIT_DATA)[0] == RLIM_INFINITY


def has_headroom(size: int) -> bool:
    try:
        if is_limited():
            mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (MemoryError, OSError):
        return False
    return True


def require_headroom(size: int, purpose: str) -> None:
    """Raise MemoryError in place of a library that would not survive a failed allocation."""
    if not has_headroom(size):
        raise MemoryError(f"the process's limit leaves less than {size >> 20} MB to {purpose}")


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, Error):
        return False
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == errno.ENOMEM
    if isinstance(error, ImportError | OSError) and not isinstance(error, ModuleNotFoundError):
        return not has_headroom(_LARGEST_LIBRARY)  # A library that cannot be mapped gives no errno.
    return isinstance(error, RuntimeError | SystemError) and not has_headroom(_SCARCE)


def oom_message(subject: str, error: BaseException) -> str:
    is_library = isinstance(error, ImportError | OSError) and not getattr(error, "errno", None)
    detail = "a library cannot be loaded" if is_library else str(error)
    return f"{subject} needs more memory than there is" + (f": {detail}" if detail else "")


@contextmanager
def reporting_oom(subject: str, kind: type[Error] = ModelError) -> Iterator[None]:
    """Turn a failed allocation into an error of this kind. It also serves as a decorator."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise kind(oom_message(subject, error)) from error
        raise
