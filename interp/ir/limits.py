"""Bounds on what a model may ask for. Each lies well above real models, and can be raised."""

import os
from dataclasses import dataclass

from interp.ir.errors import Error, InputError, ModelError


@dataclass(frozen=True)
class Limit:
    what: str
    variable: str
    """The environment variable that replaces the default."""
    default: int
    error: type[Error] = ModelError

    @property
    def value(self) -> int:
        if not (text := os.environ.get(self.variable, "").strip()):
            return self.default
        if not text.replace("_", "").isdecimal():
            raise InputError(f"{self.variable} must be a whole number, but is {text!r}")
        return int(text.replace("_", ""))

    def require(self, amount: int) -> None:
        if amount > (limit := self.value):
            raise self.error(
                f"{self.what} would be {amount:,}, above the limit of {limit:,}. "
                f"Set {self.variable} to raise it."
            )


def _installed_memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, OSError, ValueError):
        return 1 << 40


RUN_MEMORY = Limit(
    "the bytes that a run needs", "INTERP_MAX_MEMORY", _installed_memory(), InputError
)
