"""Optional dependencies."""

from importlib import import_module
from typing import Any

from interp.support.errors import UnsupportedError


def require_extra(module: str, extra: str, job: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:  # OSError: its native library is missing.
        advice = f"in interp's folder, run pip install '.[{extra}]'"
        raise UnsupportedError(f"{job} needs an extra ({error}): {advice}") from error
