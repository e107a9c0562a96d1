"""Image files as tensors."""

import io
from typing import Literal

import numpy as np

from interp.ir.dims import unknown_dim
from interp.ir.dtypes import UINT8, Array
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_rank
from interp.support.errors import InputError
from interp.support.extras import require_extra

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
"""The specification's formats. Pillow knows others, and starts external programs for some."""


@operator
class ImageDecoder(Operator):
    """A decoder to [height, width, channels], which is empty if the stream cannot be decoded."""

    host_only = True

    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"

    @property
    def channels(self) -> int:
        return 1 if self.pixel_format == "Grayscale" else 3

    def infer(self, stream: TensorType) -> TensorType:
        require_dtype(stream, UINT8, "the stream")
        require_rank(stream, 1, "the stream")
        return stream.with_shape((unknown_dim(), unknown_dim(), self.channels))

    def eval(self, stream: Array) -> Array:
        pillow = require_extra("PIL.Image", "images", "decoding an image")
        try:
            with pillow.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as file:
                image = file
                if file.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
                    image = pillow.fromarray((np.asarray(file) >> 8).astype(UINT8))
                mode = "L" if self.channels == 1 else "RGB"
                pixels: Array = np.atleast_3d(np.array(image.convert(mode)))
        except pillow.DecompressionBombError as error:
            raise InputError(f"the image is too large to decode: {error}") from error
        except (OSError, SyntaxError, ValueError):
            return np.empty((0, 0, self.channels), UINT8)
        return pixels[..., ::-1] if self.pixel_format == "BGR" else pixels
