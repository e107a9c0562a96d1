"""WAV and FLAC files as a model's input, and the model's sample rate. Nothing is resampled."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dtypes import Array, is_float
from interp.ir.types import TensorType
from interp.model.model import Model
from interp.support.errors import InputError
from interp.support.extras import require_extra
from interp.tools.reading.errors import decoding
from interp.tools.reading.images import is_channel_dim

SUFFIXES = (".wav", ".flac")
_UNKNOWN_LENGTH = 0x7FFF_0000
"""The least length that a program declares when it records to a pipe."""
_HEADROOM = 8
"""The highest peak in floats. A mix may exceed 1; unscaled integers far exceed it."""
_RATE_NAMES = re.compile(r"sr|fs|(sampl(e|ing)[_ -]?)?rate(_hz)?", re.IGNORECASE)
_MIN_RATE, _MAX_RATE = 1000, 1_000_000
"""The range of sample rates. An input called `rate` outside it is, say, a rate of speech."""


def read_audio(content: bytes, type_: TensorType) -> Array:
    """Return the samples, floats in [-1, 1], with channels averaged unless they have an axis."""
    if not (is_float(type_.dtype) or type_.dtype in (np.int16, np.int32)) or type_.dims == ():
        raise InputError(f"is sound, which does not fit {type_}")
    samples = _decoded(content, _HEADROOM if is_float(type_.dtype) else 1)
    declared = (None, None) if type_.dims is None else type_.dims
    channels = samples.shape[1]
    dims = [channels if is_channel_dim(dim) else dim for dim in declared]
    if len(dims) > 1 and dims[-2] == channels and dims[-1] != 1:
        samples = samples.T
    elif len(dims) < 2 or dims[-1] not in (1, channels):
        samples = samples.mean(1)
    elif dims[-1] == 1:
        samples = samples.mean(1, keepdims=True)
    if not is_float(type_.dtype):
        limits = np.iinfo(type_.dtype)
        samples = np.rint(samples * -float(limits.min)).clip(limits.min, limits.max)
    return np.ascontiguousarray(samples[(None,) * (len(dims) - samples.ndim)], type_.dtype)


def sample_rate(content: bytes) -> int:
    with _opened(content) as sound:
        return sound.samplerate


def _decoded(content: bytes, loudest: float) -> Array:
    """Return [frames, channels], in float64, which holds samples of 32 bits."""
    with _opened(content) as sound:
        samples = sound.read(sound.frames, always_2d=True)
    if not samples.size:
        raise InputError("holds no sound")
    if not (peak := np.abs(samples).max()) <= loudest:
        raise InputError(
            f"holds floats up to {peak:g}, but full scale is 1: scale them, or save them as .npy"
        )
    return samples


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    soundfile = require_extra("soundfile", "audio", "reading sound")
    declared = int.from_bytes(content[4:8], "little")
    if content.startswith(b"RIFF") and len(content) < declared < _UNKNOWN_LENGTH:
        raise InputError(f"is cut short: it has {len(content):,} of {declared + 8:,} bytes")
    with decoding("a WAV or FLAC file"):
        try:
            with soundfile.SoundFile(io.BytesIO(content)) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string) from error


class SampleRate(NamedTuple):
    """A model's sample rate. `input` holds it, or is None if the metadata does."""

    hertz: int
    input: str | None

    def require(self, hertz: int) -> None:
        if hertz == self.hertz:
            return
        source = f'the input "{self.input}"' if self.input else "the model's metadata"
        choice = f", or if the model takes its rate, give {self.input}={hertz}" * bool(self.input)
        raise InputError(
            f"has {hertz:,} samples a second, but {source} says {self.hertz:,}: "
            f"convert the file{choice}"
        )


def model_rate(model: Model, inputs: Mapping[str, object]) -> SampleRate | None:
    """Return the rate in an input such as `sr`, given or by default, or else in the metadata."""
    source = model.outline
    defaults = {w.name: w.constant for w in source.weights if w.name in source.overridable}
    for name, data in {**defaults, **inputs}.items():
        if not (_RATE_NAMES.fullmatch(name) and isinstance(data, np.ndarray) and data.size == 1):
            continue
        if data.dtype.kind in "iuf" and _MIN_RATE <= data.item() <= _MAX_RATE:
            return SampleRate(round(data.item()), name)
    if any(_RATE_NAMES.fullmatch(info.name) and info.name not in inputs for info in model.inputs):
        return None  # It is told its rate later, as by a column of a batch.
    stated = source.header.properties.get("sample_rate", "")
    return SampleRate(int(stated), None) if re.fullmatch(r"[1-9]\d{3,5}", stated) else None
