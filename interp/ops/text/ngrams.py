"""Counting n-grams."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interp.ir.dtypes import FLOAT32, INT64, STRING, Array
from interp.ir.types import TensorType, show_shape
from interp.ops.ml.base import ABSENT, Tabular, Vocabulary
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_integer
from interp.support.deadline import interruptible
from interp.support.errors import ModelError, ShapeError
from interp.support.properties import cached_property

_MAX_WIDTH = 2**31


@operator
class TfIdfVectorizer(Tabular):
    """N-gram counts, with a column for each n-gram of the pool: 1-grams first, then 2-grams..."""

    domain = ""

    mode: Literal["TF", "IDF", "TFIDF"]
    min_gram_length: int
    max_gram_length: int
    max_skip_count: int
    ngram_counts: Array
    """The position in the pool at which the n-grams of each length begin."""
    ngram_indexes: Array
    pool_int64s: Array = ABSENT
    pool_strings: Array = ABSENT
    weights: Array = ABSENT

    @cached_property
    def tokens(self) -> Vocabulary:
        return Vocabulary(self.one_of("pool_int64s", "pool_strings"))

    @cached_property
    def grams(self) -> list[Vocabulary]:
        """The n-grams of length 1, 2 and so on, each as one key made of its tokens' numbers."""
        pool = self.tokens.find(self.tokens.keys)
        edges = [*self.table("ngram_counts", INT64).tolist(), len(pool)]
        grams = []
        for length, (start, stop) in enumerate(pairwise(edges), start=1):
            if not 0 <= start <= stop or (stop - start) % length:
                raise ModelError(
                    f"has ngram_counts that do not divide the pool into {length}-grams"
                )
            grams.append(Vocabulary(_as_keys(pool[start:stop].reshape(-1, length))))
        return grams

    @cached_property
    def columns(self) -> Array:
        return self.indices("ngram_indexes", sum(len(each.keys) for each in self.grams), _MAX_WIDTH)

    @cached_property
    def column_weights(self) -> Array:
        weights = np.ones(self.columns.max(initial=-1) + 1, FLOAT32)
        if self.table("weights", FLOAT32, 0, len(self.columns)).size and self.mode != "TF":
            weights[self.columns] = self.weights
        return weights

    def check_attributes(self) -> None:
        super().check_attributes()
        if not 1 <= self.min_gram_length <= self.max_gram_length or self.max_skip_count < 0:
            raise ModelError(
                "needs 1 <= min_gram_length <= max_gram_length, and 0 <= max_skip_count"
            )

    def infer(self, x: TensorType) -> TensorType:
        if self.pool_strings.size:
            require_dtype(x, STRING)
        else:
            require_integer(x)
        if x.rank not in (1, 2):
            raise ShapeError(f"the input must be [C] or [N, C], but is {show_shape(x.shape)}")
        return TensorType(FLOAT32, (*x.shape[:-1], len(self.column_weights)))

    def eval(self, x: Array) -> Array:
        tokens = self.tokens.find(np.atleast_2d(x))
        counts = np.zeros((len(tokens), len(self.column_weights)), FLOAT32)
        first = 0
        for length, grams in enumerate(self.grams, start=1):
            for windows in interruptible(self._windows(tokens, length)):
                found = grams.find(_as_keys(windows))
                hits = np.nonzero(found >= 0)
                np.add.at(counts, (hits[0], self.columns[first + found[hits]]), 1)
            first += len(grams.keys)
        if self.mode == "IDF":
            counts = np.minimum(counts, 1)
        return (counts * self.column_weights).reshape(*x.shape[:-1], counts.shape[1])

    def _windows(self, tokens: Array, length: int) -> Iterator[Array]:
        """Yield all runs of `length` evenly spaced tokens, for each spacing that is allowed."""
        if not self.min_gram_length <= length <= self.max_gram_length:
            return
        for step in range(1, 2 if length == 1 else self.max_skip_count + 2):
            if (span := (length - 1) * step + 1) > tokens.shape[1]:
                return
            yield sliding_window_view(tokens, span, axis=1)[..., ::step]


def _as_keys(grams: Array) -> Array:
    """View each run along the last axis as one element, which can be sorted and compared."""
    return np.ascontiguousarray(grams).view(f"V{grams.shape[-1] * grams.itemsize}")[..., 0]
