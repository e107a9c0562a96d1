"""What random operators share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from interp.ir.graph import Value
from interp.ops.operator import Operator


class Random(Operator):
    """A model holds no state, so a node with a seed draws the same numbers each time it runs."""

    host_only = True
    seed: float | None = None

    @property
    def is_random(self) -> bool:
        return True

    def draws_anew(self, inputs: Sequence[Value | None]) -> bool:
        """Whether a second run on these inputs may give other results."""
        return self.seed is None

    def generator(self) -> np.random.RandomState:
        """NumPy's legacy generator, whose streams are frozen. ONNX's own cases come from it."""
        # The hash of a whole number is that number, and fractions get seeds of their own.
        return np.random.RandomState(None if self.seed is None else hash(self.seed) % (2**32 - 1))
