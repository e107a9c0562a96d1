"""The packed layout of block-quantised weights: how it is made, and how microkernels read it.

A panel is `PANEL_VECTORS` vectors of columns, and a sequence of blocks along K. A block is a row of
scales, perhaps a row of zero points, and rows of 32-bit words. A word holds consecutive unsigned
codes of one column from the lowest bit up, as a file does, so packing only transposes words.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from interp.backends.cpu.allocation import aligned_bytes
from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Code, Index
from interp.backends.cpu.codegen.numbers import Num
from interp.backends.cpu.elementwise.halves import extend_float16, from_bfloat16, from_float16
from interp.backends.cpu.elementwise.kernel import ceil_div
from interp.backends.cpu.quantized.dot_products import UINT16
from interp.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, Array
from interp.program.calls import Call, named
from interp.program.view import View
from interp.support.records import Record

PANEL_VECTORS = 2
"""Narrow panels divide a small N evenly among threads. Their number is padded to be even."""
MIN_BLOCK, MAX_BLOCK = 16, 256
"""The limits of a packed block's size. 16 codes of 2 bits fill a word."""
_CACHE_LINE = 64
_ITEM_BYTES = {None: 0, "int8": 1, "bfloat16": 2, "float16": 2, "float32": 4}

_ScaleType = Literal["bfloat16", "float16", "float32"]
_ZeroType = Literal["int8", "float32"] | None


class QuantizedMatrix(NamedTuple):
    """A [K, N] matrix of `(code - zero) * scale`, with unsigned codes."""

    codes: Array | Call
    """The codes, as [N, bytes]. They go from the lowest bit up, and may stop short."""
    bits: int
    k: int
    block_size: int
    scales: Array
    """The scales, as [N, blocks]. The zero points broadcast to that."""
    zeros: Array


class PanelFormat(Record):
    """What the blocks of a panel hold. Scales and zero points have the narrowest exact type."""

    bits: int
    block_size: int
    width: int
    scale_type: _ScaleType = "float32"
    zero_type: _ZeroType = None
    """The type of the zero points less `middle`, or None if that is 0 for all."""

    @property
    def middle(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def codes_per_word(self) -> int:
        return 32 // self.bits

    @property
    def words(self) -> int:
        """The words of a column in a block."""
        return self.block_size // self.codes_per_word

    @property
    def zeros_offset(self) -> int:
        return self.width * _ITEM_BYTES[self.scale_type]

    @property
    def codes_offset(self) -> int:
        return self.zeros_offset + self.width * _ITEM_BYTES[self.zero_type]

    @property
    def block_bytes(self) -> int:
        return self.codes_offset + 4 * self.width * self.words


class Columns(NamedTuple):
    """Adjacent columns of one block, which a microkernel loads as vectors of `lanes`."""

    code: Code
    format: PanelFormat
    block: Num
    first: Index
    lanes: int

    def scales(self) -> Num:
        code, kind = self.code, self.format.scale_type
        if kind == "float32":
            return code.load(self.block, FLOAT32, self.first * 4, self.lanes)
        halves = code.load(self.block, UINT16, self.first * 2, self.lanes)
        if kind == "bfloat16":
            return from_bfloat16(halves)
        is_native = code.processor.has("f16c") or code.processor.has("neon")
        return extend_float16(halves) if is_native else from_float16(halves)

    def zeros(self) -> Num:
        """Return the zero points less the middle code, in float32."""
        dtype = np.dtype(self.format.zero_type)
        offset = self.first * dtype.itemsize + self.format.zeros_offset
        return self.code.load(self.block, dtype, offset, self.lanes).astype(FLOAT32)

    def word(self, index: Index) -> Num:
        return self.code.load(self._row(index), INT32, self.first * 4, self.lanes)

    def prefetch_header(self, ahead: Index, *, non_temporal: bool = False) -> None:
        """Prefetch as much as the block's scales and zero points take, `ahead` bytes on."""
        self._prefetch(self.block + ahead, self.format.codes_offset, non_temporal)

    def prefetch_row(self, index: Index, ahead: Index, *, non_temporal: bool = False) -> None:
        """Prefetch as much as a row of words takes, `ahead` bytes on."""
        self._prefetch(self._row(index) + ahead, 4 * self.format.width, non_temporal)

    def _row(self, index: Index) -> Num:
        return self.block + index * (4 * self.format.width) + self.format.codes_offset

    def _prefetch(self, start: Num, size: int, non_temporal: bool) -> None:
        for offset in range(0, size, _CACHE_LINE):
            self.code.prefetch(start, offset, non_temporal=non_temporal)


class Panels(NamedTuple):
    view: View
    """All of the memory, as [panel, block, byte]."""
    format: PanelFormat
    k: int
    n: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.k, self.format.block_size)

    @property
    def panel_bytes(self) -> int:
        return self.blocks * self.format.block_bytes


