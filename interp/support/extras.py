"""Optional dependencies."""

from importlib import import_module
from typing import Any

from interp.support.errors import UnsupportedError


def require_extra(module: str, extra: str, job: str, *, below: int | None = None) -> Any:
    """Import a module, or name the extra that has it. `below` bounds its major version."""
    try:
        library = import_module(module)
        if below is not None and int(library.__version__.partition(".")[0]) >= below:
            raise ImportError(f"{module} is {library.__version__}, and must be below {below}")
        return library
    except (ImportError, OSError) as error:  # OSError: its native library is missing.
        advice = f"in interp's folder, run pip install '.[{extra}]'"
        raise UnsupportedError(f"{job} needs an extra ({error}): {advice}") from error
