"""Saliency maps: where in an image a result comes from. Of a batch, the first image is shown."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from interp.ir.dtypes import FLOAT32, Array
from interp.ir.types import Data, type_of
from interp.support.errors import InputError
from interp.support.files import atomic_write
from interp.tools.writing.media import require_pillow

_CHANNELS = (1, 3, 4)
_MIN_SIDE = 256
_COLOURS = np.array([(40, 0, 120), (200, 20, 60), (255, 140, 0), (255, 255, 130)])
_OPACITY = 0.8


def image_saliency(grad: Data, name: str) -> Array:
    """Return each pixel's largest gradient magnitude over its channels."""
    if (planes := _planes(grad)) is None:
        raise InputError(f'"{name}" is {type_of(grad)}, which is not an image')
    return abs(planes).max(0)


def grad_cam(features: Data, grad: Data, name: str) -> Array:
    """Return the ReLU of the channels' sum, each weighted by its mean gradient (Selvaraju)."""
    if not (isinstance(grad, np.ndarray) and grad.ndim == 4 and grad.size):
        raise InputError(
            f'"{name}" is {type_of(grad)}, but Grad-CAM needs [batch, channels, height, width]'
        )
    weights = grad[0].astype(FLOAT32).mean((1, 2), keepdims=True)
    return np.maximum((weights * features[0].astype(FLOAT32)).sum(0), 0)


def backdrop(inputs: Mapping[str, Data]) -> Array | None:
    """Return the largest input that may be an image, in grey."""
    images = (planes.mean(0) for x in inputs.values() if (planes := _planes(x)) is not None)
    return max(images, key=np.size, default=None)


def write_picture(path: Path, heat: Array, image: Array | None) -> None:
    """Write `heat` as a PNG, from dark violet to yellow, over `image`. Small ones are enlarged."""
    pillow = require_pillow()
    image = np.zeros_like(heat) if image is None else _finite(image)
    zoom = -(-_MIN_SIDE // max(image.shape))
    size = image.shape[1] * zoom, image.shape[0] * zoom

    def enlarged(plane: Array) -> Array:
        how = "NEAREST" if plane.shape == image.shape else "BILINEAR"
        unit = pillow.fromarray((plane / (plane.max() or 1)).astype(FLOAT32))
        return np.asarray(unit.resize(size, pillow.Resampling[how]))

    grey, level = enlarged(image - image.min()), enlarged(_finite(heat))
    stops = np.linspace(0, 1, len(_COLOURS))
    colours = np.stack([np.interp(level, stops, channel) for channel in _COLOURS.T], -1)
    cover = _OPACITY * np.sqrt(level)[..., None]
    pixels = cover * colours + (1 - cover) * 200 * grey[..., None]
    with atomic_write(path) as file:
        pillow.fromarray(pixels.round().astype(np.uint8)).save(file, "PNG")


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _planes(x: Data) -> Array | None:
    """Return the first image as [channels, height, width], from any of the usual layouts."""
    if not (isinstance(x, np.ndarray) and x.ndim in (2, 3, 4) and x.size and x.dtype != object):
        return None
    if x.ndim == 4:
        x = x[0]
        is_last = x.shape[0] not in _CHANNELS and x.shape[-1] in _CHANNELS
    else:
        is_last = x.ndim == 3 and x.shape[0] != 1 and x.shape[-1] in _CHANNELS
        if not is_last:  # Without a channel axis, it is one image or a batch of them.
            x = x.reshape(-1, *x.shape[-2:])[:1]
    return (np.moveaxis(x, -1, 0) if is_last else x).astype(FLOAT32)
