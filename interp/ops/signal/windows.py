"""Windows and filter banks, which are made from their sizes alone."""

from typing import ClassVar

import numpy as np

from interp.ir.dims import Dim
from interp.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_number, require_single, scalar_size
from interp.support.errors import InputError


class Table(Operator):
    host_only = True
    output_datatype: DType = FLOAT32

    def result(self, *shape: Dim) -> TensorType:
        result = TensorType(self.output_datatype, shape)
        require_number(result, "the output")
        return result


class CosineWindow(Table):
    """A sum of cosines. A symmetric window of one point holds the peak."""

    coefficients: ClassVar[tuple[float, ...]]
    """The coefficient of `cos(k * phase)`, for k = 0, 1, ..."""
    periodic: bool = True

    def infer(self, size: TensorType) -> TensorType:
        return self.result(scalar_size(size, "the size", least=0))

    def eval(self, size: Array) -> Array:
        count = int(size.item())
        period = count if self.periodic else count - 1
        phase = 2 * np.pi * (np.arange(count) / period if period else np.full(count, 0.5))
        window = np.sum([a * np.cos(k * phase) for k, a in enumerate(self.coefficients)], 0)
        if self.output_datatype != FLOAT64:
            window = window.astype(FLOAT32)  # So that a peak of 1 - 1e-16 is not truncated to 0.
        return window.astype(self.output_datatype)


@operator
class HannWindow(CosineWindow):
    coefficients = 0.5, -0.5


@operator
class HammingWindow(CosineWindow):
    alpha: float = 0.54
    beta: float = 0.46

    @property
    def coefficients(self) -> tuple[float, ...]:
        return self.alpha, -self.beta


@operator
class BlackmanWindow(CosineWindow):
    coefficients = 0.42, -0.5, 0.08


@operator
class MelWeightMatrix(Table):
    """A triangle for each band, whose corners are evenly spaced in mel and rounded down to bins."""

    piecewise_constant = True

    def infer(
        self,
        bands: TensorType,
        dft_length: TensorType,
        sample_rate: TensorType,
        low: TensorType,
        high: TensorType,
    ) -> TensorType:
        scalar_size(sample_rate, "sample_rate")
        for edge in (low, high):
            require_float(edge, "an edge")
            require_single(edge, "an edge")
        bins = scalar_size(dft_length, "dft_length") // 2 + 1
        return self.result(bins, scalar_size(bands, "num_mel_bins", least=0))

    def eval(self, *scalars: Array) -> Array:
        bands, length, rate, low, high = (scalar.item() for scalar in scalars)
        bins = np.arange(length // 2 + 1)[:, None]
        if not 0 <= low <= high < len(bins) * rate / (length + 1):
            raise InputError(f"the edges {low} and {high} must rise from 0 up to {rate / 2} Hz")
        first, last = 2595 * np.log10(1 + np.array([low, high]) / 700)
        mels = np.linspace(first, last, bands + 2, endpoint=False)
        corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
        left, peak, right = corners[:-2], corners[1:-1], corners[2:]
        rising = (bins - left) / np.maximum(peak - left, 1)
        falling = (right - bins) / np.maximum(right - peak, 1)
        weights = np.where(bins == peak, 1, np.where(bins < peak, rising, falling))
        return np.maximum(weights, 0).astype(self.output_datatype)
