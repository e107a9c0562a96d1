"""A convolution in its three directions: by cuDNN, or else as products by cuBLAS.

The image is [batch, channels, *sizes], the filters are [features, channels / groups, *kernel], and
the features are [batch, features, *counts]. Each is computed from the other two.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.libraries.cudnn import FORWARD, TO_FILTERS, TO_IMAGE, Direction, Problem
from interp.backends.cuda.maps import Source, filled
from interp.backends.cuda.products import multiply_into
from interp.backends.cuda.steps import CUDNN
from interp.backends.cuda.structs import PACK_BYTES, wide
from interp.backends.cuda.windows import ONE_TAP, Walker, padded, unfolded, windowed
from interp.ir.dims import Dim, Shape, product
from interp.ir.dtypes import FLOAT32, DType, is_narrow_float
from interp.ir.graph import Value
from interp.ir.guards import assume_at_least, assume_equal
from interp.ops.spatial.window import Window, output_shape
from interp.program.copies import dense_copy, reshaped
from interp.program.view import View, channels_last

_MAX_CUDNN_ELEMENTS = (1 << 31) - 1


@dataclass(frozen=True)
class Convolving:
    build: Builder
    dtype: DType
    image: Shape
    filters: Shape
    window: Window
    groups: int
    narrow_bias: View | None = None
    """A narrow result must not be rounded before its bias is added. So cuDNN starts its sums from
    this bias, and cuBLAS gives float32 sums without it."""

    @property
    def features(self) -> Shape:
        return self.image[0], self.filters[0], *output_shape(self.window)

    def forward(self, image: Value, filters: Value) -> View:
        if result := self._by_cudnn_with_any_pads(FORWARD, image, filters):
            return result
        order = channels_last(len(self.image))
        result = self.build.empty(FLOAT32 if self.narrow_bias else self.dtype, self.features, order)
        weights = self._filter_rows(self._laid_out(filters, order).transposed(order))
        columns = self._columns(image)
        multiply_into(self.build, self._feature_rows(result), columns, weights.moved(1, 2))
        return result

    def to_filters(self, image: Value, features: Value) -> View:
        if result := self._by_cudnn_with_any_pads(TO_FILTERS, image, features):
            return result
        order = channels_last(len(self.image))
        result = self.build.empty(self.dtype, self.filters, order)
        rows = self._feature_rows(self.build.view(features)).moved(1, 2)
        target = self._filter_rows(result.transposed(order))
        multiply_into(self.build, target, rows, self._columns(image))
        return result

    def to_image(self, filters: Value, features: Value) -> View:
        """The result may be a source, which adds up what the products give for each tap."""
        if result := self._by_cudnn(TO_IMAGE, filters, features):
            return result
        build, rank, (batch, _, *places) = self.build, len(self.window), self.features
        shape = (batch, *places, self.image[1], *self.filters[2:])
        shares = build.empty(wide(self.dtype), shape)
        rows = reshaped(build, shares, (batch * product(places), self.groups, self._depth))
        operands = self._feature_rows(build.view(features)), self._filter_rows(build.view(filters))
        multiply_into(build, rows.moved(1, 0), *operands)
        shares = shares.moved(1 + rank, 1)
        walker = Walker(shares, shares.strides[2 : 2 + rank], shares.strides[2 + rank :])
        window = tuple(axis.transposed() for axis in self.window)
        return windowed("fold", "Summed", shares.dtype, window, walker, transposed=True)

    @property
    def _depth(self) -> Dim:
        return product(self.filters[1:])

    @property
    def _uses_tensor_cores(self) -> bool:
        """They want the channels last. cuDNN's other kernels want them first."""
        return is_narrow_float(self.dtype) or (self.dtype == FLOAT32 and self.build.target.tf32)

    def _filter_rows(self, filters: View) -> View:
        return reshaped(
            self.build, filters, (self.groups, self.filters[0] // self.groups, self._depth)
        )

    def _feature_rows(self, features: View) -> View:
        """As [groups, windows, features of a group]."""
        batch, count, *places = features.shape
        shape = (batch * product(places), self.groups, count // self.groups)
        return reshaped(self.build, features.moved(1, -1), shape).moved(1, 0)

    def _columns(self, image: Value) -> View:
        """As [groups, windows, taps × channels of a group]."""
        build, rank = self.build, len(self.window)
        seen = unfolded(build.view(image), self.window)
        batch, _, *rest = seen.shape
        taps, places = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
        if isinstance(seen.buffer, Source):
            seen = filled(build, seen, seen.shape, [0, *places, *taps, 1])
        grouped = reshaped(build, seen, (batch, self.groups, self.filters[1], *rest))
        order = [1, 0, *(axis + 1 for axis in (*places, *taps)), 2]
        shape = (self.groups, batch * product(output_shape(self.window)), self._depth)
        return reshaped(build, grouped.transposed(order), shape)

    def _laid_out(self, value: Value, order: Sequence[int]) -> View:
        """Without gaps, and with its axes in this order in memory."""
        if value.constant is not None:
            turned = self.build.constant(value.constant.transpose(order))
            view = turned.transposed([order.index(axis) for axis in range(len(order))])
        else:
            view = self.build.view(value)
        is_fit = view.transposed(order).is_dense and view.offset % PACK_BYTES == 0
        return view if is_fit else dense_copy(self.build, view, order)

    @property
    def _cudnn_order(self) -> list[int]:
        rank = len(self.image)
        return channels_last(rank) if self._uses_tensor_cores else list(range(rank))

    def _by_cudnn_with_any_pads(
        self, direction: Direction, image: Value, other: Value
    ) -> View | None:
        """Padding that differs between the ends, as SAME often gives, is put into a copy."""
        build = self.build
        if not build.target.has_cudnn or len(self.window) > 3 or self._has_even_pads():
            return self._by_cudnn(direction, image, other)
        sizes = [(axis.count - 1) * axis.stride + axis.span for axis in self.window]
        pairs = list(zip(self.window, sizes, strict=True))
        margins = [(axis.before, size - axis.before - axis.size) for axis, size in pairs]
        source = padded(build.view(image), margins)
        stored = build.value_of(filled(build, source, source.shape, self._cudnn_order))
        window = tuple(axis._replace(size=size, before=0, after=0) for axis, size in pairs)
        inside = replace(self, image=source.shape, window=window)
        return inside._by_cudnn(direction, stored, other)

    def _by_cudnn(self, direction: Direction, *operands: Value) -> View | None:
        build = self.build
        if not (self._suits_cudnn(direction) and build.target.has_cudnn):
            return None
        if (problem := self._problem(direction)) in build.declined:
            return None
        order = self._cudnn_order
        shape = (self.image, self.filters, self.features)[direction.roles[2]]
        result = build.empty(self.dtype, shape, order)
        views = [self._laid_out(value, order) for value in operands]
        views.insert(direction.roles[2], result)
        if self.narrow_bias:
            build.compute(result, self.narrow_bias)
        reads = [result] if self.narrow_bias else []
        build.add_step(CUDNN, CUDNN, (problem, *views), reads=reads, writes=[result])
        return result

    def _problem(self, direction: Direction) -> Problem:
        """cuDNN wants two spatial axes or three, so a single one gets another in front."""
        extra = len(self.window) == 1
        window = (ONE_TAP,) * extra + self.window
        shapes = [(*s[:2], *[1] * extra, *s[2:]) for s in (self.image, self.filters, self.features)]
        dtype, accumulates = self.dtype, self.narrow_bias is not None
        modes = self.groups, self._uses_tensor_cores, self.build.target.tf32, accumulates
        return Problem(
            direction,
            dtype,
            tuple(shapes),
            tuple(axis.before for axis in window),
            tuple(axis.stride for axis in window),
            tuple(axis.dilation for axis in window),
            *modes,
        )

    def _suits_cudnn(self, direction: Direction) -> bool:
        """With the channels last, a single tap is just a product."""
        is_product = all(
            (a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in self.window
        )
        if len(self.window) > 3 or (
            is_product and self._uses_tensor_cores and direction != TO_IMAGE
        ):
            return False
        return self._has_even_pads() and all(
            assume_at_least(_MAX_CUDNN_ELEMENTS, product(shape))
            for shape in (self.image, self.filters, self.features)
        )

    def _has_even_pads(self) -> bool:
        """Whether equal padding at both ends, which is all that cuDNN has, gives these windows."""
        return all(
            assume_at_least(a.before, 0)
            and assume_equal((a.size + 2 * a.before - a.span) // a.stride + 1, a.count) is not None
            for a in self.window
        )
