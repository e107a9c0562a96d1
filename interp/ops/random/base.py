"""The base of random operators, and their streams.

A seed gives one stream for each iteration of the loops around its node. A stream depends on the
iteration's number, not on what was drawn before. So runs share no state, and a backward pass that
visits an iteration again gets the same numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ops.operator import Operator

_Result = TypeVar("_Result")
_iterations: ContextVar[tuple[int, ...]] = ContextVar("iterations", default=())
"""The iteration that each enclosing loop is in, outermost first."""


def in_iteration(number: int, function: Callable[..., _Result], *args: Any, **kw: Any) -> _Result:
    token = _iterations.set((*_iterations.get(), number))
    try:
        return function(*args, **kw)
    finally:
        _iterations.reset(token)


class Random(Operator):
    """An operator that draws numbers. With a seed, they are the same in each run of the model."""

    host_only = True
    is_random = True
    seed: float | None = None

    def draws(self, inputs: Sequence[Value | None]) -> bool:
        return True

    def is_nondeterministic(self, inputs: Sequence[Value | None]) -> bool:
        return self.seed is None and self.draws(inputs)

    def generator(self) -> np.random.RandomState:
        """Return NumPy's legacy generator, whose streams are frozen. ONNX's test cases use it."""
        if self.seed is None:
            return np.random.RandomState()
        # The hash of a whole number is that number, and fractions get seeds of their own.
        key, iterations = hash(self.seed) % (2**32 - 1), _iterations.get()
        return np.random.RandomState([key, *iterations] if any(iterations) else key)


def random_nodes(graph: Graph) -> list[Node]:
    """Return the nodes of `graph` and of its subgraphs that may draw random numbers."""
    nodes = (node for each in with_subgraphs(graph) for node in each.nodes)
    return [node for node in nodes if _draws(node)]


def _draws(node: Node) -> bool:
    if isinstance(node.op, Random):
        return node.op.draws(node.inputs)
    return node.op.is_random and not node.op.bodies


def unseeded_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Return those of `nodes` and of their subgraphs that draw other numbers in each run."""
    graphs = with_subgraphs(Graph([], list(nodes), []))
    return [
        node for each in graphs for node in each.nodes if node.op.is_nondeterministic(node.inputs)
    ]