def pack_panels(build: Builder, w: QuantizedMatrix) -> Panels:
    """Have linking pack a matrix. All kernels ask for the same recipe, and so share one copy."""
    size, width, n = math.gcd(w.block_size, MAX_BLOCK), PANEL_VECTORS * build.lanes, len(w.scales)
    zeros = w.zeros.astype(FLOAT32) - (1 << (w.bits - 1))
    format_ = PanelFormat(w.bits, size, width, _scale_type(w.scales), _zero_type(zeros))
    shape = 2 * ceil_div(n, 2 * width), ceil_div(w.k, size), format_.block_bytes
    view = build.packed(
        UINT8, shape, _panels, w.codes, w.scales, w.zeros, w.block_size, format_, shape
    )
    return Panels(view, format_, w.k, n)


def _scale_type(scales: Array) -> _ScaleType:
    """Weights that were trained in 16 bits often have such scales, even in a float32 file."""
    if not np.bitwise_or.reduce(scales.view(INT32), axis=None) & 0xFFFF:
        return "bfloat16"
    with np.errstate(over="ignore"):
        is_half = all((x.astype(FLOAT16) == x).all() for x in (scales[0], scales))
    return "float16" if is_half else "float32"


def _zero_type(zeros: Array) -> _ZeroType:
    if not zeros.any():
        return None
    return "int8" if (np.rint(zeros).clip(-128, 127) == zeros).all() else "float32"


@named
def _panels(
    codes: Array,
    scales: Array,
    zeros: Array,
    codes_per_scale: int,
    f: PanelFormat,
    shape: tuple[int, int, int],
) -> Array:
    count, blocks, _ = shape
    panels = aligned_bytes(math.prod(shape)).reshape(shape)

    def fill(start: int, stop: int, by_column: Array) -> None:
        """Transpose [N, blocks, rows] into these bytes of each block."""
        rows = panels[..., start:stop].view(by_column.dtype).reshape(count, blocks, -1, f.width)
        whole, rest = divmod(len(by_column), f.width)
        columns = np.moveaxis(rows, -1, 1)
        columns[:whole] = by_column[: whole * f.width].reshape(columns[:whole].shape)
        columns[whole:] = 0
        columns[whole : whole + 1, :rest] = by_column[whole * f.width :]

    def by_block(x: Array) -> Array:
        repeats = codes_per_scale // f.block_size
        return (x if repeats == 1 else x.repeat(repeats, axis=1))[:, :blocks, None]

    fill(0, f.zeros_offset, by_block(_narrowed(scales, f.scale_type)))
    if f.zero_type:
        centered = np.broadcast_to(zeros.astype(FLOAT32) - f.middle, scales.shape)
        fill(f.zeros_offset, f.codes_offset, by_block(centered.astype(f.zero_type)))
    length = 4 * f.words * blocks
    if codes.shape[1] < length:
        codes = np.pad(codes, [(0, 0), (0, length - codes.shape[1])])
    words = np.ascontiguousarray(codes[:, :length]).view(INT32)
    fill(f.codes_offset, f.block_bytes, words.reshape(len(codes), blocks, f.words))
    return panels


def _narrowed(scales: Array, kind: _ScaleType) -> Array:
    if kind == "bfloat16":
        return (scales.view(INT32) >> 16).astype(UINT16)
    return scales.astype(kind, copy=False)


@named
def pack_bits(codes: Array, bits: int, lowest: int) -> Array:
    """Return the codes of [K, N], counted from `lowest`, as a `QuantizedMatrix` holds them."""
    unsigned, per_byte = codes.astype(INT8).view(UINT8) + UINT8.type(-lowest), 8 // bits
    packed = np.zeros_like(unsigned[::per_byte])
    for place in range(per_byte):
        part = unsigned[place::per_byte]
        packed[: len(part)] |= part << (place * bits)
    return packed.T
