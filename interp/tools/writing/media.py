"""One result as a PNG image or a WAV file. Values that the file would have to clip are refused."""

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from interp.ir.dims import Shape
from interp.ir.dtypes import BOOL, FLOAT32, STRING, UINT8, Array, in_numpy_dtype, is_float
from interp.ir.types import Data, Type
from interp.support.errors import InputError
from interp.support.extras import require_extra
from interp.tools.writing.archives import only_array, only_tensor

_CHANNELS = (3, 1, 4)
_MAX_SOUND_CHANNELS = 2
_SUBTYPES = {"int16": "PCM_16", "int32": "PCM_32", "float32": "FLOAT", "float64": "DOUBLE"}


def require_pillow() -> Any:
    return require_extra("PIL.Image", "images", "writing an image")


def check_png(types: Mapping[str, Type]) -> None:
    require_pillow()
    name, type_ = only_tensor(types)
    if type_ is None:
        return
    is_real = type_.dtype != STRING and type_.dtype.kind != "c"
    if not is_real or (type_.dims is not None and not _may_be_image(type_.dims)):
        raise InputError(f'"{name}" is {type_}, which is not one image of 1, 3 or 4 channels')


def write_png(file: BinaryIO, values: Mapping[str, Data]) -> None:
    name, array = only_array(values)
    pixels = array.reshape(array.shape[-3:])
    if pixels.ndim == 3:
        channels = next(n for n in _CHANNELS if n in (len(pixels), pixels.shape[-1]))
        pixels = np.moveaxis(pixels, 0, -1) if len(pixels) == channels else pixels
        pixels = pixels[..., 0] if channels == 1 else pixels
    require_pillow().fromarray(_quantized_pixels(name, pixels)).save(file, "PNG")


def _may_be_image(dims: Shape) -> bool:
    if len(dims) < 2 or 0 in dims or not all(_may_be(dim, 1) for dim in dims[:-3]):
        return False
    if len(dims) == 2:
        return 1 not in dims  # One row is a classifier's scores.
    return _may_be(dims[-3], *_CHANNELS) or _may_be(dims[-1], *_CHANNELS)


def _may_be(dim: object, *sizes: int) -> bool:
    return not isinstance(dim, int) or dim in sizes


def _quantized_pixels(name: str, pixels: Array) -> Array:
    """Convert to 8 bits from 0 to 1 (floats, bools) or to 255. Grey in uint16 keeps its depth."""
    if pixels.dtype == np.uint16 and pixels.ndim == 2:
        return pixels
    white = 1 if pixels.dtype == BOOL or is_float(pixels.dtype) else 255
    pixels = in_numpy_dtype(pixels)
    levels = np.rint(pixels.astype(np.float64) * (255 / white))
    if not 0 <= levels.min() <= levels.max() <= 255:
        found = f"{float(pixels.min()):g} to {float(pixels.max()):g}"
        raise InputError(f'"{name}" runs from {found}, but its pixels must lie in 0 to {white}')
    return levels.astype(UINT8)


def check_wav(types: Mapping[str, Type], rate: int | None) -> None:
    _require_soundfile()
    name, type_ = only_tensor(types)
    if type_ is not None:
        has_samples = is_float(type_.dtype) or type_.dtype.name in _SUBTYPES
        if not has_samples or (type_.dims is not None and not _may_be_sound(type_.dims)):
            raise InputError(f'"{name}" is {type_}, which is not one mono or stereo recording')
    if rate is None:
        raise InputError("the model does not state a sample rate: give one with --out-rate HZ")


def write_wav(file: BinaryIO, values: Mapping[str, Data], rate: int | None) -> None:
    _, array = only_array(values)
    samples = array.reshape((1, *array.shape)[-2:])
    samples = samples.T if len(samples) <= samples.shape[1] else samples
    if samples.dtype.name not in _SUBTYPES:
        samples = samples.astype(FLOAT32)
    content = io.BytesIO()  # The library seeks, which a pipe cannot.
    _require_soundfile().write(content, samples, rate, _SUBTYPES[samples.dtype.name], format="WAV")
    file.write(content.getbuffer())


def _may_be_sound(dims: Shape) -> bool:
    if not dims or 0 in dims or not all(_may_be(dim, 1) for dim in dims[:-2]):
        return False
    return len(dims) == 1 or any(_may_be(dim, 1, _MAX_SOUND_CHANNELS) for dim in dims[-2:])


def _require_soundfile() -> Any:
    return require_extra("soundfile", "audio", "writing sound")
