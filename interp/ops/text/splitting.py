"""Cutting strings into tokens, which go along a new last axis."""

import numpy as np

from interp.ir.dims import unknown_dim
from interp.ir.dtypes import INT64, STRING, Array
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_dtype
from interp.ops.text.patterns import compiled
from interp.support.deadline import check_deadline
from interp.support.errors import ModelError
from interp.support.limits import RUN_MEMORY

_START, _END = "\x02", "\x03"


def _tokens_type(x: TensorType) -> TensorType:
    require_dtype(x, STRING)
    return x.with_shape((*x.shape, unknown_dim()))


def _padded(rows: list[list[str]], shape: tuple[int, ...], padding: str) -> Array:
    width = max(map(len, rows), default=0)
    RUN_MEMORY.require(len(rows) * width * STRING.itemsize)
    table = np.empty((len(rows), width), STRING)
    for place, row in zip(table, rows, strict=True):
        check_deadline()
        place[:] = row + [padding] * (width - len(row))
    return table.reshape(*shape, width)


@operator
class StringSplit(Operator):
    """Also gives the number of parts. Without a delimiter, runs of white space divide them."""

    host_only = True

    delimiter: str = ""
    maxsplit: int = -1

    def infer(self, x: TensorType) -> list[TensorType]:
        return [_tokens_type(x), x.with_dtype(INT64)]

    def eval(self, x: Array) -> tuple[Array, Array]:
        texts = x.flat if self.delimiter else map(str.strip, x.flat)
        rows = [text.split(self.delimiter or None, self.maxsplit) for text in texts]
        return _padded(rows, x.shape, ""), np.array(list(map(len, rows)), INT64).reshape(x.shape)


@operator
class Tokenizer(Operator):
    """What scikit-learn's text vectorizers are exported with.

    Tokens are the longest matches of `tokenexp`, or what lies between those of `separators`. One
    empty separator, or the expression `.`, makes each character a token, line breaks included.
    """

    domain = "com.microsoft"
    host_only = True

    tokenexp: str = ""
    separators: tuple[str, ...] = ()
    mincharnum: int
    mark: bool
    pad_value: str

    def check_attributes(self) -> None:
        if bool(self.tokenexp) == bool(self.separators):
            raise ModelError("needs exactly one of the attributes tokenexp, separators")
        if not self._takes_characters():
            for pattern in self.separators or [self.tokenexp]:
                compiled(pattern)

    def infer(self, x: TensorType) -> TensorType:
        return _tokens_type(x)

    def eval(self, x: Array) -> Array:
        rows = [self._tokens(text, max(self.mincharnum, 1)) for text in x.flat]
        if self.mark and any(rows):
            rows = [[_START, *row, _END] for row in rows]
        return _padded(rows, x.shape, self.pad_value)

    def _takes_characters(self) -> bool:
        return self.tokenexp == "." or tuple(self.separators) == ("",)

    def _tokens(self, text: str, least: int) -> list[str]:
        """Return the tokens of at least `least` characters."""
        if self._takes_characters():
            check_deadline()
            return [*text] if least == 1 else []
        if self.tokenexp:
            return compiled(self.tokenexp).find_all(text, least)
        tokens = [text]
        for pattern in map(compiled, self.separators):
            tokens = [part for each in tokens for part in pattern.split(each) if len(part) >= least]
        return tokens
