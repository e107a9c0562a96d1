"""A graph that is being drawn up at random, and the kinds of data that it is fed."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np

from fuzz.differential.bounds import greatest
from fuzz.differential.cases import Node, as_written
from interp.ir.dtypes import FLOAT32, FLOAT64, Array, DType

FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
_DTYPES = {FLOAT32: 11, FLOAT16: 5, BFLOAT16: 3, FLOAT64: 1}
_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 32, 33, 49, 64, 65, 100)
"""Around the widths of vectors and tiles."""
_NUMBERS = (0.1, 0.25, 0.5, 0.7, 1 / 3, -1, 2, 3, 6, 7, 10, 49, 100, 255, -0.3, 1000)


class Sketch(random.Random):
    """Values go by their names. Each is computed at once, so later steps can aim at its numbers."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._numbers = np.random.default_rng(seed)
        self.dtype: DType = self.weighted(_DTYPES)
        self.nodes: list[Node] = []
        self.feeds: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.values: dict[str, Array] = {}
        self.terms = 1
        """How many numbers the latest anchor sums, which is what a mean would divide by."""

    def one_in(self, count: int) -> bool:
        return self.randrange(count) == 0

    def weighted(self, shares: dict[Any, int]) -> Any:
        return self.choices([*shares], [*shares.values()])[0]

    def size(self, most: int = 100) -> int:
        return self.choice([size for size in _SIZES if size <= most])

    def sizes(self, count: int, elements: int = 4000) -> list[int]:
        sizes = [self.size() for _ in range(count)]
        return sizes if math.prod(sizes) <= elements else self.sizes(count, elements)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.values[name].shape

    def node(self, op: str, *operands: str | float | Array, **attributes: Any) -> str:
        """Add a node and return its result. A number becomes a constant of the graph's dtype."""
        return self.node_with_results(1, op, *operands, **attributes)[0]

    def node_with_results(
        self, count: int, op: str, *operands: str | float | Array, **attributes: Any
    ) -> tuple[str, ...]:
        inputs = tuple(x if isinstance(x, str) else self.constant(x) for x in operands)
        outputs = tuple(f"v{len(self.values) + index}" for index in range(count))
        frozen = tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in attributes.items())
        self.nodes.append(node := Node(op, inputs, outputs, frozen))
        results = as_written(node, [self.values[name] for name in inputs])
        self.values.update(zip(outputs, results, strict=True))
        return outputs

    @contextmanager
    def fusible(self, is_allowed: bool) -> Iterator[None]:
        """Mark the nodes that are added within as one spelled-out form, if it may be fused."""
        start = len(self.nodes)
        yield
        if is_allowed:
            (result,) = self.nodes[-1].outputs
            self.nodes[start:] = [node._replace(form=result) for node in self.nodes[start:]]

    def constant(self, x: float | Array) -> str:
        return self._named("c", self.constants, x)

    def feed(self, x: Array) -> str:
        return self._named("x", self.feeds, x)

    def input(self, shape: Sequence[int]) -> str:
        return self.feed(self._spoilt(self.data(shape)))

    def weights(self, shape: Sequence[int], terms: int) -> str:
        """Add the weights of a product whose sums have this many `terms`."""
        self.terms, trained = terms, self.normal(shape) / math.sqrt(terms)
        kinds = {
            "trained": trained,
            "pruned": trained * self.mask(shape),
            "box": np.full(shape, 1 / terms),
            "ones": np.ones(shape),
            "whole": self.whole(shape, -3, 3),
            "quarters": self.whole(shape, -8, 8) / 4,
        }
        w = kinds[self.choice(["trained", "trained", *kinds])]
        return self.feed(w) if self.one_in(6) else self.constant(w)

    def parameter(self, shape: Sequence[int]) -> Array:
        """Return a bias, a scale or a shift."""
        return self.normal(shape) if self.one_in(2) else self.whole(shape, 1, 12) / 2

    def number(self) -> float:
        return float(self.choice([*_NUMBERS, *[self.terms] * 6]))

    def element(self, name: str) -> float:
        """Return one of the value's own numbers, which makes a threshold that ties."""
        x = self.values[name]
        return float(x.flat[self.randrange(x.size)])

    def normal(self, shape: Sequence[int]) -> Array:
        return np.asarray(self._numbers.standard_normal(shape))

    def whole(self, shape: Sequence[int], low: int, high: int) -> Array:
        return np.asarray(self._numbers.integers(low, high + 1, shape), FLOAT64)

    def mask(self, shape: Sequence[int]) -> Array:
        return np.asarray(self._numbers.random(shape) < self.choice((0.01, 0.05, 0.5, 0.9)))

    def data(self, shape: Sequence[int]) -> Array:
        """Return numbers of one of the kinds that real inputs hold."""
        match self.choice(("normal", "normal", "mask", "mask", "level", "whole", "ties", "other")):
            case "normal":
                return self.normal(shape) * self.choice((1, 1, 1, 0.01, 30, 300))
            case "mask":
                return self.mask(shape) * float(self.choice((1, 1, 255)))
            case "level":
                return np.full(shape, float(self.choice((0, 1, 1, 1, 0.1, 49, -3))))
            case "whole":
                return self.whole(shape, *self.choice(((-4, 4), (0, 255), (-300, 300))))
            case "ties":
                return self.whole(shape, -3, 3) * self.choice((0.5, 0.25, 0.1, 0.7))
        if self.one_in(3):
            return self.normal(shape) + 100
        return self.normal(shape) * self.mask(shape[-2:])  # Zeros in all channels of a pixel.

    def _spoilt(self, x: Array) -> Array:
        """Now and then, set a few elements to outliers, infinities or NaN."""
        x, most = np.array(x), greatest(self.dtype)
        outliers = (min(1e9, most / 4), -min(1e30, most / 2), 1e4, most, 1e-30)
        for _ in range(self.choice((0, 0, 0, 0, 1, 1, 3))):
            odd = self.choice((*outliers, *outliers[:1], math.nan, math.nan, math.inf, -math.inf))
            x.flat[self.randrange(x.size)] = odd
        return x

    def _named(self, prefix: str, home: dict[str, Array], x: float | Array) -> str:
        """Python's numbers and arrays of float64 take the graph's dtype."""
        array = np.asarray(x) if isinstance(x, np.ndarray | np.generic) else np.asarray(float(x))
        name = f"{prefix}{len(self.values)}"
        home[name] = array.astype(self.dtype) if array.dtype == FLOAT64 else array
        self.values[name] = home[name]
        return name
