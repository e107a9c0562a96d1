"""Fourier transforms. The last axis holds a real value, or a real and an imaginary part."""

import numpy as np

from interp.ir.dims import Dim, unknown_dim
from interp.ir.dtypes import INT64, Array, DType
from interp.ir.guards import require_at_least, require_equal
from interp.ir.types import TensorType, Undetermined
from interp.ops.arrays import array_module, widen, zeros_like
from interp.ops.gradients import Outputs
from interp.ops.layout.base import all_known
from interp.ops.layout.gather import Gather
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.pad import pad_to
from interp.ops.layout.sizes import arange
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import (
    checked_axis,
    require_float,
    require_rank,
    same_dtype,
    scalar_dim,
    scalar_size,
    types_of,
)
from interp.ops.tensor import Tensor, where
from interp.support.errors import ShapeError


def _require_parts(x: TensorType) -> None:
    parts = x.shape[-1]
    if isinstance(parts, int) and parts not in (1, 2):
        raise ShapeError(f"the last axis must have size 1 (real) or 2 (complex): {parts}", parts)
    require_at_least(2, parts, "the most parts that a number has")


def _join_parts(x: Array) -> Array:
    wide = widen(x)
    return wide[..., 0] if x.shape[-1] == 1 else wide[..., 0] + 1j * wide[..., 1]


def _split_parts(numbers: Array, dtype: DType) -> Array:
    parts = [numbers.real, numbers.imag] if numbers.dtype.kind == "c" else [numbers]
    return np.stack(parts, -1).astype(dtype)


