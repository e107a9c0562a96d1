"""The sample rate that a model is told, or that it states itself."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from interp.model.model import Model
from interp.support.errors import InputError

_NAMES = re.compile(r"sr|fs|(sampl(e|ing)[_ -]?)?rate(_hz)?", re.IGNORECASE)
_LEAST, _GREATEST = 1000, 1_000_000
"""An input called `rate` that lies outside these is another rate, such as that of speech."""


class Rate(NamedTuple):
    """A model's sample rate, and the input that holds it, or None if its metadata does."""

    hertz: int
    input: str | None

    def require(self, hertz: int) -> None:
        """Refuse sound that was recorded at another rate."""
        if hertz == self.hertz:
            return
        source = f'the input "{self.input}"' if self.input else "the model's metadata"
        choice = f", or if the model takes its rate, give {self.input}={hertz}" * bool(self.input)
        raise InputError(
            f"has {hertz:,} samples a second, but {source} says {self.hertz:,}: "
            f"convert the file{choice}"
        )


def model_rate(model: Model, inputs: Mapping[str, object]) -> Rate | None:
    """Return the rate in an input of such a name, given or by default, or else in the metadata."""
    source = model.source
    defaults = {w.name: w.constant for w in source.weights if w.name in source.overridable}
    for name, data in {**defaults, **inputs}.items():
        if not (_NAMES.fullmatch(name) and isinstance(data, np.ndarray) and data.size == 1):
            continue
        if data.dtype.kind in "iuf" and _LEAST <= data.item() <= _GREATEST:
            return Rate(round(data.item()), name)
    if any(_NAMES.fullmatch(info.name) and info.name not in inputs for info in model.inputs):
        return None  # It is told its rate later, as by a column of a batch.
    stated = source.header.properties.get("sample_rate", "")
    return Rate(int(stated), None) if re.fullmatch(r"[1-9]\d{3,5}", stated) else None
