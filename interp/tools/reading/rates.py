"""The sample rate that a model is told, or that it states itself."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from interp.ir.errors import InputError
from interp.model import Model

_NAMES = re.compile(r"sr|fs|(sampl(e|ing)[_ -]?)?rate(_hz)?", re.IGNORECASE)
_LEAST, _GREATEST = 1000, 1_000_000
"""An input called `rate` that lies outside these is another rate, such as that of speech."""


class Rate(NamedTuple):
    """An input that holds a sample rate, and its value."""

    name: str
    hertz: int

    def require(self, hertz: int) -> None:
        """Refuse sound that was recorded at another rate."""
        if hertz != self.hertz:
            raise InputError(
                f'has {hertz:,} samples a second, but the input "{self.name}" says {self.hertz:,}: '
                f"convert the file, or if the model takes its rate, give {self.name}={hertz}"
            )


def given_rate(model: Model, inputs: Mapping[str, object]) -> Rate | None:
    """Return the input that is named like a sample rate, as given or else by its default."""
    source = model.source
    defaults = {w.name: w.constant for w in source.weights if w.name in source.overridable}
    for name, data in {**defaults, **inputs}.items():
        if not (_NAMES.fullmatch(name) and isinstance(data, np.ndarray) and data.size == 1):
            continue
        if data.dtype.kind in "iuf" and _LEAST <= data.item() <= _GREATEST:
            return Rate(name, round(data.item()))
    return None


def output_rate(model: Model, inputs: Mapping[str, object]) -> int | None:
    """Return the rate of the sound that a model makes: what it is given, or its metadata's."""
    if rate := given_rate(model, inputs):
        return rate.hertz
    stated = model.source.header.properties.get("sample_rate", "")
    return int(stated) if re.fullmatch(r"[1-9]\d{3,5}", stated) else None
