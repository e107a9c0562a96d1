"""Image files as a model's input, in the layout, size and range that it declares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import BOOL, FLOAT32, STRING, Array, DType, is_integer
from interp.ir.types import TensorType
from interp.support.errors import InputError
from interp.tools.reading.errors import decoding

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
"""Pillow's mode for each number of channels, the likeliest first."""
_LUMA = (0.299, 0.587, 0.114)
_LONGEST_SIDE = 1 << 15
_MAX_PIXELS = _LONGEST_SIDE**2
_LARGEST_UNIT_STD = 10
_Size = tuple[int, int]
"""A width and a height."""


@dataclass(frozen=True)
class ImageOptions:
    """The preprocessing of images: `--mean`, `--std`, `--resize` and `--bgr`."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    resize: tuple[int, ...] = ()
    """The length of the shorter side, or a width and a height."""
    bgr: bool = False

    @staticmethod
    def of(
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        resize: int | Sequence[int] | None = None,
        bgr: bool = False,
    ) -> ImageOptions:
        means, stds = _numbers("mean", mean), _numbers("std", std)
        sides = _numbers("resize", resize)
        if stds and min(stds) <= 0:
            raise InputError(f"std must be above 0, but is {std}")
        if len(sides) > 2 or not all(1 <= n <= _LONGEST_SIDE and n.is_integer() for n in sides):
            raise InputError(f"resize must be one or two sizes from 1 to {_LONGEST_SIDE:,}")
        return ImageOptions(means, stds, tuple(map(int, sides)), bool(bgr))

    @property
    def white(self) -> int:
        """The value of white, 1 or 255, as the size of the mean and std implies."""
        is_wide = max(self.mean, default=0) > 1 or max(self.std, default=0) > _LARGEST_UNIT_STD
        return 255 if is_wide else 1


def _numbers(name: str, given: object) -> tuple[float, ...]:
    try:
        numbers = np.array(() if given is None else given, float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, but is {given!r}") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} must be finite, but is {given!r}")
    return tuple(numbers.tolist())


class _Layout(NamedTuple):
    axes: str
    """The input's last axes: "CHW", "HWC" or "HW", or "" if it is flat."""
    channels: int = 1
    width: int | None = None
    height: int | None = None


def read_image(content: bytes, type_: TensorType, options: ImageOptions) -> Array:
    """Return the first frame, upright, with leading axes of size 1 up to the input's rank."""
    from interp.tools.reading.pixels import decode_image

    layout = _layout(type_)
    with decoding("an image"):
        pixels, white = _fitted(decode_image(content, layout.channels), layout, options)
    if options.bgr and layout.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
    pixels = _scaled(pixels, white, type_.dtype, options)
    arranged = {"CHW": pixels.transpose(2, 0, 1), "HWC": pixels, "HW": pixels[..., 0]}
    array = arranged[layout.axes] if layout.axes else pixels.ravel()
    rank = 4 if type_.dims is None else type_.rank
    return np.ascontiguousarray(array[(None,) * (rank - array.ndim)])


def _layout(type_: TensorType) -> _Layout:
    if type_.dims is None:
        return _Layout("CHW", 3)
    if type_.rank < 2 or type_.dtype in (STRING, BOOL):
        raise InputError(f"is an image, which does not fit {type_}")
    sizes = [dim if isinstance(dim, int) else None for dim in type_.dims]
    if type_.rank == 2 and sizes[0] in (1, None) and (area := sizes[1]):
        if math.isqrt(area) ** 2 != area:
            raise InputError(f"is an image, which does not fit {type_}")
        return _Layout("", 1, math.isqrt(area), math.isqrt(area))
    if type_.rank > 2:
        first, last = _channels(type_.dims[-3]), _channels(type_.dims[-1])
        for channels in _MODES:
            if first == channels:
                return _Layout("CHW", channels, sizes[-1], sizes[-2])
            if last == channels:
                return _Layout("HWC", channels, sizes[-2], sizes[-3])
    if type_.rank > 2 and sizes[-3] is not None:
        raise InputError(f"is an image, but {type_} has no axis of 1, 3 or 4 channels")
    axes, channels = ("CHW", 3) if type_.rank > 3 else ("HW", 1)
    return _Layout(axes, channels, sizes[-1], sizes[-2])


def _channels(dim: Dim) -> int | None:
    if isinstance(dim, int):
        return dim
    return 3 if is_channel_dim(dim) else None