@operator
class DFT(Operator):
    """The DFT. `onesided` turns a real signal into half a spectrum, or with `inverse` back."""

    inverse: bool = False
    onesided: bool = False

    def infer(
        self, x: TensorType, length: TensorType | None = None, axis: TensorType | None = None
    ) -> TensorType:
        require_float(x)
        require_rank(x, 2, "the input", or_more=True)
        _require_parts(x)
        if self.onesided:
            wanted = 2 if self.inverse else 1
            require_equal(x.shape[-1], wanted, f"with onesided, the last size and {wanted}")
        points = None if length is None else scalar_size(length, "dft_length")
        y = x.with_dim(x.rank - 1, 1 if self.onesided and self.inverse else 2)
        if (along := _signal_axis(x.rank, axis)) is not None:
            return y.with_dim(along, self._result_size(x.shape[along], points))
        if points is None and not self.onesided:
            return y
        return y.with_shape([*(unknown_dim() for _ in x.shape[:-1]), y.shape[-1]])

    def _result_size(self, size: Dim, points: Dim | None) -> Dim:
        if points is None:
            points = 2 * (size - 1) if self.onesided and self.inverse else size
            require_at_least(points, 1, "the length of the transform")
        return points // 2 + 1 if self.onesided and not self.inverse else points

    def eval(self, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
        along = _signal_axis(x.ndim, *types_of(axis))
        assert along is not None
        name = "i" * self.inverse + "r" * self.onesided + "fft"
        transform = getattr(array_module(x).fft, name)
        points = None if length is None else int(length.item())
        if x.shape[along] == 0:  # Pad it here: NumPy's irfft would leave its result unwritten.
            x = zeros_like(x, [1 if i == along else size for i, size in enumerate(x.shape)])
        return _split_parts(transform(_join_parts(x), points, along), x.dtype)

    def grad(
        self, out: Outputs, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None
    ) -> Tensor:
        # The transposed transform is the opposite one, but for its factor of the length.
        if (along := _signal_axis(x.rank, *types_of(axis))) is None:
            raise Undetermined
        dy, size = out.grad.widened(), x.shape[along]
        if not self.inverse:
            points = size if length is None else all_known(length.type.as_dims())[0]
            dx = _transposed_transform(dy, points, along)
        else:
            points = dy.shape[along]
            dx = self.replace(inverse=False)(dy, None, along) / points
            if self.onesided:  # A bin stands for its mirror image too, unless it is that image.
                bins = arange(dx.shape[along]).reshape(-1, *[1] * (x.rank - along - 1))
                dx = where(bins.equals(0) | (bins * 2).equals(points), dx, dx * 2)
        return pad_to(dx.narrow(-1, 0, x.shape[-1]).narrow(along, 0, size), along, 0, size)


def _transposed_transform(spectrum: Tensor, points: Dim, axis: int) -> Tensor:
    """Apply the transpose of the DFT. Bins that half a spectrum lacks count as zeros."""
    return DFT(inverse=True)(pad_to(spectrum, axis, 0, points), None, axis) * points


def _signal_axis(rank: int, axis: TensorType | None) -> int | None:
    """Return the axis to transform, or None if it depends on data."""
    if axis is None:
        return rank - 2
    if not isinstance(chosen := scalar_dim(axis, "the axis"), int):
        return None
    if (along := checked_axis(chosen, rank)) == rank - 1:
        raise ShapeError(f"axis {chosen} holds the parts of a number, and is not a signal")
    return along


@operator
class STFT(Operator):
    """The short-time Fourier transform. A real signal may lack its last axis, as from PyTorch."""

    onesided: bool = True

    def infer(
        self,
        signal: TensorType,
        step: TensorType,
        window: TensorType | None = None,
        length: TensorType | None = None,
    ) -> TensorType:
        require_float(signal, "the signal")
        if signal.rank != 2:
            require_rank(signal, 3, "the signal")
            _require_parts(signal)
        batch, samples = signal.shape[:2]
        frame = _frame_length(samples, window, length)
        frames = (samples - frame) // scalar_size(step, "frame_step") + 1
        bins = frame // 2 + 1 if self.onesided else frame
        return TensorType(same_dtype(signal, window), [batch, frames, bins, 2])

    def eval(
        self, signal: Array, step: Array, window: Array | None = None, length: Array | None = None
    ) -> Array:
        xp, numbers = array_module(signal), _join_parts(np.atleast_3d(signal))
        samples = signal.shape[1]
        if window is None:
            window = xp.ones(samples if length is None else int(length.item()), signal.dtype)
        starts = xp.arange(0, samples - len(window) + 1, int(step.item()))
        frames = numbers[:, starts[:, None] + xp.arange(len(window))] * widen(window)
        if self.onesided and frames.dtype.kind != "c":
            return _split_parts(xp.fft.rfft(frames), signal.dtype)
        bins = len(window) // 2 + 1 if self.onesided else None
        return _split_parts(xp.fft.fft(frames)[..., :bins], signal.dtype)

    def grad(
        self,
        out: Outputs,
        signal: Tensor,
        step: Tensor,
        window: Tensor | None = None,
        length: Tensor | None = None,
    ) -> tuple[Tensor, None, Tensor | None]:
        samples, parts = signal.shape[1], signal.shape[2] if signal.rank == 3 else 1
        if window is not None:
            frame = window.shape[0]
        else:
            frame = samples if length is None else all_known(length.type.as_dims())[0]
        starts = arange(out.grad.shape[1]) * step.astype(INT64).reshape()
        positions = starts.unsqueeze(1) + arange(frame)
        dframes = _transposed_transform(out.grad.widened(), frame, 2).narrow(3, 0, parts)
        dwindow = None
        if window is not None:
            frames = Gather(axis=1)(signal.reshape(signal.shape[0], samples, parts), positions)
            dwindow = (dframes * frames.widened()).sum([0, 1, 3])
            dframes = dframes * window.widened().unsqueeze(1)
        dsignal = GatherGradient(axis=1)(dframes, positions, samples)
        return dsignal.reshape(*signal.shape), None, dwindow


def _frame_length(samples: Dim, window: TensorType | None, length: TensorType | None) -> Dim:
    frame = samples if length is None else scalar_size(length, "frame_length")
    given = length is None or scalar_dim(length, "frame_length") is not None
    if window is not None:
        require_rank(window, 1, "the window")
        if length is not None and given:
            require_equal(window.size, frame, "the length of the window and frame_length")
        frame = window.size
    if given or window is not None:
        require_at_least(frame, 1, "the length of a frame")
        require_at_least(samples, frame, "to hold a frame, the length of the signal")
    return frame
