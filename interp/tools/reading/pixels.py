"""An image file's pixels, upright and at the file's full depth.

Pillow's modes do not tell a file's depth, and hold colour in 8 bits. So a file of more than 8 bits
becomes floats from 0 to 1, by the depth that its header states.
"""

from __future__ import annotations

import io
import re
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from interp.ir.dtypes import FLOAT32, Array
from interp.support.errors import InputError
from interp.support.extras import require_extra

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""The formats that Pillow may decode. For some others it would start a program."""
_AS_ARRAY = "scale it as the model expects, and save it as .npy"
_OVERSHOOT = 0.25
"""How far resampling or sharpening may have taken floats past black or white."""

# TIFF's tags, and their values.
_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _SAMPLES, _PLANAR = 254, 258, 262, 277, 284
_DESCRIPTION, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 270, 338, 339
_WHITE_IS_ZERO, _NOT_ALPHA, _SEPARATE_PLANES, _SIGNED, _FLOAT = 0, 0, 2, 2, 3
_PREVIEW_OR_MASK = 0b101
_IMAGEJ_STACK = re.compile(r"ImageJ=.*\nimages=(?!1\b)\d", re.DOTALL)
"""The description of an ImageJ stack, which may be stored behind a single page."""


def decode_image(content: bytes, channels: int) -> Image | Array:
    """Return an image of up to 8 bits, or floats as [height, width, grey or RGB, then any alpha].

    An animation gives its first frame. The caller will use `channels` channels.
    """
    image = _opened(content)
    if image.format == "TIFF":
        return _tiff(image, content, channels)
    if image.format == "PNG":
        return _png(image, content)
    if image.format == "PPM":
        return _netpbm(image, content)
    return _upright(image)


def _opened(content: bytes) -> Any:
    pillow = require_extra("PIL.Image", "images", "reading an image")
    try:
        return pillow.open(io.BytesIO(content), formats=_FORMATS)
    except pillow.UnidentifiedImageError as error:
        if content.startswith((b"II", b"MM")):
            kinds = "unsigned integers of up to 16 bits, or grey in float32"
            raise InputError(f"is damaged, or is a TIFF of other samples than {kinds}") from error
        raise InputError(f"is damaged, or in none of the formats {', '.join(_FORMATS)}") from error
    except pillow.DecompressionBombError as error:
        raise InputError(f"is too large: {error}") from error


def _png(image: Any, content: bytes) -> Image | Array:
    bits, key = int(_raw_mode(image).partition(";")[2].rstrip("B") or 8), "transparency"
    if bits < 8 and image.mode == "L" and image.info.get(key, 255) < 1 << bits:
        image.info[key] *= 255 // ((1 << bits) - 1)  # Pillow widens the pixels, but not this.
    if bits <= 8:
        return _upright(image)
    clear, samples = image.info.get(key), _wide_samples(image, content)
    if clear is not None:
        samples = np.dstack([samples, 65535 * (samples != clear).any(-1)])
    return _normalized(samples, 65535)


def _netpbm(image: Any, content: bytes) -> Image | Array:
    if image.mode == "F":
        return _floats(_samples(image))
    _, _, start, arguments = image.tile[0]
    if image.mode == "RGB" and isinstance(arguments, tuple) and arguments[-1] > 255:
        # Colour is stored like grey of three times the width, which Pillow reads in full.
        width, height = image.size
        kind = 5 if content.startswith(b"P6") else 2
        header = b"P%d %d %d %d\n" % (kind, 3 * width, height, arguments[-1])
        samples = _samples(_opened(header + content[start:])).reshape(height, width, 3)
        return _normalized(samples, 65535)
    return _normalized(_samples(image), 65535) if image.mode[0] == "I" else _upright(image)


def _require_one_page(image: Any) -> None:
    """Refuse a TIFF of several pages. Previews and masks are not pages."""
    is_stack = bool(_IMAGEJ_STACK.match(str(image.tag_v2.get(_DESCRIPTION, ""))))
    for page in range(1, image.n_frames):
        image.seek(page)
        is_stack = is_stack or not image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK
    if is_stack:
        raise InputError("has several pages: save each as a file, or the stack as .npy")


def _require_readable(tags: Any, bits: int, kind: int, channels: int) -> None:
    """Refuse a TIFF that has no scale, or that Pillow would misread."""
    count = tags.get(_SAMPLES, 1)
    if kind == _SIGNED or (bits > 16 and kind != _FLOAT):
        found = f"{'signed' if kind == _SIGNED else 'unsigned'} {bits}-bit integers"
        raise InputError(f"holds {found}, which have no agreed black and white: {_AS_ARRAY}")
    if tags.get(_PLANAR) == _SEPARATE_PLANES and (count == 2 or (count > 2 and bits > 8)):
        raise InputError(f"has {count} separate planes of {bits} bits: save them interleaved")
    if channels == 4 and _NOT_ALPHA in tags.get(_EXTRA_SAMPLES, ()):
        raise InputError(f"has a band that is neither a colour nor alpha: {_AS_ARRAY}")


def _tiff(image: Any, content: bytes, channels: int) -> Image | Array:
    _require_one_page(_opened(content))
    tags, mode = image.tag_v2, image.mode
    bits, kind = tags.get(_BITS, (1,))[0], tags.get(_SAMPLE_FORMAT, (1,))[0]
    _require_readable(tags, bits, kind, channels)
    if bits <= 8:
        return _upright(image)
    is_inverted = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    is_premultiplied = _raw_mode(image).startswith("RGBa")
    if kind == _FLOAT:
        is_native = image.tile[0].codec_name == "libtiff"  # It has put the bytes in order already.
        pixels = _floats(_samples(_unpacked_as(image, "F;32NF") if is_native else image))
    else:
        pixels = _normalized(_wide_samples(image, content), (1 << bits) - 1)
    if is_premultiplied:
        pixels[..., :3] /= np.where(pixels[..., 3:] > 0, pixels[..., 3:], 1)
    if mode == "CMYK":
        return (1 - pixels[..., :3]) * (1 - pixels[..., 3:])
    return 1 - pixels if is_inverted else pixels


def _wide_samples(image: Any, content: bytes) -> Array:
    """Return integers of up to 16 bits.

    Of colour, Pillow keeps the high bytes. Told the other byte order, it keeps the low ones.
    """
    if image.mode[0] == "I":
        return _samples(image)
    bands, _, order = _raw_mode(image).replace("RGBa", "RGBA").partition(";16")
    if bands == "LA":  # Its four bytes pass for the four bands of an 8-bit image.
        return _samples(_unpacked_as(image, "RGBA")).view(">u2")
    is_little = order == "L" or (order == "N" and sys.byteorder == "little")
    first = _samples(_unpacked_as(image, f"{bands};16B"))
    second = _samples(_unpacked_as(_opened(content), f"{bands};16L"))
    high, low = (second, first) if is_little else (first, second)
    return high.astype(np.uint16) << 8 | low


def _raw_mode(image: Any) -> str:
    """Return Pillow's name for how the file lays out a pixel, such as `RGB;16B`."""
    arguments = image.tile[0].args
    return arguments if isinstance(arguments, str) else arguments[0]


def _unpacked_as(image: Any, raw_mode: str) -> Any:
    image.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in image.tile
    ]
    return image


def _upright(image: Image) -> Image:
    from PIL import ImageOps

    return ImageOps.exif_transpose(image)


def _samples(image: Image) -> Array:
    return np.atleast_3d(np.asarray(_upright(image)))


def _normalized(samples: Array, white: int) -> Array:
    return samples.astype(FLOAT32) / white


def _floats(samples: Array) -> Array:
    """Return a float image as it is, unless its white is plainly not 1."""
    least, greatest = samples.min(), samples.max()
    if not -_OVERSHOOT <= least <= greatest <= 1 + _OVERSHOOT:
        found = f"floats from {least:g} to {greatest:g}"
        raise InputError(f"holds {found}, but black is 0 and white is 1: {_AS_ARRAY}")
    return samples
