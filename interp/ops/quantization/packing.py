"""Small unsigned codes, packed into words from the least significant bit up."""

import numpy as np

from interp.ir.dims import Dim, ceil_div
from interp.ir.dtypes import INT64, UINT8, Array, DType, dtype_name
from interp.ir.guards import require_at_least, require_equal
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import checked_axis, require_dtype, require_single
from interp.support.errors import InputError, ModelError, ShapeError


def bit_fields(x: Array, bits: int) -> Array:
    """Return the fields of each byte, lowest first, along a new last axis. `bits` divides 8."""
    return np.stack([(x >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], axis=-1)


def _merge_last_axes(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _in_groups(x: Array, count: int, size: int) -> Array:
    """Split the last axis into `count` groups of `size`, cut short or filled up with zeros."""
    x = x[..., : count * size]
    filled = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count * size - x.shape[-1])])
    return filled.reshape(*x.shape[:-1], count, size)


def _to_digits(numbers: Array, base: int, count: int) -> Array:
    """Return each number's digits, lowest first, one after the other along the last axis."""
    digits = [(numbers // base**place % base).astype(UINT8) for place in range(count)]
    return _merge_last_axes(np.stack(digits, axis=-1))


def _from_digits(groups: Array, base: int) -> Array:
    numbers = np.zeros(groups.shape[:-1], INT64)
    for place in range(groups.shape[-1]):
        numbers += groups[..., place].astype(INT64) * base**place
    return numbers


class Packing(Operator):
    """A format in which `group_size` codes make one number in base `radix`, in the fewest bits.

    `bits` is short for groups of one in base `2 ** bits`. Every row along `axis` starts a new word.
    """

    axis: int = -1
    bits: int | None = None
    radix: int | None = None
    group_size: int | None = None

    host_only = True

    def encoding(self) -> tuple[int, int, int]:
        """Return the radix, the codes in a group, and the bits of a group."""
        bits, radix, size = self.bits, self.radix, self.group_size
        if bits is not None and radix is None and size is None:
            if not 1 <= bits <= 8:
                raise ModelError(f"needs bits to be in [1, 8], not {bits}")
            return 2**bits, 1, bits
        if bits is not None or radix is None or size is None:
            raise ModelError("needs either bits, or both radix and group_size")
        if not (2 <= radix <= 256 and 1 <= size < 63 and radix**size < 2**63):
            raise ModelError(
                f"needs a radix in [2, 256] and a positive group_size with radix ** group_size "
                f"below 2 ** 63, not {radix} and {size}"
            )
        return radix, size, (radix**size - 1).bit_length()

    def words(self, codes: Dim, word: DType) -> Dim:
        """Return the length of a row of `codes` codes once it is packed."""
        if dtype_name(word) not in ("uint8", "uint32"):
            raise ShapeError(f"words must be uint8 or uint32, but are {dtype_name(word)}")
        _, size, width = self.encoding()
        return ceil_div(ceil_div(codes, size) * width, 8 * word.itemsize)


@operator
class Pack(Packing):
    output_type: DType = UINT8

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, UINT8)
        axis = checked_axis(self.axis, x.rank)
        words = self.words(x.shape[axis], self.output_type)
        return x.with_dim(axis, words).with_dtype(self.output_type)

    def eval(self, x: Array) -> Array:
        radix, size, width = self.encoding()
        if (largest := int(x.max(initial=0))) >= radix:
            raise InputError(f"the code {largest} is outside [0, {radix - 1}]")
        rows = np.moveaxis(x, self.axis, -1)
        numbers = _from_digits(_in_groups(rows, -(-rows.shape[-1] // size), size), radix)
        stream, word_bits = _to_digits(numbers, 2, width), 8 * self.output_type.itemsize
        words = _from_digits(_in_groups(stream, -(-stream.shape[-1] // word_bits), word_bits), 2)
        return np.moveaxis(words.astype(self.output_type), -1, self.axis)


@operator
class Unpack(Packing):
    def infer(self, x: TensorType, count: TensorType) -> TensorType:
        require_dtype(count, INT64, "count")
        require_single(count, "count")
        axis = checked_axis(self.axis, x.rank)
        (codes,) = count.as_shape()
        words = self.words(codes, x.dtype)
        if None not in count.as_dims():
            require_at_least(codes, 0, "count")
            require_equal(x.shape[axis], words, f"the length of a row and that of {codes} codes")
        return x.with_dim(axis, codes).with_dtype(UINT8)

    def eval(self, x: Array, count: Array) -> Array:
        self.infer(TensorType.of(x), TensorType.of(count))  # A plan cannot check a computed count.
        radix, size, width = self.encoding()
        length, rows = int(count.item()), np.moveaxis(x, self.axis, -1)
        octets = rows if x.dtype == UINT8 else _to_digits(rows, 256, x.dtype.itemsize)
        if radix in (2, 4, 16, 256):  # Codes lie whole in bytes, however they are grouped.
            codes = _merge_last_axes(bit_fields(octets, width // size))
        else:
            groups = _in_groups(_merge_last_axes(bit_fields(octets, 1)), -(-length // size), width)
            numbers = _from_digits(groups, 2)
            if (largest := int(numbers.max(initial=0))) >= radix**size:
                raise InputError(f"{largest} is not a group of {size} codes in base {radix}")
            codes = _to_digits(numbers, radix, size)
        return np.moveaxis(codes[..., :length], -1, self.axis)
