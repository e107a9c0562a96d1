"""Joining, matching, normalising and splitting strings."""

from typing import Literal

import numpy as np

from interp.ir.dims import maximum, unknown_dim
from interp.ir.dtypes import BOOL, INT64, STRING, Array
from interp.ir.guards import require_equal
from interp.ir.types import TensorType, show_shape
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import broadcast_shapes, require_dtype
from interp.ops.text.regex import compiled
from interp.support.deadline import check_deadline
from interp.support.errors import ModelError, ShapeError, UnsupportedError
from interp.support.limits import RUN_MEMORY

_OWN_CASE_RULES = ("tr", "az")
"""Languages in which I and i are not the two cases of one letter."""
_START, _END = "\x02", "\x03"


@operator
class StringConcat(Operator):
    host_only = True

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_dtype(a, STRING)
        require_dtype(b, STRING)
        return a.with_shape(broadcast_shapes(a.shape, b.shape))

    def eval(self, a: Array, b: Array) -> Array:
        pairs = np.broadcast(a, b)
        RUN_MEMORY.require(sum(len(left) + len(right) for left, right in pairs))
        return np.asarray(a + b, STRING)


@operator
class RegexFullMatch(Operator):
    host_only = True

    pattern: str = ""

    def check_attributes(self) -> None:
        compiled(self.pattern)

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, STRING)
        return x.with_dtype(BOOL)

    def eval(self, x: Array) -> Array:
        matches = map(compiled(self.pattern).matches, x.flat)
        return np.fromiter(matches, BOOL, x.size).reshape(x.shape)


@operator
class StringNormalizer(Operator):
    """One row without its stop words, in a chosen case. An empty result is one empty string."""

    host_only = True

    case_change_action: Literal["LOWER", "UPPER", "NONE"] = "NONE"
    is_case_sensitive: bool = False
    stopwords: tuple[str, ...] = ()
    locale: str = "en_US"

    def check_attributes(self) -> None:
        if self.locale.lower().startswith(_OWN_CASE_RULES):
            raise UnsupportedError(f"has the locale {self.locale}, whose case rules are its own")

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, STRING)
        if x.rank not in (1, 2):
            raise ShapeError(f"the input must be [C] or [1, C], but is {show_shape(x.shape)}")
        rows = [require_equal(dim, 1, "the number of rows and 1") for dim in x.shape[:-1]]
        return x.with_shape([*rows, unknown_dim() if self.stopwords else maximum(x.shape[-1], 1)])

    def eval(self, x: Array) -> Array:
        comparison = "NONE" if self.is_case_sensitive else "LOWER"
        stopwords = {_in_case(word, comparison) for word in self.stopwords}
        kept = [word for word in x.flat if _in_case(word, comparison) not in stopwords]
        words = [_in_case(word, self.case_change_action) for word in kept] or [""]
        return np.array(words, STRING).reshape(*x.shape[:-1], len(words))


def _in_case(text: str, case: str) -> str:
    """Change case letter by letter, as the C library does: ß does not become SS."""
    if case == "NONE":
        return text
    change = str.lower if case == "LOWER" else str.upper
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in text)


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
    """The parts of each string, and their number. The default delimiter is any white space."""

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
    """The tokeniser that scikit-learn's text vectorisers are exported with.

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
        if self._takes_characters():
            check_deadline()
            return [*text] if least == 1 else []
        if self.tokenexp:
            return compiled(self.tokenexp).find_all(text, least)
        tokens = [text]
        for pattern in map(compiled, self.separators):
            tokens = [part for each in tokens for part in pattern.split(each) if len(part) >= least]
        return tokens
