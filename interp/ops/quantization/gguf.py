"""Weights in the block formats of GGUF files.

A format is a function from a block's fields to its values. It gets each field of all blocks at once
as a [blocks, length] array, of float32 or int16, whose products NumPy computes in float32.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from interp.ir.dims import product
from interp.ir.dtypes import FLOAT32, UINT8, Array, DType
from interp.ir.guards import require_at_least, require_divisible
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.quantization.packing import bit_fields
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_float, require_rank, require_shape
from interp.support.errors import UnsupportedError

_Decoder: TypeAlias = Callable[..., Array]
_HALF = "<f2"
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class _Format(NamedTuple):
    elements: int
    fields: dict[str, str]
    decode: _Decoder

    @property
    def block(self) -> DType:
        return np.dtype(list(self.fields.items()))


_formats: dict[str, _Format] = {}


def _format(elements: int, **fields: str) -> Callable[[_Decoder], _Decoder]:
    """Register the format that a function is named after, with its fields in stored order."""

    def register(decode: _Decoder) -> _Decoder:
        _formats[f"gguf:{decode.__name__.lstrip('_')}"] = _Format(elements, fields, decode)
        return decode

    return register


@operator
class DequantizePacked(Operator):
    format: str
    shape: tuple[int, ...]
    output_dtype: DType = FLOAT32

    host_only = True

    def infer(self, x: TensorType) -> TensorType:
        if self.format not in _formats:
            known = ", ".join(_formats)
            raise UnsupportedError(f"has format={self.format!r}, and only {known} are supported")
        form, y = _formats[self.format], TensorType(self.output_dtype, self.shape)
        require_dtype(x, UINT8)
        require_float(y, "the result")
        require_rank(y, 1, "the result", or_more=True)
        require_at_least(min(self.shape), 0, "each size in shape")
        per_row = require_divisible(self.shape[-1], form.elements, "the last size in shape")
        require_shape(x, [product(self.shape[:-1]) * per_row * form.block.itemsize], "the payload")
        return y

    def eval(self, x: Array) -> Array:
        if not x.size:
            return np.empty(self.shape, self.output_dtype)
        form = _formats[self.format]
        blocks = np.ascontiguousarray(x).view(form.block)
        fields = {name: _widened(blocks[name]).reshape(len(blocks), -1) for name in form.fields}
        return form.decode(**fields).reshape(self.shape).astype(self.output_dtype, copy=False)


def _widened(field: Array) -> Array:
    return field.astype(FLOAT32 if field.dtype.kind == "f" else np.int16)


def _codes(octets: Array, bits: int, run: int = 1) -> Array:
    """Unpack bytes: each run gives the lowest field of all its bytes, then the next, and so on."""
    runs = octets.reshape(len(octets), -1, run)
    return bit_fields(runs, bits).swapaxes(2, 3).reshape(len(octets), -1)


def _lookup(table: tuple[int, ...], codes: Array) -> Array:
    return np.array(table, FLOAT32)[codes]


def _scaled(scales: Array, codes: Array, offsets: Array | None = None) -> Array:
    """Return `scale * code - offset`, where a block has as many groups as it has scales."""
    values = scales[..., None] * codes.reshape(*scales.shape, -1)
    return values if offsets is None else values - offsets[..., None]


@_format(128, d=_HALF, q="16u1")
def _q1_0(d: Array, q: Array) -> Array:
    return d * (2 * _codes(q, 1) - 1)


@_format(64, d=_HALF, q="16u1")
def _q2_0(d: Array, q: Array) -> Array:
    return d * (_codes(q, 2) - 1)


@_format(32, d=_HALF, q="16u1")
def _q4_0(d: Array, q: Array) -> Array:
    return d * (_codes(q, 4, 16) - 8)


@_format(32, d=_HALF, least=_HALF, q="16u1")
def _q4_1(d: Array, least: Array, q: Array) -> Array:
    return d * _codes(q, 4, 16) + least


@_format(32, d=_HALF, high="4u1", low="16u1")
def _q5_0(d: Array, high: Array, low: Array) -> Array:
    return d * (_codes(low, 4, 16) + 16 * _codes(high, 1) - 16)


@_format(32, d=_HALF, least=_HALF, high="4u1", low="16u1")
def _q5_1(d: Array, least: Array, high: Array, low: Array) -> Array:
    return d * (_codes(low, 4, 16) + 16 * _codes(high, 1)) + least


@_format(32, d=_HALF, q="32i1")
def _q8_0(d: Array, q: Array) -> Array:
    return d * q


@_format(32, d=_HALF, cached_sum=_HALF, q="32i1")
def _q8_1(d: Array, cached_sum: Array, q: Array) -> Array:
    return d * q


@_format(256, scales="16u1", q="64u1", d=_HALF, d_offset=_HALF)
def _q2_k(scales: Array, q: Array, d: Array, d_offset: Array) -> Array:
    return _scaled(d * (scales & 15), _codes(q, 2, 32), d_offset * (scales >> 4))


@_format(256, high="32u1", low="64u1", scales_low="8u1", scales_high="4u1", d=_HALF)
def _q3_k(high: Array, low: Array, scales_low: Array, scales_high: Array, d: Array) -> Array:
    scales = _codes(scales_low, 4, 8) + 16 * _codes(scales_high, 2, 4) - 32
    return _scaled(d * scales, _codes(low, 2, 32) + 4 * _codes(high, 1, 32) - 4)


@_format(256, d=_HALF, d_offset=_HALF, sixes="12u1", q="128u1")
def _q4_k(d: Array, d_offset: Array, sixes: Array, q: Array) -> Array:
    scales, offsets = _six_bit_pairs(sixes)
    return _scaled(d * scales, _codes(q, 4, 32), d_offset * offsets)


@_format(256, d=_HALF, d_offset=_HALF, sixes="12u1", high="32u1", low="128u1")
def _q5_k(d: Array, d_offset: Array, sixes: Array, high: Array, low: Array) -> Array:
    scales, offsets = _six_bit_pairs(sixes)
    return _scaled(d * scales, _codes(low, 4, 32) + 16 * _codes(high, 1, 32), d_offset * offsets)


def _six_bit_pairs(octets: Array) -> tuple[Array, Array]:
    """Unpack eight scales and eight offsets. The first four hold the high bits of the others."""
    scales, offsets, nibbles = np.split(octets, 3, axis=1)
    return (
        np.hstack([scales & 63, (nibbles & 15) + 16 * (scales >> 6)]),
        np.hstack([offsets & 63, (nibbles >> 4) + 16 * (offsets >> 6)]),
    )


@_format(256, low="128u1", high="64u1", scales="16i1", d=_HALF)
def _q6_k(low: Array, high: Array, scales: Array, d: Array) -> Array:
    return _scaled(d * scales, _codes(low, 4, 64) + 16 * _codes(high, 2, 32) - 32)


@_format(256, d="<f4", q="256i1", cached_sums="32u1")
def _q8_k(d: Array, q: Array, cached_sums: Array) -> Array:
    return d * q


@_format(32, d=_HALF, q="16u1")
def _iq4_nl(d: Array, q: Array) -> Array:
    return d * _lookup(_NONLINEAR, _codes(q, 4, 16))


@_format(256, d=_HALF, scales_high="2u1", scales_low="4u1", q="128u1")
def _iq4_xs(d: Array, scales_high: Array, scales_low: Array, q: Array) -> Array:
    scales = _codes(scales_low, 4) + 16 * _codes(scales_high, 2) - 32
    return _scaled(d * scales, _lookup(_NONLINEAR, _codes(q, 4, 16)))


@_format(256, first="32u1", second="16u1", third="4u1", d=_HALF)
def _tq1_0(first: Array, second: Array, third: Array, d: Array) -> Array:
    # A byte is a fraction of 256, and its codes are that fraction's leading digits in base 3.
    runs = ((first, 5), (second, 5), (third, 4))
    digits = [run * 3**place % 256 * 3 // 256 for run, count in runs for place in range(count)]
    return d * (np.hstack(digits) - 1)


@_format(256, q="64u1", d=_HALF)
def _tq2_0(q: Array, d: Array) -> Array:
    return d * (_codes(q, 2, 32) - 1)


@_format(32, exponent="u1", q="16u1")
def _mxfp4(exponent: Array, q: Array) -> Array:
    return np.ldexp(_lookup(_TWICE_FLOAT4, _codes(q, 4, 16)), exponent - 128)


@_format(64, scales="4u1", q="32u1")
def _nvfp4(scales: Array, q: Array) -> Array:
    # The scales are float8e4m3 without a sign, and the pattern of its NaN stands for 0.
    exponent, fraction = (scales >> 3) & 15, (scales & 7).astype(FLOAT32)
    halved = np.ldexp(np.where(exponent, fraction + 8, fraction), np.maximum(exponent, 1) - 11)
    return _scaled(halved * (scales != 127), _lookup(_TWICE_FLOAT4, _codes(q, 4, 8)))
