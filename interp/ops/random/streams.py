"""Random streams: a seed gives one for each iteration of the loops around its node.

A stream depends on the iteration's number, and not on what was drawn before. So runs share no
state, and a backward pass that visits an iteration again gets the same numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import numpy as np

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_iterations: ContextVar[tuple[int, ...]] = ContextVar("iterations", default=())
"""The iteration that each enclosing loop is in, outermost first."""


def in_iteration(
    number: int,
    function: Callable[_Arguments, _Result],
    *arguments: _Arguments.args,
    **keywords: _Arguments.kwargs,
) -> _Result:
    """Call `function` as iteration `number` of a loop."""
    token = _iterations.set((*_iterations.get(), number))
    try:
        return function(*arguments, **keywords)
    finally:
        _iterations.reset(token)


def stream_for(seed: float) -> np.random.RandomState:
    """Return NumPy's legacy generator, whose streams are frozen. ONNX's own cases come from it."""
    # The hash of a whole number is that number, and fractions get seeds of their own.
    key, iterations = hash(seed) % (2**32 - 1), _iterations.get()
    return np.random.RandomState([key, *iterations] if any(iterations) else key)
