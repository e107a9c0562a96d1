"""Sound, as the samples that an input asks for. It is never resampled."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from interp.ir.dtypes import Array, is_float
from interp.ir.types import TensorType
from interp.support.errors import InputError
from interp.support.extras import require_extra
from interp.tools.reading.images import names_channels
from interp.tools.reading.problems import decoding

SUFFIXES = (".wav", ".flac")
_UNKNOWN_LENGTH = 0x7FFF_0000
"""A program that records to a pipe declares a length of at least this."""
_HEADROOM = 8
"""A mix in floats may peak above 1. Far above it, the file holds the values of integer samples."""


def read_audio(content: bytes, type_: TensorType) -> Array:
    """Floats lie in [-1, 1]. Channels are averaged, unless the input has an axis for them."""
    if not (is_float(type_.dtype) or type_.dtype in (np.int16, np.int32)) or type_.dims == ():
        raise InputError(f"is sound, which does not fit {type_}")
    samples = _decoded(content, _HEADROOM if is_float(type_.dtype) else 1)
    declared = (None, None) if type_.dims is None else type_.dims
    channels = samples.shape[1]
    dims = [channels if names_channels(dim) else dim for dim in declared]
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