def is_channel_dim(dim: object) -> bool:
    return "channel" in str(dim).lower() or str(dim).lower() == "c"


def _fitted(image: Image | Array, layout: _Layout, options: ImageOptions) -> tuple[Array, int]:
    """Return [height, width, channels] in the input's sizes, and the value of white."""
    from PIL.Image import fromarray

    if not isinstance(image, np.ndarray):
        image = _resized(_in_mode(image, _MODES[layout.channels]), layout, options)
        return np.atleast_3d(np.asarray(image)), 255
    planes = _planes(image, layout.channels)
    return np.dstack([np.asarray(_resized(fromarray(p), layout, options)) for p in planes]), 1


def _in_mode(image: Image, mode: str) -> Image:
    """Convert to `mode`. If that has no alpha, transparent pixels lie on white."""
    from PIL import Image

    if image.mode in ("La", "LAB"):  # Pillow converts each to only one other mode.
        image = image.convert("LA" if image.mode == "La" else "RGB")
    if image.has_transparency_data and mode != "RGBA":
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert(mode)


def _planes(pixels: Array, channels: int) -> list[Array]:
    """Do for floats what `_in_mode` does, and return each channel."""
    planes = [*np.moveaxis(pixels, -1, 0)]
    alpha = planes.pop() if len(planes) in (2, 4) else None
    if alpha is not None and channels != 4:
        planes = [plane * alpha + (1 - alpha) for plane in planes]
    if channels == 1:
        return planes if len(planes) == 1 else [np.tensordot(_LUMA, planes, 1).astype(FLOAT32)]
    colours = planes * (3 // len(planes))
    return [*colours, np.ones_like(planes[0]) if alpha is None else alpha][:channels]


def _resized(image: Image, layout: _Layout, options: ImageOptions) -> Image:
    from PIL.Image import Resampling

    if not options.resize:
        fixed = [(layout.width, image.width), (layout.height, image.height)]
        scale = next((wanted / side for wanted, side in fixed if wanted), 1)
        width, height = (wanted or max(round(side * scale), 1) for wanted, side in fixed)
        return image.resize((width, height), Resampling.BILINEAR)
    (width, height), kept = _resize_and_crop_sizes(image.size, layout, options.resize)
    if width < kept[0] or height < kept[1]:
        raise InputError(f"is resized to {width}x{height}, but the input needs {kept[0]}x{kept[1]}")
    if width * height > _MAX_PIXELS:
        raise InputError(f"would be resized to {width}x{height}, which is too large")
    # As in torchvision, half a pixel rounds to the even side.
    left, top = round((width - kept[0]) / 2), round((height - kept[1]) / 2)
    image = image.resize((width, height), Resampling.BILINEAR)
    return image.crop((left, top, left + kept[0], top + kept[1]))


def _resize_and_crop_sizes(
    size: _Size, layout: _Layout, resize: Sequence[int]
) -> tuple[_Size, _Size]:
    """Return an image's size after `resize`, and after the crop."""
    kept = layout.width or resize[0], layout.height or resize[-1]
    if len(resize) == 2:
        return (resize[0], resize[1]), kept
    return (size[0] * resize[0] // min(size), size[1] * resize[0] // min(size)), kept


def crop_margins(size: _Size, type_: TensorType, options: ImageOptions) -> _Size:
    """Return the columns and rows that the centre crop takes off an upright image."""
    if not options.resize:
        return 0, 0
    resized, kept = _resize_and_crop_sizes(size, _layout(type_), options.resize)
    return resized[0] - kept[0], resized[1] - kept[1]


def _scaled(pixels: Array, white: int, dtype: DType, options: ImageOptions) -> Array:
    if is_integer(dtype):
        if options.mean or options.std:
            raise InputError(f"goes into {dtype}, but mean and std are for float inputs")
        brightest = 65535 if dtype == np.uint16 else 255
        return np.rint(pixels * (brightest / white)).clip(0, brightest).astype(np.int32)
    for name, numbers in (("mean", options.mean), ("std", options.std)):
        if len(numbers) not in (0, 1, channels := pixels.shape[2]):
            raise InputError(
                f"has {channels} channel(s) here, but {name} has {len(numbers)} values"
            )
    mean, std = np.array(options.mean or 0, FLOAT32), np.array(options.std or 1, FLOAT32)
    return (pixels.astype(FLOAT32) / (white / options.white) - mean) / std
