"""Joining, matching and normalising strings."""

from typing import Literal

import numpy as np

from interp.ir.dims import maximum, unknown_dim
from interp.ir.dtypes import BOOL, STRING, Array
from interp.ir.guards import require_equal
from interp.ir.types import TensorType, show_shape
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import broadcast_shapes, require_dtype
from interp.ops.text.patterns import compiled
from interp.support.errors import ShapeError, UnsupportedError
from interp.support.limits import RUN_MEMORY

_OWN_CASE_RULES = ("tr", "az")
"""Languages in which I and i are not the two cases of one letter."""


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
    """Drops stop words from one row, and changes its case. An empty result is one empty string."""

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
    """Letter by letter, as the C library does it: ß does not become SS."""
    if case == "NONE":
        return text
    change = str.lower if case == "LOWER" else str.upper
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in text)
